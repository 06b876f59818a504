//! One upstream server: its health, and the HTTP/2 connections to it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Ping, PingPong};
use http::{HeaderMap, HeaderValue, Method, Request, Uri, header};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::runtime::{self, Handle};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;
use tonic_health::pb::HealthCheckResponse;
use tonic_health::pb::health_check_response::ServingStatus;

use super::call::{Fault, Reply, Sender};
use crate::config::Location;
use crate::grpc;
use crate::net::Gather;

const DIAL_DEADLINE: Duration = Duration::from_secs(5);
/// What one stalled stream can hold.
const STREAM_WINDOW: u32 = 4 << 20;
/// More calls open another connection.
const CALLS_PER_CHANNEL: usize = 64;
/// Far more than all of a connection's streams can hold, so that stalled ones never starve the rest.
const CHANNEL_WINDOW: u32 = 1 << 30;
/// gRPC servers hang up on a client that pings within five minutes of its last ping, or with no call open.
const PING_EVERY: Duration = Duration::from_secs(310);
const PING_DEADLINE: Duration = Duration::from_secs(30);

pub struct Host {
    pub location: Location,
    tls: TlsConnector,
    channels: Mutex<Vec<Arc<Channel>>>,
    dialling: tokio::sync::Mutex<()>,
    healthy: AtomicBool,
    /// Whether each runtime has connections of its own, so that its calls wake no other thread.
    is_spread: bool,
}

/// One connection. Its host holds it, and so does each call on it.
pub struct Channel {
    sender: SendRequest<Bytes>,
    runtime: runtime::Id,
    /// The server takes no new call on it.
    spent: AtomicBool,
    driver: AbortOnDropHandle<()>,
}

/// Trusts the certificates in `authority`, or else the system's.
pub fn connector(authority: Option<&Path>) -> anyhow::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authority {
        Some(file) => crate::net::tls::read_certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let mut config = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

/// What every call says, with room for credentials.
pub fn headers() -> HeaderMap {
    const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("flightgate/", env!("CARGO_PKG_VERSION")));
    let mut headers = HeaderMap::with_capacity(5);
    headers.insert(header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    headers.insert(header::TE, const { HeaderValue::from_static("trailers") });
    headers.insert(header::USER_AGENT, USER_AGENT);
    headers
}

impl Host {
    pub fn new(location: &Location, tls: &TlsConnector) -> Arc<Self> {
        Self::build(location, tls, true)
    }

    /// The same server, for one session that must stay on one connection.
    pub fn for_one_session(&self) -> Arc<Self> {
        Self::build(&self.location, &self.tls, false)
    }

    fn build(location: &Location, tls: &TlsConnector, is_spread: bool) -> Arc<Self> {
        Arc::new(Self {
            location: location.clone(),
            tls: tls.clone(),
            channels: Mutex::default(),
            dialling: tokio::sync::Mutex::default(),
            healthy: true.into(),
            is_spread,
        })
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Relaxed)
    }

    pub fn is_connected(&self) -> bool {
        self.channels.lock().iter().any(|channel| channel.is_usable())
    }

    /// Asks gRPC's health service. A server that lacks it is healthy if it says so.
    pub async fn check(&self, backend: &str) {
        let ask = async {
            let reply = self.call("/grpc.health.v1.Health/Check", &headers(), grpc::frame(&())).await?;
            reply.single::<HealthCheckResponse>().await
        };
        let trouble = match timeout(DIAL_DEADLINE, ask).await {
            Ok(Ok(health)) => (health.status() == ServingStatus::NotServing).then(|| "it is not serving".into()),
            Ok(Err(fault)) => fault.is_outage().then(|| fault.to_string()),
            Err(_) => Some("it did not answer in time".into()),
        };
        let url = self.location.to_string();
        match (self.healthy.swap(trouble.is_none(), Relaxed), trouble) {
            (true, Some(cause)) => tracing::warn!(backend, url, cause, "an upstream host is down"),
            (false, None) => tracing::info!(backend, url, "an upstream host is up"),
            _ => {}
        }
    }

    /// Sends one message, and waits for the reply to begin.
    pub async fn call(&self, path: &'static str, headers: &HeaderMap, message: Bytes) -> Result<Reply, Fault> {
        let attempt = async || {
            let (sender, reply) = self.start(path, headers).await?;
            sender.finish(message.clone());
            reply.await
        };
        match attempt().await {
            Err(Fault::TurnedAway) => attempt().await,
            outcome => outcome,
        }
    }

    /// Opens a call, to which nothing has been written yet.
    pub async fn start(
        &self,
        path: &'static str,
        headers: &HeaderMap,
    ) -> Result<(Sender, impl Future<Output = Result<Reply, Fault>> + use<>), Fault> {
        let unsent = |cause: anyhow::Error| Fault::Unsent(format!("{cause:#}"));
        // A connection shows that it is spent only when it is given a call.
        for _ in 0..3 {
            let channel = match self.vacant_channel() {
                Some(channel) => channel,
                None => Box::pin(self.new_channel()).await.map_err(unsent)?,
            };
            match channel.sender.clone().send_request(self.request(path, headers).map_err(unsent)?, false) {
                Ok((response, stream)) => return Ok((Sender::new(stream), Reply::begin(response, channel))),
                Err(_) => channel.spent.store(true, Relaxed),
            }
        }
        Err(Fault::TurnedAway)
    }

    fn request(&self, path: &'static str, headers: &HeaderMap) -> anyhow::Result<Request<()>> {
        let scheme = if self.location.tls { http::uri::Scheme::HTTPS } else { http::uri::Scheme::HTTP };
        let uri = Uri::builder().scheme(scheme).authority(self.location.authority.clone());
        let uri = uri.path_and_query(http::uri::PathAndQuery::from_static(path)).build()?;
        let mut request = Request::builder().method(Method::POST).uri(uri).body(())?;
        request.headers_mut().clone_from(headers);
        Ok(request)
    }

    fn vacant_channel(&self) -> Option<Arc<Channel>> {
        let mut channels = self.channels.lock();
        channels.retain(|channel| channel.is_usable());
        let has_room = |channel: &&Arc<Channel>| {
            Arc::strong_count(channel) <= CALLS_PER_CHANNEL.min(channel.sender.current_max_send_streams())
        };
        let here = Handle::current().id();
        channels.iter().filter(|channel| !self.is_spread || channel.runtime == here).find(has_room).cloned()
    }

    async fn new_channel(&self) -> anyhow::Result<Arc<Channel>> {
        let open = async {
            let _alone = self.dialling.lock().await;
            if let Some(channel) = self.vacant_channel() {
                return Ok(channel);
            }
            let channel = self.dial().await?;
            self.channels.lock().push(channel.clone());
            Ok(channel)
        };
        let Ok(channel) = timeout(DIAL_DEADLINE, open).await else { bail!("no connection was made in time") };
        channel
    }

    async fn dial(&self) -> anyhow::Result<Arc<Channel>> {
        let tcp = TcpStream::connect(self.location.authority.as_str()).await?;
        crate::net::tune(&tcp)?;
        let stream = if self.location.tls {
            let name = ServerName::try_from(self.location.host().to_owned())?;
            Either::Right(self.tls.connect(name, tcp).await.context("TLS")?)
        } else {
            Either::Left(tcp)
        };
        let (sender, mut connection) = h2::client::Builder::new()
            .enable_push(false)
            .max_frame_size(1 << 20)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CHANNEL_WINDOW)
            .max_concurrent_reset_streams(1024)
            .handshake(Gather::new(stream))
            .await?;
        let pings = connection.ping_pong().context("the connection cannot ping")?;
        Ok(Arc::new_cyclic(|channel| {
            let pinging = ping_while_busy(channel.clone(), pings);
            let driver = tokio::spawn(async move {
                tokio::select! {
                    _ = connection => {}
                    () = pinging => {}
                }
            });
            Channel {
                sender,
                runtime: Handle::current().id(),
                spent: false.into(),
                driver: AbortOnDropHandle::new(driver),
            }
        }))
    }
}

impl Channel {
    fn is_usable(&self) -> bool {
        !self.spent.load(Relaxed) && !self.driver.is_finished()
    }
}

/// Returns when a ping goes unanswered.
async fn ping_while_busy(channel: Weak<Channel>, mut pings: PingPong) {
    loop {
        tokio::time::sleep(PING_EVERY).await;
        if channel.strong_count() > 1 && timeout(PING_DEADLINE, pings.ping(Ping::opaque())).await.is_err() {
            return;
        }
    }
}

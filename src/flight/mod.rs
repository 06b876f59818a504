//! The Flight SQL door: it decodes a call, asks the core, and encodes the reply.
//!
//! Calls are routed here rather than by tonic's generated server, for two reasons: a call's session is resolved before
//! its body is read, and a result's buffers go out without being copied.

mod action;
mod get;
mod info;
mod login;
mod options;
mod put;
mod waiting;
mod wire;

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tower::ServiceExt;
use waiting::WaitingRoom;
use wire::{Body, Response};

use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::net::{Gather, Listener, Peer, tls};
use crate::server::Health;
use crate::session::{Caller, Link};

const SERVICE: &str = "/arrow.flight.protocol.FlightService/";

/// Java and Go clients allow a server any number of pings. These also keep a long write alive through proxies.
const PING_EVERY: Duration = Duration::from_secs(20);

pub async fn serve(listener: Listener, gateway: Arc<Gateway>, health: Health) {
    let connection = |peer: Arc<Peer>| {
        let link = Link::new(gateway.directory().config.listen.is_proxy(peer.address));
        Connection { gateway: gateway.clone(), health: health.clone(), peer, link, ingests: WaitingRoom::default() }
    };
    listener.serve(&gateway, |stream, peer| Arc::new(connection(peer)).serve(stream)).await;
}

/// One client's TCP connection.
struct Connection {
    gateway: Arc<Gateway>,
    health: Health,
    peer: Arc<Peer>,
    link: Link,
    ingests: WaitingRoom,
}

impl Connection {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let tls = self.gateway.directory().tls.clone();
        let Ok(stream) = tls::secure(tls, stream).await else { return };
        let service = service_fn(|request| self.clone().call(request).map(Ok::<_, Infallible>).boxed());
        let mut http = pin!(self.http2().serve_connection(TokioIo::new(Gather::new(stream)), service));
        tokio::select! {
            biased;
            _ = &mut http => return,
            () = self.peer.lingers() => http.as_mut().graceful_shutdown(),
        }
        http.await.ok();
    }

    fn http2(&self) -> http2::Builder<TokioExecutor> {
        let limits = &self.gateway.directory().config.limits;
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .auto_date_header(false)
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(3 * PING_EVERY)
            .max_concurrent_streams(limits.max_streams)
            .max_header_list_size(limits.header_size())
            .max_pending_accept_reset_streams(limits.max_streams as usize)
            .max_frame_size(1 << 20)
            .initial_stream_window_size(waiting::STREAM_WINDOW)
            .initial_connection_window_size(waiting::CONNECTION_WINDOW)
            .max_send_buf_size(1 << 20);
        http
    }

    async fn call(self: Arc<Self>, request: http::Request<Incoming>) -> Response {
        if request.uri().path().starts_with(crate::server::HEALTH_SERVICE) {
            let Ok(response) = self.health.clone().oneshot(request).await;
            return wire::from_tonic(response);
        }
        let (head, body) = request.into_parts();
        let body = Body::new(body, &self.gateway.directory().config.limits);
        let method = head.uri.path().strip_prefix(SERVICE).unwrap_or_default();
        let mut offered = None;
        let answer = async {
            if method == "Handshake" {
                offered = Some(self.handshake(&head.headers, body).await?);
                self.peer.logged_in();
                return Ok(wire::reply(arrow_flight::HandshakeResponse::default()));
            }
            let (caller, token) = self.resolve(&head.headers).await?;
            self.peer.logged_in();
            offered = token;
            route(method, caller, body, &self.ingests).await
        };
        let panicked = |_| Err(Error::panicked());
        let answer = AssertUnwindSafe(answer).catch_unwind().await.unwrap_or_else(panicked);
        let mut response = answer.unwrap_or_else(|error| wire::only(error.into()));
        if let Some(token) = offered {
            login::offer(&token, response.headers_mut());
        }
        response
    }
}

async fn route(method: &str, caller: Caller, body: Body, ingests: &WaitingRoom) -> Result<Response> {
    Ok(match method {
        "GetFlightInfo" => wire::reply(info::flight_info(&caller, body.message().await?).await?),
        "PollFlightInfo" => wire::reply(info::poll(&caller, body.message().await?).await?),
        "GetSchema" => wire::reply(info::schema(&caller, body.message().await?).await?),
        "DoGet" => get::stream(&caller, &body.message().await?)?,
        "DoPut" => wire::reply(Box::pin(put::put(&caller, body, ingests)).await?),
        "DoAction" => action::act(&caller, body.message().await?).await?,
        "ListActions" => body.message::<()>().await.map(|()| wire::replies(action::list()))?,
        _ => return Err(Error::Unsupported("Flight SQL has no use for this call".into())),
    })
}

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
mod wire;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tonic::Status;
use tower::ServiceExt;
use wire::{Body, Response};

use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::net::{Gather, Listener};
use crate::server::Health;
use crate::session::{Caller, Link};

const SERVICE: &str = "/arrow.flight.protocol.FlightService/";

/// Java and Go clients allow a server any number of pings. These also keep a long write alive through proxies.
const PING_EVERY: Duration = Duration::from_secs(20);

pub async fn serve(listener: Listener, gateway: Arc<Gateway>, health: Health) {
    listener
        .serve(|stream, peer| {
            let directory = gateway.directory();
            let limits = &directory.config.limits;
            let connection =
                Arc::new(Connection { gateway: gateway.clone(), health: health.clone(), peer, link: Link::default() });
            let service = service_fn(move |request| connection.clone().call(request).map(Ok::<_, Infallible>).boxed());
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .auto_date_header(false)
                .keep_alive_interval(PING_EVERY)
                .keep_alive_timeout(3 * PING_EVERY)
                .max_concurrent_streams(limits.max_streams)
                .max_header_list_size(limits.max_header_size.as_u64().try_into().unwrap_or(u32::MAX))
                .max_pending_accept_reset_streams(limits.max_streams as usize)
                .max_frame_size(1 << 20)
                .initial_stream_window_size(4 << 20)
                .initial_connection_window_size(16 << 20)
                .max_send_buf_size(1 << 20)
                .serve_connection(TokioIo::new(Gather::new(stream)), service)
                .map(drop)
        })
        .await;
}

/// One client's TCP connection.
struct Connection {
    gateway: Arc<Gateway>,
    health: Health,
    peer: SocketAddr,
    link: Link,
}

impl Connection {
    async fn call(self: Arc<Self>, request: http::Request<Incoming>) -> Response {
        if request.uri().path().starts_with(crate::server::HEALTH_SERVICE) {
            let Ok(response) = self.health.clone().oneshot(request).await;
            return response;
        }
        let (head, body) = request.into_parts();
        let body = Body::new(body, &self.gateway.directory().config.limits);
        let method = head.uri.path().strip_prefix(SERVICE).unwrap_or_default();
        let mut offered = None;
        let answer = async {
            if method == "Handshake" {
                offered = Some(self.handshake(&head.headers, body).await?);
                return Ok(wire::reply(&arrow_flight::HandshakeResponse::default()));
            }
            let (caller, token) = self.resolve(&head.headers).await?;
            offered = token;
            route(method, caller, body).await
        };
        let panicked = |_| Err(Error::Internal("the call failed inside the gateway; its log has the cause".into()));
        let answer = AssertUnwindSafe(answer).catch_unwind().await.unwrap_or_else(panicked);
        let mut response = answer.unwrap_or_else(|error| Status::from(error).into_http());
        if let Some(token) = offered {
            login::offer(&token, response.headers_mut());
        }
        response
    }
}

async fn route(method: &str, caller: Caller, body: Body) -> Result<Response> {
    Ok(match method {
        "GetFlightInfo" => wire::reply(&info::flight_info(&caller, body.message().await?).await?),
        "PollFlightInfo" => wire::reply(&info::poll(&caller, body.message().await?).await?),
        "GetSchema" => wire::reply(&info::schema(&caller, body.message().await?).await?),
        "DoGet" => get::stream(&caller, &body.message().await?)?,
        "DoPut" => wire::reply(&Box::pin(put::put(&caller, body)).await?),
        "DoAction" => action::act(&caller, body.message().await?).await?,
        "ListActions" => body.message::<()>().await.map(|()| wire::replies(action::list()))?,
        _ => return Err(Error::Unsupported("Flight SQL has no use for this call".into())),
    })
}

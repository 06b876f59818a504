//! The admin address. It has no sessions: each call carries an admin's credentials, and takes no slot.

mod access;
mod console;
mod describe;
mod metrics;
mod service;

use std::pin::pin;
use std::sync::Arc;

use access::{require_admin, require_scraper};
use axum::extract::{Extension, State};
use axum::middleware;
use axum::routing::get;
use http::StatusCode;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use service::AdminService;
use tokio::net::TcpStream;
use tonic::service::Routes;
use tower::Layer;

use crate::directory::Directory;
use crate::gateway::Gateway;
use crate::net::tls;
use crate::net::{Listener, Peer};
use crate::proto::admin::{DESCRIPTORS, admin_server::AdminServer};
use crate::server::Health;

pub async fn serve(listener: Listener, gateway: Arc<Gateway>, health: Health) -> anyhow::Result<()> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let metrics = get(metrics::metrics).layer(middleware::from_fn_with_state(gateway.clone(), require_scraper));
    let router = Routes::new(AdminServer::new(AdminService(gateway.clone())))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .into_axum_router()
        .merge(console::router(&gateway))
        .layer(middleware::from_fn_with_state(gateway.clone(), require_admin))
        .layer(middleware::from_fn(console::refuse_other_sites))
        .route("/metrics", metrics.with_state(gateway.clone()))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(gateway.clone()))
        .route_service(&format!("{}{{method}}", crate::server::HEALTH_SERVICE), health);
    let connection = |stream, peer| serve_connection(gateway.directory(), stream, peer, router.clone());
    listener.serve(&gateway, connection).await;
    Ok(())
}

async fn serve_connection(directory: Arc<Directory>, stream: TcpStream, peer: Arc<Peer>, router: axum::Router) {
    let (tls, mut builder) = (directory.tls.clone(), auto::Builder::new(TokioExecutor::new()));
    let header_size = directory.config.limits.header_size();
    // hyper panics below 8 KiB.
    builder.http1().timer(TokioTimer::new()).max_buf_size(header_size.max(8 << 10) as usize);
    builder.http2().max_header_list_size(header_size);
    // A connection must not keep a configuration, and its databases, past a reload.
    drop(directory);
    let Ok(stream) = tls::secure(tls, stream).await else { return };
    let service = TowerToHyperService::new(Extension(peer.clone()).layer(router));
    let mut http = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut http => return,
        () = peer.lingers() => http.as_mut().graceful_shutdown(),
    }
    http.await.ok();
}

async fn readiness(State(gateway): State<Arc<Gateway>>) -> (StatusCode, &'static str) {
    if gateway.phases.is_draining() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

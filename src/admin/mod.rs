//! The admin address. It has no sessions: each call carries an admin's credentials, and takes no slot.

mod service;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use service::AdminService;
use tokio::net::TcpStream;
use tonic::Status;
use tonic::service::Routes;
use tower::Layer;

use crate::auth::{Credentials, User};
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::net::tls::{self, Tls};
use crate::net::{Listener, Peer};
use crate::proto::admin::{DESCRIPTORS, admin_server::AdminServer};
use crate::server::Health;

pub async fn serve(listener: Listener, gateway: Arc<Gateway>, health: Health) -> anyhow::Result<()> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let router = Routes::new(AdminServer::new(AdminService(gateway.clone())))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .into_axum_router()
        .layer(middleware::from_fn_with_state(gateway.clone(), require_admin))
        .route_service(&format!("{}{{method}}", crate::server::HEALTH_SERVICE), health);
    let connection = |stream, peer| serve_connection(gateway.directory().tls.clone(), stream, peer, router.clone());
    listener.serve(&gateway, connection).await;
    Ok(())
}

async fn serve_connection(tls: Option<Tls>, stream: TcpStream, peer: Arc<Peer>, router: axum::Router) {
    let Ok(stream) = tls::secure(tls, stream).await else { return };
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    let service = TowerToHyperService::new(Extension(peer.clone()).layer(router));
    let mut http = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut http => return,
        () = peer.lingers() => http.as_mut().graceful_shutdown(),
    }
    http.await.ok();
}

/// Lets a request on only with the admin who made it among its extensions.
async fn require_admin(
    State(gateway): State<Arc<Gateway>>,
    Extension(peer): Extension<Arc<Peer>>,
    mut request: Request,
    next: Next,
) -> Response {
    let host = gateway.directory().config.listen.client(peer.address, request.headers());
    match admin(&gateway, request.headers(), host).await {
        Ok(admin) => {
            peer.logged_in();
            request.extensions_mut().insert(admin);
            next.run(request).await
        }
        Err(error) => Status::from(error).into_http(),
    }
}

async fn admin(gateway: &Gateway, headers: &http::HeaderMap, peer: SocketAddr) -> Result<Arc<User>> {
    let header = headers.get(http::header::AUTHORIZATION);
    let header = header
        .ok_or_else(|| Error::BadLogin("this call needs an admin's credentials in its authorization header".into()))?;
    let credentials = Credentials::from_header(header.as_bytes())?;
    let login = gateway.auth.verify(gateway.directory(), &credentials, peer.ip()).await;
    let admin = login.and_then(|login| match login.user() {
        user if user.is_admin => Ok(user.clone()),
        _ => Err(Error::Denied("the admin address needs the admin role".into())),
    });
    admin.inspect_err(|error| gateway.refused(&credentials, peer, error))
}

//! The admin RPC, as `proto/flightgate/admin/v1/admin.proto` defines it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tonic::{Request, Response};

use crate::auth::User;
use crate::backend::Backend;
use crate::gateway::Gateway;
use crate::proto::admin::admin_server::Admin;
use crate::proto::admin::{
    BackendStatus, CancelStatementRequest, CancelStatementResponse, GetStatusRequest, Held, KillSessionsRequest,
    KillSessionsResponse, ListSessionsRequest, ListSessionsResponse, Session, Status, UserStatus,
};
use crate::session::{self, Selection};

type Reply<T> = Result<Response<T>, tonic::Status>;

pub struct AdminService(pub Arc<Gateway>);

/// The admin who made a request, and its message.
fn open<T>(request: Request<T>) -> Result<(Arc<User>, T), tonic::Status> {
    let admin = request.extensions().get().cloned().ok_or_else(|| tonic::Status::internal("the call has no admin"))?;
    Ok((admin, request.into_inner()))
}

#[tonic::async_trait]
impl Admin for AdminService {
    async fn list_sessions(&self, request: Request<ListSessionsRequest>) -> Reply<ListSessionsResponse> {
        let (admin, request) = open(request)?;
        let sessions = self.0.pool.select(&admin, &Selection { user: request.user, ..Selection::default() })?;
        Ok(Response::new(ListSessionsResponse { sessions: sessions.iter().map(|session| describe(session)).collect() }))
    }

    async fn kill_sessions(&self, request: Request<KillSessionsRequest>) -> Reply<KillSessionsResponse> {
        let (admin, KillSessionsRequest { id, user, idle_for_seconds, disconnected }) = open(request)?;
        let selection = Selection {
            id: id.map(u64::from),
            user,
            idle_for: idle_for_seconds.map(Duration::from_secs),
            disconnected,
        };
        let ids: Vec<_> = self.0.pool.kill(&admin, &selection)?.into_iter().map(|id| id.0).collect();
        self.0.telemetry.admin_action(&admin, &format!("kill {} sessions", ids.len()));
        Ok(Response::new(KillSessionsResponse { ids }))
    }

    async fn cancel_statement(&self, request: Request<CancelStatementRequest>) -> Reply<CancelStatementResponse> {
        let (admin, CancelStatementRequest { id }) = open(request)?;
        let cancelled = self.0.pool.cancel(&admin, id.into())? as u32;
        self.0.telemetry.admin_action(&admin, &format!("cancel the statements of session {id}"));
        Ok(Response::new(CancelStatementResponse { cancelled }))
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<Status> {
        let (gateway, directory) = (&self.0, self.0.directory());
        let (sessions, flight_sessions) = gateway.pool.totals();
        let user = |user: &Arc<User>| {
            let (sessions, disconnected) = gateway.pool.of_user(user.id);
            let max_connections = user.max_connections as u64;
            UserStatus {
                name: user.name.clone(),
                sessions: sessions as u64,
                disconnected: disconnected as u64,
                max_connections,
            }
        };
        let held = &gateway.held;
        Ok(Response::new(Status {
            version: env!("CARGO_PKG_VERSION").into(),
            sessions: sessions as u64,
            max_connections: directory.config.limits.max_connections as u64,
            flight_sessions: flight_sessions as u64,
            flight_max_connections: directory.config.flight_max_connections() as u64,
            users: directory.users.iter().collect::<BTreeMap<_, _>>().into_values().map(user).collect(),
            backends: directory.backends.values().map(|backend| backend_status(gateway, backend)).collect(),
            held: Some(Held {
                sessions: held.sessions.get() as u64,
                statements: held.statements.get() as u64,
                prepared_statements: held.prepared_statements.get() as u64,
                leases: held.leases.get() as u64,
                result_memory: held.result_memory.get() as u64,
                result_disk: held.result_disk.get() as u64,
            }),
        }))
    }
}

fn describe(session: &session::Session) -> Session {
    let listing = session.listing();
    Session {
        id: listing.id.0,
        user: listing.access.user.name.clone(),
        host: listing.host.to_string(),
        client: listing.client,
        protocol: listing.protocol.as_str().into(),
        backend: listing.access.backend.name.clone(),
        db: listing.db,
        command: listing.command.into(),
        time: listing.time.as_secs(),
        transaction_time: listing.transaction_time.map(|time| time.as_secs()),
        bytes: listing.bytes,
        connected: listing.connected,
        info: listing.info,
        progress: listing.progress,
        token_id: session.token.masked(),
    }
}

fn backend_status(gateway: &Gateway, backend: &Backend) -> BackendStatus {
    let (load, leases) = (gateway.queue.load(backend.id), backend.leases.counts());
    BackendStatus {
        name: backend.name.clone(),
        kind: backend.config.kind().into(),
        healthy: backend.leases.is_healthy(),
        paused: load.paused,
        running: load.running as u64,
        queued: load.queued as u64,
        leases: leases.in_use as u64,
        idle_leases: leases.idle as u64,
        spares: leases.spares as u64,
        waiters: leases.waiters as u64,
    }
}

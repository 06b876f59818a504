//! The core's state, as the admin RPC's messages.

use std::collections::HashMap;

use crate::backend::Backend;
use crate::directory::Directory;
use crate::gateway::Gateway;
use crate::proto::admin::{BackendStatus, Ending, Held, Session, Status, Totals, Usage, UserStatus};
use crate::session::{self, Ended};
use crate::telemetry;

pub fn status(gateway: &Gateway) -> Status {
    let (directory, totals) = (gateway.directory(), gateway.telemetry.meters.totals.lock().clone());
    let (sessions, flight_sessions) = gateway.pool.totals();
    let held = &gateway.held;
    Status {
        uptime_seconds: gateway.telemetry.started.elapsed().as_secs_f64(),
        draining: gateway.phases.is_draining(),
        totals: Some(Totals {
            logins: totals.logins.total(),
            refusals: totals.refusals.total(),
            statements: totals.work.statements,
            errors: totals.work.errors,
            rows: totals.work.rows,
            bytes: totals.work.bytes,
        }),
        version: env!("CARGO_PKG_VERSION").into(),
        sessions: sessions as u64,
        max_connections: directory.config.limits.max_connections as u64,
        flight_sessions: flight_sessions as u64,
        flight_max_connections: directory.config.flight_max_connections() as u64,
        users: users(gateway, &directory),
        backends: directory.backends.values().map(|backend| self::backend(gateway, backend)).collect(),
        held: Some(Held {
            sessions: held.sessions.get() as u64,
            statements: held.statements.get() as u64,
            prepared_statements: held.prepared_statements.get() as u64,
            leases: held.leases.get() as u64,
            result_memory: held.result_memory.get() as u64,
            result_disk: held.result_disk.get() as u64,
        }),
    }
}

fn users(gateway: &Gateway, directory: &Directory) -> Vec<UserStatus> {
    // Only their sessions know the users who came with a JWT.
    let sessions = directory.oidc.iter().flat_map(|_| gateway.pool.sessions());
    let all = sessions.map(|session| session.access().user).chain(directory.users.values().cloned());
    let all: HashMap<_, _> = all.map(|user| (user.id, user)).collect();
    let mut users = Vec::from_iter(all.values().map(|user| {
        let (sessions, disconnected) = gateway.pool.of_user(user.id);
        UserStatus {
            name: user.name.clone(),
            sessions: sessions as u64,
            disconnected: disconnected as u64,
            max_connections: user.max_connections as u64,
            disabled: gateway.auth.disabled.contains(&user.name),
        }
    }));
    let absent = gateway.auth.disabled.names().into_iter().filter(|name| !directory.users.contains_key(name));
    users.extend(absent.map(|name| UserStatus { name, disabled: true, ..UserStatus::default() }));
    users.sort_by(|one, other| one.name.cmp(&other.name));
    users
}

pub fn session(session: &session::Session) -> Session {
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

pub fn backend(gateway: &Gateway, backend: &Backend) -> BackendStatus {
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

pub fn ending(Ended { id, token, user, ending, at }: Ended) -> Ending {
    Ending {
        id: id.0,
        user,
        token_id: token.masked(),
        kind: ending.label().into(),
        reason: ending.to_string(),
        seconds_ago: at.elapsed().as_secs(),
    }
}

pub fn usage(telemetry::Usage { name, is_removed, sessions, work }: telemetry::Usage) -> Usage {
    let telemetry::Work { statements, errors, rows, bytes, seconds } = work;
    Usage { user: name, removed: is_removed, sessions, statements, errors, rows, bytes, seconds }
}

//! A session's line to its backend. Statements use it one at a time, in the order that they came.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

use super::transaction::Transaction;
use crate::backend::{Lease, Namespace, Tenancy};
use crate::directory::Access;
use crate::error::{Error, Result};
use crate::gauge::Gauge;
use crate::session::Session;

pub struct Lane {
    line: Arc<Mutex<Line>>,
    waiting: Gauge,
    /// Tells the statement in the lane that another is waiting.
    wanted: Notify,
    /// Tells those waiting that it cannot make way.
    blocked: Notify,
    /// As the last turn left it.
    pub(super) in_transaction: AtomicBool,
}

#[derive(Default)]
pub struct Line {
    /// Kept between statements only while it holds state.
    pub lease: Option<Lease>,
    /// What the lease was taken under.
    pub binding: Option<(Access, Tenancy)>,
    /// The lease holds state that the gateway cannot make again.
    pub pinned: bool,
    pub namespace: Namespace,
    pub transaction: Transaction,
    /// What the next statement must be told.
    pub loss: Option<Error>,
}

impl Line {
    pub fn holds_state(&self) -> bool {
        self.pinned || self.transaction.has_begun()
    }

    /// Closes the lease. If it held state, the session does not go on without being told.
    pub fn lose(&mut self, cause: &str) {
        if self.pinned {
            self.loss =
                Some(Error::Unavailable(format!("{cause}; this session's temporary tables and settings are gone")));
        }
        self.transaction.lose(cause);
        self.pinned = false;
        self.lease = None;
    }

    /// Makes sure that the line serves `access`, and nothing from other settings.
    pub fn bind(&mut self, access: &Access, session: &Session) -> Result<()> {
        let keeps_state = self.holds_state() && self.lease.as_ref().is_some_and(|lease| !lease.is_lost());
        if let Some((bound, tenancy)) = &mut self.binding {
            // Where only the sharing of sessions has changed, a lease may stay for as long as it holds state.
            if !needs_new_lease(bound, access) && (Arc::ptr_eq(tenancy.leases(), &access.backend.leases) || keeps_state)
            {
                *bound = access.clone();
                return Ok(());
            }
            self.lose("an operator changed this user's access or the backend's settings");
            self.binding = None;
        }
        let tenancy = access.backend.leases.tenancy(access.user.id.0, session.id.0.into(), access.grant()?.1);
        self.binding = Some((access.clone(), tenancy.in_utc(session.protocol.needs_utc())));
        Ok(())
    }
}

fn needs_new_lease(old: &Access, new: &Access) -> bool {
    !old.backend.has_same_sessions(&new.backend)
        || is_lowered(old, new)
        || old.grant().ok().map(|(_, account)| account) != new.grant().ok().map(|(_, account)| account)
}

/// A grant on another backend counts too, since a statement may read remote tables.
fn is_lowered(old: &Access, new: &Access) -> bool {
    !Arc::ptr_eq(&old.user, &new.user)
        && old.user.grants.iter().any(|(backend, role)| new.user.role_on(backend) < Some(*role))
}

impl Lane {
    /// `own` is a lease that the client's own login opened.
    pub fn new(own: Option<(Access, Lease)>) -> Self {
        let line = own.map_or_else(Line::default, |(access, lease)| {
            let tenancy =
                access.backend.leases.tenancy(access.user.id.0, rand::random(), &access.backend.config.account);
            Line { lease: Some(lease), binding: Some((access, tenancy)), pinned: true, ..Line::default() }
        });
        Self {
            line: Arc::new(Mutex::new(line)),
            waiting: Gauge::default(),
            wanted: Notify::new(),
            blocked: Notify::new(),
            in_transaction: false.into(),
        }
    }

    /// Whether the client has a transaction to commit or roll back. It does not wait for a running statement.
    pub fn in_transaction(&self) -> bool {
        self.in_transaction.load(Relaxed)
    }

    /// Waits for the statements that came earlier, and has an open result set aside.
    pub(super) async fn enter(&self) -> Result<OwnedMutexGuard<Line>> {
        if let Ok(line) = self.line.clone().try_lock_owned() {
            return Ok(line);
        }
        let blocked = self.blocked.notified();
        let _waiting = self.waiting.add(1);
        self.wanted.notify_one();
        tokio::select! {
            biased;
            line = self.line.clone().lock_owned() => Ok(line),
            () = blocked => Err(Error::TooLarge(
                "an earlier result of this session is still being read, and the rest of it is too large to set aside \
                 (limits.max_set_aside, max_set_aside_total); finish or close it first".into(),
            )),
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.waiting.get() > 0
    }

    /// Resolves when another statement has come to wait.
    pub(super) async fn wanted(&self) {
        self.wanted.notified().await;
    }

    pub(super) fn refuse_waiting(&self) {
        self.blocked.notify_waiters();
    }

    /// Closes the backend session, which rolls back and drops temporary tables.
    pub async fn close(&self) {
        let Line { lease, binding, .. } = std::mem::take(&mut *self.line.lock().await);
        drop(binding);
        if let Some(lease) = lease {
            lease.close().await;
        }
    }
}

impl Session {
    /// Lets go of whatever a reload has made stale. Less access also stops what runs, and drops results.
    pub fn rebind(self: &Arc<Self>, old: &Access, new: &Access) {
        if is_lowered(old, new) {
            self.holdings
                .lock()
                .stop_all(&Error::Denied("an operator lowered this user's role, or took a grant away".into()));
        }
        if needs_new_lease(old, new) || !Arc::ptr_eq(&old.backend, &new.backend) {
            let session = self.clone();
            self.gateway.tasks.spawn(async move {
                let mut line = session.lane.line.lock().await;
                if line.binding.is_some() {
                    line.bind(&session.access(), &session).ok();
                    session.set_transaction_since(line.transaction.since());
                }
            });
        }
    }
}

//! Shares a backend's sessions among clients.
//!
//! A statement takes a `Lease` and gives it back. While it holds no state, it then waits in `Idle` for its tenant: one
//! client's session or, under statement pooling, any session of one user. Another tenant may close it to make room,
//! but never uses it. Dropping a lease closes it, so no way out leaves a backend session open.

mod idle;
mod open;
mod spares;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use idle::{Idle, TenantId};
use open::Open;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::metadata::Facts;
use super::{Connection, Context, Engine, Namespace};
use crate::config::{Account, BackendConfig, Pooling, Secret, Timeout};
use crate::error::{Error, Result};
use crate::gauge::{Gauge, Share};
use crate::sql::Dialect;

pub struct Leases {
    name: String,
    engine: Arc<dyn Engine>,
    session_sql: Option<Secret>,
    dialect: Option<Dialect>,
    pooling: Pooling,
    max_attempts: usize,
    spare_sessions: usize,
    max_sessions: usize,
    timeout: Timeout,
    /// One for each lease in use. Its queue is the fair wait.
    turns: Arc<Semaphore>,
    /// One for each backend session, from before it opens until after it has closed.
    places: Arc<Semaphore>,
    idle: Mutex<Idle<Open>>,
    facts: OnceCell<Arc<Facts>>,
    reachable: AtomicBool,
    waiters: Gauge,
    /// The task that tops up the spares.
    keeper: OnceLock<AbortOnDropHandle<()>>,
    held: Gauge,
    tasks: TaskTracker,
}

pub struct LeaseCounts {
    pub in_use: usize,
    pub idle: usize,
    pub spares: usize,
    pub waiters: usize,
}

impl Leases {
    pub fn new(
        name: &str,
        config: &BackendConfig,
        engine: Arc<dyn Engine>,
        held: Gauge,
        tasks: TaskTracker,
    ) -> Arc<Self> {
        let upstream = config.upstream.as_ref();
        let max_sessions =
            upstream.map_or(usize::MAX, |upstream| upstream.max_sessions.get()).min(Semaphore::MAX_PERMITS);
        let leases = Arc::new(Self {
            name: name.to_owned(),
            engine,
            session_sql: config.session_sql.clone(),
            dialect: upstream.map_or(config.duckdb().map(|_| Dialect::Duckdb), |upstream| upstream.dialect),
            pooling: upstream.map_or(Pooling::Session, |upstream| upstream.pooling),
            max_attempts: upstream.map_or(1, |upstream| upstream.max_attempts.get()),
            spare_sessions: upstream
                .filter(|upstream| !upstream.passthrough)
                .map_or(0, |upstream| upstream.spare_sessions),
            max_sessions,
            timeout: upstream.map_or(Timeout::NEVER, |upstream| upstream.lease_timeout),
            turns: Arc::new(Semaphore::new(max_sessions)),
            places: Arc::new(Semaphore::new(max_sessions)),
            idle: Mutex::default(),
            facts: OnceCell::new(),
            reachable: true.into(),
            waiters: Gauge::default(),
            keeper: OnceLock::new(),
            held,
            tasks,
        });
        leases.keep_spares();
        leases
    }

    /// Known once any session has been opened.
    pub fn facts(&self) -> Option<&Arc<Facts>> {
        self.facts.get()
    }

    /// So that a transaction's `COMMIT` can be read without asking a backend that may be paused.
    pub fn inherit_facts(&self, from: &Self) {
        if let Some(facts) = from.facts() {
            self.facts.set(facts.clone()).ok();
        }
    }

    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect.or(self.facts().map(|facts| facts.dialect))
    }

    pub fn pooling(&self) -> Pooling {
        self.pooling
    }

    pub fn is_healthy(&self) -> bool {
        self.engine.is_healthy().unwrap_or(self.reachable.load(Relaxed))
    }

    pub fn counts(&self) -> LeaseCounts {
        let (idle, spares, opening) = self.idle.lock().counts();
        let in_use = (self.max_sessions - self.turns.available_permits()).saturating_sub(opening);
        LeaseCounts { in_use, idle, spares, waiters: self.waiters.get() }
    }

    /// Admits a client's session as a tenant. `user` and `session` are any numbers that tell those apart.
    pub fn tenancy(self: &Arc<Self>, user: u128, session: u128, account: &Account) -> Tenancy {
        let tenant = TenantId(if self.pooling == Pooling::Statement { user } else { session });
        let account = self.idle.lock().join(tenant, account);
        Tenancy { leases: self.clone(), tenant, account, needs_utc: false }
    }

    /// Opens a session with a client's own login, which is not kept. Such a lease is never given back.
    pub async fn log_in(self: &Arc<Self>, login: &Account) -> Result<Lease> {
        let turn = self.wait_for_turn().await?;
        let place = self.make_room().await?;
        Ok(self.lease(self.open(login, Arc::default(), place).await?, turn))
    }

    /// Closes the sessions that nobody is using. With `for_good`, none is kept until `keep_idle`.
    pub fn close_idle(&self, for_good: bool) {
        let closed = self.idle.lock().clear(for_good);
        drop(closed);
    }

    /// Keeps idle sessions from now on.
    pub fn keep_idle(&self) {
        self.idle.lock().revive();
    }

    async fn wait_for_turn(&self) -> Result<Turn> {
        let _waiting = self.waiters.add(1);
        self.within_timeout(self.turns.clone()).await.map(Turn)
    }

    /// With a turn in hand, enough of the places that are taken are idle or closing, so one can be had.
    async fn make_room(&self) -> Result<OwnedSemaphorePermit> {
        // Queueing comes first, or a newcomer could take the place that is freed here.
        let mut place = std::pin::pin!(tokio::task::unconstrained(self.within_timeout(self.places.clone())));
        if let Poll::Ready(place) = futures::poll!(&mut place) {
            return place;
        }
        let victim = self.idle.lock().take_oldest();
        drop(victim);
        place.await
    }

    async fn within_timeout(&self, semaphore: Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
        let permit = tokio::time::timeout(self.timeout.duration(), semaphore.acquire_owned()).await;
        permit.ok().and_then(Result::ok).ok_or_else(|| {
            let Self { name, max_sessions, timeout, .. } = self;
            Error::Busy(format!(
                "all {max_sessions} sessions of the backend {name} stayed in use for {timeout} \
                 (backends.{name}.max_sessions, lease_timeout)"
            ))
        })
    }

    fn lease(&self, open: Open, turn: Turn) -> Lease {
        Lease { open, is_untried: false, turn, _held: self.held.add(1) }
    }
}

/// The right to use one of a backend's sessions.
pub struct Turn(#[expect(dead_code, reason = "held until dropped")] OwnedSemaphorePermit);

/// A client session's claim on a backend. When a tenant's last one goes, its idle sessions are closed.
pub struct Tenancy {
    leases: Arc<Leases>,
    tenant: TenantId,
    account: Arc<Account>,
    needs_utc: bool,
}

impl Tenancy {
    /// Whether its sessions must have UTC as their time zone.
    pub fn in_utc(mut self, needs_utc: bool) -> Self {
        self.needs_utc = needs_utc;
        self
    }

    pub fn leases(&self) -> &Arc<Leases> {
        &self.leases
    }

    pub fn try_turn(&self) -> Option<Turn> {
        self.leases.turns.clone().try_acquire_owned().ok().map(Turn)
    }

    pub async fn wait_for_turn(&self) -> Result<Turn> {
        self.leases.wait_for_turn().await
    }

    /// A backend session in `namespace`: this tenant's idle one, a spare, or a new one.
    pub async fn lease(&self, turn: Turn, namespace: &Namespace) -> Result<Lease> {
        let leases = &self.leases;
        let fits = |open: &Open| {
            Arc::ptr_eq(&open.account, &self.account)
                && (self.needs_utc || !open.is_in_utc)
                && (open.namespace == *namespace || open.namespace == Namespace::default())
        };
        let idle = std::iter::from_fn(|| leases.idle.lock().take(self.tenant, fits)).find(|open| !open.is_lost());
        let Some(open) = idle else { return Box::pin(self.new_lease(turn, namespace)).await };
        leases.add_spares(&self.account);
        let mut lease = Lease { is_untried: true, ..leases.lease(open, turn) };
        match lease.enter(namespace, self.needs_utc).await {
            Ok(()) => Ok(lease),
            Err(_) if lease.connection().was_refused() => Box::pin(self.replace(lease, namespace)).await,
            Err(error) => Err(error),
        }
    }

    /// A new backend session in place of one that died while it was idle. The spares have most likely died with it.
    pub async fn replace(&self, dead: Lease, namespace: &Namespace) -> Result<Lease> {
        let spares = self.leases.idle.lock().take_spares();
        drop((spares, dead.open));
        self.new_lease(dead.turn, namespace).await
    }

    async fn new_lease(&self, turn: Turn, namespace: &Namespace) -> Result<Lease> {
        let (leases, account) = (&self.leases, &self.account);
        // The service account's refusal is not the client's.
        let refused = |error| if let Error::BadLogin(cause) = error { Error::Unavailable(cause) } else { error };
        let open = leases.open(account, account.clone(), leases.make_room().await?).await.map_err(refused)?;
        leases.add_spares(account);
        let mut lease = leases.lease(open, turn);
        lease.enter(namespace, self.needs_utc).await?;
        Ok(lease)
    }

    /// Only for a lease that holds no state, and whose last call ran to its end.
    pub fn give_back(&self, lease: Lease) {
        // The turn is released after this, so whoever gets it finds the session here.
        let refused = self.leases.idle.lock().park(self.tenant, lease.open);
        drop(refused);
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let closed = self.leases.idle.lock().leave(self.tenant);
        drop(closed);
    }
}

/// A backend session in use.
pub struct Lease {
    open: Open,
    is_untried: bool,
    turn: Turn,
    _held: Share,
}

impl Lease {
    pub fn connection(&mut self) -> &mut dyn Connection {
        self.is_untried = false;
        self.open.connection()
    }

    pub fn is_lost(&self) -> bool {
        self.open.is_lost()
    }

    /// Whether it has been idle since its last call. It then holds no state, and may have died unnoticed.
    pub fn is_untried(&self) -> bool {
        self.is_untried
    }

    /// Records the namespace that its connection has been given.
    pub fn note_namespace(&mut self, namespace: &Namespace) {
        self.open.namespace = namespace.clone();
    }

    pub async fn enter(&mut self, namespace: &Namespace, needs_utc: bool) -> Result<()> {
        if needs_utc && !self.open.is_in_utc {
            self.connection().use_utc(&Context::trusted()).await?;
            self.open.is_in_utc = true;
        }
        if self.open.namespace != *namespace {
            self.connection().set_namespace(namespace, &Context::trusted()).await?;
            self.note_namespace(namespace);
        }
        Ok(())
    }

    /// Closes the backend session, and waits until that is done or has timed out.
    pub async fn close(self) {
        self.open.close().await;
    }
}

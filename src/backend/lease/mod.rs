//! Shares a backend's sessions among clients.
//!
//! A statement takes a `Lease` and gives it back. While it holds no state, it then waits in `Idle` for its tenant: one
//! client's session or, under statement pooling, any session of one user. Another tenant may close it to make room,
//! but never uses it. Dropping a lease closes it, so no way out leaves a backend session open.

mod idle;
mod open;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use idle::{Idle, TenantId};
use open::Open;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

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
        Arc::new(Self {
            name: name.to_owned(),
            engine,
            session_sql: config.session_sql.clone(),
            dialect: upstream.and_then(|upstream| upstream.dialect),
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
            held,
            tasks,
        })
    }

    /// Known once any session has been opened.
    pub fn facts(&self) -> Option<&Arc<Facts>> {
        self.facts.get()
    }

    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect.or(self.facts().map(|facts| facts.dialect))
    }

    pub fn pooling(&self) -> Pooling {
        self.pooling
    }

    pub fn is_healthy(&self) -> bool {
        self.engine.is_healthy() && self.reachable.load(Relaxed)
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
        Tenancy { leases: self.clone(), tenant, account }
    }

    /// Opens a session with a client's own login, which is not kept. Such a lease is never given back.
    pub async fn log_in(self: &Arc<Self>, login: &Account) -> Result<Lease> {
        let turn = self.wait_for_turn().await?;
        let place = self.make_room().await?;
        Ok(self.lease(self.open(login, Arc::default(), place).await?, turn))
    }

    /// Closes the sessions that nobody is using. With `for_good`, none is kept from now on.
    pub fn close_idle(&self, for_good: bool) {
        let closed = self.idle.lock().clear(for_good);
        drop(closed);
    }

    /// Opens spare sessions in the background, while there is room that nobody waits for.
    pub fn add_spares(self: &Arc<Self>, account: &Account) {
        while self.spare_sessions > 0
            && let Ok(turn) = self.turns.clone().try_acquire_owned()
            && let Ok(place) = self.places.clone().try_acquire_owned()
            && let Some(account) = { self.idle.lock().begin_spare(account, self.spare_sessions) }
        {
            let leases = self.clone();
            self.tasks.spawn(async move {
                let opened = leases.open(&account, account.clone(), place).await;
                let refused = leases.idle.lock().finish_spare(&account, opened.ok());
                drop((refused, turn));
            });
        }
    }

    async fn wait_for_turn(&self) -> Result<Turn> {
        let _waiting = self.waiters.add(1);
        self.within_timeout(self.turns.clone()).await.map(Turn)
    }

    /// With a turn in hand, every place that is taken is idle or closing, so one can be had.
    async fn make_room(&self) -> Result<OwnedSemaphorePermit> {
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Ok(place);
        }
        let victim = self.idle.lock().take_oldest();
        match victim {
            Some(victim) => victim.close().await,
            None => self.within_timeout(self.places.clone()).await,
        }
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
        Lease { open, _turn: turn, _held: self.held.add(1) }
    }
}

/// The right to use one of a backend's sessions.
pub struct Turn(#[expect(dead_code, reason = "held until dropped")] OwnedSemaphorePermit);

/// A client session's claim on a backend. When a tenant's last one goes, its idle sessions are closed.
pub struct Tenancy {
    leases: Arc<Leases>,
    tenant: TenantId,
    account: Arc<Account>,
}

impl Tenancy {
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
                && (open.namespace == *namespace || open.namespace == Namespace::default())
        };
        let idle = std::iter::from_fn(|| leases.idle.lock().take(self.tenant, fits)).find(|open| !open.is_lost());
        let open = match idle {
            Some(open) => open,
            None => {
                Box::pin(async { leases.open(&self.account, self.account.clone(), leases.make_room().await?).await })
                    .await?
            }
        };
        leases.add_spares(&self.account);
        let mut lease = leases.lease(open, turn);
        if lease.open.namespace != *namespace {
            lease.set_namespace(namespace, &Context::trusted()).await?;
        }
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
    _turn: Turn,
    _held: Share,
}

impl Lease {
    pub fn connection(&mut self) -> &mut dyn Connection {
        self.open.connection()
    }

    pub fn is_lost(&self) -> bool {
        self.open.is_lost()
    }

    pub async fn set_namespace(&mut self, namespace: &Namespace, context: &Context) -> Result<()> {
        self.connection().set_namespace(namespace, context).await?;
        self.open.namespace = namespace.clone();
        Ok(())
    }

    /// Closes the backend session, and waits until that is done or has timed out.
    pub async fn close(self) {
        self.open.close().await.ok();
    }
}

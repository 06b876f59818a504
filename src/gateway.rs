//! The core, as the doors see it.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio_util::task::TaskTracker;

use crate::auth::Auth;
use crate::config::Config;
use crate::directory::Directory;
use crate::gauge::Held;
use crate::session::{Ending, Pool};
use crate::statement::Queue;
use crate::telemetry::Telemetry;

const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

pub struct Gateway {
    directory: ArcSwap<Directory>,
    reloading: tokio::sync::Mutex<()>,
    pub auth: Auth,
    pub pool: Pool,
    pub queue: Queue,
    pub held: Held,
    pub telemetry: Telemetry,
    /// Every task of the core and the backends.
    pub tasks: TaskTracker,
}

impl Gateway {
    pub async fn start(config: Config) -> anyhow::Result<Arc<Self>> {
        let (held, tasks) = (Held::default(), TaskTracker::new());
        let directory = Directory::build(config, None, &held, &tasks).await?;
        Ok(Self::new(directory, held, tasks))
    }

    pub fn new(directory: Directory, held: Held, tasks: TaskTracker) -> Arc<Self> {
        add_spares(&directory);
        Arc::new(Self {
            directory: ArcSwap::from_pointee(directory),
            reloading: tokio::sync::Mutex::default(),
            auth: Auth::default(),
            pool: Pool::default(),
            queue: Queue::default(),
            held,
            telemetry: Telemetry::default(),
            tasks,
        })
    }

    pub fn directory(&self) -> Arc<Directory> {
        self.directory.load_full()
    }

    /// Puts `config` in force, all of it or none.
    #[cfg_attr(not(test), expect(dead_code, reason = "reload calls it"))]
    pub async fn reconfigure(&self, config: Config) -> anyhow::Result<()> {
        let _alone = self.reloading.lock().await;
        let old = self.directory();
        let new = Arc::new(Directory::build(config, Some(&old), &self.held, &self.tasks).await?);
        // A login that was checked against the old one is either in the pool by now, or will be checked again.
        self.directory.store(new.clone());
        for session in self.pool.sessions() {
            session.follow(&new);
        }
        for (name, backend) in &old.backends {
            if !new.backends.get(name).is_some_and(|kept| Arc::ptr_eq(kept, backend)) {
                backend.leases.close_idle(true);
            }
        }
        add_spares(&new);
        Ok(())
    }

    /// Ends every session, waits for their teardown, and lets each engine finish.
    pub async fn shut_down(&self) {
        self.pool.refuse_logins();
        for session in self.pool.sessions() {
            session.end(Ending::Shutdown);
        }
        let directory = self.directory();
        directory.backends.values().for_each(|backend| backend.leases.close_idle(true));
        self.tasks.close();
        if tokio::time::timeout(SHUTDOWN_DEADLINE, self.tasks.wait()).await.is_err() {
            tracing::warn!(tasks = self.tasks.len(), "stopping with work that did not end in time");
        }
        for backend in directory.backends.values() {
            tokio::time::timeout(SHUTDOWN_DEADLINE, backend.engine.shut_down()).await.ok();
        }
    }
}

/// For each service account that serves some user. Other accounts get theirs once they have been used.
fn add_spares(directory: &Directory) {
    for backend in directory.backends.values() {
        let account = &backend.config.account;
        let serves = |user| {
            directory
                .access(user, Some(&backend.name))
                .is_ok_and(|access| access.grant().is_ok_and(|(_, own)| own == account))
        };
        if directory.users.values().any(serves) {
            backend.leases.add_spares(account);
        }
    }
}

//! The core, as the doors see it.

mod drain;
mod operate;
mod reload;

use std::sync::Arc;

use arc_swap::ArcSwap;
pub use drain::Phases;
use tokio_util::task::TaskTracker;

use crate::auth::Auth;
use crate::config::Config;
use crate::directory::Directory;
use crate::gauge::Held;
use crate::net::Lobby;
use crate::session::Pool;
use crate::statement::Queue;
use crate::telemetry::{Audit, Telemetry};

pub struct Gateway {
    directory: ArcSwap<Directory>,
    /// Held by whatever opens, closes or pauses backends.
    changing: tokio::sync::Mutex<()>,
    pub lobby: Arc<Lobby>,
    pub auth: Auth,
    pub pool: Pool,
    pub queue: Queue,
    pub held: Held,
    pub telemetry: Telemetry,
    pub phases: Phases,
    /// Every task of the core and the backends.
    pub tasks: TaskTracker,
}

impl Gateway {
    pub async fn start(config: Config) -> anyhow::Result<Arc<Self>> {
        let (held, tasks) = (Held::default(), TaskTracker::new());
        let audit_file = Audit::open(&config.log)?;
        let gateway = Self::new(Directory::build(config, None, &held, &tasks).await?, held, tasks);
        gateway.auth.disabled.load(&gateway.directory().config).await?;
        gateway.telemetry.audit.write_to(audit_file).await;
        Ok(gateway)
    }

    pub fn new(directory: Directory, held: Held, tasks: TaskTracker) -> Arc<Self> {
        let telemetry = Telemetry::default();
        telemetry.follow(None, &directory);
        let gateway = Arc::new(Self {
            directory: ArcSwap::from_pointee(directory),
            changing: tokio::sync::Mutex::default(),
            lobby: Arc::default(),
            auth: Auth::default(),
            pool: Pool::default(),
            queue: Queue::default(),
            held,
            telemetry,
            phases: Phases::default(),
            tasks,
        });
        gateway.tend_idle_leases();
        gateway
    }

    pub fn directory(&self) -> Arc<Directory> {
        self.directory.load_full()
    }
}

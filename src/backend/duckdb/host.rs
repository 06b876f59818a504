//! Keeps a database open. It opens it again after a fatal error, and for new settings.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::RwLock;
use tokio_util::task::TaskTracker;

use super::database::Database;
use super::run::Session;
use super::seat::{Seat, Seats};
use crate::config::DuckdbConfig;
use crate::cores;
use crate::error::{Error, Result};

const RETRY_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub name: String,
    pub config: DuckdbConfig,
}

impl Settings {
    pub fn new(name: &str, config: &DuckdbConfig) -> Self {
        Self { name: name.to_owned(), config: config.clone() }
    }
}

pub struct Host {
    /// Written while the database closes or opens, so that new connections wait for that.
    state: Arc<RwLock<State>>,
    pub tasks: TaskTracker,
}

struct State {
    host: Weak<Host>,
    settings: Settings,
    open: Option<(Arc<Database>, Arc<Seats>)>,
    is_retired: bool,
    /// Why the latest try to recover failed, so that the log says it once.
    obstacle: Option<String>,
}

impl Host {
    pub async fn open(settings: Settings, tasks: &TaskTracker) -> anyhow::Result<Arc<Self>> {
        let host = Arc::new_cyclic(|host| {
            let state = State { host: host.clone(), settings, open: None, is_retired: false, obstacle: None };
            Self { state: Arc::new(RwLock::new(state)), tasks: tasks.clone() }
        });
        host.change(State::open).await??;
        Ok(host)
    }

    pub async fn connect(&self) -> Result<Arc<Seat>> {
        let mut state = self.state.read().await;
        if state.open.is_some() && state.serving().is_none() {
            // The recovery is about to begin, and a statement that comes now need not fail.
            drop(state);
            self.change(State::recover).await?;
            state = self.state.read().await;
        }
        let (database, seats) = state.serving().ok_or_else(|| {
            let name = &state.settings.name;
            Error::Unavailable(format!("the backend {name} is closed; the gateway's log has the cause"))
        })?;
        // This takes microseconds, less than a hop to another thread.
        Ok(seats.add(Session::new(database.clone())?))
    }

    pub fn is_serving(&self) -> bool {
        self.state.try_read().is_ok_and(|state| state.serving().is_some())
    }

    pub async fn settings(&self) -> Settings {
        self.state.read().await.settings.clone()
    }

    /// Opens the database again under `settings`, or else under those that it had.
    pub async fn reopen(self: &Arc<Self>, settings: Settings) -> anyhow::Result<()> {
        let reopened = self.change(|state| {
            state.close("is being opened again, with new settings");
            let old = std::mem::replace(&mut state.settings, settings);
            state.open().inspect_err(|_| {
                state.settings = old;
                state.recover();
            })
        });
        reopened.await?.inspect_err(|_| self.keep_recovering())
    }

    /// Checkpoints, and lets go of the file for good.
    pub async fn retire(&self) {
        let retired = self.change(|state| {
            state.is_retired = true;
            state.close("was closed");
        });
        retired.await.ok();
    }

    fn keep_recovering(self: &Arc<Self>) {
        let host = self.clone();
        self.tasks.spawn(async move {
            while !host.tasks.is_closed() && host.change(State::recover).await == Ok(false) {
                tokio::time::sleep(RETRY_EVERY).await;
            }
        });
    }

    /// On a blocking thread, and to its end even if the caller leaves.
    async fn change<T: Send + 'static>(&self, change: impl FnOnce(&mut State) -> T + Send + 'static) -> Result<T> {
        let mut state = self.state.clone().write_owned().await;
        Ok(self.tasks.spawn_blocking(move || change(&mut state)).await?)
    }
}

impl State {
    fn serving(&self) -> Option<&(Arc<Database>, Arc<Seats>)> {
        self.open.as_ref().filter(|(_, seats)| !seats.is_closed())
    }

    fn open(&mut self) -> anyhow::Result<()> {
        let (Settings { name, config }, host) = (&self.settings, self.host.clone());
        let seats = Seats::new(name, move || host.upgrade().iter().for_each(Host::keep_recovering));
        self.open = Some((Arc::new(cores::deferring(|| Database::open(name, config))?), seats));
        self.obstacle = None;
        Ok(())
    }

    fn close(&mut self, why: &str) {
        let Some((database, seats)) = self.open.take() else { return };
        let backend = &self.settings.name;
        // An engine's error text goes only to the caller, so the log has none.
        let is_sound = !seats.is_closed();
        if !is_sound {
            tracing::error!(backend, "the database had a fatal error; the statement that met it was told the cause");
        }
        seats.close(why);
        if is_sound && database.checkpoint().is_err() {
            tracing::warn!(backend, "the last checkpoint failed; the next opening replays the write-ahead log");
        }
    }

    /// Returns whether there is nothing more to try.
    fn recover(&mut self) -> bool {
        if self.is_retired || self.serving().is_some() {
            return true;
        }
        self.close("is being opened again");
        let (outcome, backend) = (self.open(), &self.settings.name);
        match outcome.map_err(|cause| format!("{cause:#}")) {
            Ok(()) if self.settings.config.file().is_none() => {
                tracing::error!(backend, "the in-memory database is open again, without the data that it had");
            }
            Ok(()) => tracing::warn!(backend, "the database is open again"),
            Err(cause) if self.obstacle.as_ref() == Some(&cause) => {}
            Err(cause) => {
                tracing::error!(backend, cause, "cannot open the database again; trying every second");
                self.obstacle = Some(cause);
            }
        }
        self.open.is_some()
    }
}

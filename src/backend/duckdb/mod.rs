//! The embedded engine. No type of DuckDB's leaves this module.

mod arrow;
mod backup;
mod catalog;
mod database;
mod errand;
mod errors;
mod feed;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod host;
mod ingest;
mod lock;
mod rehearsal;
mod remote;
mod run;
mod scan;
mod seat;
mod transaction;
mod trees;
mod types;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use duckdb_neo::Parameters as Values;
use host::Host;
pub use host::Settings;
pub use rehearsal::{declared_catalogs, rehearse, try_database};
use run::Call;
use seat::Seat;
use tokio_util::task::TaskTracker;

use super::blocking::Length::{self, Brief, Long};
use super::blocking::{Job, Sink, Worker};
use super::metadata::{Facts, Metadata};
use super::{Connection, Context, Description, Engine, Ingest, Namespace, Outcome, Parameters, Rows};
use crate::config::{Account, DuckdbConfig, Role};
use crate::error::{Error, Result};
use crate::sql::{Kind, Residue, Statement};

/// Verbs whose effect is in the database or a file, unless they make a temporary object.
const SHARED_EFFECT: [&str; 8] = ["ALTER", "ATTACH", "CHECKPOINT", "COPY", "CREATE", "DETACH", "DROP", "EXPORT"];
const SESSION_FUNCTIONS: [&str; 3] = ["setseed", "enable_profiling", "disable_profiling"];

pub struct Duckdb {
    host: Arc<Host>,
}

impl Duckdb {
    pub async fn open(name: &str, config: &DuckdbConfig, tasks: &TaskTracker) -> anyhow::Result<Self> {
        Ok(Self { host: Host::open(Settings::new(name, config), tasks).await? })
    }

    /// Whether the catalogs that it has now would be there under these settings too.
    pub async fn keeps_catalogs(&self, settings: &Settings) -> bool {
        self.host.settings().await.config.init_sql == settings.config.init_sql
    }

    /// Reopens the database if the settings are new. If they fail, it has its old ones.
    pub async fn apply(&self, settings: Settings) -> anyhow::Result<()> {
        if self.host.settings().await == settings { Ok(()) } else { self.host.reopen(settings).await }
    }

    /// True also where it cannot tell.
    pub async fn has_tables(&self) -> bool {
        let found = self.on_own_connection(|seat| {
            seat.call(&Arc::default(), |session| {
                let mut tables = session.connection.query("FROM duckdb_tables() LIMIT 1", Values::None)?;
                Ok(tables.next_chunk()?.is_some())
            })
        });
        found.await != Ok(false)
    }

    /// The names of its databases; none while it cannot tell.
    pub async fn catalogs(&self) -> Vec<String> {
        self.on_own_connection(|seat| seat.call(&Arc::default(), run::Session::catalogs)).await.unwrap_or_default()
    }

    /// Returns the size of the copy.
    pub async fn back_up(&self, target: PathBuf) -> Result<u64> {
        let settings = self.host.settings().await;
        self.on_own_connection(move |seat| backup::back_up(seat, settings, &target)).await
    }

    async fn on_own_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Seat) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let seat = self.host.connect().await?;
        self.host.tasks.spawn_blocking(move || work(&seat)).await?
    }
}

#[async_trait]
impl Engine for Duckdb {
    async fn connect(&self, _: &Account) -> Result<Box<dyn Connection>> {
        let seat = self.host.connect().await?;
        Ok(Box::new(DuckdbConnection { seat: seat.clone(), worker: Worker::new(seat, Brief, &self.host.tasks) }))
    }

    fn is_healthy(&self) -> Option<bool> {
        Some(self.host.is_serving())
    }

    /// Few of this engine's functions touch their session, so calling an unknown one is no reason to think so.
    fn may_keep_state(&self, statement: &Statement) -> bool {
        let is_plain = || {
            let names = || statement.tokens().filter_map(|token| token.name());
            (statement.kind != Kind::Other || statement.tokens().next().is_some_and(|verb| verb.is_any(&SHARED_EFFECT)))
                && !names().any(|name| SESSION_FUNCTIONS.iter().any(|known| name.eq_ignore_ascii_case(known)))
        };
        statement.residue == Residue::Certain || (statement.residue == Residue::Possible && !is_plain())
    }

    fn embedded(&self) -> Option<&Self> {
        Some(self)
    }

    async fn shut_down(&self) {
        self.host.retire().await;
    }
}

struct DuckdbConnection {
    worker: Worker<Arc<Seat>>,
    seat: Arc<Seat>,
}

impl DuckdbConnection {
    async fn run<T: Send + 'static>(
        &mut self,
        length: Length,
        context: &Context,
        work: impl FnOnce(&Call) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (own, in_transaction) = (context.clone(), self.worker.in_transaction);
        self.worker.run(length, context, move |seat, job| call(seat, job, &own, in_transaction, work)).await
    }

    async fn stream(
        &mut self,
        length: Length,
        context: &Context,
        work: impl FnOnce(&Call, &mut Sink) -> Result<u64> + Send + 'static,
    ) -> Result<Outcome> {
        let (own, in_transaction) = (context.clone(), self.worker.in_transaction);
        self.worker
            .stream(length, context, move |seat, job, sink| {
                call(seat, job, &own, in_transaction, |call| work(call, sink))
            })
            .await
    }
}

fn call<T>(
    seat: &Seat,
    job: &Job,
    context: &Context,
    in_transaction: bool,
    work: impl FnOnce(&Call) -> Result<T>,
) -> Result<T> {
    seat.call(&context.stop, |session| {
        session.settle()?;
        work(&Call::new(session, job, context.clone(), in_transaction))
    })
}

#[async_trait]
impl Connection for DuckdbConnection {
    async fn facts(&mut self, context: &Context) -> Result<Facts> {
        self.run(Brief, context, |call| Ok(call.session.database.facts.clone())).await
    }

    async fn describe(&mut self, statement: &Arc<Statement>, context: &Context) -> Result<Description> {
        let statement = statement.clone();
        self.run(Brief, context, move |call| call.describe(&statement)).await
    }

    async fn execute(
        &mut self,
        statement: &Arc<Statement>,
        parameters: Parameters,
        context: &Context,
    ) -> Result<Outcome> {
        if parameters.is_unbound() && remote::is_plain_scan(statement, context) {
            let statement = statement.clone();
            if let Some(rows) = self.run(Long, context, move |call| call.plain_scan(&statement)).await? {
                return Ok(Outcome::Rows(rows));
            }
        }
        let (statement, length) = (statement.clone(), if statement.kind == Kind::Read { Brief } else { Long });
        self.stream(length, context, move |call, sink| call.execute(&statement, &parameters, sink)).await
    }

    async fn ingest(&mut self, target: Ingest, rows: Rows, context: &Context) -> Result<u64> {
        self.run(Long, context, move |call| call.ingest(&target, rows)).await
    }

    async fn metadata(&mut self, request: &Metadata, context: &Context) -> Result<Rows> {
        let request = request.clone();
        match self.stream(Long, context, move |call, sink| call.metadata(&request, sink)).await? {
            Outcome::Rows(rows) => Ok(rows),
            Outcome::Count(_) => Err(Error::Internal("the catalog gave no result".into())),
        }
    }

    async fn begin(&mut self, modes: &str, context: &Context) -> Result<()> {
        // A reader is never outside a read-only transaction: that is what keeps it from writing.
        let modes = if context.role == Role::Reader { "READ ONLY" } else { modes };
        let sql = format!("BEGIN {modes}");
        self.run(Brief, context, move |call| call.session.steer(&sql)).await?;
        self.worker.in_transaction = true;
        Ok(())
    }

    async fn end_transaction(&mut self, commit: bool, context: &Context) -> Result<()> {
        self.worker.in_transaction = false;
        if commit {
            self.run(Long, context, |call| call.commit()).await
        } else {
            self.run(Brief, context, |call| call.session.steer("ROLLBACK")).await
        }
    }

    async fn set_namespace(&mut self, namespace: &Namespace, context: &Context) -> Result<()> {
        let namespace = namespace.clone();
        self.run(Brief, context, move |call| call.set_namespace(&namespace)).await
    }

    async fn namespace(&mut self, context: &Context) -> Result<Namespace> {
        self.run(Brief, context, |call| call.namespace()).await
    }

    fn is_lost(&self) -> bool {
        self.seat.is_lost()
    }

    fn was_refused(&self) -> bool {
        self.seat.has_refused()
    }

    async fn use_utc(&mut self, context: &Context) -> Result<()> {
        self.run(Brief, context, |call| call.session.command("SET SESSION TimeZone = 'UTC'")).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        // The worker then has the last reference, and so is the one to close the connection.
        drop(self.seat);
        self.worker.close().await
    }
}

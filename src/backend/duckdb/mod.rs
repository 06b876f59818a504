//! The embedded engine. No type of DuckDB's leaves this module.

mod arrow;
mod catalog;
mod database;
mod errand;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod ingest;
mod run;
mod scan;
mod types;

use std::sync::Arc;

use async_trait::async_trait;
use database::Database;
use duckdb_neo::error::DuckDBError;
use run::{Call, Session};
use tokio_util::task::TaskTracker;

use super::blocking::{Threads, Worker};
use super::metadata::{Facts, Metadata};
use super::{Connection, Context, Description, Engine, Ingest, Namespace, Outcome, Parameters, Rows};
use crate::config::{Account, DuckdbConfig, Role};
use crate::error::{Error, Result};
use crate::sql::Statement;

pub struct Duckdb {
    database: Arc<Database>,
    threads: Arc<Threads>,
}

impl Duckdb {
    pub async fn open(name: &str, config: &DuckdbConfig, tasks: &TaskTracker) -> anyhow::Result<Self> {
        let (name, config) = (name.to_owned(), config.clone());
        let database = tokio::task::spawn_blocking(move || Database::open(&name, &config)).await??;
        Ok(Self { database: Arc::new(database), threads: Threads::for_cores(tasks) })
    }
}

#[async_trait]
impl Engine for Duckdb {
    async fn connect(&self, _: &Account) -> Result<Box<dyn Connection>> {
        // This takes microseconds, less than a hop to another thread.
        let session = Session::new(self.database.clone())?;
        Ok(Box::new(DuckdbConnection(Worker::new(session, self.threads.clone()))))
    }

    async fn shut_down(&self) {
        let database = self.database.clone();
        if !matches!(tokio::task::spawn_blocking(move || database.checkpoint()).await, Ok(Ok(()))) {
            tracing::warn!("the last checkpoint failed; the next start replays the write-ahead log");
        }
    }
}

struct DuckdbConnection(Worker<Session>);

impl DuckdbConnection {
    async fn run<T: Send + 'static>(
        &mut self,
        context: &Context,
        work: impl FnOnce(&Call) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (own, in_transaction) = (context.clone(), self.0.in_transaction);
        self.0.run(context, move |session, job| work(&Call::new(session, job, own, in_transaction))).await
    }

    async fn stream(
        &mut self,
        context: &Context,
        work: impl FnOnce(&Call, &mut super::blocking::Sink) -> Result<u64> + Send + 'static,
    ) -> Result<Outcome> {
        let (own, in_transaction) = (context.clone(), self.0.in_transaction);
        self.0
            .stream(context, move |session, job, sink| work(&Call::new(session, job, own, in_transaction), sink))
            .await
    }
}

#[async_trait]
impl Connection for DuckdbConnection {
    async fn facts(&mut self, context: &Context) -> Result<Facts> {
        self.run(context, |call| Ok(call.session.database.facts.clone())).await
    }

    async fn describe(&mut self, statement: &Arc<Statement>, context: &Context) -> Result<Description> {
        let statement = statement.clone();
        self.run(context, move |call| call.describe(&statement)).await
    }

    async fn execute(
        &mut self,
        statement: &Arc<Statement>,
        parameters: Parameters,
        context: &Context,
    ) -> Result<Outcome> {
        let statement = statement.clone();
        self.stream(context, move |call, sink| call.execute(&statement, &parameters, sink)).await
    }

    async fn ingest(&mut self, target: Ingest, rows: Rows, context: &Context) -> Result<u64> {
        self.run(context, move |call| call.ingest(&target, rows)).await
    }

    async fn metadata(&mut self, request: &Metadata, context: &Context) -> Result<Rows> {
        let request = request.clone();
        match self.stream(context, move |call, sink| call.metadata(&request, sink)).await? {
            Outcome::Rows(rows) => Ok(rows),
            Outcome::Count(_) => Err(Error::Internal("the catalog gave no result".into())),
        }
    }

    async fn begin(&mut self, modes: &str, context: &Context) -> Result<()> {
        // A reader is never outside a read-only transaction: that is what keeps it from writing.
        let modes = if context.role == Role::Reader { "READ ONLY" } else { modes };
        let sql = format!("BEGIN {modes}");
        self.run(context, move |call| call.session.command(&sql)).await?;
        self.0.in_transaction = true;
        Ok(())
    }

    async fn end_transaction(&mut self, commit: bool, context: &Context) -> Result<()> {
        self.0.in_transaction = false;
        self.run(context, move |call| call.session.command(if commit { "COMMIT" } else { "ROLLBACK" })).await
    }

    async fn set_namespace(&mut self, namespace: &Namespace, context: &Context) -> Result<()> {
        let namespace = namespace.clone();
        self.run(context, move |call| call.set_namespace(&namespace)).await
    }

    async fn namespace(&mut self, context: &Context) -> Result<Namespace> {
        self.run(context, |call| call.namespace()).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.0.close().await
    }
}

impl From<duckdb_neo::Error> for Error {
    fn from(duckdb_neo::Error { code, message }: duckdb_neo::Error) -> Self {
        match code {
            DuckDBError::ConfigurationPermission => Self::Denied(format!("{message} (outside allowed_paths)")),
            DuckDBError::DatabaseTransaction if message.contains("launched in read-only mode") => Self::Denied(
                format!("{message}; a write needs the writer role, and a transaction that is not READ ONLY"),
            ),
            DuckDBError::InputInvalid if message.contains("configuration has been locked") => Self::Denied(message),
            DuckDBError::ResourceOutOfMemory => Self::TooLarge(message),
            DuckDBError::RuntimeInterrupt => Self::Cancelled(message),
            DuckDBError::RuntimeInternal | DuckDBError::RuntimeFatal => Self::Internal(message),
            _ => Self::Invalid(message),
        }
    }
}

//! The one path by which every door runs SQL.
//!
//! A statement opens a `Record`, waits for its `Turn` in the session's `Lane`, and there takes a place in the `Queue`
//! and a lease. A `Pump` moves its rows into a `Spool`, from which a `Cursor` reads them. Each of those gives back what
//! it holds when it is dropped, so every way out of a statement leaves nothing behind.

mod admission;
mod clock;
mod control;
mod cursor;
mod holdings;
mod lane;
mod options;
pub mod portable;
mod prepared;
mod pump;
mod queue;
mod record;
mod remote;
mod shape;
mod spool;
mod transaction;
mod turn;

use std::sync::Arc;

use admission::Admission;
use arrow_array::{Int64Array, RecordBatch};
use arrow_schema::SchemaRef;
use bytes::Bytes;
pub use cursor::{Cursor, Ticket};
use futures::FutureExt;
pub use holdings::Holdings;
pub use lane::Lane;
pub use options::Setting;
use pump::Pump;
pub use queue::Queue;
pub use record::Running;
use record::{Record, Subject};
use shape::Shaper;
use turn::Turn;

use crate::backend::metadata::{Facts, Metadata};
use crate::backend::{Ingest, Outcome, Parameters, Rows};
use crate::error::{Error, Result};
use crate::session::Caller;
use crate::sql::{Dialect, Kind, Residue, Script, Transaction};

/// Names a prepared statement, a result or a transaction. It cannot be guessed, and means nothing outside its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub [u8; 16]);

impl Handle {
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// Bytes of any other length become a handle that names nothing.
    pub fn parse(bytes: &[u8]) -> Self {
        Self(bytes.try_into().unwrap_or_default())
    }
}

impl From<Handle> for Bytes {
    fn from(handle: Handle) -> Self {
        Self::copy_from_slice(&handle.0)
    }
}

/// SQL that is ready to run.
#[derive(Clone)]
pub struct Request {
    pub script: Script,
    pub parameters: Parameters,
    /// The transaction that the client named, if any.
    transaction: Option<Handle>,
    /// The prepared statement that it came from.
    origin: Option<Handle>,
}

/// A result that waits to be fetched.
#[derive(Clone)]
pub struct Answer {
    pub ticket: Ticket,
    pub schema: SchemaRef,
    pub encoded_schema: Bytes,
    /// The rows that it changed or holds, where the statement has run to its end.
    pub rows: Option<u64>,
}

/// How a statement's outcome is handed over.
enum Reply {
    Answer(Answer),
    Count(u64),
}

impl Caller {
    /// Parses SQL in the dialect of the session's backend.
    pub async fn request(&self, sql: &str, transaction: Option<Handle>) -> Result<Request> {
        self.check_sql_size(sql.len())?;
        let script = match self.access().backend.leases.dialect() {
            Some(dialect) => self.parse(sql, dialect).await?,
            // Control statements work while the backend has never been reached.
            None => match self.parse(sql, Dialect::Unknown).await {
                Ok(script) if script.is_control() => script,
                _ => self.parse(sql, self.dialect().await?).await?,
            },
        };
        if !script.is_control() {
            self.may_begin()?;
        }
        for statement in script.statements() {
            let is_begin = matches!(statement.kind, Kind::Transaction(Transaction::Begin { .. }));
            if is_begin || statement.residue == Residue::Certain {
                self.require_lasting("BEGIN, SET, USE or a temporary object")?;
            }
            if statement.has_parameters && script.single().is_none() {
                return Err(Error::Invalid("a script of several statements cannot have parameters".into()));
            }
        }
        Ok(Request { script, parameters: Parameters::default(), transaction, origin: None })
    }

    async fn parse(&self, sql: &str, dialect: Dialect) -> Result<Script> {
        /// More would hold up the other connections on this thread for over a millisecond.
        const SHORT: usize = 16 << 10;
        let bounds = self.gateway.directory().config.limits.of_sql();
        if sql.len() <= SHORT {
            return Script::parse(sql, dialect, bounds);
        }
        let sql = sql.to_owned();
        tokio::task::spawn_blocking(move || Script::parse(&sql, dialect, bounds)).await?
    }

    pub fn check_sql_size(&self, size: usize) -> Result<()> {
        match self.gateway.directory().config.limits.max_sql_size {
            limit if size as u64 <= limit.as_u64() => Ok(()),
            limit => Err(Error::TooLarge(format!("the SQL is longer than {limit} (limits.max_sql_size)"))),
        }
    }

    /// Starts a read, or runs anything else to its end. A statement without rows gives its count as one.
    pub async fn query(&self, request: Request) -> Result<Answer> {
        match self.run(request, true).await? {
            Reply::Answer(answer) => Ok(answer),
            Reply::Count(_) => Err(Error::Internal("a query gave no result".into())),
        }
    }

    /// Runs a request to its end, and returns the number of rows changed.
    pub async fn update(&self, request: Request) -> Result<u64> {
        match self.run(request, false).await? {
            Reply::Count(count) => Ok(count),
            Reply::Answer(_) => Err(Error::Internal("an update gave a result".into())),
        }
    }

    /// Lets a kill end an upload that is not yet a statement, also one that has stalled.
    pub async fn receive<T>(&self, upload: impl Future<Output = Result<T>>) -> Result<T> {
        let record = Record::open(self, Subject::Quiet, None);
        let received = record.running.stop.guard(upload).await?;
        // The same kill may be what let it through.
        record.running.stop.check().map(|()| received)
    }

    pub async fn ingest(&self, target: Ingest, rows: Rows, transaction: Option<Handle>) -> Result<u64> {
        self.may_begin()?;
        if target.temporary {
            self.require_lasting("a temporary table")?;
        }
        let subject = Subject::Call(format!("ingest into {}", target.table).into());
        self.in_turn(subject, None, move |mut turn| async move {
            turn.check_transaction(transaction)?;
            turn.ingest(target, rows).await
        })
        .await
    }

    pub async fn metadata(&self, request: Metadata) -> Result<Answer> {
        self.may_begin()?;
        self.in_turn(Subject::Call(request.label().into()), None, |mut turn| async move {
            turn.admit(Admission::Slot).await?;
            let schema = request.schema();
            let rows = turn
                .rows(|connection, context| async move { connection.metadata(&request, context).await }.boxed())
                .await?;
            let shaper = Shaper::for_metadata(&rows.schema, schema, turn.session().native_types())?;
            Pump::new(rows, shaper, turn.record())?.stream(turn)
        })
        .await
    }

    /// Holds a result that the gateway made itself.
    pub fn answer(&self, label: &'static str, batch: RecordBatch) -> Result<Answer> {
        let record = Record::open(self, Subject::Call(label.into()), None);
        Pump::hold(batch.clone(), Shaper::unchanged(&batch.schema())?, &record)
    }

    /// What the session's backend is. This needs a lease only if nobody has reached the backend yet.
    pub async fn facts(&self) -> Result<Arc<Facts>> {
        match self.access().backend.leases.facts() {
            Some(facts) => Ok(facts.clone()),
            None => Box::pin(self.in_turn(Subject::Quiet, None, |mut turn| async move { turn.facts().await })).await,
        }
    }

    pub async fn dialect(&self) -> Result<Dialect> {
        match self.access().backend.leases.dialect() {
            Some(dialect) => Ok(dialect),
            None => Ok(self.facts().await?.dialect),
        }
    }

    async fn run(&self, request: Request, wants_rows: bool) -> Result<Reply> {
        let subject = Subject::Sql(request.script.clone());
        if !request.script.is_control() {
            return self.in_turn(subject, request.origin, move |turn| run_in_turn(turn, request, wants_rows)).await;
        }
        // Control statements skip the lane, so they never wait behind a running statement.
        let record = Record::open(self, subject, request.origin);
        let reply = control::run_script(self, &request.script).await.and_then(|batch| {
            if !wants_rows {
                return Ok(Reply::Count(0));
            }
            let batch = batch.map_or_else(|| count_batch(0), Ok)?;
            Pump::hold(batch.clone(), Shaper::for_result(&batch.schema(), false)?, &record).map(Reply::Answer)
        });
        record.finish(reply.as_ref().err());
        reply
    }
}

async fn run_in_turn(mut turn: Turn, request: Request, wants_rows: bool) -> Result<Reply> {
    let Request { script, parameters, transaction, .. } = request;
    turn.check_transaction(transaction)?;
    let last = script.last();
    for statement in script.leading() {
        crate::cores::pace(statement.text.len()).await;
        if let Outcome::Rows(rows) = turn.statement(statement, Parameters::default()).await? {
            turn.drain(rows).await?;
        }
    }
    let native_types = turn.session().native_types();
    if wants_rows && script.is_read() {
        let rows = match turn.statement(last, parameters).await? {
            Outcome::Rows(rows) => rows,
            Outcome::Count(count) => count_batch(count)?.into(),
        };
        let shaper = Shaper::for_result(&rows.schema, native_types)?;
        return Pump::new(rows, shaper, turn.record())?.stream(turn).map(Reply::Answer);
    }

    let batch = turn.begin_batch(last, &parameters).await?;
    let reply = async {
        match turn.statement(last, parameters).await? {
            Outcome::Rows(rows) if wants_rows => {
                let shaper = Shaper::for_result(&rows.schema, native_types)?;
                Pump::new(rows, shaper, turn.record())?.set_aside(&mut turn).await.map(Reply::Answer)
            }
            Outcome::Rows(rows) => {
                let count = turn.drain(rows).await?;
                Ok(Reply::Count(if last.kind == Kind::Read { 0 } else { count }))
            }
            Outcome::Count(count) => Ok(Reply::Count(count)),
        }
    }
    .await;
    let reply = turn.end_batch(batch, reply).await?;
    let record = turn.record().clone();
    drop(turn);
    if let Reply::Count(count) = reply {
        record.running.add_rows(count);
    }
    record.finish(None);
    match reply {
        Reply::Count(count) if wants_rows => {
            let batch = count_batch(count)?;
            let answer = Pump::hold(batch.clone(), Shaper::for_result(&batch.schema(), false)?, &record)?;
            Ok(Reply::Answer(Answer { rows: Some(count), ..answer }))
        }
        reply => Ok(reply),
    }
}

fn count_batch(count: u64) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("Count", Arc::new(Int64Array::from(vec![count.cast_signed()])) as _)])?)
}

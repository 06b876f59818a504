//! Prepared statements. They live in the gateway as SQL, so they see today's tables, on whichever lease is at hand.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use futures::TryStreamExt;

use super::record::Subject;
use super::turn::Turn;
use super::{Handle, Request, control, portable};
use crate::backend::{Description, Parameters, Rows};
use crate::error::{Error, Result};
use crate::gauge::Share;
use crate::session::Caller;
use crate::sql::{Kind, Script};

pub struct Prepared {
    request: Request,
    runs: u32,
    /// It was prepared or bound, and has not run since. A drain lets that run happen.
    pub is_due: bool,
    /// The bytes of its SQL and parameters.
    pub size: usize,
    /// When it was last used, on its session's own clock.
    pub used: u64,
    _held: Share,
}

impl Prepared {
    /// Goes on towards a run that is due, or else begins another.
    fn proceed(&mut self, may_begin: Result<()>) -> Result<()> {
        if !self.is_due {
            may_begin?;
        }
        self.is_due = true;
        Ok(())
    }

    /// A JDBC `Statement` prepares its SQL, runs it once, and forgets the handle.
    pub fn looks_leaked(&self) -> bool {
        self.runs == 1 && !self.request.script.last().has_parameters
    }
}

/// What a statement takes and gives.
pub struct Signature {
    /// Absent for an update. A placeholder column where only running the statement would tell.
    pub columns: Option<SchemaRef>,
    pub parameters: SchemaRef,
    /// What the backend said, before it was fitted to Flight SQL's drivers.
    pub description: Description,
}

/// JDBC takes an empty schema for an update.
pub(super) fn placeholder() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("unknown", DataType::Utf8, true)]))
}

impl Caller {
    pub async fn prepare(&self, request: Request) -> Result<(Handle, Signature)> {
        let signature = self.describe(&request.script).await?;
        let handle = Handle::random();
        let prepared = Prepared {
            size: request.script.size(),
            request: Request { origin: Some(handle), ..request },
            runs: 0,
            is_due: true,
            used: 0,
            _held: self.gateway.held.prepared_statements.add(1),
        };
        self.holdings.lock().put_prepared(handle, prepared, &self.gateway.directory().config.limits)?;
        Ok((handle, signature))
    }

    /// Learns a script's signature. Nothing is run.
    pub async fn describe(&self, script: &Script) -> Result<Signature> {
        let last = script.last();
        let description = match &last.kind {
            Kind::Control(control) => Description { columns: control::columns(control), parameters: Vec::new() },
            // A script's last statement may need what its first makes.
            _ if script.single().is_none() || !(last.returns_rows || last.has_parameters) => Description::default(),
            _ => {
                let statement = last.clone();
                let describe = |mut turn: Turn| async move { turn.describe(statement).await };
                self.in_turn(Subject::Prepare(script.clone()), None, describe).await?
            }
        };
        let columns = last.returns_rows.then(|| description.columns.clone().unwrap_or_else(placeholder));
        Ok(Signature {
            columns: columns.map(|columns| portable::schema(&columns, self.native_types())),
            parameters: Arc::new(Schema::new(
                description.parameters.iter().map(portable::parameter).collect::<Vec<_>>(),
            )),
            description,
        })
    }

    /// Sets the parameters of the statement's next runs. Rows without columns change nothing.
    pub async fn bind(&self, handle: Handle, rows: Rows) -> Result<()> {
        let may_begin = self.may_begin();
        self.holdings.lock().prepared(handle)?.proceed(may_begin)?;
        let directory = self.gateway.directory();
        let limits = &directory.config.limits;
        let schema = rows.schema.clone();
        let (mut batches, mut size) = (Vec::new(), 0);
        let mut stream = rows.decoded();
        self.receive(async {
            while let Some(batch) = stream.try_next().await? {
                size += crate::ipc::data_size(&batch);
                self.check_parameters_size(size)?;
                batches.push(batch);
            }
            Ok(())
        })
        .await?;
        if schema.fields().is_empty() {
            return Ok(());
        }
        match batches.as_mut_slice() {
            [] => batches.push(RecordBatch::new_empty(schema)),
            [only] => *only = portable::bound(only.clone())?,
            _ => {}
        }
        let mut holdings = self.holdings.lock();
        holdings.prepared(handle)?;
        let Some(mut prepared) = holdings.take_prepared(handle) else { return Ok(()) };
        prepared.size = prepared.request.script.size() + size;
        prepared.request.parameters = Parameters(batches.into());
        holdings.put_prepared(handle, prepared, limits)
    }

    pub fn check_parameters_size(&self, size: usize) -> Result<()> {
        match self.gateway.directory().config.limits.max_parameters_size {
            limit if size as u64 <= limit.as_u64() => Ok(()),
            limit => Err(Error::TooLarge(format!("the parameters exceed {limit} (limits.max_parameters_size)"))),
        }
    }

    /// The prepared statement with its bound parameters, to be run once more.
    pub fn prepared_request(&self, handle: Handle) -> Result<Request> {
        let (is_tentative, may_begin) = (self.is_tentative(), self.may_begin());
        let mut holdings = self.holdings.lock();
        let prepared = holdings.prepared(handle)?;
        prepared.proceed(may_begin)?;
        prepared.is_due = false;
        prepared.runs = prepared.runs.saturating_add(1);
        // Drivers reuse a handle across commits, so it runs in whichever transaction is open.
        let transaction = prepared.request.transaction.filter(|_| is_tentative);
        Ok(Request { transaction, ..prepared.request.clone() })
    }

    pub fn prepared_script(&self, handle: Handle) -> Result<Script> {
        Ok(self.holdings.lock().prepared(handle)?.request.script.clone())
    }

    /// An unknown handle is no error: ADBC breaks a cursor whose close fails.
    pub fn close_prepared(&self, handle: Handle) {
        let mut holdings = self.holdings.lock();
        holdings.take_prepared(handle);
        holdings.orphan(handle);
    }
}

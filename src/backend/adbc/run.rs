//! Describes and runs statements.

use std::sync::atomic::Ordering::Relaxed;

use adbc_core::Statement as _;
use adbc_driver_manager::ManagedStatement;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::Schema;

use super::session::{Driver, Session, Transaction, if_supported};
use super::{postgres, postgres_results, sqlite, values, words};
use crate::backend::blocking::{Job, Sink};
use crate::backend::{Description, Parameters};
use crate::config::Role;
use crate::error::{Error, Result};
use crate::sql::{Kind, Statement};

impl Session {
    pub fn describe(&mut self, job: &Job, statement: &Statement) -> Result<Description> {
        if self.driver == Driver::Sqlite && sqlite::acts_when_prepared(statement) {
            return Ok(Description::default());
        }
        let mut prepared = self.statement(&statement.text)?;
        let mut is_undecided = false;
        let described = self.shielded(job, |_| {
            let described = shape(&mut prepared, statement);
            is_undecided = described.as_ref().is_err_and(postgres::needs_values);
            Ok(described?)
        });
        let (columns, parameters) = if is_undecided { (None, None) } else { described? };
        let parameters = match parameters {
            Some(schema) => schema.fields().iter().map(|field| field.as_ref().clone()).collect(),
            None => Description::untyped_parameters(statement),
        };
        let columns = columns.map(|sent| self.delivered(sent));
        Ok(Description { columns: columns.filter(|columns| !columns.fields().is_empty()).map(Into::into), parameters })
    }

    /// What clients get for the columns that the driver reports.
    pub fn delivered(&self, sent: Schema) -> Schema {
        if self.driver == Driver::Postgres { postgres_results::columns(&sent) } else { sent }
    }

    pub fn execute(
        &mut self,
        job: &Job,
        role: Role,
        statement: &Statement,
        parameters: &Parameters,
        sink: &mut Sink,
    ) -> Result<u64> {
        self.check_transaction()?;
        let rows = parameters.0.iter().map(|batch| values::bindable(self.driver, batch)).collect::<Result<Vec<_>>>()?;
        match self.driver {
            Driver::Postgres => self.execute_on_postgres(job, statement, rows, sink),
            Driver::Sqlite => {
                sqlite::check(statement, role)?;
                let mut prepared = self.bound(&statement.text, rows)?;
                sqlite::configure(&mut prepared)?;
                let changes_rows = statement.kind == Kind::DataChange;
                let is_write = changes_rows || statement.tokens().next().is_some_and(|verb| verb.is("CREATE"));
                // The driver cannot cancel, so a write that was told to stop is undone when it ends.
                let count = if is_write && self.transaction == Transaction::None {
                    self.atomically(job, |session| session.run(job, prepared, statement.returns_rows, sink))
                } else {
                    self.run(job, prepared, statement.returns_rows, sink)
                };
                // For any other statement the driver repeats the last change's count.
                count.map(|count| if changes_rows { count } else { 0 })
            }
            Driver::Other => {
                let bound = self.bound(&statement.text, rows)?;
                self.run(job, bound, statement.returns_rows, sink)
            }
        }
    }

    /// Returns the number of rows changed, unless there are rows for `sink`.
    pub fn run(&self, job: &Job, mut statement: ManagedStatement, returns_rows: bool, sink: &mut Sink) -> Result<u64> {
        job.check()?;
        self.health.ran.store(true, Relaxed);
        if !returns_rows {
            return Ok(statement.execute_update()?.map_or(0, i64::unsigned_abs));
        }
        let batches = statement.execute()?;
        let is_postgres = self.driver == Driver::Postgres;
        let columns =
            if is_postgres { postgres_results::checked_columns(&batches.schema())? } else { batches.schema() };
        let has_columns = !columns.fields().is_empty();
        if has_columns {
            sink.start(&columns);
        }
        for batch in batches {
            let batch = batch.map_err(|error| Error::Invalid(words(&error.to_string())))?;
            if has_columns {
                sink.send(if is_postgres { postgres_results::correct(&batch, &columns)? } else { batch })?;
            }
        }
        Ok(0)
    }

    pub fn bound(&mut self, sql: &str, rows: Vec<RecordBatch>) -> Result<ManagedStatement> {
        let mut statement = self.statement(sql)?;
        if let Some(schema) = rows.first().map(RecordBatch::schema) {
            if_supported(statement.prepare())?;
            statement.bind_stream(Box::new(RecordBatchIterator::new(rows.into_iter().map(Ok), schema)))?;
        }
        Ok(statement)
    }
}

/// The columns and the parameters, each where the driver can tell.
fn shape(
    prepared: &mut ManagedStatement,
    statement: &Statement,
) -> adbc_core::error::Result<(Option<Schema>, Option<Schema>)> {
    if_supported(prepared.prepare())?;
    let columns = if statement.returns_rows { if_supported(prepared.execute_schema())? } else { None };
    let parameters = if statement.has_parameters { if_supported(prepared.get_parameter_schema())? } else { None };
    Ok((columns, parameters))
}

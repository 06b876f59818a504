//! Describes and runs statements. Everything here blocks.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::{Field, Schema, SchemaRef};
use duckdb_neo::connection::{Connection, SettingScope};
use duckdb_neo::error::DuckDBError;
use duckdb_neo::query_progress::QueryProgress;
use duckdb_neo::query_result::{ArrowQueryResult, ArrowResultStep, ResultType, StatementType};
use duckdb_neo::statement::Statement as Parsed;
use duckdb_neo::value::Value;
use duckdb_neo::vector::Unknown;
use duckdb_neo::{Parameters as Values, QueryParameter, ToValue};

use super::database::Database;
use super::gate::PRINTS_PROGRESS;
use super::trees::{Parser, Tree};
use super::{arrow, errand, errors, remote};
use crate::backend::blocking::{Interrupt, Job, Length, Sink};
use crate::backend::{Context, Description, Parameters};
use crate::error::{Error, Result};
use crate::memory;
use crate::sql::{Kind, Statement};

/// The engine sizes batches by rows alone. This many keeps wide rows within bounds, and narrow ones fast.
const BATCH_ROWS: usize = 8192;

pub struct Session {
    pub connection: Connection,
    interrupt: Interrupt,
    pub database: Arc<Database>,
    pub prepared: remote::Prepared,
    pub owes_rollback: Cell<bool>,
    parser: Parser,
}

impl Session {
    pub fn new(database: Arc<Database>) -> Result<Self> {
        let connection = database.connect()?;
        // As values, since casting a text costs more than opening the connection does.
        for (setting, is_on) in [(PRINTS_PROGRESS, false), ("enable_progress_bar", true)] {
            connection.config()?.set_value(setting, &is_on.value(&connection)?, SettingScope::Session)?;
        }
        remote::resolve_names(&connection)?;
        let handle = connection.interrupt_handle();
        let interrupt = Arc::new(move || drop(handle.interrupt()));
        let parser = Parser::new(&database.trees);
        let (prepared, owes_rollback) = Default::default();
        Ok(Self { connection, interrupt, database, prepared, owes_rollback, parser })
    }

    /// Runs the gateway's own SQL, which gives no rows.
    pub fn command(&self, sql: &str) -> Result<()> {
        self.parse_own(sql)?.query(&self.connection, Values::None)?.drain()?;
        Ok(())
    }

    fn parse_own(&self, sql: &str) -> Result<Arc<Tree>> {
        self.parser.parse(&self.connection, sql, None, |_| Ok(()))
    }
}

/// What a result is handed to: its schema, then each batch.
pub trait Receiver {
    fn start(&mut self, schema: &SchemaRef);
    fn send(&mut self, batch: RecordBatch) -> Result<()>;
}

impl Receiver for Sink {
    fn start(&mut self, schema: &SchemaRef) {
        Sink::start(self, schema);
    }

    fn send(&mut self, batch: RecordBatch) -> Result<()> {
        Sink::send(self, batch)
    }
}

impl Receiver for Vec<RecordBatch> {
    fn start(&mut self, _: &SchemaRef) {}

    fn send(&mut self, batch: RecordBatch) -> Result<()> {
        self.push(batch);
        Ok(())
    }
}

/// One call on a session.
pub struct Call<'a> {
    pub session: &'a Session,
    pub context: Context,
    pub job: &'a Job,
    pub in_transaction: bool,
}

impl<'a> Call<'a> {
    pub fn new(session: &'a Session, job: &'a Job, context: Context, in_transaction: bool) -> Self {
        job.interrupt_with(session.interrupt.clone());
        Self { session, context, job, in_transaction }
    }

    pub fn describe(&self, statement: &Statement) -> Result<Description> {
        self.with_remotes(statement, |_| self.bind(statement))
    }

    pub fn bind(&self, statement: &Statement) -> Result<Description> {
        let (parsed, connection) = (self.parse(statement)?, &self.session.connection);
        let (columns, typed): (_, HashMap<_, _>) = match memory::planning(|| parsed.bind(connection)) {
            Ok(bound) => (bound.schema.get_all()?, bound.parameters.get_all()?.into_iter().collect()),
            Err(error) if error.code == DuckDBError::InputMetadataDeferred => return Ok(Description::default()),
            Err(error) => return Err(error.into()),
        };
        let types = &self.session.database.types;
        let columns = columns.iter().map(|(name, column)| types.field(connection, name, column));
        let columns = columns.collect::<Result<Option<Vec<_>>>>()?.map(|fields| Arc::new(Schema::new(fields)));
        let parameter = |name: &String| types.field_or_null(connection, name, typed.get(name));
        Ok(Description {
            columns,
            parameters: placeholders(&parsed.parameter_names()?)?.iter().map(parameter).collect(),
        })
    }

    pub fn execute(&self, statement: &Statement, parameters: &Parameters, sink: &mut Sink) -> Result<u64> {
        let mut discarded = Vec::new();
        let receiver: &mut dyn Receiver = if statement.returns_rows { sink } else { &mut discarded };
        self.run_with_remotes(statement, receiver, |statement, receiver| {
            let parsed = self.parse(statement)?;
            let changes_rows = statement.kind == Kind::DataChange
                || matches!(parsed.get_type()?, StatementType::Copy | StatementType::Execute);
            let outcome = self.transact(changes_rows, || {
                if parameters.is_unbound() {
                    return self.run(&parsed, Values::None, receiver);
                }
                let columns = parameter_columns(&parsed, &parameters.0[0])?;
                match self.insert_as_stream(statement, parameters) {
                    Some(outcome) => outcome,
                    None => self.run_each(&parsed, &columns, parameters, receiver),
                }
            });
            self.session.parser.note_run(&parsed, self.context.role);
            outcome
        })
    }

    /// Runs the gateway's own SQL.
    pub fn query(&self, sql: &str, values: &[&dyn QueryParameter], receiver: &mut dyn Receiver) -> Result<u64> {
        self.run(&*self.session.parse_own(sql)?, Values::Positional(values), receiver)
    }

    fn parse(&self, statement: &Statement) -> Result<Arc<Tree>> {
        let (Session { connection, database, parser, .. }, role) = (self.session, self.context.role);
        parser.parse(connection, &statement.text, Some(role), |tree| database.gate.check(connection, tree, role))
    }

    fn run_each(
        &self,
        parsed: &Parsed,
        columns: &[(&str, usize)],
        parameters: &Parameters,
        receiver: &mut dyn Receiver,
    ) -> Result<u64> {
        let mut receiver = SameSchema { receiver, schema: None };
        let mut changed = 0;
        for batch in parameters.0.iter().cloned() {
            let import = move |context: &_| arrow::chunks(context, &batch.schema(), &[batch]);
            for chunk in errand::with_context(&self.session.connection, import)? {
                for row in 0..chunk.row_count()? {
                    let value = |(_, column): &(_, usize)| chunk.get_vector_at::<Unknown>(*column)?.get_value_slow(row);
                    let values = columns.iter().map(value).collect::<Result<Vec<Value>, _>>()?;
                    let named: Vec<_> =
                        columns.iter().zip(&values).map(|((name, _), value)| (*name, value as _)).collect();
                    changed += self.run(parsed, Values::Named(&named), &mut receiver)?;
                }
            }
        }
        Ok(changed)
    }

    /// Returns the number of rows changed. Stopping between steps drops the result, which spares the transaction.
    fn run(&self, parsed: &Parsed, values: Values, receiver: &mut dyn Receiver) -> Result<u64> {
        let connection = &self.session.connection;
        self.job.check()?;
        let mut result = memory::planning(|| parsed.arrow_query(connection, values, Some(BATCH_ROWS)))?;
        let mut watch = memory::Watch::begin();
        self.step_through(&mut result, receiver, &mut watch).map_err(|error| {
            // Dropping a result waits for the engine's other threads. As it is not stepped again, this aborts nothing.
            connection.interrupt_query().ok();
            match error {
                Error::Cancelled(why) if watch.has_stopped() => errors::refused_memory(&why),
                error => error,
            }
        })
    }

    fn step_through(
        &self,
        result: &mut ArrowQueryResult,
        receiver: &mut dyn Receiver,
        watch: &mut memory::Watch,
    ) -> Result<u64> {
        let connection = &self.session.connection;
        let (mut shape, mut changed) = (None, 0);
        let mut step = ArrowResultStep::Waiting;
        for round in 0_u64.. {
            if shape.is_none() {
                shape = shape_of(result)?;
                if let Some((schema, ResultType::QueryResult)) = &shape {
                    receiver.start(schema);
                }
            }
            match (step, &shape) {
                (ArrowResultStep::Finished, _) => break,
                (ArrowResultStep::Canceled, _) => return Err(Error::Cancelled("the statement was interrupted".into())),
                (ArrowResultStep::Array(array), Some((schema, kind))) => {
                    let batch = match arrow::batch_from_engine(array, schema) {
                        // A change gives its rows only once it is complete, and the session's transaction keeps it.
                        Err(cause) if self.in_transaction && result.statement_type()? != StatementType::Select => {
                            return Err(cause.after_effect());
                        }
                        batch => batch?,
                    };
                    match batch.columns().first().and_then(|column| column.as_primitive_opt::<Int64Type>()) {
                        _ if *kind == ResultType::QueryResult => receiver.send(batch)?,
                        Some(count) => changed += count.iter().flatten().sum::<i64>().unsigned_abs(),
                        None => {}
                    }
                }
                _ if round > 0 => result.wait()?,
                _ => {}
            }
            if let Some(progress) = QueryProgress::new(connection)? {
                self.context.progress.set(progress.percentage as f32 / 100.0);
            }
            if round > 0 && matches!(shape, Some((_, ResultType::ChangedRows | ResultType::Nothing))) {
                self.session.database.write_behind();
            }
            if watch.must_stop() {
                connection.interrupt_query()?;
            }
            let is_planning = shape.is_none() && self.job.length == Length::Brief;
            step = if is_planning { memory::planning(|| result.step()) } else { result.step() }?;
            // Outside a transaction any step may have committed, so only an interrupt can stop the statement.
            if self.in_transaction {
                self.job.check()?;
            }
        }
        Ok(changed)
    }
}

/// Unknown while a statement that expands into several, such as `PIVOT`, has not reached its last.
fn shape_of(result: &ArrowQueryResult) -> Result<Option<(SchemaRef, ResultType)>> {
    match result.schema() {
        Ok(schema) => Ok(Some((arrow::schema_from_engine(schema)?, result.result_type()?))),
        Err(error) if error.code == DuckDBError::InputMetadataDeferred => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The name of each position that a client fills. Numbered placeholders may leave gaps, as in `$1, $3`.
fn placeholders(names: &[&str]) -> Result<Vec<String>> {
    const MAX_NUMBER: usize = u16::MAX as usize;
    match names
        .iter()
        .map(|name| name.parse::<usize>().ok())
        .collect::<Option<Vec<_>>>()
        .and_then(|numbers| numbers.into_iter().max())
    {
        Some(last) if last > names.len().max(MAX_NUMBER) => {
            Err(Error::TooLarge(format!("${last} is past ${MAX_NUMBER}")))
        }
        Some(last) => Ok((1..=last).map(|number| number.to_string()).collect()),
        None => Ok(names.iter().map(|name| (*name).to_owned()).collect()),
    }
}

/// Which column of `batch` fills each placeholder: by name if all are named alike, else by position.
fn parameter_columns<'a>(parsed: &'a Parsed, batch: &RecordBatch) -> Result<Vec<(&'a str, usize)>> {
    let names = parsed.parameter_names()?;
    let positions = placeholders(&names)?;
    if positions.len() != batch.num_columns() {
        let (wanted, given) = (positions.len(), batch.num_columns());
        return Err(Error::Invalid(format!("the statement takes {wanted} parameters, but {given} were bound")));
    }
    let schema = batch.schema();
    let by_name =
        |name: &&'a str| Some((*name, schema.index_of(name).ok().filter(|_| name.parse::<usize>().is_err())?));
    let by_position = |(index, name): (usize, &&'a str)| {
        (*name, name.parse().map_or(index, |number: usize| number.saturating_sub(1)))
    };
    Ok(names
        .iter()
        .map(by_name)
        .collect::<Option<_>>()
        .unwrap_or_else(|| names.iter().enumerate().map(by_position).collect()))
}

/// Joins the results of several runs, whose types can differ with their parameters' values, into one.
pub struct SameSchema<'a> {
    pub receiver: &'a mut dyn Receiver,
    pub schema: Option<SchemaRef>,
}

impl Receiver for SameSchema<'_> {
    fn start(&mut self, schema: &SchemaRef) {
        self.receiver.start(self.schema.get_or_insert_with(|| schema.clone()));
    }

    fn send(&mut self, batch: RecordBatch) -> Result<()> {
        let Some(schema) = self.schema.as_ref().filter(|schema| **schema != batch.schema()) else {
            return self.receiver.send(batch);
        };
        let column = |(column, field): (&arrow_array::ArrayRef, &Arc<Field>)| match column {
            _ if column.data_type() == field.data_type() => Ok(column.clone()),
            _ if column.logical_null_count() == column.len() => {
                Ok(arrow_array::new_null_array(field.data_type(), column.len()))
            }
            _ => Err(Error::Invalid(format!("the type of {:?} differs between parameter rows; cast it", field.name()))),
        };
        let columns = batch.columns().iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
        self.receiver.send(RecordBatch::try_new(schema.clone(), columns)?)
    }
}

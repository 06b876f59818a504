//! Bulk loads, each inside a transaction or a savepoint of its own.

use std::sync::{Arc, OnceLock};

use adbc_core::error::Status;
use adbc_core::options::{IngestMode, OptionStatement};
use adbc_core::{Connection, Optionable, Statement};
use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use futures::TryStreamExt;
use tokio::runtime::Handle;

use super::session::{Driver, Session};
use super::{postgres, values};
use crate::backend::blocking::Job;
use crate::backend::{IfExists, Ingest, Namespace, Rows};
use crate::error::{Error, Result};
use crate::sql::Dialect;
use crate::stop::Stop;

type Source = Box<dyn RecordBatchReader + Send>;

impl Session {
    pub fn ingest(&mut self, job: &Job, target: &Ingest, rows: Rows, stop: Arc<Stop>) -> Result<u64> {
        self.check_transaction()?;
        let target = Ingest { namespace: self.home(target)?, ..target.clone() };
        let existing = self.existing_columns(job, &target)?;
        target.check(existing.is_some())?;
        // A driver keeps at most the text of its source's error.
        let failure = Arc::new(OnceLock::new());
        let source = source(self.driver, rows, stop, failure.clone())?;
        self.atomically(job, |session| {
            let count = match (target.if_exists, &existing) {
                (IfExists::Append, Some(columns))
                    if session.driver == Driver::Postgres && !has_same_types(&source.schema(), columns) =>
                {
                    session.load_with_casts(&target, source)
                }
                (IfExists::Append, Some(_)) => session.load(&target, IngestMode::Append, source),
                (IfExists::Replace, Some(_)) => session.load(&target, IngestMode::Replace, source),
                _ => session.load(&target, IngestMode::Create, source),
            };
            failure.get().cloned().map_or(count, Err)
        })
    }

    /// Where the table lives, in full, so that a temporary table of the same name cannot stand in for it.
    fn home(&mut self, target: &Ingest) -> Result<Namespace> {
        let Namespace { catalog, schema } = target.namespace.clone();
        if target.temporary && target.namespace != Namespace::default() {
            return Err(Error::Invalid("a temporary table takes no catalog or schema".into()));
        }
        Ok(match self.driver {
            Driver::Postgres if target.temporary => Namespace { catalog: None, schema: Some("pg_temp".into()) },
            Driver::Sqlite if target.temporary => Namespace { catalog: Some("temp".into()), schema: None },
            Driver::Postgres => {
                let current = self.namespace();
                self.check_catalog(catalog.as_deref(), &current)?;
                Namespace { catalog: None, schema: schema.or(current.schema) }
            }
            Driver::Sqlite => Namespace { catalog, schema: schema.filter(|schema| !schema.is_empty()) },
            Driver::Other => Namespace { catalog, schema },
        })
    }

    fn existing_columns(&mut self, job: &Job, target: &Ingest) -> Result<Option<Schema>> {
        let Namespace { catalog, schema } = &target.namespace;
        let mut is_missing = false;
        let columns = self.shielded(job, |session| {
            let columns = session.connection.get_table_schema(catalog.as_deref(), schema.as_deref(), &target.table);
            is_missing = columns.as_ref().is_err_and(|error| error.status == Status::NotFound);
            Ok(columns?)
        });
        if is_missing { Ok(None) } else { columns.map(Some) }
    }

    fn load(&mut self, target: &Ingest, mode: IngestMode, source: Source) -> Result<u64> {
        let mut statement = self.connection.new_statement()?;
        statement.set_option(OptionStatement::TargetTable, target.table.as_str().into())?;
        statement.set_option(OptionStatement::IngestMode, mode.into())?;
        let Namespace { catalog, schema } = &target.namespace;
        if target.temporary {
            statement.set_option(OptionStatement::Temporary, "true".into())?;
        } else {
            for (key, name) in [(OptionStatement::TargetCatalog, catalog), (OptionStatement::TargetDbSchema, schema)] {
                name.as_deref().map(|name| statement.set_option(key, name.into())).transpose()?;
            }
        }
        statement.bind_stream(source)?;
        Ok(statement.execute_update()?.map_or(0, i64::unsigned_abs))
    }

    /// PostgreSQL's driver sends raw bytes, so an integer would be taken for a float of the same bits. Rows of other
    /// types than the table's go through a temporary table, and the server casts them or says why it cannot.
    fn load_with_casts(&mut self, target: &Ingest, source: Source) -> Result<u64> {
        const STAGE: &str = "flightgate_ingest";
        let quote = |name: &str| Dialect::Postgres.quote_name(name);
        let table: Vec<_> = target.namespace.schema.iter().chain([&target.table]).map(|part| quote(part)).collect();
        let columns: Vec<_> = source.schema().fields().iter().map(|field| quote(field.name())).collect();
        let count =
            self.load(&Ingest { table: STAGE.into(), temporary: true, ..target.clone() }, IngestMode::Create, source)?;
        let (table, columns) = (table.join("."), columns.join(", "));
        self.command(&format!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE TABLE pg_temp.{STAGE}"))?;
        self.command(&format!("DROP TABLE pg_temp.{STAGE}"))?;
        Ok(count)
    }
}

fn has_same_types(source: &Schema, table: &Schema) -> bool {
    let is_same = |from: &Field, to: &Field| match postgres::type_name(to) {
        _ if *from.data_type() == DataType::Null => true,
        // The driver writes text into these if it is marked as JSON, or, for `json`, as it is.
        Some("json") => from.data_type().is_string(),
        Some("jsonb") => from.extension_type_name() == to.extension_type_name(),
        _ if *to.data_type() == DataType::Utf8 => from.data_type().is_string() && to.extension_type_name().is_none(),
        _ => from.data_type() == to.data_type(),
    };
    source.fields().iter().all(|from| table.field_with_name(from.name()).is_ok_and(|to| is_same(from, to)))
}

/// Hands `rows` to a driver, whose thread waits for each batch.
fn source(driver: Driver, rows: Rows, stop: Arc<Stop>, failure: Arc<OnceLock<Error>>) -> Result<Source> {
    let schema = values::bindable(driver, &RecordBatch::new_empty(rows.schema.clone()))?.schema();
    let (mut batches, runtime) = (rows.decoded(), Handle::current());
    let batches = std::iter::from_fn(move || {
        let batch = runtime.block_on(stop.guard(batches.try_next())).transpose()?;
        let batch = batch.and_then(|batch| values::bindable(driver, &batch));
        Some(batch.map_err(|error| ArrowError::ExternalError(failure.get_or_init(|| error).label().into())))
    });
    Ok(Box::new(RecordBatchIterator::new(batches, schema)))
}

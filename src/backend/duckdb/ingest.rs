//! Bulk loads. Each is one statement over a stream, so the engine makes it atomic.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use duckdb_neo::connection::IntoStatement;
use duckdb_neo::description::TableDescription;
use duckdb_neo::error::DuckDBError;
use duckdb_neo::qualified_name::{QualifiedName, QualifiedNameView};

use super::remote;
use super::run::Call;
use super::scan::{INPUT, Scope};
use crate::backend::{IfExists, Ingest, Namespace, Parameters, Rows};
use crate::error::{Error, Result};
use crate::sql::{Dialect, Statement, shapes};

impl Call<'_> {
    pub fn ingest(&self, target: &Ingest, rows: Rows) -> Result<u64> {
        if let Some(backend) = target.namespace.catalog.as_deref().filter(|catalog| self.is_remote(catalog)) {
            return Err(remote::read_only(backend));
        }
        self.transact(true, || {
            let table = self.full_name(target)?;
            let existing = self.columns_of(&table)?;
            target.check(existing.is_some())?;
            let kind = if target.temporary { "TEMPORARY TABLE" } else { "TABLE" };
            let sql = match (target.if_exists, existing) {
                (IfExists::Append, Some(columns)) => {
                    check_columns(target, &columns, &rows.schema)?;
                    format!("INSERT INTO {table} BY NAME FROM {INPUT}")
                }
                (IfExists::Replace, _) => format!("CREATE OR REPLACE {kind} {table} AS {}", typed_input(&rows.schema)),
                _ => format!("CREATE {kind} {table} AS {}", typed_input(&rows.schema)),
            };
            self.load(&sql, rows)
        })
    }

    /// Runs a batch of a plain `INSERT … VALUES` as one statement. There is no outcome for any other statement.
    pub fn insert_as_stream(&self, statement: &Statement, parameters: &Parameters) -> Option<Result<u64>> {
        let tokens: Vec<_> = statement.tokens().collect();
        let (head, columns) = shapes::plain_insert(&statement.text, &tokens).filter(|_| parameters.rows() > 1)?;
        match self.refers_to_itself(&tokens[shapes::after_name(&tokens, 2) - 1].name()?) {
            Ok(false) => {}
            other => return other.err().map(Err),
        }
        let columns: Vec<_> = columns.iter().map(|column| format!("p{column}")).collect();
        // Drivers give parameters any names, or none.
        let fields = parameters.0[0].schema_ref().fields().iter().enumerate();
        let fields = fields.map(|(index, field)| field.as_ref().clone().with_name(format!("p{index}")));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let batches = parameters.0.iter().map(|batch| RecordBatch::try_new(schema.clone(), batch.columns().to_vec()));
        Some(batches.collect::<Result<_, _>>().map_err(Error::from).and_then(|batches| {
            self.load(
                &format!("{head} SELECT {} FROM {INPUT}", columns.join(", ")),
                Rows::from_batches(schema.clone(), batches),
            )
        }))
    }

    /// A row of such a table may need an earlier row of its batch, which one statement would not see.
    fn refers_to_itself(&self, table: &str) -> Result<bool> {
        let sql =
            "FROM duckdb_constraints() WHERE lower(table_name) = lower($1) AND lower(referenced_table) = lower($1)";
        let mut found = Vec::new();
        self.query(sql, &[&table], &mut found)?;
        Ok(found.iter().any(|batch| batch.num_rows() > 0))
    }

    /// Where the session's search path finds a table that is not temporary.
    fn home_of(&self, table: &str) -> Option<Namespace> {
        let found = TableDescription::new(&self.session.connection, &QualifiedName::from_parts(&[table]).ok()?).ok()?;
        let QualifiedNameView { catalog, schema, .. } = found.qname().ok()?.get_view().ok()?;
        (catalog.as_deref() != Some("temp")).then_some(Namespace { catalog, schema })
    }

    fn load(&self, sql: &str, rows: Rows) -> Result<u64> {
        Scope::new(&self.context).with_input(rows).enter(|_| self.query(sql, &[], &mut Vec::new()))
    }

    /// In full, so that a temporary table of the same name cannot stand in for the target.
    fn full_name(&self, target: &Ingest) -> Result<String> {
        let Namespace { catalog, schema } = match &target.namespace {
            Namespace { catalog: None, schema: None } if target.temporary => {
                Namespace { catalog: Some("temp".into()), schema: None }
            }
            _ if target.temporary => return Err(Error::Invalid("a temporary table takes no catalog or schema".into())),
            Namespace { catalog: None, schema: None }
                if target.if_exists == IfExists::Append
                    && let Some(home) = self.home_of(&target.table) =>
            {
                home
            }
            Namespace { catalog: None, schema } => {
                let current = self.namespace()?;
                Namespace { catalog: current.catalog, schema: schema.clone().or(current.schema) }
            }
            given => given.clone(),
        };
        let parts = [catalog.as_deref().unwrap_or_default(), schema.as_deref().unwrap_or("main"), &target.table];
        Ok(parts.map(|part| Dialect::Duckdb.quote_name(part)).join("."))
    }

    /// Absent if the table is.
    fn columns_of(&self, table: &str) -> Result<Option<Vec<String>>> {
        let connection = &self.session.connection;
        match crate::memory::planning(|| format!("FROM {table}").into_statement(connection)?.bind(connection)) {
            Ok(bound) => Ok(Some(bound.schema.get_all()?.into_iter().map(|(name, _)| name).collect())),
            Err(error) if error.code == DuckDBError::DatabaseCatalog => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// ADBC expects create-or-append to report a table of another shape as one that already exists.
fn check_columns(target: &Ingest, existing: &[String], given: &Schema) -> Result<()> {
    let mut names = given.fields().iter().map(|field| field.name());
    let Some(surplus) = names.find(|name| !existing.iter().any(|column| column.eq_ignore_ascii_case(name))) else {
        return Ok(());
    };
    let cause = format!("the table {:?} exists, and has no column {surplus:?}", target.table);
    Err(if target.create { Error::Exists(cause) } else { Error::Invalid(cause) })
}

/// A data frame's column of only nulls has the null type. A table's column of that type could never hold a value.
fn typed_input(schema: &Schema) -> String {
    let untyped = schema.fields().iter().filter(|field| field.data_type().is_null());
    let names = untyped.map(|field| Dialect::Duckdb.quote_name(field.name()));
    let casts: Vec<_> = names.map(|name| format!("NULL::VARCHAR AS {name}")).collect();
    if casts.is_empty() {
        format!("FROM {INPUT}")
    } else {
        format!("SELECT * REPLACE ({}) FROM {INPUT}", casts.join(", "))
    }
}

//! Answers catalog questions from the engine's own tables. A client's filters are bound as values.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BinaryArray, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use duckdb_neo::Parameters;
use duckdb_neo::error::DuckDBError;
use duckdb_neo::logical_type::LogicalType;
use duckdb_neo::types::List;

use super::run::{Call, Receiver, Session};
use crate::backend::Namespace;
use crate::backend::blocking::Sink;
use crate::backend::metadata::{self, Metadata, column_key};
use crate::error::{Error, Result};
use crate::ipc;
use crate::sql::Dialect;

/// `$1` is a catalog's name, but some tools send a pattern.
const IN_CATALOG: &str =
    r"($1 IS NULL OR catalog_name = $1 OR (contains($1, '%') AND catalog_name LIKE $1 ESCAPE '\'))";
const IN_SCHEMA: &str = r"($2 IS NULL OR db_schema_name LIKE $2 ESCAPE '\')";

const CATALOGS: &str = "SELECT database_name AS catalog_name FROM duckdb_databases() WHERE NOT internal ORDER BY ALL";
const SCHEMAS: &str = "
    SELECT database_name AS catalog_name, schema_name AS db_schema_name FROM duckdb_schemas()
    WHERE database_name NOT IN ('system', 'temp')";
const TABLE_TYPES: &str = "SELECT unnest(['LOCAL TEMPORARY', 'TABLE', 'VIEW']) AS table_type";

/// Clients know an ordinary table as `TABLE` or as `BASE TABLE`.
const TABLES: &str = r"
    FROM (
        SELECT database_name, schema_name, table_name, if(temporary, 'LOCAL TEMPORARY', 'TABLE'), table_oid FROM duckdb_tables()
        UNION ALL
        SELECT database_name, schema_name, view_name, 'VIEW', view_oid FROM duckdb_views() WHERE NOT internal
    ) AS tables (catalog_name, db_schema_name, table_name, table_type, table_oid)
    WHERE ($3 IS NULL OR table_name LIKE $3 ESCAPE '\')
      AND (len($4) = 0 OR list_contains($4, table_type) OR (table_type = 'TABLE' AND list_contains($4, 'BASE TABLE')))";
const COLUMNS: &str = "
    SELECT table_oid, list([column_name, data_type, is_nullable::VARCHAR, comment, column_default] ORDER BY column_index) AS columns
    FROM duckdb_columns() WHERE table_oid IN (SELECT table_oid FROM found) GROUP BY table_oid";

const PRIMARY_KEYS: &str = "
    SELECT database_name AS catalog_name, schema_name AS db_schema_name, table_name, constraint_name AS key_name,
           unnest(constraint_column_names) AS column_name, generate_subscripts(constraint_column_names, 1) AS key_sequence
    FROM duckdb_constraints()
    WHERE constraint_type = 'PRIMARY KEY' AND coalesce(database_name = $1, true) AND coalesce(schema_name = $2, true) AND table_name = $3
    ORDER BY catalog_name, db_schema_name, key_sequence";

/// A foreign key stays within its schema, and its only rule is 3, `NO ACTION`.
const FOREIGN_KEYS: &str = "
    WITH keys AS MATERIALIZED (FROM duckdb_constraints() WHERE constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY'))
    SELECT pk.database_name AS pk_catalog_name, pk.schema_name AS pk_db_schema_name, pk.table_name AS pk_table_name,
           unnest(fk.referenced_column_names) AS pk_column_name,
           fk.database_name AS fk_catalog_name, fk.schema_name AS fk_db_schema_name, fk.table_name AS fk_table_name,
           unnest(fk.constraint_column_names) AS fk_column_name, generate_subscripts(fk.constraint_column_names, 1) AS key_sequence,
           fk.constraint_name AS fk_key_name, pk.constraint_name AS pk_key_name, 3 AS update_rule, 3 AS delete_rule
    FROM keys AS fk JOIN keys AS pk
      ON pk.schema_oid = fk.schema_oid AND pk.database_oid = fk.database_oid AND lower(pk.table_name) = lower(fk.referenced_table)
     AND list_sort([lower(name) FOR name IN pk.constraint_column_names]) = list_sort([lower(name) FOR name IN fk.referenced_column_names])
    WHERE fk.constraint_type = 'FOREIGN KEY' AND pk.constraint_type <> 'FOREIGN KEY'
      AND coalesce(pk.database_name = $1, true) AND coalesce(pk.schema_name = $2, true) AND coalesce(pk.table_name = $3, true)
      AND coalesce(fk.database_name = $4, true) AND coalesce(fk.schema_name = $5, true) AND coalesce(fk.table_name = $6, true)
    ORDER BY pk_catalog_name, pk_db_schema_name, pk_table_name, fk_table_name, fk_key_name, key_sequence";

impl Call<'_> {
    pub fn metadata(&self, request: &Metadata, sink: &mut Sink) -> Result<u64> {
        let any = &None::<String>;
        match request {
            Metadata::Catalogs => self.query(CATALOGS, &[], sink),
            Metadata::TableTypes => self.query(TABLE_TYPES, &[], sink),
            Metadata::TypeInfo(types) => {
                let types = metadata::type_info(types.data_type)?;
                sink.start(&types.schema());
                sink.send(types).map(|()| 0)
            }
            Metadata::Schemas(filter) => {
                let sql = format!("FROM ({SCHEMAS}) WHERE {IN_CATALOG} AND {IN_SCHEMA} ORDER BY ALL");
                self.query(&sql, &[&filter.catalog, &filter.db_schema_filter_pattern], sink)
            }
            Metadata::Tables(filter) => {
                let types = List(filter.table_types.iter().cloned().map(Some).collect());
                let values = [
                    &filter.catalog as _,
                    &filter.db_schema_filter_pattern as _,
                    &filter.table_name_filter_pattern as _,
                    &types as _,
                ];
                let found = format!("WITH found AS ({TABLES} AND {IN_CATALOG} AND {IN_SCHEMA}) FROM found");
                // Some drivers send a table's name as the pattern, and take the first match for it.
                let order = "ORDER BY table_name IS DISTINCT FROM $3, catalog_name, db_schema_name, table_name";
                if !filter.include_schema {
                    return self.query(&format!("{found} {order}"), &values, sink);
                }
                let mut schemas = TableSchemas { session: self.session, sink, schema: request.schema() };
                self.query(&format!("{found} LEFT JOIN ({COLUMNS}) USING (table_oid) {order}"), &values, &mut schemas)
            }
            Metadata::PrimaryKeys(of) => self.query(PRIMARY_KEYS, &[&of.catalog, &of.db_schema, &of.table], sink),
            Metadata::ExportedKeys(of) => {
                self.query(FOREIGN_KEYS, &[&of.catalog, &of.db_schema, &of.table, any, any, any], sink)
            }
            Metadata::ImportedKeys(of) => {
                self.query(FOREIGN_KEYS, &[any, any, any, &of.catalog, &of.db_schema, &of.table], sink)
            }
            Metadata::CrossReference(of) => self.query(
                FOREIGN_KEYS,
                &[&of.pk_catalog, &of.pk_db_schema, &of.pk_table, &of.fk_catalog, &of.fk_db_schema, &of.fk_table],
                sink,
            ),
        }
    }

    pub fn namespace(&self) -> Result<Namespace> {
        let mut batches = Vec::new();
        self.query("SELECT current_database(), current_schema()", &[], &mut batches)?;
        let part = |column| Some(batches.first()?.column(column).as_string_opt::<i32>()?.iter().next()??.to_owned());
        Ok(Namespace { catalog: part(0), schema: part(1) })
    }

    pub fn set_namespace(&self, Namespace { catalog, schema }: &Namespace) -> Result<()> {
        // Both parts are always named: alone, a name could be either.
        let catalog = if catalog.is_some() { catalog.clone() } else { self.namespace()?.catalog };
        let parts = [catalog.as_deref().unwrap_or_default(), schema.as_deref().unwrap_or("main")];
        let sql = format!("USE {}", parts.map(|part| Dialect::Duckdb.quote_name(part)).join("."));
        match self.session.connection.execute(sql.as_str(), Parameters::None) {
            Ok(_) => Ok(()),
            Err(error) if error.code == DuckDBError::DatabaseCatalog => Err(Error::NotFound(error.message)),
            Err(error) => Err(error.into()),
        }
    }
}

/// Turns each table's list of columns into an encoded Arrow schema.
struct TableSchemas<'a> {
    session: &'a Session,
    sink: &'a mut Sink,
    schema: SchemaRef,
}

impl Receiver for TableSchemas<'_> {
    fn start(&mut self, _: &SchemaRef) {
        self.sink.start(&self.schema);
    }

    fn send(&mut self, tables: RecordBatch) -> Result<()> {
        let mut columns = tables.columns()[..4].to_vec();
        columns.push(Arc::new(table_schemas(self.session, &tables)?));
        self.sink.send(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

fn table_schemas(session: &Session, tables: &RecordBatch) -> Result<BinaryArray> {
    let mut types: HashMap<String, Field> = HashMap::new();
    let lists =
        tables.column_by_name("columns").ok_or_else(|| Error::Internal("the catalog gave no columns".into()))?;
    let mut schemas = Vec::with_capacity(tables.num_rows());
    for (row, columns) in lists.as_list::<i32>().iter().enumerate() {
        let mut fields = Vec::new();
        for column in columns.iter().flat_map(|columns| columns.as_list::<i32>().iter().flatten()) {
            let parts: Vec<_> = column.as_string::<i32>().iter().collect();
            let &[Some(name), Some(type_name), nullable, remarks, default] = parts.as_slice() else { continue };
            let typed = types.entry(type_name.to_owned()).or_insert_with(|| field_of(session, type_name));
            let mut field = typed.clone().with_name(name).with_nullable(nullable == Some("true"));
            let place = ["CATALOG_NAME", "SCHEMA_NAME", "TABLE_NAME"].into_iter().zip(tables.columns());
            let place = place.map(|(key, names)| (key, Some(names.as_string::<i32>().value(row))));
            let is_serial = default.is_some_and(|default| default.starts_with("nextval("));
            let own = [
                ("TYPE_NAME", Some(type_name)),
                ("REMARKS", remarks),
                ("COLUMN_DEF", default),
                ("IS_AUTO_INCREMENT", Some(if is_serial { "1" } else { "0" })),
            ];
            field.metadata_mut().extend(place.chain(own).filter_map(|(key, value)| Some((column_key(key), value?))));
            fields.push(field);
        }
        schemas.push(ipc::encode_schema(&Schema::new(fields))?);
    }
    Ok(BinaryArray::from_iter_values(schemas))
}

/// A type that Arrow cannot hold is shown as the null type, so that one odd column does not hide the catalog.
fn field_of(Session { connection, database, .. }: &Session, type_name: &str) -> Field {
    database.types.field_or_null(connection, "", LogicalType::from_text(connection, type_name).ok().as_ref())
}

//! Answers catalog questions from the driver's GetObjects, and keeps the session's namespace.

use std::collections::{BTreeSet, HashMap};

use adbc_core::options::{ObjectDepth, OptionConnection};
use adbc_core::{Connection, Optionable};
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_flight::error::FlightError;
use arrow_flight::sql::{CommandGetCatalogs, CommandGetDbSchemas, CommandGetTableTypes, CommandGetTables};
use arrow_schema::{Field, Schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::session::{Driver, Session, Transaction};
use super::sqlite;
use crate::backend::Namespace;
use crate::backend::metadata::{self, Metadata, column_key};
use crate::error::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Catalog {
    catalog_name: String,
    catalog_db_schemas: Vec<DbSchema>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DbSchema {
    db_schema_name: String,
    db_schema_tables: Vec<Table>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Table {
    pub table_name: String,
    table_type: String,
    table_columns: Vec<Column>,
    pub table_constraints: Vec<super::keys::Constraint>,
}

#[derive(Deserialize)]
struct Column {
    column_name: String,
    remarks: Option<String>,
    xdbc_type_name: Option<String>,
    xdbc_nullable: Option<i16>,
}

impl Session {
    pub fn metadata(&mut self, request: &Metadata) -> Result<RecordBatch> {
        let built = match request {
            Metadata::TypeInfo(types) => return metadata::type_info(types.data_type),
            Metadata::Catalogs => {
                let mut answer = CommandGetCatalogs {}.into_builder();
                self.objects(ObjectDepth::Catalogs, None, None)?
                    .iter()
                    .for_each(|found| answer.append(&found.catalog_name));
                answer.build()
            }
            Metadata::TableTypes => {
                let rows: Vec<HashMap<String, String>> = parse(self.connection.get_table_types()?)?;
                let types: BTreeSet<_> = rows.iter().flat_map(HashMap::values).map(|name| table_type(name)).collect();
                let mut answer = CommandGetTableTypes {}.into_builder();
                types.iter().for_each(|name| answer.append(name));
                answer.build()
            }
            Metadata::Schemas(filter) => {
                let mut answer =
                    CommandGetDbSchemas { catalog: one_catalog(&filter.catalog), ..filter.clone() }.into_builder();
                for catalog in self.objects(ObjectDepth::Schemas, None, None)? {
                    catalog
                        .catalog_db_schemas
                        .iter()
                        .for_each(|found| answer.append(&catalog.catalog_name, &found.db_schema_name));
                }
                answer.build()
            }
            Metadata::Tables(filter) => return self.tables(filter),
            keys => return self.keys(keys),
        };
        built.map_err(unbuilt)
    }

    /// At least the objects that match. Drivers differ on a pattern's escapes, so each becomes a wildcard.
    pub fn objects(&self, depth: ObjectDepth, schema: Option<&str>, table: Option<&str>) -> Result<Vec<Catalog>> {
        let [schema, table] = [schema, table].map(|pattern| pattern.map(|pattern| pattern.replace('\\', "%")));
        // SQLite's one schema has no name, and its driver would list indexes and triggers as tables.
        let (schema, types) =
            if self.driver == Driver::Sqlite { (None, Some(vec!["table", "view"])) } else { (schema, None) };
        parse(self.connection.get_objects(depth, None, schema.as_deref(), table.as_deref(), types, None)?)
    }

    fn tables(&self, filter: &CommandGetTables) -> Result<RecordBatch> {
        let depth = if filter.include_schema { ObjectDepth::All } else { ObjectDepth::Tables };
        let (schema, table) = (&filter.db_schema_filter_pattern, &filter.table_name_filter_pattern);
        let table_types = filter.table_types.iter().map(|name| table_type(name)).collect();
        let mut answer =
            CommandGetTables { catalog: one_catalog(&filter.catalog), table_types, ..filter.clone() }.into_builder();
        for (catalog, schema, table) in tables_of(&self.objects(depth, schema.as_deref(), table.as_deref())?) {
            let columns = if filter.include_schema { self.columns(catalog, schema, table)? } else { Schema::empty() };
            answer
                .append(catalog, schema, &table.table_name, table_type(&table.table_type), &columns)
                .map_err(unbuilt)?;
        }
        answer.build().map_err(unbuilt)
    }

    fn columns(&self, catalog: &str, schema: &str, table: &Table) -> Result<Schema> {
        let fields = if self.driver == Driver::Sqlite {
            // Its driver would run a query, and guess from the rows.
            let declared = |column: &Column| sqlite::data_type(column.xdbc_type_name.as_deref().unwrap_or_default());
            table.table_columns.iter().map(|column| Field::new(&column.column_name, declared(column), true)).collect()
        } else {
            let [catalog, schema] = [catalog, schema].map(|name| Some(name).filter(|name| !name.is_empty()));
            self.delivered(self.connection.get_table_schema(catalog, schema, &table.table_name)?).fields
        };
        let describe = |field: &Field| {
            let column = table.table_columns.iter().find(|column| column.column_name == *field.name());
            let mut field = field.clone().with_nullable(column.is_none_or(|column| column.xdbc_nullable != Some(0)));
            let known = [
                ("CATALOG_NAME", Some(catalog)),
                ("SCHEMA_NAME", Some(schema)),
                ("TABLE_NAME", Some(table.table_name.as_str())),
                ("TYPE_NAME", column.and_then(|column| column.xdbc_type_name.as_deref())),
                ("REMARKS", column.and_then(|column| column.remarks.as_deref())),
            ];
            let known = known
                .into_iter()
                .filter_map(|(key, value)| Some((column_key(key), value.filter(|value| !value.is_empty())?)));
            field.metadata_mut().extend(known);
            field
        };
        Ok(Schema::new(fields.iter().map(|field| describe(field)).collect::<Vec<_>>()))
    }

    pub fn namespace(&self) -> Namespace {
        let part = |key| self.connection.get_option_string(key).ok().filter(|name| !name.is_empty());
        Namespace { catalog: part(OptionConnection::CurrentCatalog), schema: part(OptionConnection::CurrentSchema) }
    }

    pub fn set_namespace(&mut self, namespace: &Namespace) -> Result<()> {
        let current = self.namespace();
        if let Some(catalog) = namespace.catalog.as_deref().filter(|_| namespace.catalog != current.catalog) {
            self.check_catalog(Some(catalog), &current)?;
            self.connection.set_option(OptionConnection::CurrentCatalog, catalog.into())?;
        }
        // Choosing a catalog alone goes back to the schema that the session began in.
        let first = self.first_schema.get_or_insert_with(|| current.schema.clone());
        let wanted = namespace.schema.clone().or(first.clone());
        let Some(schema) = wanted.as_deref().filter(|_| wanted != current.schema) else { return Ok(()) };
        // PostgreSQL would accept any name.
        let catalogs = self.objects(ObjectDepth::Schemas, Some(schema), None)?;
        if !catalogs.iter().flat_map(|catalog| &catalog.catalog_db_schemas).any(|found| found.db_schema_name == schema)
        {
            return Err(Error::Invalid(format!("there is no schema {schema:?}")));
        }
        self.connection.set_option(OptionConnection::CurrentSchema, schema.into())?;
        self.chosen_schema = (self.transaction != Transaction::None).then(|| schema.to_owned());
        Ok(())
    }

    /// A connection to PostgreSQL or SQLite stays in the database that its URI names.
    pub fn check_catalog(&self, catalog: Option<&str>, current: &Namespace) -> Result<()> {
        match (catalog, current.catalog.as_deref()) {
            (Some(catalog), Some(own)) if catalog != own && self.driver != Driver::Other => {
                Err(Error::Invalid(format!("this backend serves the catalog {own:?}, not {catalog:?}")))
            }
            _ => Ok(()),
        }
    }
}

/// Each table with the names of its catalog and schema.
pub fn tables_of(catalogs: &[Catalog]) -> impl Iterator<Item = (&str, &str, &Table)> {
    catalogs.iter().flat_map(|catalog| {
        catalog.catalog_db_schemas.iter().flat_map(|schema| {
            schema.db_schema_tables.iter().map(|table| (&*catalog.catalog_name, &*schema.db_schema_name, table))
        })
    })
}

/// Reads a driver's nested answer as structs. A null is an absent field.
pub fn parse<T: DeserializeOwned>(batches: impl RecordBatchReader) -> Result<Vec<T>> {
    let mut writer = arrow_json::LineDelimitedWriter::new(Vec::new());
    for batch in batches {
        writer.write(&batch?)?;
    }
    let rows = serde_json::Deserializer::from_slice(writer.get_ref()).into_iter().collect::<Result<_, _>>();
    rows.map_err(|error| Error::Internal(format!("the driver's catalog is malformed: {error}")))
}

/// Some tools send `%` for any catalog.
fn one_catalog(catalog: &Option<String>) -> Option<String> {
    catalog.clone().filter(|catalog| catalog != "%")
}

/// As JDBC and ODBC tools spell it.
fn table_type(name: &str) -> String {
    name.to_uppercase().replace('_', " ").replace("BASE TABLE", "TABLE")
}

fn unbuilt(error: FlightError) -> Error {
    Error::Invalid(error.to_string())
}

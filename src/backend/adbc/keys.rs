//! Primary and foreign keys.

use std::sync::Arc;

use adbc_core::Statement;
use adbc_core::options::ObjectDepth;
use arrow_array::{RecordBatch, StringArray};
use serde::{Deserialize, Serialize};

use super::catalog::{parse, tables_of};
use super::session::{Driver, Session};
use crate::backend::metadata::Metadata;
use crate::error::Result;

/// GetObjects does not say what a change of the parent does.
const NO_ACTION: u8 = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Constraint {
    constraint_name: Option<String>,
    constraint_type: String,
    constraint_column_names: Vec<String>,
    constraint_column_usage: Vec<Usage>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    fk_catalog: Option<String>,
    fk_db_schema: Option<String>,
    fk_table: String,
    fk_column_name: String,
}

/// One column of a key. A primary key has only the `pk` side. The fields that come first give the prescribed order.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
struct KeyColumn {
    pk_catalog_name: String,
    pk_db_schema_name: String,
    pk_table_name: String,
    fk_catalog_name: String,
    fk_db_schema_name: String,
    fk_table_name: String,
    fk_key_name: Option<String>,
    /// Tells a table's unnamed keys apart.
    key_number: usize,
    key_sequence: usize,
    pk_column_name: String,
    fk_column_name: Option<String>,
    pk_key_name: Option<String>,
    update_rule: u8,
    delete_rule: u8,
}

/// A table as a client names it.
type Named<'a> = (&'a Option<String>, &'a Option<String>, &'a String);

impl Session {
    pub fn keys(&mut self, request: &Metadata) -> Result<RecordBatch> {
        let (parent, child): (Option<Named>, Option<Named>) = match request {
            Metadata::PrimaryKeys(of) => (Some((&of.catalog, &of.db_schema, &of.table)), None),
            Metadata::ExportedKeys(of) => (Some((&of.catalog, &of.db_schema, &of.table)), None),
            Metadata::ImportedKeys(of) => (None, Some((&of.catalog, &of.db_schema, &of.table))),
            Metadata::CrossReference(of) => (
                Some((&of.pk_catalog, &of.pk_db_schema, &of.pk_table)),
                Some((&of.fk_catalog, &of.fk_db_schema, &of.fk_table)),
            ),
            _ => (None, None),
        };
        let is_primary = matches!(request, Metadata::PrimaryKeys(_));
        let mut keys = match self.driver {
            Driver::Postgres => self.postgres_keys(parent.or(child).map(|(_, _, table)| table.as_str()))?,
            _ => self.listed_keys(parent.filter(|_| is_primary).map(|(_, _, table)| table.as_str()))?,
        };
        keys.retain(|key| {
            key.fk_column_name.is_none() == is_primary
                && is_named(parent, [&key.pk_catalog_name, &key.pk_db_schema_name, &key.pk_table_name])
                && is_named(child, [&key.fk_catalog_name, &key.fk_db_schema_name, &key.fk_table_name])
        });
        keys.sort();
        let mut decoder = arrow_json::ReaderBuilder::new(request.schema()).build_decoder()?;
        if is_primary {
            let row = |key: KeyColumn| {
                serde_json::json!({
                    "catalog_name": key.pk_catalog_name, "db_schema_name": key.pk_db_schema_name,
                    "table_name": key.pk_table_name, "column_name": key.pk_column_name,
                    "key_name": key.pk_key_name, "key_sequence": key.key_sequence,
                })
            };
            decoder.serialize(&keys.into_iter().map(row).collect::<Vec<_>>())?;
        } else {
            decoder.serialize(&keys)?;
        }
        Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(request.schema())))
    }

    /// PostgreSQL's driver sorts each side of a key by itself, and so pairs the wrong columns.
    fn postgres_keys(&mut self, table: Option<&str>) -> Result<Vec<KeyColumn>> {
        let table = RecordBatch::try_from_iter([("table", Arc::new(StringArray::from(vec![table])) as _)])?;
        parse(self.bound(include_str!("postgres_keys.sql"), vec![table])?.execute()?)
    }

    fn listed_keys(&self, table: Option<&str>) -> Result<Vec<KeyColumn>> {
        let mut keys = Vec::new();
        for (catalog, schema, table) in tables_of(&self.objects(ObjectDepth::All, None, table)?) {
            for (key_number, constraint) in table.table_constraints.iter().enumerate() {
                for (index, column) in constraint.constraint_column_names.iter().enumerate() {
                    let own = KeyColumn {
                        pk_catalog_name: catalog.into(),
                        pk_db_schema_name: schema.into(),
                        pk_table_name: table.table_name.clone(),
                        pk_column_name: column.clone(),
                        pk_key_name: constraint.constraint_name.clone(),
                        key_number,
                        key_sequence: index + 1,
                        ..KeyColumn::default()
                    };
                    match (constraint.constraint_type.as_str(), constraint.constraint_column_usage.get(index)) {
                        ("PRIMARY KEY", _) => keys.push(own),
                        ("FOREIGN KEY", Some(parent)) => keys.push(own.referring_to(parent)),
                        _ => {}
                    }
                }
            }
        }
        // SQLite lets a key name only its parent, and mean that table's primary key.
        let primary: Vec<_> = keys.iter().filter(|key| key.fk_column_name.is_none()).cloned().collect();
        for key in keys.iter_mut().filter(|key| key.pk_column_name.is_empty()) {
            let is_meant = |other: &&KeyColumn| {
                (&other.pk_catalog_name, &other.pk_table_name, other.key_sequence)
                    == (&key.pk_catalog_name, &key.pk_table_name, key.key_sequence)
            };
            key.pk_column_name =
                primary.iter().find(is_meant).map(|meant| meant.pk_column_name.clone()).unwrap_or_default();
        }
        Ok(keys)
    }
}

impl KeyColumn {
    fn referring_to(self, parent: &Usage) -> Self {
        Self {
            pk_catalog_name: parent.fk_catalog.clone().unwrap_or(self.pk_catalog_name.clone()),
            pk_db_schema_name: parent.fk_db_schema.clone().unwrap_or(self.pk_db_schema_name.clone()),
            pk_table_name: parent.fk_table.clone(),
            pk_column_name: parent.fk_column_name.clone(),
            pk_key_name: None,
            fk_catalog_name: self.pk_catalog_name,
            fk_db_schema_name: self.pk_db_schema_name,
            fk_table_name: self.pk_table_name,
            fk_column_name: Some(self.pk_column_name),
            fk_key_name: self.pk_key_name,
            update_rule: NO_ACTION,
            delete_rule: NO_ACTION,
            ..self
        }
    }
}

fn is_named(named: Option<Named>, [catalog, schema, table]: [&String; 3]) -> bool {
    named.is_none_or(|named| {
        named.0.as_ref().is_none_or(|name| name == catalog)
            && named.1.as_ref().is_none_or(|name| name == schema)
            && named.2 == table
    })
}

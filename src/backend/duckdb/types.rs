//! The Arrow field that a result would have for each of DuckDB's types.
//!
//! Only the engine knows, and asking it costs more than binding a small statement does, so its answers are kept.

use arrow_schema::{DataType, Field};
use dashmap::DashMap;
use duckdb_neo::connection::Connection;
use duckdb_neo::logical_type::{LogicalType, LogicalTypeID as Id};

use super::{arrow, errand};
use crate::error::Result;

const MOST_KEPT: usize = 4096;

#[derive(Default)]
pub struct Types(DashMap<String, Field>);

impl Types {
    /// Nothing for a type that depends on a parameter's value.
    pub fn field(&self, connection: &Connection, name: &str, logical_type: &LogicalType) -> Result<Option<Field>> {
        let mut key = Key::default();
        key.add(logical_type)?;
        if key.is_unknown {
            return Ok(None);
        }
        if key.has_time_zone {
            key.text += &connection.config()?.get_value("TimeZone")?.0.to_string();
        }
        if let Some(field) = self.0.get(&key.text) {
            return Ok(Some(field.clone().with_name(name)));
        }
        let own = logical_type.clone();
        let field = errand::with_context(connection, move |context| arrow::field_of(context, own))?;
        if self.0.len() >= MOST_KEPT {
            self.0.clear();
        }
        self.0.insert(key.text, field.clone());
        Ok(Some(field.with_name(name)))
    }

    /// As `field`, with the null type for the unknown.
    pub fn field_or_null(&self, connection: &Connection, name: &str, logical_type: Option<&LogicalType>) -> Field {
        let field = logical_type.and_then(|logical_type| self.field(connection, name, logical_type).ok()?);
        field.unwrap_or_else(|| Field::new(name, DataType::Null, true))
    }
}

/// All that an Arrow type depends on. A user's type cannot go by its name alone, which can be defined again.
#[derive(Default)]
struct Key {
    text: String,
    has_time_zone: bool,
    is_unknown: bool,
}

impl Key {
    fn add(&mut self, logical_type: &LogicalType) -> Result<()> {
        let (id, count) = (logical_type.id()?, logical_type.param_count()?);
        self.is_unknown |= matches!(id, Id::Invalid | Id::Unknown | Id::Any);
        self.has_time_zone |= matches!(id, Id::TimestampTz | Id::TimestampTzNs);
        self.text += &format!("{id:?} {:?} {count}(", logical_type.name()?);
        // An enum's values are not part of its Arrow type.
        for index in (0..count).filter(|_| id != Id::Enum) {
            let (name, value) = logical_type.get_param(index)?;
            self.text += &format!("{name:?}=");
            match value.get::<LogicalType>() {
                Ok(Some(child)) => self.add(&child)?,
                _ => self.text += &format!("{:?}", value.to_string()),
            }
        }
        self.text.push(')');
        Ok(())
    }
}

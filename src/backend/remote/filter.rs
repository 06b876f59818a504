//! Writes a filter in a remote's dialect, where it surely keeps every row that the local engine would.
//!
//! The local engine applies each filter again, so a remote that keeps more, as one that ignores case does, is harmless.

use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, Datelike, Utc};

use super::Table;
use crate::backend::adbc::postgres_type;
use crate::sql::Dialect::{self, Duckdb, Mysql, Postgres, Spark, Sqlite};

/// Remotes limit how long a list may be.
const MOST_CANDIDATES: usize = 1000;

/// A condition on a table's columns, which go by their index.
#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    /// With an operator of standard SQL.
    Compare(usize, &'static str, Literal),
    In(usize, Vec<Literal>),
    IsNull(usize),
    IsNotNull(usize),
    All(Vec<Filter>),
    Any(Vec<Filter>),
    /// One that only the local engine can apply.
    Unknown,
}

/// A value of its column's type.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Boolean(bool),
    /// In digits that read back as the same value.
    Number(String),
    Text(String),
    /// Midnight for a date. A time without a zone counts as UTC.
    Time(DateTime<Utc>),
}

/// PostgreSQL's types whose values compare as the Arrow types that carry them do. An enum or an OID does not.
const POSTGRES_TYPES: &str = "bool int2 int4 int8 float4 float8 text varchar date timestamp timestamptz";

impl Table {
    pub(super) fn condition(&self, filter: &Filter) -> Option<String> {
        Some(match filter {
            Filter::Compare(column, operator, value) => {
                // Text may sort differently there, and more of it may count as equal.
                let value =
                    self.literal(*column, value).filter(|_| *operator == "=" || !matches!(value, Literal::Text(_)))?;
                format!("{} {operator} {value}", self.operand(*column)?)
            }
            Filter::In(column, values) if values.len() <= MOST_CANDIDATES => {
                let values = values.iter().map(|value| self.literal(*column, value)).collect::<Option<Vec<_>>>()?;
                format!("{} IN ({})", self.operand(*column)?, values.join(", "))
            }
            Filter::IsNull(column) => format!("{} IS NULL", self.operand(*column)?),
            Filter::IsNotNull(column) => format!("{} IS NOT NULL", self.operand(*column)?),
            Filter::All(parts) => {
                let parts: Vec<_> = parts.iter().filter_map(|part| self.condition(part)).collect();
                (!parts.is_empty()).then(|| format!("({})", parts.join(" AND ")))?
            }
            Filter::Any(parts) => {
                let parts = parts.iter().map(|part| self.condition(part)).collect::<Option<Vec<_>>>()?;
                format!("({})", parts.join(" OR "))
            }
            Filter::In(..) | Filter::Unknown => return None,
        })
    }

    fn operand(&self, index: usize) -> Option<String> {
        let (field, sql) = (self.schema.field(index), &self.columns[index].sql);
        let is_plain = postgres_type(field).is_none_or(|name| POSTGRES_TYPES.split(' ').any(|plain| plain == name));
        match (self.dialect, field.data_type()) {
            (_, data_type) if data_type.is_nested() || !is_plain => None,
            // The column may be a UUID or an enum there, which some text cannot be compared with.
            (Duckdb, data_type) if data_type.is_string() => Some(format!("CAST({sql} AS VARCHAR)")),
            _ => Some(sql.clone()),
        }
    }

    fn literal(&self, column: usize, value: &Literal) -> Option<String> {
        use DataType::{Date32, Decimal128, Float32, Float64, Timestamp};
        Some(match (value, self.schema.field(column).data_type(), self.dialect) {
            (Literal::Boolean(value), _, Duckdb | Postgres | Spark) => value.to_string(),
            (Literal::Number(digits), data_type, _) if data_type.is_integer() => digits.clone(),
            (Literal::Number(digits), Decimal128(precision, scale), Duckdb | Postgres | Mysql | Spark) => {
                format!("CAST('{digits}' AS DECIMAL({precision}, {scale}))")
            }
            // Other engines order NaN, or the two zeros, in ways of their own.
            (Literal::Number(digits), Float32, Duckdb | Postgres) => format!("CAST('{digits}' AS FLOAT4)"),
            (Literal::Number(digits), Float64, Duckdb | Postgres) => format!("CAST('{digits}' AS FLOAT8)"),
            (Literal::Text(text), data_type, dialect) if data_type.is_string() && is_safe(text, dialect) => {
                dialect.quote_text(text)
            }
            // Calendars differ before, and notations after.
            (Literal::Time(time), ..) if !(1600..=9999).contains(&time.year()) => return None,
            (Literal::Time(time), Date32, Duckdb | Postgres | Mysql | Spark) => format!("DATE '{}'", time.date_naive()),
            (Literal::Time(time), Timestamp(TimeUnit::Microsecond, zone), Duckdb | Postgres) => match zone {
                Some(_) => format!("TIMESTAMPTZ '{}+00'", time.naive_utc()),
                None => format!("TIMESTAMP '{}'", time.naive_utc()),
            },
            _ => return None,
        })
    }
}

/// Whether the remote reads `text` as it is written. Spark fills in `${…}`, and a setting changes its escapes.
fn is_safe(text: &str, dialect: Dialect) -> bool {
    !text.contains('\0')
        && match dialect {
            Duckdb | Postgres | Sqlite => true,
            Spark => !text.contains(['\\', '\'', '$']),
            // Their servers send dates, JSON and large numbers as text too.
            Mysql | Dialect::Unknown => false,
        }
}

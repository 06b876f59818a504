//! Finds out, once, what an upstream is and which calls it can be trusted with.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type, UInt32Type};
use arrow_flight::sql::{CommandGetSqlInfo, SqlInfo, SqlSupportedTransaction};
use arrow_schema::DataType;

use super::catalog::texts;
use super::relay::Prepared;
use super::result::{SchemaFrom, collect};
use super::session::{Session, descriptor};
use crate::backend::metadata::{Facts, Reported};
use crate::error::{Error, Result};
use crate::sql::Dialect;

/// These prepare with a made-up schema and take no parameters. Doris reports success for an update that it never runs.
const QUERIES_ONLY: &[&str] = &["doris", "starrocks"];

pub struct Survey {
    pub facts: Facts,
    pub prepares: bool,
    pub queries_only: bool,
}

impl Survey {
    pub async fn take(session: &Arc<Session>) -> Result<Self> {
        let ask = async {
            read(&collect(session.query(descriptor(&CommandGetSqlInfo::default()), SchemaFrom::Stream).await?).await?)
        };
        let reported = unless_refused(ask.await)?.unwrap_or_default();
        let text = |id: SqlInfo| reported.texts.get(&(id as u32)).cloned();
        let name = text(SqlInfo::FlightSqlServerName).unwrap_or_else(|| session.cluster.name.clone());
        let version = text(SqlInfo::FlightSqlServerVersion).unwrap_or_default();
        let identity = format!("{} {version}", text(SqlInfo::FlightSqlServerName).unwrap_or_default()).to_lowercase();
        let named = Some(Dialect::of_product(&identity)).filter(|dialect| *dialect != Dialect::Unknown);
        let dialect = match session.cluster.dialect.or(named) {
            Some(dialect) => dialect,
            None => guess_dialect(session).await?,
        };
        let queries_only = QUERIES_ONLY.iter().any(|word| identity.contains(word));
        let prepares = !queries_only && unless_refused(Prepared::new(session, "SELECT 1", None).await)?.is_some();
        let transactions = reported.numbers.get(&(SqlInfo::FlightSqlServerTransaction as u32));
        let facts = Facts {
            name,
            version,
            dialect,
            transactions: transactions.is_some_and(|level| *level > SqlSupportedTransaction::None as i64),
            sql_transactions: session.is_own,
            ingest: reported.flags.get(&(SqlInfo::FlightSqlServerBulkIngestion as u32)) == Some(&true),
            lists: Vec::new(),
            reported,
        };
        Ok(Self { facts, prepares, queries_only })
    }
}

/// Only in Spark's dialect do double quotes make a value of the type `string`.
async fn guess_dialect(session: &Arc<Session>) -> Result<Dialect> {
    let ask = async { texts(&session.table(r#"SELECT typeof("a")"#, None).await?, 0) };
    let is_spark = unless_refused(ask.await)?.is_some_and(|answer| answer == ["string"]);
    Ok(if is_spark { Dialect::Spark } else { Dialect::Unknown })
}

/// A refusal is an answer. An outage, a timeout or a full queue is not, and must not be remembered as one.
fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Unsupported(_) | Error::Invalid(_) | Error::Denied(_) | Error::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn read(info: &RecordBatch) -> Result<Reported> {
    let mut reported = Reported::default();
    let [ids, values] = info.columns() else { return Ok(reported) };
    let (ids, Some(values)) = (arrow_cast::cast(ids, &DataType::UInt32)?, values.as_union_opt()) else {
        return Ok(reported);
    };
    for (row, &id) in ids.as_primitive::<UInt32Type>().values().iter().enumerate() {
        let value = values.value(row);
        match value.data_type() {
            DataType::Utf8 => drop(reported.texts.insert(id, value.as_string::<i32>().value(0).into())),
            DataType::Boolean => drop(reported.flags.insert(id, value.as_boolean().value(0))),
            DataType::Int32 => drop(reported.numbers.insert(id, value.as_primitive::<Int32Type>().value(0).into())),
            DataType::Int64 => drop(reported.numbers.insert(id, value.as_primitive::<Int64Type>().value(0))),
            DataType::List(_) => {
                let words = arrow_cast::cast(&value.as_list::<i32>().value(0), &DataType::Utf8)?;
                reported.lists.insert(id, words.as_string::<i32>().iter().flatten().map(Into::into).collect());
            }
            _ => {}
        }
    }
    Ok(reported)
}

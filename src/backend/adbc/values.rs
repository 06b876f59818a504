//! Gives parameters and ingested rows types that the driver writes exactly.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType::{self, *};
use arrow_schema::{Schema, TimeUnit};

use super::session::Driver;
use crate::error::Result;

pub fn bindable(driver: Driver, batch: &RecordBatch) -> Result<RecordBatch> {
    retype(batch, |source| bindable_type(driver, source))
}

/// The same instants, as UTC times without a zone.
pub fn without_zones(batch: &RecordBatch) -> Result<RecordBatch> {
    retype(batch, |source| if let Timestamp(unit, _) = source { Timestamp(*unit, None) } else { source.clone() })
}

fn bindable_type(driver: Driver, source: &DataType) -> DataType {
    match (driver, source) {
        (Driver::Other, _) => source.clone(),
        (_, Dictionary(_, values)) => bindable_type(driver, values),
        (_, Date64) => Date32,
        // The driver would store a large one as a negative number.
        (Driver::Postgres, UInt64) => Decimal128(20, 0),
        (Driver::Postgres, Decimal32(precision, scale) | Decimal64(precision, scale)) => Decimal128(*precision, *scale),
        (Driver::Postgres, Time32(_) | Time64(_)) => Time64(TimeUnit::Microsecond),
        (Driver::Postgres, List(item) | LargeList(item)) => {
            List(Arc::new(item.as_ref().clone().with_data_type(bindable_type(driver, item.data_type()))))
        }
        (Driver::Sqlite, Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) | Time32(_) | Time64(_)) => {
            Utf8
        }
        _ => source.clone(),
    }
}

fn retype(batch: &RecordBatch, target: impl Fn(&DataType) -> DataType) -> Result<RecordBatch> {
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let data_type = target(field.data_type());
        columns.push(cast_with_options(column, &data_type, &exactly)?);
        fields.push(field.as_ref().clone().with_data_type(data_type));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

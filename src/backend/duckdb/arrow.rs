//! Moves Arrow data between arrow-rs and DuckDB, over the C data interface, without copying it.

use std::mem::transmute;
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::{Array, IntervalMonthDayNanoArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, IntervalUnit, Schema, SchemaRef};
use duckdb_neo::arrow::{ArrowArray, ArrowExporter, ArrowImporter, ArrowSchema};
use duckdb_neo::connection::Context;
use duckdb_neo::data_chunk::DataChunk;
use duckdb_neo::ffi;
use duckdb_neo::logical_type::LogicalType;

use crate::error::{Error, Result};

/// The most rows that one of DuckDB's chunks holds.
const CHUNK_ROWS: usize = 2048;

pub fn schema_from_engine(schema: ArrowSchema) -> Result<SchemaRef> {
    // SAFETY: both types are the interface's `ArrowSchema`, and the duty to release it moves with the value.
    let schema = unsafe { transmute::<ffi::ArrowSchema, FFI_ArrowSchema>(schema.into_raw()) };
    Ok(Arc::new(Schema::try_from(&schema)?))
}

/// `schema` must be that of the result which `array` came from.
pub fn batch_from_engine(array: ArrowArray, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(array.len()));
    // SAFETY: as above; and DuckDB exports a valid struct array of the result's schema.
    let mut data = unsafe {
        let array = transmute::<ffi::ArrowArray, FFI_ArrowArray>(array.into_raw());
        from_ffi_and_data_type(array, DataType::Struct(schema.fields().clone()))?
    };
    data.align_buffers();
    check_intervals(&data)?;
    Ok(RecordBatch::try_new_with_options(schema.clone(), StructArray::from(data).into_parts().1, &options)?)
}

/// DuckDB multiplies microseconds by 1000 and lets the product wrap. Below 73,000 years that always leaves a remainder.
fn check_intervals(data: &ArrayData) -> Result<()> {
    if matches!(data.data_type(), DataType::Interval(IntervalUnit::MonthDayNano))
        && IntervalMonthDayNanoArray::from(data.clone()).iter().flatten().any(|span| span.nanoseconds % 1000 != 0)
    {
        let cause = "an INTERVAL has over 292 years of hours, too many for Arrow's nanoseconds; cast it to VARCHAR";
        return Err(Error::Invalid(cause.into()));
    }
    data.child_data().iter().try_for_each(check_intervals)
}

/// The field that a result's column of this type would have.
pub fn field_of(context: &Context, logical_type: LogicalType) -> Result<Field> {
    Ok(schema_from_engine(ArrowExporter::new(context, &[("column", logical_type)], None)?.schema()?)?.field(0).clone())
}

/// A type that holds the same values, for each one that DuckDB cannot import.
fn importable(data_type: &DataType) -> DataType {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256, Float16, Float32, Utf8};
    match *data_type {
        Float16 => Float32,
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            let digits = digits.saturating_add(scale.min(0).unsigned_abs()).max(scale.unsigned_abs());
            if digits <= DECIMAL128_MAX_PRECISION { Decimal128(digits, scale.max(0)) } else { Utf8 }
        }
        _ => data_type.clone(),
    }
}

fn importable_fields(schema: &Schema) -> Fields {
    schema.fields().iter().map(|field| field.as_ref().clone().with_data_type(importable(field.data_type()))).collect()
}

pub fn importer<'a>(context: &'a Context, schema: &Schema) -> Result<ArrowImporter<'a>> {
    let schema = FFI_ArrowSchema::try_from(Schema::new(importable_fields(schema)))?;
    // SAFETY: as in `schema_from_engine`.
    let schema = unsafe { ArrowSchema::from_raw(transmute::<FFI_ArrowSchema, ffi::ArrowSchema>(schema)) };
    Ok(ArrowImporter::new(context, schema, Some(CHUNK_ROWS))?)
}

/// The batches must all have `schema`.
pub fn chunks(context: &Context, schema: &Schema, batches: &[RecordBatch]) -> Result<Vec<DataChunk<'static>>> {
    let mut importer = importer(context, schema)?;
    let fields = importable_fields(schema);
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let mut chunks = Vec::new();
    for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
        let columns = batch.columns().iter().zip(&fields);
        let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
        let array = StructArray::try_new(fields.clone(), columns.collect::<Result<_, _>>()?, None)?;
        let array = FFI_ArrowArray::new(&array.into_data());
        // SAFETY: both types are the interface's `ArrowArray`, and the duty to release it moves with the value.
        let array = unsafe { ArrowArray::from_raw(transmute::<FFI_ArrowArray, ffi::ArrowArray>(array)) };
        importer.append_consumed(array, true)?;
        while let Some(chunk) = importer.next_chunk()? {
            chunks.push(chunk);
        }
    }
    Ok(chunks)
}

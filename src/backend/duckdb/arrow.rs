//! Moves Arrow data between arrow-rs and DuckDB, over the C data interface, without copying it.

use std::mem::transmute;
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::{Array, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use duckdb_neo::arrow::{ArrowArray, ArrowExporter, ArrowImporter, ArrowSchema};
use duckdb_neo::connection::Context;
use duckdb_neo::data_chunk::DataChunk;
use duckdb_neo::ffi;
use duckdb_neo::logical_type::LogicalType;

use crate::error::Result;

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
    Ok(RecordBatch::try_new_with_options(schema.clone(), StructArray::from(data).into_parts().1, &options)?)
}

/// The field that a result's column of this type would have.
pub fn field_of(context: &Context, logical_type: LogicalType) -> Result<Field> {
    Ok(schema_from_engine(ArrowExporter::new(context, &[("column", logical_type)], None)?.schema()?)?.field(0).clone())
}

pub fn importer<'a>(context: &'a Context, schema: &Schema) -> Result<ArrowImporter<'a>> {
    let schema = FFI_ArrowSchema::try_from(schema)?;
    // SAFETY: as in `schema_from_engine`.
    let schema = unsafe { ArrowSchema::from_raw(transmute::<FFI_ArrowSchema, ffi::ArrowSchema>(schema)) };
    Ok(ArrowImporter::new(context, schema, Some(CHUNK_ROWS))?)
}

/// The batches must all have `schema`.
pub fn chunks(context: &Context, schema: &Schema, batches: &[RecordBatch]) -> Result<Vec<DataChunk<'static>>> {
    let mut importer = importer(context, schema)?;
    let mut chunks = Vec::new();
    for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
        let array = FFI_ArrowArray::new(&StructArray::from(batch.clone()).into_data());
        // SAFETY: both types are the interface's `ArrowArray`, and the duty to release it moves with the value.
        let array = unsafe { ArrowArray::from_raw(transmute::<FFI_ArrowArray, ffi::ArrowArray>(array)) };
        importer.append_consumed(array, true)?;
        while let Some(chunk) = importer.next_chunk()? {
            chunks.push(chunk);
        }
    }
    Ok(chunks)
}

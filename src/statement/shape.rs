//! Turns a backend's batches into the messages that a client gets: cast, split and encoded.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BinaryArray, RecordBatch};
use arrow_schema::SchemaRef;

use super::portable;
use crate::backend::{Batch, metadata};
use crate::error::Result;
use crate::ipc::{self, Encoder, Message};

/// gRPC clients accept 4 MiB by default. The rest is for the message's wrapping.
const MAX_MESSAGE: usize = (4 << 20) - 1024;

pub struct Shaper {
    source: SchemaRef,
    target: SchemaRef,
    change: Change,
    encoder: Encoder,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    None,
    Cast,
    Metadata { native_types: bool },
}

impl Shaper {
    pub fn for_result(source: &SchemaRef, native_types: bool) -> Result<Self> {
        let target = portable::schema(source, native_types);
        let change = if ipc::have_same_types(source, &target) { Change::None } else { Change::Cast };
        Self::new(source, target, change)
    }

    pub fn for_metadata(source: &SchemaRef, prescribed: SchemaRef, native_types: bool) -> Result<Self> {
        Self::new(source, prescribed, Change::Metadata { native_types })
    }

    pub fn unchanged(schema: &SchemaRef) -> Result<Self> {
        Self::new(schema, schema.clone(), Change::None)
    }

    fn new(source: &SchemaRef, target: SchemaRef, change: Change) -> Result<Self> {
        Ok(Self { source: source.clone(), encoder: Encoder::new(&target, MAX_MESSAGE)?, target, change })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.target
    }

    pub fn shape(&mut self, batch: Batch) -> Result<Vec<Message>> {
        let batch = match batch {
            // Some clients read only the first batch, so it is never an empty one.
            _ if batch.rows() == 0 => return Ok(Vec::new()),
            Batch::Encoded(message)
                if self.change == Change::None && message.size() <= MAX_MESSAGE && !message.is_compressed() =>
            {
                return Ok(vec![message]);
            }
            batch => batch.decode(&self.source)?,
        };
        let batch = match self.change {
            Change::None => batch,
            Change::Cast => portable::batch(&batch, &self.target)?,
            Change::Metadata { native_types } => {
                with_portable_schemas(metadata::conform(&batch, &self.target)?, native_types)?
            }
        };
        let mut messages = Vec::new();
        for part in self.encoder.parts(batch) {
            messages.extend(part?);
        }
        Ok(messages)
    }
}

/// GetTables describes each table as a query of it would.
fn with_portable_schemas(tables: RecordBatch, native_types: bool) -> Result<RecordBatch> {
    let Some((index, _)) = tables.schema_ref().column_with_name("table_schema") else { return Ok(tables) };
    let convert = |encoded: &[u8]| {
        let schema = Arc::new(arrow_ipc::convert::try_schema_from_ipc_buffer(encoded)?);
        ipc::encode_schema(&portable::schema(&schema, native_types))
    };
    let schemas = tables.column(index).as_binary::<i32>().iter().flatten().map(convert).collect::<Result<Vec<_>>>()?;
    let mut columns = tables.columns().to_vec();
    columns[index] = Arc::new(BinaryArray::from_iter_values(schemas));
    Ok(RecordBatch::try_new(tables.schema(), columns)?)
}

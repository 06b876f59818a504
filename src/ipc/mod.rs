//! Arrow IPC messages, kept as lists of buffers so that a result's bytes are not copied on their way out.

mod views;

use std::collections::HashMap;
use std::iter;

use arrow_array::RecordBatch;
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_flight::{IpcMessage, SchemaAsIpc};
use arrow_ipc::MessageHeader;
use arrow_ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_schema::{Schema, SchemaRef};
use bytes::{Buf, Bytes};

use crate::error::{Error, Result};
use crate::pieces::Pieces;

/// The continuation marker and the header's length, which precede each message of an IPC stream.
pub const PREFIX: usize = 8;

/// The fields of a `FlightData` that hold a message's header and body.
pub const DATA_HEADER: u32 = 2;
pub const DATA_BODY: u32 = 1000;

/// One record batch or dictionary.
#[derive(Clone, Debug)]
pub struct Message {
    pub header: Bytes,
    pub body: Vec<Bytes>,
    pub rows: usize,
}

impl Message {
    pub fn body_len(&self) -> usize {
        self.body.iter().map(Bytes::len).sum()
    }

    pub fn size(&self) -> usize {
        self.header.len() + self.body_len()
    }

    pub fn is_compressed(&self) -> bool {
        parse(&self.header)
            .is_ok_and(|header| header.header_as_record_batch().is_some_and(|b| b.compression().is_some()))
    }

    /// Decodes a record batch whose schema has no dictionary.
    pub fn decode(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let header = parse(&self.header)?;
        let batch = header.header_as_record_batch().ok_or_else(|| Error::Invalid("expected a record batch".into()))?;
        let body = Buffer::from(join(&self.body));
        Ok(arrow_ipc::reader::read_record_batch(
            &body,
            batch,
            schema.clone(),
            &HashMap::new(),
            None,
            &header.version(),
        )?)
    }
}

/// A schema as Flight carries it outside a stream: `PREFIX`, then the header.
pub fn encode_schema(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

/// Whether a batch of one schema is encoded as one of the other is.
pub fn have_same_types(one: &Schema, other: &Schema) -> bool {
    one.fields().iter().map(|field| field.data_type()).eq(other.fields().iter().map(|field| field.data_type()))
}

pub struct Encoder {
    stream: StreamEncoder,
    max_size: usize,
}

impl Encoder {
    pub fn new(schema: &Schema, max_size: usize) -> Result<Self> {
        let options = IpcWriteOptions::try_new(8, false, arrow_ipc::MetadataVersion::V5)?;
        Ok(Self { stream: StreamEncoder::try_new_with_options(schema, options)?, max_size })
    }

    /// The messages of each part that the batch's size needs. A part is made when it is asked for.
    pub fn parts(&mut self, batch: RecordBatch) -> impl Iterator<Item = Result<Vec<Message>>> {
        let mut parts = vec![(batch, usize::MAX)];
        iter::from_fn(move || parts.pop().map(|(part, whole)| self.fit(&part, whole, &mut parts)))
    }

    /// Encoding copies no data, so a batch is measured by encoding it. One that is too large goes back in halves.
    fn fit(&mut self, batch: &RecordBatch, whole: usize, rest: &mut Vec<(RecordBatch, usize)>) -> Result<Vec<Message>> {
        let mut messages = self.encode(batch)?;
        let (size, rows) = (messages.last().map_or(0, Message::size), batch.num_rows());
        if size > self.max_size && rows > 1 && (size < whole - whole / 64 || views::can_compact(batch)) {
            messages.pop();
            for half in [batch.slice(rows / 2, rows - rows / 2), batch.slice(0, rows / 2)] {
                rest.push((views::compact(&half)?, size));
            }
        }
        Ok(messages)
    }

    /// The dictionaries that have changed, then the batch.
    pub fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<Message>> {
        let mut messages = Vec::with_capacity(1);
        let mut stream: Pieces = self.stream.encode(batch)?.into_iter().map(Bytes::from).collect();
        while stream.has_remaining() {
            let (_marker, length) = (stream.get_u32_le(), stream.get_u32_le());
            let header = join(&Vec::from(stream.split_to(length as usize)));
            let parsed = parse(&header)?;
            if parsed.header_type() != MessageHeader::Schema {
                let rows = parsed.header_as_record_batch().map_or(0, |batch| batch.length() as usize);
                let body = stream.split_to(parsed.bodyLength() as usize).into();
                messages.push(Message { header, body, rows });
            }
        }
        Ok(messages)
    }
}

pub fn parse(header: &[u8]) -> Result<arrow_ipc::Message<'_>> {
    arrow_ipc::root_as_message(header).map_err(|error| Error::Invalid(format!("malformed Arrow message: {error}")))
}

pub fn join(pieces: &[Bytes]) -> Bytes {
    match pieces {
        [whole] => whole.clone(),
        _ => pieces.concat().into(),
    }
}

/// The bytes that a batch's rows take, without the rest of any buffer that they share.
pub fn data_size(batch: &RecordBatch) -> usize {
    fn buffers(data: &ArrayData) -> usize {
        let own = data.buffers().iter().chain(data.nulls().map(NullBuffer::buffer)).map(Buffer::len);
        own.chain(data.child_data().iter().map(buffers)).sum()
    }
    // For a view column, Arrow counts the whole message that it came in once for each of its buffers.
    let size = |data: ArrayData| data.get_slice_memory_size().unwrap_or(0).min(buffers(&data));
    batch.columns().iter().map(|column| size(column.to_data())).sum()
}

//! DoGet: writes `FlightData` messages around a result's own buffers.

use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::BytesMut;
use futures::stream::{self, BoxStream, StreamExt};
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};

use super::wire::{self, Response};
use crate::error::{Error, Result};
use crate::grpc;
use crate::ipc::{self, DATA_BODY, DATA_HEADER, Encoder, Message};
use crate::pieces::Pieces;
use crate::session::Caller;
use crate::statement::{Cursor, Ticket};

/// Proxies drop a stream that stays quiet for long.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Smaller pieces are copied together, since one write takes only so many.
const OWN_PIECE: usize = 16 << 10;

pub fn stream(caller: &Caller, ticket: &arrow_flight::Ticket) -> Result<Response> {
    let Cursor { schema, encoded_schema, messages } = caller.fetch(Ticket::parse(&ticket.ticket)?)?;
    let messages = if caller.is_tentative() { one_behind(messages) } else { messages };
    let first = Message { header: encoded_schema.slice(ipc::PREFIX..), body: Vec::new(), rows: 0 };
    let rest = stream::unfold((messages, schema), |(mut messages, schema)| async {
        loop {
            let next = match tokio::time::timeout(HEARTBEAT, messages.next()).await {
                Ok(next) => next?,
                Err(_) => match empty_batch(&schema) {
                    Some(empty) => Ok(empty),
                    None => continue,
                },
            };
            return Some((next, (messages, schema)));
        }
    });
    let messages = stream::iter([Ok(first)]).chain(rest);
    Ok(wire::respond(messages.map(|message| frame(message?))))
}

/// Go's `database/sql` driver, whose sessions are tentative, takes an error for the end of the rows if it comes while
/// the driver waits for a batch. So each batch waits for what follows it, and an error finds the driver busy.
fn one_behind(messages: BoxStream<'static, Result<Message>>) -> BoxStream<'static, Result<Message>> {
    let messages = stream::unfold(Box::pin(messages.peekable()), |mut messages| async {
        let next = messages.next().await?;
        messages.as_mut().peek().await;
        Some((next, messages))
    });
    messages.boxed()
}

/// None for a schema with dictionaries, which an empty batch would replace.
fn empty_batch(schema: &SchemaRef) -> Option<Message> {
    let messages = Encoder::new(schema, usize::MAX).ok()?.encode(&RecordBatch::new_empty(schema.clone())).ok()?;
    <[Message; 1]>::try_from(messages).ok().map(|[empty]| empty)
}

fn frame(message: Message) -> Result<Pieces> {
    let field_len = |tag, length: usize| key_len(tag) + encoded_len_varint(length as u64) + length;
    let start_field = |buffer: &mut BytesMut, tag, length: usize| {
        encode_key(tag, WireType::LengthDelimited, buffer);
        encode_varint(length as u64, buffer);
    };
    let (header_len, body_len) = (message.header.len(), message.body_len());
    let mut buffer = BytesMut::with_capacity(32 + header_len + body_len.min(OWN_PIECE));
    let length = field_len(DATA_HEADER, header_len) + if body_len > 0 { field_len(DATA_BODY, body_len) } else { 0 };
    let length = i32::try_from(length).map_err(|_| Error::TooLarge("a row is larger than gRPC's 2 GiB".into()))?;
    grpc::put_prefix(&mut buffer, length.cast_unsigned());
    start_field(&mut buffer, DATA_HEADER, header_len);
    buffer.extend_from_slice(&message.header);
    if body_len > 0 {
        start_field(&mut buffer, DATA_BODY, body_len);
    }
    let mut pieces = Pieces::default();
    for piece in message.body {
        if piece.len() < OWN_PIECE {
            buffer.extend_from_slice(&piece);
        } else {
            pieces.push(buffer.split().freeze());
            pieces.push(piece);
        }
    }
    pieces.push(buffer.freeze());
    Ok(pieces)
}

//! DoPut: updates, parameters and bulk ingest.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::sql::{
    Command, CommandStatementIngest, DoPutPreparedStatementResult, DoPutUpdateResult, TableExistsOption,
    TableNotExistOption,
};
use arrow_flight::{FlightData, PutResult};
use arrow_schema::Schema;
use futures::future::ready;
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use prost::Message;

use super::info::{self, transaction};
use super::waiting::WaitingRoom;
use super::wire::{Body, Received};
use crate::backend::{Batch, IfExists, Ingest, Namespace, Rows};
use crate::error::{Error, Result};
use crate::session::Caller;
use crate::statement::Handle;

pub async fn put(caller: &Caller, body: Body, ingests: &WaitingRoom) -> Result<PutResult> {
    let received = Received::default();
    let mut messages = body.messages::<FlightData>(received.clone());
    let first = messages.try_next().await?.ok_or_else(|| {
        // Success could leave a table uncreated, or with its old rows.
        Error::Invalid(
            "the upload has no messages, so it names no table; ingest at least one batch, even an empty one".into(),
        )
    })?;
    let descriptor =
        first.flight_descriptor.as_ref().ok_or_else(|| Error::Invalid("the upload names no command".into()))?;
    let command = info::command(descriptor)?;
    let data = stream::iter([Ok(first)]).chain(messages);
    let count = match command {
        // Some clients wait for this reply before they end their stream, so the rest is not read.
        Command::CommandStatementUpdate(update) => {
            caller
                .update(caller.request(&update.query, update.transaction_id.as_deref().and_then(transaction)).await?)
                .await?
        }
        Command::CommandPreparedStatementUpdate(update) => {
            let handle = Handle::parse(&update.prepared_statement_handle);
            caller.bind(handle, rows(data).await?).await?;
            caller.update(caller.prepared_request(handle)?).await?
        }
        Command::CommandPreparedStatementQuery(query) => {
            caller.bind(Handle::parse(&query.prepared_statement_handle), rows(data).await?).await?;
            // JDBC goes on with whatever handle this reply has, even none.
            return Ok(result(&DoPutPreparedStatementResult {
                prepared_statement_handle: Some(query.prepared_statement_handle),
            }));
        }
        Command::CommandStatementIngest(ingest) => {
            let named = ingest.transaction_id.as_deref().and_then(transaction);
            let target = target(ingest)?;
            let rows = caller.receive(async { ingests.seat(rows(data).await?, &received).await }).await?;
            caller.ingest(target, rows, named).await?
        }
        other => return Err(info::unsupported(&other)),
    };
    Ok(result(&DoPutUpdateResult { record_count: count.cast_signed() }))
}

fn result(message: &impl Message) -> PutResult {
    PutResult { app_metadata: message.encode_to_vec().into() }
}

fn target(ingest: CommandStatementIngest) -> Result<Ingest> {
    if let Some(option) = ingest.options.keys().next() {
        return Err(Error::Unsupported(format!("there is no ingest option {option:?}")));
    }
    let options = ingest.table_definition_options.unwrap_or_default();
    let named = |name: Option<String>| name.filter(|name| !name.is_empty());
    Ok(Ingest {
        namespace: Namespace { catalog: named(ingest.catalog), schema: named(ingest.schema) },
        table: ingest.table,
        temporary: ingest.temporary,
        create: options.if_not_exist() == TableNotExistOption::Create,
        if_exists: match options.if_exists() {
            TableExistsOption::Append => IfExists::Append,
            TableExistsOption::Replace => IfExists::Replace,
            TableExistsOption::Fail | TableExistsOption::Unspecified => IfExists::Fail,
        },
    })
}

/// Decodes an upload as it arrives. One without a schema has no columns.
async fn rows(data: impl Stream<Item = Result<FlightData>> + Send + 'static) -> Result<Rows> {
    let malformed = |cause: &dyn std::fmt::Display| Error::Invalid(format!("the Arrow data is malformed: {cause}"));
    let data = data.try_filter(|message| ready(!message.data_header.is_empty()));
    let decoder = FlightDataDecoder::new(data.map_err(|error| FlightError::ExternalError(error.into())));
    // The decoder validates values, but panics on some lengths and offsets.
    let mut payloads = AssertUnwindSafe(decoder).catch_unwind().map(move |decoded| match decoded {
        Ok(Ok(decoded)) => Ok(decoded.payload),
        Ok(Err(FlightError::ExternalError(error))) => {
            Err(error.downcast::<Error>().map_or_else(|other| malformed(&other), |error| *error))
        }
        Ok(Err(error)) => Err(malformed(&error)),
        Err(_) => Err(malformed(&"a length or an offset is out of bounds")),
    });
    let schema = match payloads.try_next().await? {
        Some(DecodedPayload::Schema(schema)) => schema,
        Some(_) => return Err(malformed(&"it does not start with a schema")),
        None => return Ok(Rows::from_batches(Arc::new(Schema::empty()), Vec::new())),
    };
    let first = schema.clone();
    let batches = payloads.try_filter_map(move |payload| {
        ready(match payload {
            DecodedPayload::RecordBatch(batch) => Ok(Some(Batch::Decoded(batch))),
            DecodedPayload::Schema(other) if other != first => Err(malformed(&"its schema changes part-way")),
            _ => Ok(None),
        })
    });
    Ok(Rows { schema, batches: batches.boxed() })
}

//! Queries a gateway with arrow-flight's Flight SQL client.
//!
//! Takes a URL and a user, and the password from `FLIGHTGATE_PASSWORD`. Each line of standard
//! input is SQL, and gets one line of JSON: its columns and rows, or its error.

use std::io;

use anyhow::{Context, Result};
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_flight::{Action, sql::client::FlightSqlServiceClient};
use arrow_json::writer::{EncoderOptions, make_encoder};
use arrow_schema::FieldRef;
use clap::Parser;
use futures::TryStreamExt;
use serde_json::{Value, json};
use tonic::transport::{Channel, Endpoint};

type Client = FlightSqlServiceClient<Channel>;

#[derive(Parser)]
struct Arguments {
    /// Such as http://127.0.0.1:32010
    url: Endpoint,
    user: String,
    #[arg(env = "FLIGHTGATE_PASSWORD", hide_env_values = true)]
    password: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let login = Arguments::parse();
    let mut client = Client::new(login.url.connect().await?);
    client.handshake(&login.user, &login.password).await?;

    for sql in io::stdin().lines() {
        match query(&mut client, sql?).await {
            Ok(result) => println!("{result}"),
            Err(error) => println!("{}", json!({ "error": format!("{error:#}") })),
        }
    }

    // The client's own `close` sends nothing, which would leave the session open.
    let mut closed = client.do_action(Action::new("CloseSession", "")).await?;
    closed.message().await?;
    Ok(())
}

async fn query(client: &mut Client, sql: String) -> Result<Value> {
    let info = client.execute(sql, None).await?;
    let mut rows = Vec::new();
    for endpoint in info.endpoint.clone() {
        let ticket = endpoint.ticket.context("an endpoint has no ticket")?;
        let mut batches = client.do_get(ticket).await?;
        while let Some(batch) = batches.try_next().await? {
            for index in 0..batch.num_rows() {
                rows.push(row(&batch, index)?);
            }
        }
    }
    let schema = info.try_decode_schema()?;
    let columns: Value = (schema.fields().iter())
        .map(|field| json!({ "name": field.name(), "type": field.data_type().to_string() }))
        .collect();
    Ok(json!({ "columns": columns, "rows": rows }))
}

fn row(batch: &RecordBatch, index: usize) -> Result<Value> {
    (batch.schema_ref().fields().iter().zip(batch.columns()))
        .map(|(field, column)| cell(field, column, index))
        .collect()
}

/// A nested value is JSON. Any other is text, since JSON's numbers cannot hold them all.
fn cell(field: &FieldRef, column: &dyn Array, index: usize) -> Result<Value> {
    if column.logical_nulls().is_some_and(|nulls| nulls.is_null(index)) {
        return Ok(Value::Null);
    }
    if field.data_type().is_nested() {
        let options = EncoderOptions::default().with_explicit_nulls(true);
        let mut encoded = Vec::new();
        make_encoder(field, column, &options)?.encode(index, &mut encoded);
        return Ok(serde_json::from_slice(&encoded)?);
    }
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
    Ok(formatter.value(index).try_to_string()?.into())
}

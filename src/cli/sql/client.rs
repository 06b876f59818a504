//! The shell's session, over Flight SQL.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::display::array_value_to_string;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{CommandGetSqlInfo, CommandStatementQuery, ProstMessageExt, SqlInfo};
use arrow_flight::{Action, FlightClient, FlightDescriptor, FlightInfo, HandshakeRequest};
use arrow_schema::SchemaRef;
use futures::{TryStreamExt, stream};
use prost::Message;
use tonic::Request;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;

use super::render::inert;
use crate::cli::client::{authorization, connect};
use crate::sql::Dialect;

/// How long a cancel or a close waits for a gateway that does not answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Client {
    service: FlightServiceClient<Channel>,
    token: AsciiMetadataValue,
}

pub struct Rows {
    pub schema: SchemaRef,
    batches: FlightRecordBatchStream,
}

impl Rows {
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.batches.try_next().await.map_err(explain)
    }

    /// The last column of a result of one row.
    pub async fn value(mut self) -> Result<String> {
        let mut column: Option<ArrayRef> = None;
        while let Some(batch) = self.next().await? {
            column = batch.columns().last().filter(|column| !column.is_empty()).cloned().or(column);
        }
        Ok(array_value_to_string(&column.context("the gateway answered with no row")?, 0)?)
    }
}

impl Client {
    pub async fn log_in(backend: Option<&str>) -> Result<Self> {
        let channel = connect("FLIGHTGATE_URL", "127.0.0.1:32010").await?;
        let mut service = FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        let mut request = Request::new(stream::empty::<HandshakeRequest>());
        request.metadata_mut().insert("authorization", authorization()?);
        if let Some(backend) = backend {
            request.metadata_mut().insert("backend", backend.parse().context("--backend")?);
        }
        let reply = service.handshake(request).await.map_err(explain)?;
        let token = reply.metadata().get("authorization").context("the gateway gave no token")?.clone();
        Ok(Self { service, token })
    }

    /// Runs a statement, and reports the share of its work that is done until its first rows are ready.
    pub async fn query(&self, sql: &str, progress: impl Fn(f64)) -> Result<Rows> {
        let mut next = descriptor(&CommandStatementQuery { query: sql.into(), transaction_id: None });
        loop {
            let poll = self.flight().poll_flight_info(next).await.map_err(explain)?;
            progress(poll.progress());
            match poll.flight_descriptor {
                Some(again) => next = again,
                None => return self.fetch(poll.info.unwrap_or_default()).await,
            }
        }
    }

    /// Enough of the backend's dialect to find where statements end. A backend that is down cannot say.
    pub async fn dialect(&self) -> Dialect {
        let asked = descriptor(&CommandGetSqlInfo { info: vec![SqlInfo::SqlIdentifierQuoteChar as u32] });
        let quote = async { self.fetch(self.flight().get_flight_info(asked).await?).await?.value().await };
        match tokio::time::timeout(PATIENCE, quote).await {
            Ok(Ok(quote)) if quote.contains(Dialect::Mysql.name_quote()) => Dialect::Mysql,
            _ => Dialect::Postgres,
        }
    }

    pub async fn session_id(&self) -> Result<u32> {
        Ok(self.query("SELECT CONNECTION_ID()", drop).await?.value().await?.parse()?)
    }

    /// Unlike CancelFlightInfo, this also reaches a write, which has no ticket until it has ended.
    pub async fn cancel(&self, session_id: u32) -> Result<()> {
        let kill = async { self.query(&format!("KILL QUERY {session_id}"), drop).await?.value().await };
        tokio::time::timeout(PATIENCE, kill).await.context("the gateway does not answer")?.map(drop)
    }

    /// It fails only if the session has ended already, or the gateway has gone.
    pub async fn close(self) {
        tokio::time::timeout(PATIENCE, self.flight().do_action(Action::new("CloseSession", ""))).await.ok();
    }

    async fn fetch(&self, info: FlightInfo) -> Result<Rows> {
        let ticket = info.endpoint.first().and_then(|endpoint| endpoint.ticket.clone());
        let batches = self.flight().do_get(ticket.context("the gateway gave no ticket")?).await.map_err(explain)?;
        Ok(Rows { schema: info.try_decode_schema()?.into(), batches })
    }

    fn flight(&self) -> FlightClient {
        let mut client = FlightClient::new_from_inner(self.service.clone());
        client.metadata_mut().insert("authorization", self.token.clone());
        client
    }
}

fn descriptor(command: &impl ProstMessageExt) -> FlightDescriptor {
    FlightDescriptor::new_cmd(command.as_any().encode_to_vec())
}

/// The session has ended, so no later statement can work.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSession(String);

fn explain(error: impl Into<FlightError>) -> anyhow::Error {
    match error.into() {
        FlightError::Tonic(status) if status.code() == tonic::Code::Unauthenticated => {
            NoSession(inert(status.message())).into()
        }
        FlightError::Tonic(status) => anyhow!(inert(status.message())),
        other => anyhow!(inert(&other.to_string())),
    }
}

//! Runs a query upstream, and joins its endpoints into one stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_cast::CastOptions;
use arrow_flight::sql::CommandStatementQuery;
use arrow_flight::{CancelFlightInfoRequest, FlightDescriptor, FlightEndpoint, FlightInfo};
use arrow_ipc::convert::{try_schema_from_flatbuffer_bytes, try_schema_from_ipc_buffer};
use arrow_schema::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use super::call::{Fault, Reply};
use super::host::{self, Host};
use super::session::{Session, descriptor, quotable};
use crate::backend::{Batch, Rows};
use crate::config::Location;
use crate::error::{Error, Result};
use crate::grpc;
use crate::ipc;

const GET_FLIGHT_INFO: &str = "/arrow.flight.protocol.FlightService/GetFlightInfo";
const DO_GET: &str = "/arrow.flight.protocol.FlightService/DoGet";

/// How many endpoints are open at once. Each can hold a stream's window and a batch.
const PARALLEL: usize = 8;
/// A query can be cancelled only by its FlightInfo, so one that is left before that has come waits this long for it.
const INFO_PATIENCE: Duration = Duration::from_millis(250);

/// Where a result's schema is taken from.
#[derive(Clone, Copy, PartialEq)]
pub enum SchemaFrom {
    /// Its FlightInfo if that has one, which saves waiting for the first rows.
    Info,
    /// Its first stream, which also shows whether the upstream really answers this call.
    Stream,
}

/// A query whose result has not been read to its end. Dropping it cancels the query.
struct Unread {
    session: Arc<Session>,
    info: Option<Shared<BoxFuture<'static, Result<Arc<FlightInfo>>>>>,
}

impl Drop for Unread {
    fn drop(&mut self) {
        let (session, Some(info)) = (self.session.clone(), self.info.take()) else { return };
        self.session.cancel_with(async move {
            if let Ok(Ok(info)) = tokio::time::timeout(INFO_PATIENCE, info).await {
                let request = CancelFlightInfoRequest::new(Arc::unwrap_or_clone(info));
                session.try_action("CancelFlightInfo", request.encode_to_vec()).await.ok();
            }
        });
    }
}

impl Session {
    pub async fn query(self: &Arc<Self>, descriptor: FlightDescriptor, from: SchemaFrom) -> Result<Rows> {
        let asking = self.clone().flight_info(descriptor).boxed().shared();
        let mut unread = Unread { session: self.clone(), info: Some(asking.clone()) };
        let info = asking.await?;

        let announced = try_schema_from_ipc_buffer(&info.schema).ok();
        let announced = announced.filter(|schema| !schema.fields().is_empty());
        let (session, own, count) = (self.clone(), info.clone(), info.endpoint.len());
        let open = move |index| Part::open(session.clone(), own.clone(), index);
        let (schema, first) = match announced {
            Some(schema) if from == SchemaFrom::Info || count == 0 => (Arc::new(schema), None),
            None if count == 0 => (Arc::new(Schema::empty()), None),
            _ => open(0).await.map(|part| (part.schema.clone(), Some(part)))?,
        };
        let rest = usize::from(first.is_some())..count;
        let (first, tasks) = (stream::iter(first.map(Ok)), self.cluster.tasks.clone());
        // In a task, because a reader that stalls must not leave a connection half dialled.
        let in_task = move |opening| AbortOnDropHandle::new(tasks.spawn(opening)).map(|opened| opened?);
        let target = schema.clone();
        let read = move |part: Result<Part>| match part {
            Ok(part) => part.batches(target.clone()),
            Err(error) => stream::iter([Err(error)]).boxed(),
        };
        let batches = if count == 1 {
            first.chain(stream::iter(rest).then(open)).flat_map(read).boxed()
        } else if info.ordered {
            first.chain(stream::iter(rest).map(open).map(in_task).buffered(PARALLEL)).flat_map(read).boxed()
        } else {
            let rest = stream::iter(rest).map(open).map(in_task).map(|part| part.into_stream().boxed());
            let parts = stream::iter([first.boxed()]).chain(rest);
            parts.flat_map_unordered(PARALLEL, move |part| part.flat_map(read.clone())).boxed()
        };
        let end = stream::poll_fn(move |_| {
            let unread = &mut unread;
            unread.info = None;
            None.into()
        });
        Ok(Rows { schema, batches: batches.chain(end).boxed() })
    }

    /// The whole result of the gateway's own SQL.
    pub async fn table(self: &Arc<Self>, sql: &str, transaction_id: Option<Bytes>) -> Result<RecordBatch> {
        let command = CommandStatementQuery { query: sql.into(), transaction_id };
        collect(self.query(descriptor(&command), SchemaFrom::Info).await?).await
    }

    async fn flight_info(self: Arc<Self>, descriptor: FlightDescriptor) -> Result<Arc<FlightInfo>> {
        let info = async { self.call(GET_FLIGHT_INFO, &descriptor).await?.single().await }.await;
        let secret = if info.is_err() { quotable(&descriptor.cmd) } else { String::new() };
        self.attempted(info, &secret).map(Arc::new)
    }

    /// The other hosts that can serve `endpoint`. None stands for the session's own.
    fn hosts(&self, endpoint: &FlightEndpoint) -> Result<Vec<Arc<Host>>> {
        let mut hosts = Vec::new();
        for arrow_flight::Location { uri } in &endpoint.location {
            match uri.parse::<Location>() {
                // Doris names the address that it listens on, which may be "any".
                Ok(location) if location == self.home.location || location.is_unspecified() => return Ok(Vec::new()),
                Ok(location) => hosts.push(self.cluster.worker(&location)),
                Err(_) if uri.is_empty() || uri.starts_with("arrow-flight-reuse-connection:") => return Ok(Vec::new()),
                Err(_) => {}
            }
        }
        if hosts.is_empty() && !endpoint.location.is_empty() {
            let name = &self.cluster.name;
            return Err(Error::Unsupported(format!("the backend {name} serves this result over no gRPC address")));
        }
        Ok(hosts)
    }
}

pub async fn collect(rows: Rows) -> Result<RecordBatch> {
    let schema = rows.schema.clone();
    Ok(arrow_select::concat::concat_batches(&schema, &rows.decoded().try_collect::<Vec<_>>().await?)?)
}

/// Where one endpoint's rows come from.
struct Source {
    session: Arc<Session>,
    /// Absent for the session's own host.
    host: Option<Arc<Host>>,
    ticket: arrow_flight::Ticket,
}

impl Source {
    async fn get(&self) -> Result<Reply, Fault> {
        let Some(host) = &self.host else { return self.session.call(DO_GET, &self.ticket).await };
        let Session { cluster, home, .. } = &*self.session;
        let is_trusted = cluster.config.trusts(&host.location) && host.location.tls >= home.location.tls;
        let headers = if is_trusted { self.session.headers() } else { host::headers() };
        host.call(DO_GET, &headers, grpc::frame(&self.ticket)).await
    }

    fn explain(&self, fault: Fault) -> Error {
        let secret = quotable(&self.ticket.ticket);
        match &self.host {
            Some(host) => self.session.explain_at(host, fault, &secret),
            None => self.session.explain(fault, &secret),
        }
    }
}

/// One endpoint's stream, read as far as its schema.
struct Part {
    source: Source,
    reply: Reply,
    schema: SchemaRef,
    /// Absent where the schema has none.
    dictionaries: Option<HashMap<i64, ArrayRef>>,
}

impl Part {
    async fn open(session: Arc<Session>, info: Arc<FlightInfo>, index: usize) -> Result<Self> {
        let endpoint = &info.endpoint[index];
        let mut hosts = session.hosts(endpoint)?.into_iter();
        let mut source = Source { session, host: hosts.next(), ticket: endpoint.ticket.clone().unwrap_or_default() };
        let mut reply = loop {
            match source.get().await {
                Err(Fault::Unsent(_)) if hosts.len() > 0 => source.host = hosts.next(),
                outcome => break outcome.map_err(|fault| source.explain(fault))?,
            }
        };
        let schema = match reply.arrow_message().await.map_err(|fault| source.explain(fault))? {
            Some(message) => try_schema_from_flatbuffer_bytes(&message.header)?,
            // Some servers send nothing at all for no rows.
            None => try_schema_from_ipc_buffer(&info.schema).unwrap_or_else(|_| Schema::empty()),
        };
        let is_encoded = |field: &&arrow_schema::Field| matches!(field.data_type(), DataType::Dictionary(..));
        let dictionaries = schema.flattened_fields().iter().any(is_encoded).then(HashMap::new);
        Ok(Self { source, reply, schema: Arc::new(schema), dictionaries })
    }

    fn batches(self, target: SchemaRef) -> BoxStream<'static, Result<Batch>> {
        let is_announced = target.fields().len() == self.schema.fields().len()
            && target.fields().iter().zip(self.schema.fields()).all(|(target, own)| {
                target.data_type() == own.data_type() && target.is_nullable() >= own.is_nullable()
            });
        let batches = stream::try_unfold((self, target), move |(mut part, target)| async move {
            let batch = match part.next().await? {
                None => return Ok(None),
                Some(batch) if is_announced => batch,
                Some(batch) => Batch::Decoded(cast(&batch.decode(&part.schema)?, &target)?),
            };
            Ok(Some((batch, (part, target))))
        });
        batches.boxed()
    }

    async fn next(&mut self) -> Result<Option<Batch>> {
        while let Some(message) = self.reply.arrow_message().await.map_err(|fault| self.source.explain(fault))? {
            let header = ipc::parse(&message.header)?;
            let (version, body) = (header.version(), || Buffer::from(ipc::join(&message.body)));
            match (header.header_as_record_batch(), header.header_as_dictionary_batch(), &mut self.dictionaries) {
                (Some(batch), _, None) => {
                    let rows = batch.length() as usize;
                    return Ok(Some(Batch::Encoded(ipc::Message { rows, ..message })));
                }
                (Some(batch), _, Some(dictionaries)) => {
                    let schema = self.schema.clone();
                    let batch =
                        arrow_ipc::reader::read_record_batch(&body(), batch, schema, dictionaries, None, &version);
                    return Ok(Some(Batch::Decoded(batch?)));
                }
                (_, Some(batch), Some(dictionaries)) => {
                    arrow_ipc::reader::read_dictionary(&body(), batch, &self.schema, dictionaries, &version)?;
                }
                _ if try_schema_from_flatbuffer_bytes(&message.header).is_ok_and(|again| again == *self.schema) => {}
                _ => return Err(self.source.explain(Fault::Broken("a result's schema changed part-way".into()))),
            }
        }
        Ok(None)
    }
}

/// Some servers send other types than they announced. A value that does not fit is an error, never a null.
fn cast(batch: &RecordBatch, target: &SchemaRef) -> Result<RecordBatch> {
    if batch.num_columns() != target.fields().len() {
        return Err(Error::Invalid("the backend sent other columns than it announced".into()));
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(target.fields());
    let columns = columns.map(|(column, field)| arrow_cast::cast_with_options(column, field.data_type(), &strict));
    Ok(RecordBatch::try_new(target.clone(), columns.collect::<Result<_, _>>()?)?)
}

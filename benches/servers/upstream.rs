//! A Flight SQL server with no engine, so that a relay's own cost shows.
//!
//! A query that names the table `batches` gives 1,024 batches of 1 MiB. Any other gives one row. Every value is 1.
//! An upload is read and dropped.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{Int64Array, RecordBatch};
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{Action, FlightEndpoint, FlightInfo, HandshakeResponse, PutResult, Ticket};
use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::{TcpListener, TcpStream};
use tonic::body::Body;

const LARGE: &str = "batches";
/// What gRPC puts before a message.
const PREFIX: usize = 5;

/// The framed replies for one query.
struct Replies {
    prepare: Bytes,
    info: Bytes,
    get: Vec<Bytes>,
}

impl Replies {
    /// `name` is its handle and its ticket, so that every call about it holds that word.
    fn new(name: &'static str, rows: usize, batches: usize) -> Result<Self> {
        let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1; rows])) as _)])?;
        let data = arrow_flight::utils::batches_to_flight_data(&batch.schema(), [&batch])?;
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(name));
        let info = FlightInfo::new().try_with_schema(&batch.schema())?.with_endpoint(endpoint);
        let prepared = ActionCreatePreparedStatementResult {
            prepared_statement_handle: name.into(),
            dataset_schema: info.schema.clone(),
            parameter_schema: Bytes::new(),
        };
        Ok(Self {
            prepare: frame(&arrow_flight::Result::new(prepared.as_any().encode_to_vec())),
            info: frame(&info),
            get: [vec![frame(&data[0])], vec![frame(&data[1]); batches]].concat(),
        })
    }
}

fn frame(message: &impl Message) -> Bytes {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat().into()
}

pub async fn serve(port: u16) -> Result<()> {
    let (upstream, listener) = (Upstream::new()?, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?);
    loop {
        upstream.serve_connection(listener.accept().await?.0, Box::new(|_| Ok(())))?;
    }
}

/// What is done with each statement's SQL.
type Run = Box<dyn FnMut(&str) -> Result<()> + Send>;

struct Client {
    run: Run,
    /// What it last prepared.
    sql: String,
}

pub struct Upstream(Arc<[Replies; 2]>);

impl Upstream {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new([Replies::new("small", 1, 1)?, Replies::new(LARGE, 1 << 17, 1024)?])))
    }

    pub fn serve_connection(&self, stream: TcpStream, run: Run) -> Result<()> {
        stream.set_nodelay(true)?;
        let (replies, client) = (self.0.clone(), Arc::new(Mutex::new(Client { run, sql: String::new() })));
        let service = service_fn(move |request| answer(replies.clone(), client.clone(), request));
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.initial_stream_window_size(16 << 20).initial_connection_window_size(16 << 20);
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        Ok(())
    }
}

async fn answer(
    replies: Arc<[Replies; 2]>,
    client: Arc<Mutex<Client>>,
    request: http::Request<Incoming>,
) -> Result<http::Response<Body>> {
    let (head, mut body) = request.into_parts();
    let method = head.uri.path().rsplit('/').next();
    while method == Some("DoPut") && body.frame().await.transpose()?.is_some() {}
    let body = body.collect().await?.to_bytes();
    let mentions = |word: &str| body.windows(word.len()).any(|window| window == word.as_bytes());
    let replies = &replies[usize::from(mentions(LARGE))];
    let mut response = http::Response::builder().header("content-type", "application/grpc");
    let messages = match method {
        Some("Handshake") => {
            response = response.header("authorization", "Bearer benchmark");
            vec![frame(&HandshakeResponse::default())]
        }
        Some("DoAction") if mentions("CreatePreparedStatement") => {
            let request = Any::decode(Action::decode(body.slice(PREFIX..))?.body)?.value;
            client.lock().sql = ActionCreatePreparedStatementRequest::decode(request)?.query;
            vec![replies.prepare.clone()]
        }
        Some("DoAction") if mentions("ClosePreparedStatement") => Vec::new(),
        Some("DoAction") if mentions("CloseSession") => vec![frame(&arrow_flight::Result::new(vec![8, 1]))],
        Some("GetFlightInfo") if mentions("StatementQuery") => {
            let Client { run, sql } = &mut *client.lock();
            run(sql).map(|()| vec![replies.info.clone()])?
        }
        Some("DoPut") => vec![frame(&PutResult { app_metadata: DoPutUpdateResult::default().encode_to_vec().into() })],
        Some("DoGet") => replies.get.clone(),
        _ => return Ok(tonic::Status::unimplemented("").into_http()),
    };
    let trailers = HeaderMap::from_iter([("grpc-status".try_into()?, HeaderValue::from(0))]);
    let frames = messages.into_iter().map(Frame::data).chain([Frame::trailers(trailers)]).map(Ok::<_, Infallible>);
    Ok(response.body(Body::new(StreamBody::new(stream::iter(frames))))?)
}

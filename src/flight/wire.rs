//! gRPC's framing of requests and replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_flight::sql::{Any, ProstMessageExt};
use bytes::{Buf, Bytes};
use bytesize::ByteSize;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use prost::Message;
use tonic::codec::Codec;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::config::Limits;
use crate::error::{Error, Result};
use crate::grpc;
use crate::pieces::Pieces;

pub type Response = http::Response<UnsyncBoxBody<Pieces, Status>>;

/// A request's body, not yet read.
pub struct Body {
    incoming: Incoming,
    max_sql_size: ByteSize,
    max_message_size: ByteSize,
}

/// Counts an upload's bytes as they are read.
#[derive(Clone, Default)]
pub struct Received(Arc<AtomicUsize>);

impl Received {
    /// The bytes since the last call.
    pub fn take(&self) -> usize {
        self.0.swap(0, Relaxed)
    }
}

impl Body {
    pub fn new(incoming: Incoming, limits: &Limits) -> Self {
        Self { incoming, max_sql_size: limits.max_sql_size, max_message_size: limits.max_message_size }
    }

    /// The one message of a call that carries no data.
    pub async fn message<T: Message + Default + 'static>(self) -> Result<T> {
        const WRAPPING: u64 = 64 << 10;
        let limit = self.max_sql_size;
        let mut messages = self.read(limit, WRAPPING, "max_sql_size", |_| ());
        match (messages.try_next().await?, messages.try_next().await?) {
            (Some(message), None) => Ok(message),
            _ => Err(Error::Invalid("this call takes exactly one message".into())),
        }
    }

    /// The messages of an upload.
    pub fn messages<T: Message + Default + 'static>(self, received: Received) -> BoxStream<'static, Result<T>> {
        let limit = self.max_message_size;
        self.read(limit, 0, "max_message_size", move |size| _ = received.0.fetch_add(size, Relaxed))
    }

    /// Reads to the end, and keeps nothing.
    pub async fn discard(mut self) {
        while let Some(Ok(_)) = self.incoming.frame().await {}
    }

    fn read<T: Message + Default + 'static>(
        self,
        limit: ByteSize,
        slack: u64,
        setting: &'static str,
        count: impl Fn(usize) + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        // Left to itself, tonic takes a cancelled upload for a complete one.
        let body = self.incoming.map_err(|_| Status::aborted(""));
        let body = body.inspect_frame(move |frame| count(frame.data_ref().map_or(0, Bytes::len)));
        let most = usize::try_from(limit.as_u64().saturating_add(slack)).ok();
        let messages = Streaming::new_request(ProstCodec::<(), T>::default().decoder(), body, None, most);
        let explain = move |status: Status| match status.code() {
            Code::Aborted => Error::Cancelled("the request was cut off before its end".into()),
            Code::OutOfRange => Error::TooLarge(format!("a message is larger than {limit} (limits.{setting})")),
            _ => Error::Invalid(format!("the request is malformed: {}", status.message())),
        };
        messages.map_err(explain).boxed()
    }
}

pub fn decode<T: Message + Default>(bytes: Bytes) -> Result<T> {
    T::decode(bytes).map_err(|error| Error::Invalid(format!("the request is malformed: {error}")))
}

/// Decodes a Flight SQL message that is wrapped in an `Any`.
pub fn unpack<T: ProstMessageExt>(bytes: Bytes) -> Result<T> {
    decode::<Any>(bytes)?.unpack()?.ok_or_else(|| Error::Invalid(format!("expected a {}", T::type_url())))
}

pub fn pack(message: &impl ProstMessageExt) -> Bytes {
    message.as_any().encode_to_vec().into()
}

pub fn reply(message: impl Message) -> Response {
    replies([message])
}

pub fn replies(messages: impl IntoIterator<Item = impl Message>) -> Response {
    let frames: Pieces = messages.into_iter().map(|message| grpc::frame(&message)).collect();
    if frames.has_remaining() { respond(stream::iter([Ok(frames)])) } else { only(Status::ok("")) }
}

/// A reply without messages, which is one block of headers.
pub fn only(status: Status) -> Response {
    from_tonic(status.into_http())
}

pub fn from_tonic(response: http::Response<tonic::body::Body>) -> Response {
    response.map(|body| body.map_frame(|frame| frame.map_data(|data| Pieces::from_iter([data]))).boxed_unsync())
}

/// Sends `bytes`, then the status: that of the first error, or success.
pub fn respond(bytes: impl Stream<Item = Result<Pieces>> + Send + 'static) -> Response {
    let frames = stream::unfold(Some(Box::pin(bytes)), |bytes| async {
        let mut bytes = bytes?;
        let status = match bytes.next().await {
            Some(Ok(data)) => return Some((Frame::data(data), Some(bytes))),
            Some(Err(error)) => error.into(),
            None => Status::ok(""),
        };
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers).ok()?;
        Some((Frame::trailers(trailers), None))
    });
    let mut response = Response::new(StreamBody::new(frames.map(Ok)).boxed_unsync());
    response.headers_mut().insert(http::header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
}

//! DoPut to an upstream: updates, parameters and ingest.

use std::future::ready;

use arrow_flight::sql::DoPutUpdateResult;
use arrow_flight::{FlightData, FlightDescriptor, PutResult};
use bytes::Bytes;
use futures::TryStreamExt;
use prost::Message;

use super::call::{Fault, Reply, Sender};
use super::session::{Session, quotable};
use crate::backend::Rows;
use crate::error::Result;
use crate::grpc;
use crate::ipc::{self, Encoder};

const DO_PUT: &str = "/arrow.flight.protocol.FlightService/DoPut";

/// Well under the 4 MiB that servers accept by default.
const BATCH_SIZE: usize = 1 << 20;

impl Session {
    /// Returns the number of rows changed, or 0 if the upstream cannot say.
    pub async fn update(&self, descriptor: FlightDescriptor, rows: Option<Rows>) -> Result<u64> {
        let replies = self.put::<DoPutUpdateResult>(descriptor, rows).await?;
        Ok(replies.iter().map(|reply| reply.record_count.max(0).cast_unsigned()).sum())
    }

    /// If `rows` fails, the call is cut off, so that the upstream keeps none of them.
    pub async fn put<T: Message + Default>(&self, descriptor: FlightDescriptor, rows: Option<Rows>) -> Result<Vec<T>> {
        let secret = quotable(&descriptor.cmd);
        let mut first = FlightData::new().with_descriptor(descriptor);
        let read = async |mut reply: Reply| -> Result<Vec<T>, Fault> {
            let mut replies = Vec::new();
            while let Some(PutResult { app_metadata }) = reply.message().await? {
                replies.push(T::decode(app_metadata)?);
            }
            Ok(replies)
        };
        let Some(rows) = rows else {
            return self.attempted(async { read(self.call(DO_PUT, &first).await?).await }.await, &secret);
        };
        first.data_header = ipc::encode_schema(&rows.schema)?.slice(ipc::PREFIX..);
        let started = self.home.start(DO_PUT, &self.headers()).await;
        let (sender, reply) = started.map_err(|fault| self.explain(fault, &secret))?;
        let mut replies = std::pin::pin!(async { read(reply.await?).await });
        let replies = tokio::select! {
            biased;
            early = &mut replies => early.and(Err(Fault::Broken("the server ended an upload part-way".into()))),
            unfinished = send(sender, first, rows) => match unfinished? {
                Some(_open) => replies.await.and(Err(Fault::Broken("the server ended an upload part-way".into()))),
                None => replies.await,
            }
        };
        self.attempted(replies, &secret)
    }
}

/// Gives the sender back if the server stopped reading, since dropping it would cut off the reply that says why.
async fn send(mut sender: Sender, first: FlightData, rows: Rows) -> Result<Option<Sender>> {
    let mut encoder = Encoder::new(&rows.schema, BATCH_SIZE)?;
    let mut batches = rows.decoded().try_filter(|batch| ready(batch.num_rows() > 0));
    // The last message goes with the end of the stream: a server may answer as soon as it has seen it.
    let mut held = grpc::frame(&first);
    while let Some(batch) = batches.try_next().await? {
        for part in encoder.parts(batch) {
            for ipc::Message { header, body, .. } in part? {
                let data = FlightData::new().with_data_header(header).with_data_body(ipc::join(&body));
                let earlier: Bytes = std::mem::replace(&mut held, grpc::frame(&data));
                if !sender.send(earlier).await {
                    return Ok(Some(sender));
                }
            }
        }
    }
    sender.finish(held);
    Ok(None)
}

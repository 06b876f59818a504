//! Bounds the ingests that wait their turn on one connection.
//!
//! Unread data takes up HTTP/2 window, and if they took all of it, the running one could never end. So only those with a
//! place leave their data unread. The others are read into memory, which lets a burst of small ones pass.

use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use crate::backend::{Batch, Rows};
use crate::error::{Error, Result};

const PLACES: u32 = 32;
/// What one upload can send ahead.
pub const STREAM_WINDOW: u32 = 2 << 20;
pub const CONNECTION_WINDOW: u32 = (PLACES + 4) * STREAM_WINDOW;
/// For all the ingests without a place.
const MEMORY: usize = 16 << 20;
/// Even an empty batch takes memory.
const BATCH_OVERHEAD: usize = 512;

pub struct WaitingRoom {
    places: Arc<Semaphore>,
    memory: Arc<Semaphore>,
}

impl Default for WaitingRoom {
    fn default() -> Self {
        Self { places: Arc::new(Semaphore::new(PLACES as usize)), memory: Arc::new(Semaphore::new(MEMORY)) }
    }
}

impl WaitingRoom {
    /// The rows keep their part of the room until the first is asked for.
    pub async fn seat(&self, rows: Rows) -> Result<Rows> {
        let schema = rows.schema.clone();
        let mut unread = rows.decoded().fuse();
        let mut place = pin!(self.places.clone().acquire_owned());
        let (mut read, mut permits) = (Vec::new(), Vec::new());
        loop {
            let batch = tokio::select! {
                biased;
                place = &mut place => break permits.extend(place),
                batch = unread.try_next() => batch?,
            };
            let Some(batch) = batch else { break };
            let size = (crate::ipc::data_size(&batch) + BATCH_OVERHEAD).min(MEMORY + 1);
            permits.push(self.memory.clone().try_acquire_many_owned(size as u32).map_err(|_| {
                Error::Busy(format!("over {PLACES} ingests are waiting on this connection; use more connections"))
            })?);
            read.push(Ok(batch));
        }
        let batches = stream::once(async {
            drop(permits);
            stream::iter(read).chain(unread).map_ok(Batch::Decoded)
        });
        Ok(Rows { schema, batches: batches.flatten().boxed() })
    }
}

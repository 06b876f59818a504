//! Bounds the ingests that wait their turn on one connection.
//!
//! Unread data takes up HTTP/2 window, and if they took all of it, the running one could never end. So only those with a
//! place leave their data unread. The others are read into memory, which lets a burst of small ones pass.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};

use futures::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::wire::Received;
use crate::backend::Rows;
use crate::error::{Error, Result};

const PLACES: u32 = 32;
/// What one upload can send ahead.
pub const STREAM_WINDOW: u32 = 2 << 20;
pub const CONNECTION_WINDOW: u32 = (PLACES + 4) * STREAM_WINDOW;
/// For all the ingests without a place.
const MEMORY: usize = 16 << 20;
/// What a decoded batch takes beside its data.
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
    pub async fn seat(&self, rows: Rows, received: &Received) -> Result<Rows> {
        let (mut unread, mut read) = (rows.batches.fuse(), Vec::new());
        let mut memory = self.reserve(0)?;
        let read_all = poll_fn(|context| {
            loop {
                let next = unread.poll_next_unpin(context);
                // A batch counts while it arrives, so that a large one is refused before it is whole.
                memory.merge(self.reserve(received.take())?);
                let Some(batch) = ready!(next) else { return Poll::Ready(Ok::<_, Error>(())) };
                memory.merge(self.reserve(BATCH_OVERHEAD)?);
                read.push(Ok(batch?));
            }
        });
        let place = tokio::select! {
            biased;
            place = self.places.clone().acquire_owned() => place.ok(),
            outcome = read_all => outcome.map(|()| None)?,
        };
        let batches = stream::once(async {
            drop((place, memory));
            stream::iter(read).chain(unread)
        });
        Ok(Rows { schema: rows.schema, batches: batches.flatten().boxed() })
    }

    fn reserve(&self, size: usize) -> Result<OwnedSemaphorePermit> {
        let full = || format!("over {PLACES} ingests are waiting on this connection; use more connections");
        self.memory.clone().try_acquire_many_owned(size.try_into().unwrap_or(u32::MAX)).map_err(|_| Error::Busy(full()))
    }
}

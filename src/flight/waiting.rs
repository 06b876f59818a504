//! Bounds the ingests that wait their turn on one connection.
//!
//! Each leaves its data unread, which takes up HTTP/2 window. If they took all of it, the running one could never end.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::Semaphore;

use crate::backend::Rows;
use crate::error::{Error, Result};

const PLACES: u32 = 32;
/// What one upload can send ahead.
pub const STREAM_WINDOW: u32 = 2 << 20;
pub const CONNECTION_WINDOW: u32 = (PLACES + 4) * STREAM_WINDOW;
/// Time enough for a burst of small ingests to pass.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct WaitingRoom(Arc<Semaphore>);

impl Default for WaitingRoom {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PLACES as usize)))
    }
}

impl WaitingRoom {
    /// The rows keep a place until the first is asked for.
    pub async fn seat(&self, rows: Rows) -> Result<Rows> {
        let Ok(Ok(place)) = tokio::time::timeout(PATIENCE, self.0.clone().acquire_owned()).await else {
            let cause = format!("{PLACES} ingests are already waiting on this connection; use more connections");
            return Err(Error::Busy(cause));
        };
        let batches = stream::once(async {
            drop(place);
            rows.batches
        });
        Ok(Rows { schema: rows.schema, batches: batches.flatten().boxed() })
    }
}

//! `query_timeout`, which runs only while the statement waits for its backend.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::config::Timeout;
use crate::error::{Error, Result};
use crate::stop::Stop;

pub struct Clock {
    pub stop: Arc<Stop>,
    pub limit: Timeout,
    spent: Duration,
}

impl Clock {
    pub fn new(stop: Arc<Stop>, limit: Timeout) -> Self {
        Self { stop, limit, spent: Duration::ZERO }
    }

    /// Runs `work` until the statement is stopped or its time is up, and then for `grace` more.
    pub async fn run<T>(&mut self, grace: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.check()?;
        let (mut work, start) = (std::pin::pin!(work), Instant::now());
        let left = self.limit.duration().saturating_sub(self.spent);
        if !left.is_zero() {
            tokio::select! {
                biased;
                outcome = &mut work => {
                    self.spent += start.elapsed();
                    return outcome;
                }
                _ = self.stop.fired() => {}
                () = tokio::time::sleep(left) => {}
            }
        }
        self.stop.fire(Error::TimedOut(format!("the statement ran for longer than {} (query_timeout)", self.limit)));
        if !grace.is_zero()
            && let Ok(Ok(value)) = tokio::time::timeout(grace, work).await
        {
            return Ok(value);
        }
        Err(self.stop.fired().await)
    }
}

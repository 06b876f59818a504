//! A one-way signal that tells a statement to stop, and why.

use std::sync::OnceLock;

use tokio::sync::Notify;

use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub struct Stop {
    reason: OnceLock<Error>,
    signal: Notify,
}

impl Stop {
    /// The first reason stands.
    pub fn fire(&self, reason: Error) {
        if self.reason.set(reason).is_ok() {
            self.signal.notify_waiters();
        }
    }

    pub fn check(&self) -> Result<()> {
        self.reason.get().cloned().map_or(Ok(()), Err)
    }

    pub async fn fired(&self) -> Error {
        loop {
            let signal = self.signal.notified();
            if let Err(reason) = self.check() {
                return reason;
            }
            signal.await;
        }
    }

    /// Runs `work` until it ends or the signal fires.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        tokio::select! {
            biased;
            outcome = work => outcome,
            reason = self.fired() => Err(reason),
        }
    }
}

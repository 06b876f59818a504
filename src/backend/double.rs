//! An engine that waits on tokio's clock alone, for tests that pause it, and that counts its sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arrow_array::{Int64Array, RecordBatch};
use async_trait::async_trait;

use super::metadata::{Facts, Metadata};
use super::{Connection, Context, Description, Engine, Ingest, Namespace, Outcome, Parameters, Rows};
use crate::config::Account;
use crate::error::{Error, Result};
use crate::gauge::{Gauge, Share};
use crate::sql::Statement;

/// A login takes `LOGIN`. A statement takes as many seconds as the last number in it. One that has the word
/// `panic` panics, or with `later`, its rows do. After one with `stuck`, closing the session takes an hour.
#[derive(Default)]
pub struct Double {
    pub sessions: Gauge,
    /// The most sessions that were open at once.
    pub peak: AtomicUsize,
    pub close_takes: Duration,
}

pub const LOGIN: Duration = Duration::from_millis(100);

struct Session {
    /// Shown as its catalog, so that a test can tell sessions apart.
    id: u64,
    close_takes: Duration,
    _open: Share,
}

#[async_trait]
impl Engine for Double {
    async fn connect(&self, _: &Account) -> Result<Box<dyn Connection>> {
        tokio::time::sleep(LOGIN).await;
        let session = Session { id: rand::random(), close_takes: self.close_takes, _open: self.sessions.add(1) };
        self.peak.fetch_max(self.sessions.get(), Relaxed);
        Ok(Box::new(session))
    }
}

fn left_out<T>() -> Result<T> {
    Err(Error::Unsupported("the double leaves this out".into()))
}

#[async_trait]
impl Connection for Session {
    async fn facts(&mut self, _: &Context) -> Result<Facts> {
        Ok(Facts { transactions: true, ..Facts::default() })
    }

    async fn describe(&mut self, _: &Arc<Statement>, _: &Context) -> Result<Description> {
        Ok(Description::default())
    }

    async fn execute(&mut self, statement: &Arc<Statement>, _: Parameters, _: &Context) -> Result<Outcome> {
        let seconds = statement.tokens().filter_map(|token| token.text.parse().ok()).last().unwrap_or(0);
        let says = |word| statement.tokens().any(|token| token.is(word));
        let panics_later = says("later");
        assert!(panics_later || !says("panic"), "as asked");
        if says("stuck") {
            self.close_takes = Duration::from_secs(3600);
        }
        let wait = tokio::time::sleep(Duration::from_secs(seconds));
        if !statement.returns_rows {
            wait.await;
            return Ok(Outcome::Count(1));
        }
        let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1])) as _)])?;
        let schema = batch.schema();
        let batches = futures::stream::once(async move {
            wait.await;
            assert!(!panics_later, "as asked");
            Ok(super::Batch::Decoded(batch))
        });
        Ok(Outcome::Rows(Rows { schema, batches: Box::pin(batches) }))
    }

    async fn ingest(&mut self, _: Ingest, _: Rows, _: &Context) -> Result<u64> {
        left_out()
    }

    async fn metadata(&mut self, _: &Metadata, _: &Context) -> Result<Rows> {
        left_out()
    }

    async fn begin(&mut self, _: &str, _: &Context) -> Result<()> {
        Ok(())
    }

    async fn end_transaction(&mut self, _: bool, _: &Context) -> Result<()> {
        Ok(())
    }

    async fn set_namespace(&mut self, _: &Namespace, _: &Context) -> Result<()> {
        left_out()
    }

    async fn namespace(&mut self, _: &Context) -> Result<Namespace> {
        Ok(Namespace { catalog: Some(self.id.to_string()), schema: None })
    }

    async fn close(self: Box<Self>) -> Result<()> {
        tokio::time::sleep(self.close_takes).await;
        Ok(())
    }
}

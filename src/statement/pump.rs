//! Moves a backend's rows into a spool: a little ahead of the reader, or all of them when the lane is wanted.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::Instant;

use super::record::Record;
use super::shape::Shaper;
use super::spool::{Entry, Spool, Stored};
use super::turn::Turn;
use super::{Answer, Ticket};
use crate::backend::{Batch, Rows};
use crate::error::{Error, Result};
use crate::gauge::Share;
use crate::ipc::Message;

/// How far the backend may run ahead of the reader.
const READ_AHEAD: usize = 2 << 20;
/// How much is moved without a pause, so that the reader gets it in one write.
const BURST: usize = 1 << 20;
/// What a backend may itself hold of a result that waits for its reader: DuckDB's buffer, or HTTP/2 windows.
const BACKEND_BUFFERS: usize = 10 << 20;
/// How much of one result is set aside in memory.
const MEMORY_ASIDE: usize = 16 << 20;
/// A file's space comes back once all of it has been read.
const FILE_SIZE: u64 = 64 << 20;

pub struct Pump {
    batches: BoxStream<'static, Result<Batch>>,
    shaper: Shaper,
    record: Arc<Record>,
    /// The file being filled, and its length.
    file: Option<(Arc<File>, u64)>,
    disk_failed: bool,
    /// The bytes moved since other tasks had their turn.
    burst: usize,
}

impl Pump {
    pub fn new(rows: Rows, shaper: Shaper, record: &Arc<Record>) -> Result<Self> {
        let session = &record.session;
        session.holdings.lock().make_room_for_result(session.gateway.directory().config.limits.max_held_results.get());
        let until = Instant::now() + session.access().user.result_timeout.duration();
        let spool = Spool::new(shaper.schema().clone(), crate::ipc::encode_schema(shaper.schema())?, until);
        record.running.result.get_or_init(|| spool);
        Ok(Self { batches: rows.batches, shaper, record: record.clone(), file: None, disk_failed: false, burst: 0 })
    }

    /// Holds one batch that is at hand.
    pub fn hold(batch: RecordBatch, shaper: Shaper, record: &Arc<Record>) -> Result<Answer> {
        let mut pump = Self::new(Rows::from_batches(batch.schema(), Vec::new()), shaper, record)?;
        let rows = batch.num_rows() as u64;
        for message in pump.shaper.shape(Batch::Decoded(batch))? {
            pump.keep_in_memory(message);
        }
        spool(record).finish(Ok(()));
        Ok(hand_over(record, Some(rows), async {}))
    }

    /// Answers at once. The turn lasts until the backend has given its last row.
    pub fn stream(self, mut turn: Turn) -> Result<Answer> {
        let record = self.record.clone();
        Ok(hand_over(&record.clone(), None, async move {
            let end = self.follow_reader(&mut turn).await;
            turn.call_ended(end.is_ok(), false);
            // A reader that sees the end finds the lease given back.
            drop(turn);
            if let Err(error) = &end {
                record.finish(Some(error));
            }
            spool(&record).finish(end);
        }))
    }

    /// Answers when the statement has run to its end.
    pub async fn set_aside(mut self, turn: &mut Turn) -> Result<Answer> {
        let record = self.record.clone();
        let mut kept = Ok(());
        loop {
            let next = self.next(turn).await.inspect_err(|_| turn.call_ended(false, true))?;
            let Some(batch) = next else { break };
            // The write has to finish, even if its rows cannot be kept.
            if kept.is_ok() {
                let too_many = || Error::TooLarge("they are too many to set aside (limits.max_set_aside)".into());
                kept = if self.is_full() { Err(too_many()) } else { self.put(batch).await };
            }
        }
        turn.call_ended(true, true);
        spool(&record).finish(kept.map_err(|cause| cause.after_effect()));
        Ok(hand_over(&record, Some(record.running.rows()), async {}))
    }

    async fn follow_reader(mut self, turn: &mut Turn) -> Result<()> {
        let record = self.record.clone();
        let (lane, stop) = (&record.session.lane, &record.running.stop);
        let mut buffers = None;
        loop {
            if !self.is_ahead() || (lane.is_wanted() && !self.is_full()) {
                let Some(batch) = self.next(turn).await? else { return Ok(()) };
                if let Err(error) = self.put(batch).await {
                    stop.fire(error.clone());
                    return Err(error);
                }
                continue;
            }
            if lane.is_wanted()
                && !record.running.drop_unfetched("it was too large to set aside (limits.max_set_aside)")
            {
                lane.refuse_waiting();
            }
            if buffers.is_none() {
                buffers = Some(self.reserve_buffers().inspect_err(|error| stop.fire(error.clone()))?);
            }
            let change = async {
                tokio::select! {
                    () = spool(&record).writable.notified() => Ok(()),
                    () = lane.wanted() => Ok(()),
                }
            };
            turn.without_slot(stop.guard(change)).await?;
        }
    }

    async fn next(&mut self, turn: &mut Turn) -> Result<Option<Batch>> {
        let batch = turn.clock.run(Duration::ZERO, async { self.batches.next().await.transpose() }).await?;
        self.record.running.add_rows(batch.as_ref().map_or(0, Batch::rows) as u64);
        Ok(batch)
    }

    async fn put(&mut self, batch: Batch) -> Result<()> {
        for message in self.shaper.shape(batch)? {
            self.burst += message.size();
            if self.burst >= BURST {
                crate::cores::pace(std::mem::take(&mut self.burst)).await;
            }
            let backlog = spool(&self.record).backlog();
            let is_awaited = backlog.has_reader && backlog.memory + backlog.disk == 0;
            if is_awaited || self.disk_failed || (backlog.memory < MEMORY_ASIDE && self.has_memory()) {
                self.keep_in_memory(message);
            } else if let Err(error) = self.keep_on_disk(message.clone()).await {
                tracing::warn!(%error, "cannot set a result aside on disk");
                self.disk_failed = true;
                self.keep_in_memory(message);
            }
        }
        Ok(())
    }

    fn keep_in_memory(&self, message: Message) {
        let held = self.record.session.gateway.held.result_memory.add(message.size());
        spool(&self.record).push(Entry::Memory(message, held));
    }

    async fn keep_on_disk(&mut self, message: Message) -> std::io::Result<()> {
        let current = self.file.take().filter(|(_, length)| *length < FILE_SIZE);
        let _held = self.record.session.gateway.held.result_disk.add(message.size());
        let stored = tokio::task::spawn_blocking(move || -> std::io::Result<Stored> {
            let (file, offset) = current.map_or_else(|| tempfile::tempfile().map(|file| (Arc::new(file), 0)), Ok)?;
            std::iter::once(&message.header).chain(&message.body).try_for_each(|piece| (&*file).write_all(piece))?;
            Ok(Stored {
                file,
                offset,
                header_len: message.header.len(),
                size: message.size(),
                rows: message.rows,
                _held,
            })
        })
        .await??;
        self.file = Some((stored.file.clone(), stored.offset + stored.size as u64));
        spool(&self.record).push(Entry::Disk(stored));
        Ok(())
    }

    /// Whether the reader has enough to go on with.
    fn is_ahead(&self) -> bool {
        let backlog = spool(&self.record).backlog();
        backlog.memory + backlog.disk >= READ_AHEAD
    }

    /// Only a result that has to wait for its reader needs this, so small ones are never refused.
    fn reserve_buffers(&self) -> Result<Share> {
        if !self.has_memory() {
            return Err(Error::TooLarge(
                "the results that wait for their readers have used up limits.max_result_memory; try again later".into(),
            ));
        }
        Ok(self.record.session.gateway.held.result_memory.add(BACKEND_BUFFERS))
    }

    /// Whether no more may be set aside.
    fn is_full(&self) -> bool {
        let gateway = &self.record.session.gateway;
        let (directory, backlog) = (gateway.directory(), spool(&self.record).backlog());
        let limits = &directory.config.limits;
        let no_disk = self.disk_failed || gateway.held.result_disk.get() as u64 >= limits.max_set_aside_total.as_u64();
        (backlog.memory + backlog.disk) as u64 >= limits.max_set_aside.as_u64()
            || (no_disk && (backlog.memory >= MEMORY_ASIDE || !self.has_memory()))
    }

    fn has_memory(&self) -> bool {
        let gateway = &self.record.session.gateway;
        let setting = gateway.directory().config.limits.max_result_memory;
        gateway.held.result_memory.get()
            < setting.map_or_else(crate::memory::for_results, |size| size.as_u64() as usize)
    }
}

fn spool(record: &Record) -> &Spool {
    record.running.result.get().expect("a pump gives its statement a spool")
}

/// Runs `fill`, and keeps the statement alive until its result has been read, dropped or stopped.
fn hand_over(record: &Arc<Record>, rows: Option<u64>, fill: impl Future<Output = ()> + Send + 'static) -> Answer {
    let own = record.clone();
    record.session.gateway.tasks.spawn(async move {
        let expire = async {
            while let Some(until) = spool(&own).expiry(None) {
                if until <= Instant::now() {
                    own.running.drop_unfetched("it waited too long (result_timeout)");
                }
                tokio::time::sleep_until(until).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            _ = async { fill.await; own.running.stop.fired().await } => {}
            () = expire => {}
        }
    });
    let Spool { schema, encoded_schema, .. } = spool(record);
    let ticket = Ticket { session: record.session.id, statement: record.running.id };
    Answer { ticket, schema: schema.clone(), encoded_schema: encoded_schema.clone(), rows }
}

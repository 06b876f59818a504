//! Runs a blocking engine's calls outside the async tasks, and interrupts them.
//!
//! A call borrows a thread, and an open result keeps that thread. An idle connection has
//! none. Calls on one connection run in order, so a call that was abandoned still ends before the next one starts.

mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::task::TaskTracker;
pub use window::Interrupt;
use window::Window;

use super::{Batch, Context, Outcome, Rows};
use crate::error::{Error, Result};
use crate::stop::Stop;
use crate::{cores, memory};

/// An interrupt aborts the open transaction, so a call inside one first gets this long to stop by itself.
const PATIENCE: Duration = Duration::from_secs(2);
/// An interrupt that comes just before the engine starts is lost, so it is repeated.
const INTERRUPT_EVERY: Duration = Duration::from_millis(50);
/// A read that has been sent is taken to have its snapshot after this long.
const HEAD_START: Duration = Duration::from_millis(250);
/// The bytes that may wait in a sink, unless they are one batch. Small batches then share a wake-up.
const SINK_ROOM: usize = 1 << 20;

/// How long a call is likely to take, which decides the thread that it starts on.
#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    /// It computes, and most such calls take less than a millisecond.
    Brief,
    /// It writes, or waits for a disk or the network.
    Long,
}

impl Length {
    /// The receiver fails if `work` panics.
    pub fn spawn<T: Send + 'static>(
        self,
        tasks: &TaskTracker,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let ((reply, outcome), tracked) = (oneshot::channel(), tasks.token());
        let work = move || {
            reply.send(work()).ok();
            drop(tracked);
        };
        match self {
            Self::Brief => cores::run_briefly(work),
            Self::Long => drop(tokio::task::spawn_blocking(work)),
        }
        outcome
    }
}

pub struct Worker<C> {
    connection: Arc<tokio::sync::Mutex<Option<C>>>,
    /// The latest call, which may still be stopping.
    latest: std::sync::Weak<Job>,
    /// Of an interrupt, and of closing the connection.
    chores: Length,
    tasks: TaskTracker,
    pub in_transaction: bool,
}

/// One call, as its thread sees it.
pub struct Job {
    stop: Arc<Stop>,
    pub length: Length,
    abandoned: AtomicBool,
    /// How long an interrupt takes.
    interrupting: Length,
    window: Mutex<Window>,
}

impl Job {
    /// Fails once the call should stop.
    pub fn check(&self) -> Result<()> {
        self.stop.check()?;
        if self.abandoned.load(Relaxed) { Err(abandoned()) } else { Ok(()) }
    }

    /// Says how another thread can interrupt the engine.
    pub fn interrupt_with(&self, interrupt: Interrupt) {
        self.window.lock().interrupt_with(interrupt);
    }

    fn abandon(self: &Arc<Self>, patience: Duration, tasks: &TaskTracker) {
        self.abandoned.store(true, Relaxed);
        if self.window.try_lock().is_some_and(|window| window.is_closed()) {
            return;
        }
        let job = Arc::downgrade(self);
        tasks.spawn(async move {
            tokio::time::sleep(patience).await;
            while let Some(job) = job.upgrade()
                && job.interrupt().await
            {
                tokio::time::sleep(INTERRUPT_EVERY).await;
            }
        });
    }

    /// Returns whether the call is still running.
    async fn interrupt(self: Arc<Self>) -> bool {
        match self.interrupting {
            // This must work also when no thread can be had.
            Length::Brief => self.window.lock().interrupt(),
            // Some drivers open a connection to send it.
            Length::Long => tokio::task::spawn_blocking(move || self.window.lock().interrupt()).await.unwrap_or(false),
        }
    }
}

fn abandoned() -> Error {
    Error::Cancelled("the statement was cancelled".into())
}

/// Abandons the call when dropped.
struct Interest {
    job: Arc<Job>,
    patience: Duration,
    tasks: TaskTracker,
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.job.abandon(self.patience, &self.tasks);
    }
}

/// Marks the call as ended, on a panic too.
struct Ending(Arc<Job>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.window.lock().close();
    }
}

/// Where a call puts its rows.
pub struct Sink {
    started: Option<oneshot::Sender<SchemaRef>>,
    expected: Option<oneshot::Sender<SchemaRef>>,
    batches: mpsc::UnboundedSender<(RecordBatch, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl Sink {
    /// Lets the caller go on while the rows are made. Only the first schema counts.
    pub fn start(&mut self, schema: &SchemaRef) {
        if let Some(started) = self.started.take() {
            started.send(schema.clone()).ok();
            cores::catch_up();
        }
    }

    /// Starts the sink in a moment, for an engine that is about to block until its first rows. Drivers can cancel a
    /// read only once they fetch it.
    pub fn expect(&mut self, schema: SchemaRef) {
        if let Some(expected) = self.expected.take() {
            expected.send(schema).ok();
        }
    }

    /// Waits until the reader has room.
    pub fn send(&mut self, batch: RecordBatch) -> Result<()> {
        // A batch that was sent just as the reader left stays in the channel, and never gives its place back.
        if self.batches.is_closed() {
            return Err(abandoned());
        }
        let size = batch.get_array_memory_size().clamp(SINK_ROOM / 64, SINK_ROOM);
        if self.room.available_permits() < size {
            cores::step_aside();
        }
        let place = futures::executor::block_on(self.room.clone().acquire_many_owned(size as u32));
        place.ok().and_then(|place| self.batches.send((batch, place)).ok()).ok_or_else(abandoned)
    }
}

impl<C: Send + 'static> Worker<C> {
    pub fn new(connection: C, chores: Length, tasks: &TaskTracker) -> Self {
        let connection = Arc::new(tokio::sync::Mutex::new(Some(connection)));
        Self { connection, latest: std::sync::Weak::new(), chores, tasks: tasks.clone(), in_transaction: false }
    }

    pub async fn run<T: Send + 'static>(
        &mut self,
        length: Length,
        context: &Context,
        call: impl FnOnce(&mut C, &Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (interest, outcome) = self.start(length, context, call).await?;
        finish(interest, outcome).await
    }

    /// Runs a call that may give rows. If it never starts the sink, its outcome is the count that it returns.
    pub async fn stream(
        &mut self,
        length: Length,
        context: &Context,
        call: impl FnOnce(&mut C, &Job, &mut Sink) -> Result<u64> + Send + 'static,
    ) -> Result<Outcome> {
        let (started, mut schema) = oneshot::channel();
        let (batches, received) = mpsc::unbounded_channel();
        let (expected, early_schema) = oneshot::channel();
        let room = Arc::new(Semaphore::new(SINK_ROOM));
        let mut sink = Sink { started: Some(started), expected: Some(expected), batches, room };
        let (interest, outcome) =
            self.start(length, context, move |connection, job| call(connection, job, &mut sink)).await?;
        let known = async {
            tokio::select! {
                biased;
                schema = &mut schema => Ok(schema),
                Ok(schema) = early_schema.and_then(|schema| tokio::time::sleep(HEAD_START).map(|()| Ok(schema))) => {
                    Ok(Ok(schema))
                }
            }
        };
        let schema = match context.stop.guard(known).await {
            Ok(Ok(schema)) => schema,
            _ => {
                drop(received);
                let count = finish(interest, outcome).await?;
                return if schema.is_empty() { Ok(Outcome::Count(count)) } else { Err(context.stop.fired().await) };
            }
        };
        // The rows are whole only if the call then ends well.
        let batches = stream::try_unfold((received, interest, outcome), |(mut received, interest, outcome)| async {
            match received.recv().await {
                Some((batch, _)) => Ok(Some((Batch::Decoded(batch), (received, interest, outcome)))),
                None => finish(interest, outcome).await.map(|_| None),
            }
        });
        Ok(Outcome::Rows(Rows { schema, batches: batches.boxed() }))
    }

    /// Interrupts what still runs, then drops the connection, which may block.
    pub async fn close(self) -> Result<()> {
        if let Some(job) = self.latest.upgrade() {
            job.abandon(Duration::ZERO, &self.tasks);
        }
        // A task of its own, so that the connection is still dropped outside the tasks if the caller gives up on a stuck call.
        let closing = self.tasks.clone().spawn(async move {
            let connection = self.connection.lock().await.take();
            self.chores.spawn(&self.tasks, move || drop(connection)).await.map_err(|_| Error::panicked())
        });
        closing.await?
    }

    async fn start<T: Send + 'static>(
        &mut self,
        length: Length,
        context: &Context,
        call: impl FnOnce(&mut C, &Job) -> Result<T> + Send + 'static,
    ) -> Result<(Interest, oneshot::Receiver<Result<T>>)> {
        let mut connection = context.stop.guard(async { Ok(self.connection.clone().lock_owned().await) }).await?;
        let job = Job {
            stop: context.stop.clone(),
            length,
            abandoned: false.into(),
            interrupting: self.chores,
            window: Mutex::default(),
        };
        let job = Arc::new(job);
        self.latest = Arc::downgrade(&job);
        let ending = Ending(job.clone());
        let outcome = length.spawn(&self.tasks, move || {
            // Declared in this order so that the call has ended before the next can take the connection.
            let connection = connection.as_mut().expect("only `close` takes the connection");
            let ending = ending;
            ending.0.check()?;
            let _spared = (length == Length::Long).then(memory::Spared::begin);
            // An interrupted engine reports an error of its own; the reason for stopping says more.
            call(connection, &ending.0).map_err(|error| ending.0.stop.check().err().unwrap_or(error))
        });
        let patience = if self.in_transaction { PATIENCE } else { Duration::ZERO };
        Ok((Interest { job, patience, tasks: self.tasks.clone() }, outcome))
    }
}

/// Waits for the call's real outcome, also after telling it to stop.
async fn finish<T>(interest: Interest, mut outcome: oneshot::Receiver<Result<T>>) -> Result<T> {
    let outcome = tokio::select! {
        biased;
        outcome = &mut outcome => outcome,
        _ = interest.job.stop.fired() => {
            drop(interest);
            outcome.await
        }
    };
    outcome.map_err(|_| Error::panicked())?
}

#[cfg(test)]
mod tests {
    use arrow_schema::Schema;

    use super::*;

    #[test]
    fn a_sink_whose_reader_has_left_does_not_wait_for_room() {
        let (batches, _) = mpsc::unbounded_channel();
        let mut sink = Sink { started: None, expected: None, batches, room: Arc::new(Semaphore::new(0)) };
        let (done, outcome) = std::sync::mpsc::channel();
        std::thread::spawn(move || done.send(sink.send(RecordBatch::new_empty(Arc::new(Schema::empty())))));
        assert!(matches!(outcome.recv_timeout(Duration::from_secs(10)), Ok(Err(Error::Cancelled(_)))));
    }
}

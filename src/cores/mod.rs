//! The threads that serve clients: one runtime for each processor, and each connection on one of them.
//!
//! Waking another thread costs about as much as a small statement does. So the thread that drives a runtime also does
//! its brief blocking work, between two rounds of its tasks. If that work turns out to be long, or has to wait, it keeps
//! its thread, and a standby takes over the runtime.

mod duty;
mod priority;

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{OnceLock, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use duty::{Absence, Duty};
use parking_lot::Mutex;
pub use priority::deferring;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

use crate::gauge::{Gauge, Share};

/// A runtime's tasks wait for blocking work for about this long, and at worst for three times that.
const SLICE: Duration = Duration::from_millis(2);
/// DuckDB recurses deeply on nested SQL.
const STACK: usize = 16 << 20;

type Work = Box<dyn FnOnce() + Send>;

thread_local! {
    /// The core that this thread drives, or last drove.
    static DRIVEN: Cell<Option<&'static Core>> = const { Cell::new(None) };
    static ABSENCE: Cell<Option<Absence>> = const { Cell::new(None) };
}

/// They run until the process ends.
#[derive(Clone, Copy)]
pub struct Cores(&'static [Core]);

struct Core {
    runtime: Runtime,
    connections: Gauge,
    waiting: Mutex<VecDeque<Work>>,
    arrived: Notify,
    /// Its standby is called by a message.
    duty: Mutex<Duty<mpsc::Sender<()>>>,
    watch: OnceLock<Thread>,
}

/// Its pool is all but unbounded, since each open result of a blocking engine keeps a thread.
pub fn runtime() -> io::Result<Runtime> {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(1 << 16).thread_stack_size(STACK).event_interval(256).enable_all().build()
}

impl Cores {
    pub fn start(count: usize) -> io::Result<Self> {
        let cores = &*(0..count).map(|_| Core::new()).collect::<Result<Vec<_>, _>>()?.leak();
        let watch = thread::Builder::new().name("watch".into()).spawn(|| watch(cores))?;
        for core in cores {
            core.watch.get_or_init(|| watch.thread().clone());
            core.hire()?.send(()).ok();
            core.duty.lock().post(core.hire()?);
        }
        Ok(Self(cores))
    }

    /// The runtime with the fewest connections, and a share that counts one more there.
    pub fn place_connection(self) -> (&'static Handle, Share) {
        let core = self.0.iter().min_by_key(|core| core.connections.get()).expect("there is a processor");
        (core.runtime.handle(), core.connections.add(1))
    }
}

/// Runs blocking work that will most likely end within a `SLICE`. It is dropped if the system has no thread to spare.
pub fn run_briefly(work: impl FnOnce() + Send + 'static) {
    match DRIVEN.get() {
        Some(core) => {
            core.waiting.lock().push_back(Box::new(work));
            core.arrived.notify_one();
        }
        None => drop(tokio::task::spawn_blocking(work)),
    }
}

/// Blocking work calls this before it waits for a task, which may be one of the runtime that its thread drives.
pub fn step_aside() {
    if let Some((core, absence)) = DRIVEN.get().zip(ABSENCE.take()) {
        core.relieve(absence);
    }
}

/// Blocking work calls this when it has made a reply possible, so that the reply travels while the work goes on.
///
/// Tasks then run in the middle of that work, so none may block on a lock that blocking work holds.
pub fn catch_up() {
    if let Some(core) = DRIVEN.get()
        && core.waiting.lock().is_empty()
        && core.come_back()
    {
        core.runtime.block_on(tokio::task::yield_now());
        core.leave().expect("the standby has not been called");
    }
}

/// A task that handles data without waiting calls this after each piece, so that the others on its runtime get a turn.
pub async fn pace(bytes: usize) {
    if bytes >= 32 << 10 { tokio::task::yield_now().await } else { tokio::task::consume_budget().await }
}

impl Core {
    fn new() -> io::Result<Self> {
        Ok(Self {
            runtime: runtime()?,
            connections: Gauge::default(),
            waiting: Mutex::default(),
            arrived: Notify::new(),
            duty: Mutex::default(),
            watch: OnceLock::new(),
        })
    }

    /// Starts a thread that drives the runtime once it is called. When relieved, it stands by again if no other does.
    fn hire(&'static self) -> io::Result<mpsc::Sender<()>> {
        let (call, mut called) = mpsc::channel();
        thread::Builder::new().name("core".into()).stack_size(STACK).spawn(move || {
            let _inside = self.runtime.enter();
            DRIVEN.set(Some(self));
            while called.recv().is_ok() {
                while self.drive() {}
                let call;
                (call, called) = mpsc::channel();
                self.duty.lock().post(call);
            }
        })?;
        Ok(call)
    }

    /// Runs tasks until there is work, then work for up to a `SLICE`. Returns whether this thread is still the driver.
    fn drive(&'static self) -> bool {
        self.runtime.block_on(async {
            tokio::task::yield_now().await;
            while self.waiting.lock().is_empty() {
                self.arrived.notified().await;
            }
        });
        let start = Instant::now();
        while start.elapsed() < SLICE
            && let Some(work) = { self.waiting.lock().pop_front() }
        {
            if let Err(error) = self.leave() {
                tracing::error!(%error, "cannot start a thread for a statement");
                continue;
            }
            catch_unwind(AssertUnwindSafe(work)).ok();
            if !self.come_back() {
                return false;
            }
        }
        true
    }

    fn leave(&'static self) -> io::Result<()> {
        let absence = loop {
            if let Some(absence) = self.duty.lock().leave() {
                break absence;
            }
            let standby = self.hire()?;
            self.duty.lock().post(standby);
        };
        ABSENCE.set(Some(absence));
        self.watch.get().into_iter().for_each(Thread::unpark);
        Ok(())
    }

    /// Returns whether this thread is the driver again.
    fn come_back(&self) -> bool {
        ABSENCE.take().is_some_and(|absence| self.duty.lock().end(absence))
    }

    fn relieve(&self, absence: Absence) {
        let standby = self.duty.lock().relieve(absence);
        standby.map(|standby| standby.send(()));
    }
}

/// Relieves each driver that has been at one piece of work for a whole `SLICE`. It sleeps while there is no work.
fn watch(cores: &[Core]) {
    let absences = || cores.iter().filter_map(|core| Some((core, core.duty.lock().absence()?)));
    loop {
        if absences().next().is_none() {
            thread::park();
        }
        let before: Vec<_> = absences().collect();
        thread::sleep(SLICE);
        before.into_iter().for_each(|(core, absence)| core.relieve(absence));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(10);

    #[test]
    fn work_that_blocks_holds_up_neither_other_work_nor_tasks() {
        const STUCK: usize = 8;
        let cores = Cores::start(1).unwrap();
        let (runtime, _) = cores.place_connection();
        let (barrier, (done, finished)) = (Arc::new(Barrier::new(STUCK + 1)), mpsc::channel());
        for _ in 0..STUCK {
            let (barrier, done) = (barrier.clone(), done.clone());
            runtime.spawn(async move { run_briefly(move || done.send(barrier.wait()).unwrap()) });
        }
        runtime.spawn(async move {
            tokio::time::sleep(SLICE).await;
            thread::spawn(move || barrier.wait());
        });
        assert!((0..STUCK).all(|_| finished.recv_timeout(PATIENCE).is_ok()));
    }

    #[test]
    fn each_piece_of_work_runs_once_whether_it_returns_steps_aside_catches_up_or_panics() {
        const COUNT: usize = 3000;
        let cores = Cores::start(2).unwrap();
        let (done, finished) = mpsc::channel();
        let mut shares = Vec::new();
        for number in 0..COUNT {
            let ((runtime, share), done) = (cores.place_connection(), done.clone());
            shares.push(share);
            let work = move || {
                done.send(number).unwrap();
                match number % 100 {
                    0 => std::panic::resume_unwind(Box::new(())),
                    1..10 => step_aside(),
                    10..50 => catch_up(),
                    _ => {}
                }
            };
            runtime.spawn(async { run_briefly(work) });
        }
        drop(done);
        let mut seen: Vec<_> = std::iter::from_fn(|| finished.recv_timeout(PATIENCE).ok()).collect();
        seen.sort_unstable();
        assert_eq!(seen, (0..COUNT).collect::<Vec<_>>());
        assert!(cores.0.iter().all(|core| core.connections.get() == COUNT / 2));
    }
}

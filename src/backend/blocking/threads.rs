//! Runs blocking work on as few of tokio's blocking threads as keep the cores busy.
//!
//! A thread for each small statement would spend much of its time being woken, and finding its caches cold. So a few
//! threads have a seat, and take one piece of work after another. Work that outlasts a `SLICE` keeps its thread but
//! loses the seat, so slow statements and stalled readers hold nobody up.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

const SLICE: Duration = Duration::from_millis(1);

type Work = Box<dyn FnOnce() + Send>;

pub struct Threads {
    seats: usize,
    state: Mutex<State>,
    pub(super) tasks: TaskTracker,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Work>,
    /// Each seated thread's number, and when its work began.
    seated: Vec<(u64, Instant)>,
    last_number: u64,
    is_watched: bool,
}

impl Threads {
    /// For an engine that computes in this process.
    pub fn for_cores(tasks: &TaskTracker) -> Arc<Self> {
        Self::new(std::thread::available_parallelism().map_or(1, usize::from), tasks)
    }

    /// For a driver whose calls wait for the network.
    pub fn unlimited(tasks: &TaskTracker) -> Arc<Self> {
        Self::new(usize::MAX, tasks)
    }

    fn new(seats: usize, tasks: &TaskTracker) -> Arc<Self> {
        Arc::new(Self { seats, state: Mutex::default(), tasks: tasks.clone() })
    }

    /// The receiver fails if `work` panics.
    pub fn run<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (reply, outcome) = oneshot::channel();
        self.state.lock().waiting.push_back(Box::new(move || drop(reply.send(work()))));
        if self.fill_seats() && !std::mem::replace(&mut self.state.lock().is_watched, true) {
            self.tasks.spawn(self.clone().watch());
        }
        outcome
    }

    /// Returns whether work still waits.
    fn fill_seats(self: &Arc<Self>) -> bool {
        loop {
            let mut state = self.state.lock();
            state.last_number += 1;
            let number = state.last_number;
            let Some(work) = state.seat(number, self.seats) else { return !state.waiting.is_empty() };
            drop(state);
            let threads = self.clone();
            self.tasks.spawn_blocking(move || {
                let more = std::iter::from_fn(|| threads.state.lock().seat(number, threads.seats));
                std::iter::once(work).chain(more).for_each(|work| drop(catch_unwind(AssertUnwindSafe(work))));
            });
        }
    }

    /// Runs for as long as work waits.
    async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SLICE).await;
            self.fill_seats();
            let mut state = self.state.lock();
            state.is_watched = !state.waiting.is_empty();
            if !state.is_watched {
                return;
            }
        }
    }
}

impl State {
    /// Gives a thread its next work, if there is any and a seat is free.
    fn seat(&mut self, number: u64, seats: usize) -> Option<Work> {
        let now = Instant::now();
        self.seated.retain(|(other, since)| *other != number && now - *since < SLICE);
        let work = self.waiting.pop_front_if(|_| self.seated.len() < seats)?;
        self.seated.push((number, now));
        Some(work)
    }
}

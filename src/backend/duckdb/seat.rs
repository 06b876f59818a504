//! The connections to one opening of the database, kept where all of them can be closed at once.
//!
//! DuckDB lets go of a file only with its last connection, and those are spread over sessions, leases and threads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::run::Session;
use crate::error::{Error, Result};
use crate::stop::Stop;

/// Longer than a call in a transaction is given to stop by itself.
const STOP_DEADLINE: Duration = Duration::from_secs(10);

pub struct Seats {
    backend: String,
    all: Mutex<Vec<Weak<Seat>>>,
    closed: Stop,
    on_fatal_error: Box<dyn Fn() + Send + Sync>,
}

/// One connection.
pub struct Seat {
    seats: Arc<Seats>,
    /// Locked for as long as a call runs.
    session: Mutex<Option<Session>>,
    /// Stops that call.
    call: Mutex<Option<Arc<Stop>>>,
    has_refused: AtomicBool,
}

impl Seats {
    pub fn new(backend: &str, on_fatal_error: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let (backend, on_fatal_error) = (backend.to_owned(), Box::new(on_fatal_error));
        Arc::new(Self { backend, all: Mutex::default(), closed: Stop::default(), on_fatal_error })
    }

    pub fn add(self: &Arc<Self>, session: Session) -> Arc<Seat> {
        let session = Mutex::new(Some(session));
        let seat = Arc::new(Seat { seats: self.clone(), session, call: Mutex::default(), has_refused: false.into() });
        let mut all = self.all.lock();
        if all.len() == all.capacity() {
            all.retain(|seat| seat.strong_count() > 0);
            let alive = all.len();
            all.reserve(alive);
        }
        all.push(Arc::downgrade(&seat));
        seat
    }

    pub fn is_closed(&self) -> bool {
        self.closed.check().is_err()
    }

    /// Stops every call and closes every connection. It blocks. A call that is stuck closes its own when it returns.
    pub fn close(&self, why: &str) {
        let reason = self.refuse_calls(why);
        let seats: Vec<_> = std::mem::take(&mut *self.all.lock()).iter().filter_map(Weak::upgrade).collect();
        seats.iter().filter_map(|seat| seat.call.lock().clone()).for_each(|call| call.fire(reason.clone()));
        let deadline = Instant::now() + STOP_DEADLINE;
        seats.iter().filter_map(|seat| seat.session.try_lock_until(deadline)).for_each(|mut session| *session = None);
    }

    /// Returns what calls are told. The first reason stands.
    fn refuse_calls(&self, why: &str) -> Error {
        let reason = Error::Unavailable(format!("the backend {} {why}", self.backend));
        self.closed.fire(reason.clone());
        self.closed.check().err().unwrap_or(reason)
    }
}

impl Seat {
    pub fn is_lost(&self) -> bool {
        self.seats.is_closed()
    }

    /// Whether a call came too late, and so never began.
    pub fn has_refused(&self) -> bool {
        self.has_refused.load(Relaxed)
    }

    /// Makes a call on the connection. It blocks.
    pub fn call<T>(&self, stop: &Arc<Stop>, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let (seats, mut slot) = (&self.seats, self.session.lock());
        // Set before the check, so that `close` either finds this call or is seen by it.
        *self.call.lock() = Some(stop.clone());
        let admitted = seats.closed.check().inspect_err(|_| self.has_refused.store(true, Relaxed));
        let mut outcome = admitted.and_then(|()| work(slot.as_ref().expect("only a closed seat has no session")));
        *self.call.lock() = None;
        if let (Err(error), Some(session), false) = (&outcome, &*slot, self.has_refused()) {
            session.note_failure(error);
            // An error does not always say that it was fatal, so the engine is asked.
            if session.database.is_invalid() {
                let is_news = !seats.is_closed();
                let reason = seats.refuse_calls("had a fatal error, and is being opened again");
                outcome = Err(Error::Unavailable(format!("{reason}: {error}")));
                if is_news {
                    (seats.on_fatal_error)();
                }
            }
        }
        if seats.is_closed() {
            *slot = None;
        }
        outcome
    }
}

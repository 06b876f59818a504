//! Measures the process. Nothing here may allocate.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::BUDGET;

/// The bytes that do not come from mimalloc.
pub static ELSEWHERE: AtomicUsize = AtomicUsize::new(0);
/// What was allocated when a thread last measured, which takes too long to do often.
static LATEST: AtomicUsize = AtomicUsize::new(0);
/// Some thread has measured lately, which it does only when it has grown.
static HAS_GROWN: AtomicBool = AtomicBool::new(false);

/// Whether `more` bytes would leave the process within `limit`.
pub fn fits(more: usize, limit: usize) -> bool {
    let fits = |bytes: usize| bytes.saturating_add(more) <= limit;
    let Usage { allocated, resident } = measure();
    fits(allocated.max(resident)) || {
        give_back();
        fits(measure().allocated)
    }
}

/// Since the last call.
pub fn has_grown() -> bool {
    HAS_GROWN.swap(false, Relaxed)
}

pub fn give_back() {
    mimalloc::collect(true);
    #[cfg(all(target_os = "linux", not(feature = "bundled")))]
    super::jemalloc::purge();
}

pub struct Usage {
    /// Written yet or not. It has the freed memory that mimalloc keeps.
    allocated: usize,
    /// It has code too, which the system can drop, and the freed memory that jemalloc keeps.
    resident: usize,
}

pub fn measure() -> Usage {
    let (mut resident, mut committed, skip) = (0, 0, null_mut());
    // SAFETY: it writes through the pointers that are not null.
    unsafe {
        mimalloc::sys::mi_process_info(skip, skip, skip, &raw mut resident, skip, &raw mut committed, skip, skip)
    };
    let allocated = committed + ELSEWHERE.load(Relaxed);
    LATEST.store(allocated, Relaxed);
    HAS_GROWN.store(true, Relaxed);
    Usage { allocated, resident }
}

/// Follows the process while one statement runs. DuckDB's threads do not say whose work they do.
pub struct Watch {
    lowest: usize,
    has_stopped: bool,
}

impl Watch {
    pub fn begin() -> Self {
        Self { lowest: usize::MAX, has_stopped: false }
    }

    /// Whether refusals have not held the process, and it has grown much during this statement.
    pub fn must_stop(&mut self) -> bool {
        let Some(budget) = BUDGET.get() else { return false };
        let latest = LATEST.load(Relaxed);
        self.lowest = self.lowest.min(latest);
        let allowed = budget.limit.max(self.lowest).saturating_add(budget.slack());
        self.has_stopped = self.has_stopped || (latest > allowed && !fits(0, allowed));
        self.has_stopped
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }
}

//! Decides whether an allocation fits under the limit. Nothing here may allocate.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{GROWTH, LIMIT, RUNS_STATEMENTS, give_back};

/// A thread asks for room only after it has grown by this much. So a small statement is not refused for a large one.
const STEP: usize = 4 << 20;

/// The bytes that do not come from mimalloc.
pub static ELSEWHERE: AtomicUsize = AtomicUsize::new(0);

/// Allocates, unless that would pass the limit. `allocate` may correct the size to the one that will be `released`.
#[inline]
pub fn granted(mut size: usize, allocate: impl FnOnce(&mut usize) -> *mut c_void) -> *mut c_void {
    if size >= STEP.saturating_sub(GROWTH.get()) {
        return if has_room(size) { allocate(&mut size) } else { null_mut() };
    }
    let block = allocate(&mut size);
    GROWTH.set(GROWTH.get() + size);
    block
}

#[inline]
pub fn released(size: usize) {
    GROWTH.set(GROWTH.get().saturating_sub(size));
}

#[cold]
fn has_room(size: usize) -> bool {
    // Also if it is refused, so that the thread can clean up.
    GROWTH.set(0);
    let Some(&limit) = LIMIT.get() else { return true };
    // DuckDB's workers seem to grow without end, since other threads free their blocks. So they are refused last.
    let is_to_blame = size >= STEP || RUNS_STATEMENTS.get();
    let room = limit.saturating_add(if is_to_blame { 0 } else { limit / 16 }).checked_sub(size as u64);
    let fits = |bytes: usize| room.is_some_and(|room| bytes as u64 <= room);
    let Usage { allocated, resident } = usage();
    fits(allocated.max(resident)) || {
        give_back();
        fits(usage().allocated)
    }
}

struct Usage {
    /// Written yet or not. It has the freed memory that mimalloc keeps.
    allocated: usize,
    /// It has code too, which the system can drop, and the freed memory that jemalloc keeps.
    resident: usize,
}

fn usage() -> Usage {
    let (mut resident, mut committed, skip) = (0, 0, null_mut());
    // SAFETY: it writes through the pointers that are not null.
    unsafe {
        mimalloc::sys::mi_process_info(skip, skip, skip, &raw mut resident, skip, &raw mut committed, skip, skip)
    };
    Usage { allocated: committed + ELSEWHERE.load(Relaxed), resident }
}

//! Decides whether an allocation is refused. Nothing here may allocate.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;

use super::{BUDGET, GROWTH, IS_PLANNING, SPARED_CALLS, usage};

/// A thread measures the process only after it has grown by this much. So a small statement is not refused for a large one.
const STEP: usize = 4 << 20;

/// What the caller of an allocation does if it fails.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    Unwinds,
    /// Brotli exits, and `reservoir_quantile` invalidates the database.
    Unknown,
}

/// `allocate` may correct the size to the one that will be `released`.
#[inline]
pub fn granted(mut size: usize, caller: OnFailure, allocate: impl FnOnce(&mut usize) -> *mut c_void) -> *mut c_void {
    if size >= STEP.saturating_sub(GROWTH.get()) {
        return if is_refused(size, caller) { null_mut() } else { allocate(&mut size) };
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
fn is_refused(size: usize, caller: OnFailure) -> bool {
    // Also if it is refused, so that the thread can clean up.
    GROWTH.set(0);
    let Some(budget) = BUDGET.get() else { return false };
    if caller == OnFailure::Unwinds && IS_PLANNING.get() {
        return !usage::fits(size, budget.limit);
    }
    if caller == OnFailure::Unwinds && size >= STEP {
        let grace = if SPARED_CALLS.load(SeqCst) == 0 { 0 } else { budget.slack() };
        return !usage::fits(size, budget.limit.saturating_add(grace));
    }
    usage::measure();
    false
}

//! Keeps an engine's own threads from cutting in on those that serve clients.

/// A thread that `work` starts gets its full share of the processors, but does not take one from another when it wakes.
/// A result's producer wakes for each batch, and would else stop the thread that sends it.
#[cfg(target_os = "linux")]
pub fn deferring<T>(work: impl FnOnce() -> T) -> T {
    /// A policy that the operator chose stays.
    fn switch(from: libc::c_int, to: libc::c_int) -> bool {
        // SAFETY: the calls concern this thread alone, and only read the parameter.
        unsafe { libc::sched_getscheduler(0) == from && libc::sched_setscheduler(0, to, &std::mem::zeroed()) == 0 }
    }
    let is_switched = switch(libc::SCHED_OTHER, libc::SCHED_BATCH);
    let outcome = work();
    if is_switched {
        switch(libc::SCHED_BATCH, libc::SCHED_OTHER);
    }
    outcome
}

#[cfg(not(target_os = "linux"))]
pub fn deferring<T>(work: impl FnOnce() -> T) -> T {
    work()
}

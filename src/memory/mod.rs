//! Keeps the process under `max_memory`, so that a statement fails before the system ends the gateway.
//!
//! DuckDB's `memory_limit` leaves out its parser, its planner, and the values that an expression makes. So planning and
//! large blocks are refused. Other allocations are not, since the engine does not survive the loss of each: such growth is
//! interrupted. Rust's own allocations are counted, and never refused.

// A compiled-in DuckDB keeps its data with `malloc`.
#[cfg(all(target_os = "linux", not(feature = "bundled")))]
mod jemalloc;
#[cfg(target_os = "linux")]
mod malloc;
#[cfg(target_os = "linux")]
mod room;
mod usage;

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use bytesize::ByteSize;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};
pub use usage::Watch;

/// The allocators return freed memory only while they are in use, so an idle gateway would keep it.
const GIVE_BACK_EVERY: Duration = Duration::from_secs(5);
/// A busy gateway waits this many times as long, since it has to fault that memory in again.
const BUSY_PERIODS: usize = 12;

/// A process has one allocator, so these cannot belong to a gateway.
static BUDGET: OnceLock<Budget> = OnceLock::new();
static SPARED_CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// By how much this thread has grown since it last measured the process.
    static GROWTH: Cell<usize> = const { Cell::new(0) };
    static IS_PLANNING: Cell<bool> = const { Cell::new(false) };
}

struct Budget {
    limit: usize,
    databases: usize,
}

impl Budget {
    /// By how much the limit may be passed, where holding to it would cost more than one statement.
    fn slack(&self) -> usize {
        self.limit / 16
    }
}

/// Without a setting, it leaves a tenth of the machine or container to the system.
pub fn manage(setting: Option<ByteSize>, databases: usize) -> io::Result<()> {
    if let Some(limit) = setting.map(|size| size.as_u64()).or_else(|| Some(installed()? / 10 * 9)) {
        BUDGET.get_or_init(|| Budget { limit: limit as usize, databases: databases.max(1) });
    }
    thread::Builder::new().name("memory".into()).spawn(|| {
        loop {
            for _ in 0..BUSY_PERIODS {
                thread::sleep(GIVE_BACK_EVERY);
                if !usage::has_grown() {
                    break;
                }
            }
            usage::give_back();
        }
    })?;
    Ok(())
}

/// What a database may keep, if its settings do not say. None drops its cache for another, so each has its own part.
pub fn for_a_database() -> Option<usize> {
    BUDGET.get().map(|budget| budget.limit / 5 * 4 / budget.databases)
}

/// What results in flight may take, if the settings do not say.
pub fn for_results() -> usize {
    BUDGET.get().map_or(usize::MAX, |budget| budget.limit / 5)
}

/// Runs work that parses or plans. That changes nothing shared, so any of its allocations may be refused.
pub fn planning<T>(work: impl FnOnce() -> T) -> T {
    struct Ending;
    impl Drop for Ending {
        fn drop(&mut self) {
            IS_PLANNING.set(false);
        }
    }
    GROWTH.set(0);
    IS_PLANNING.set(true);
    let _ending = Ending;
    work()
}

/// A call that is refused last, since its backend may have to reopen: a write, or a driver's. Any thread may work for it.
pub struct Spared(());

impl Spared {
    pub fn begin() -> Self {
        SPARED_CALLS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Spared {
    fn drop(&mut self) {
        SPARED_CALLS.fetch_sub(1, SeqCst);
    }
}

/// Unknown without `/proc`.
fn installed() -> Option<u64> {
    let (mut system, own) = (System::new().ok()?, sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let container = system.process(own)?.cgroup_limits();
    Some(container.map_or(system.total_memory(), |limits| limits.total_memory))
}

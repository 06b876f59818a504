//! Keeps the process under `max_memory`, so that a statement fails before the system ends the gateway.
//!
//! DuckDB's `memory_limit` leaves out its parser, its planner, and the values that an expression makes.
//! All of those cope with a `malloc` that fails, so that is where they are refused. Rust's own allocations are counted,
//! and never refused.

// A compiled-in DuckDB keeps its data with `malloc`.
#[cfg(all(target_os = "linux", not(feature = "bundled")))]
mod jemalloc;
#[cfg(target_os = "linux")]
mod malloc;
#[cfg(target_os = "linux")]
mod room;

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, thread};

use bytesize::ByteSize;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

/// The allocators return freed memory only while they are in use, so an idle gateway would keep it.
const GIVE_BACK_EVERY: Duration = Duration::from_secs(5);

/// A process has one allocator, so this cannot belong to a gateway.
static LIMIT: OnceLock<u64> = OnceLock::new();

thread_local! {
    /// By how much this thread has grown since it last asked for room.
    static GROWTH: Cell<usize> = const { Cell::new(0) };
    static RUNS_STATEMENTS: Cell<bool> = const { Cell::new(false) };
}

/// From here on, this thread's growth is that of one statement.
pub fn begin_statement() {
    GROWTH.set(0);
    RUNS_STATEMENTS.set(true);
}

/// Without a setting, it leaves a tenth of the machine or container to the system.
pub fn manage(setting: Option<ByteSize>) -> io::Result<()> {
    if let Some(limit) = setting.map(|size| size.as_u64()).or_else(|| Some(installed()? / 10 * 9)) {
        LIMIT.get_or_init(|| limit);
    }
    thread::Builder::new().name("memory".into()).spawn(|| {
        loop {
            thread::sleep(GIVE_BACK_EVERY);
            give_back();
        }
    })?;
    Ok(())
}

fn give_back() {
    mimalloc::collect(true);
    #[cfg(all(target_os = "linux", not(feature = "bundled")))]
    jemalloc::purge();
}

/// What a database may keep, if its settings do not say. The rest is for what it does not count, and for results.
pub fn for_a_database() -> Option<u64> {
    LIMIT.get().map(|limit| limit / 5 * 4)
}

/// Unknown without `/proc`.
fn installed() -> Option<u64> {
    let (mut system, own) = (System::new().ok()?, sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let container = system.process(own)?.cgroup_limits();
    Some(container.map_or(system.total_memory(), |limits| limits.total_memory))
}

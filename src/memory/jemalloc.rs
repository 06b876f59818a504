//! Puts the allocator for DuckDB's data behind the limit.
//!
//! The prebuilt library has a jemalloc of its own, which wastes less on its blocks than mimalloc would. The C API cannot
//! wrap it, so these replace `Allocator::DefaultAllocate` and its kin, and keep their contracts.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use super::room::{OnFailure, granted, released};
use super::usage::ELSEWHERE;

unsafe extern "C" {
    fn duckdb_je_malloc(size: usize) -> *mut c_void;
    fn duckdb_je_realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn duckdb_je_free(block: *mut c_void);
    /// After a failed reallocation, DuckDB's own idea of a block's size can be wrong.
    fn duckdb_je_malloc_usable_size(block: *mut c_void) -> usize;
    fn duckdb_je_mallctl(name: *const c_char, old: *mut c_void, _: *mut usize, new: *mut c_void, _: usize) -> c_int;
}

pub fn purge() {
    // SAFETY: the command takes no value and gives none. Its number stands for all arenas.
    unsafe { duckdb_je_mallctl(c"arena.4096.purge".as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
}

#[unsafe(export_name = "_ZN6duckdb9Allocator15DefaultAllocateEPNS_20PrivateAllocatorDataEm")]
unsafe extern "C" fn allocate(_: *mut c_void, size: usize) -> *mut c_void {
    counted(size, || unsafe { duckdb_je_malloc(size) })
}

#[unsafe(export_name = "_ZN6duckdb9Allocator17DefaultReallocateEPNS_20PrivateAllocatorDataEPhmm")]
unsafe extern "C" fn reallocate(_: *mut c_void, block: *mut c_void, _: usize, size: usize) -> *mut c_void {
    let old = unsafe { duckdb_je_malloc_usable_size(block) };
    let block = counted(size, || unsafe { duckdb_je_realloc(block, size) });
    if !block.is_null() {
        uncount(old);
    }
    block
}

#[unsafe(export_name = "_ZN6duckdb9Allocator11DefaultFreeEPNS_20PrivateAllocatorDataEPhm")]
unsafe extern "C" fn free(_: *mut c_void, block: *mut c_void, _: usize) {
    uncount(unsafe { duckdb_je_malloc_usable_size(block) });
    unsafe { duckdb_je_free(block) };
}

fn counted(size: usize, allocate: impl FnOnce() -> *mut c_void) -> *mut c_void {
    granted(size, OnFailure::Unwinds, |real| {
        let block = allocate();
        // SAFETY: the block is jemalloc's, or null.
        *real = unsafe { duckdb_je_malloc_usable_size(block) };
        ELSEWHERE.fetch_add(*real, Relaxed);
        block
    })
}

fn uncount(size: usize) {
    ELSEWHERE.fetch_sub(size, Relaxed);
    released(size);
}

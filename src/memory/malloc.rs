//! The C library's allocator, replaced by mimalloc behind the limit. DuckDB spends half of a small statement's
//! instructions here.
//!
//! Each function has the contract of the one that it replaces, and passes its arguments on to mimalloc's equal.

use std::ffi::{c_int, c_void};
use std::ops::RangeInclusive;

use mimalloc::sys;

use super::room::OnFailure::{Unknown, Unwinds};
use super::room::{granted, released};

/// The sizes through which a batch's column of small values grows.
const BATCH_BUFFER: RangeInclusive<usize> = 16 << 10..=256 << 10;

#[link(name = "libstdc++.so.6", modifiers = "+verbatim")]
unsafe extern "C-unwind" {
    #[link_name = "_ZSt17__throw_bad_allocv"]
    safe fn throw_bad_alloc() -> !;
}

/// C++'s `operator new`, which its other plain forms call.
#[unsafe(export_name = "_Znwm")]
extern "C-unwind" fn new(size: usize) -> *mut c_void {
    let block = granted(size, Unwinds, |real| unsafe { sys::mi_umalloc(size, real) });
    if block.is_null() { throw_bad_alloc() } else { block }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(size: usize) -> *mut c_void {
    granted(size, Unknown, |real| unsafe { sys::mi_umalloc(size, real) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    granted(count.saturating_mul(size), Unknown, |real| unsafe { sys::mi_ucalloc(count, size, real) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // Growing buffers, such as those of an Arrow batch, expect it to fail.
    let (mut old, caller) = (0, if block.is_null() { Unknown } else { Unwinds });
    let kept = unsafe { sys::mi_usable_size(block) };
    let block = granted(size, caller, |real| unsafe { sys::mi_urealloc(block, size, &raw mut old, real) });
    released(old);
    // The core that sent the last batch has this memory in its cache. One bulk write takes it over, where DuckDB's copy
    // of each short string would wait for its own line.
    if !block.is_null() && kept < size && BATCH_BUFFER.contains(&size) {
        unsafe { block.cast::<u8>().add(kept).write_bytes(0, size - kept) };
    }
    block
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    let mut size = 0;
    unsafe { sys::mi_ufree(block, &raw mut size) };
    released(size);
}

/// The rest of the set that the C library wants replaced together. DuckDB holds nothing large through them.
macro_rules! pass_on {
    ($($name:ident = $equal:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            unsafe { sys::$equal($($argument),*) }
        }
    )*};
}

pass_on! {
    aligned_alloc = mi_aligned_alloc(alignment: usize, size: usize) -> *mut c_void;
    malloc_usable_size = mi_usable_size(block: *const c_void) -> usize;
    memalign = mi_memalign(alignment: usize, size: usize) -> *mut c_void;
    posix_memalign = mi_posix_memalign(block: *mut *mut c_void, alignment: usize, size: usize) -> c_int;
    pvalloc = mi_pvalloc(size: usize) -> *mut c_void;
    valloc = mi_valloc(size: usize) -> *mut c_void;
}

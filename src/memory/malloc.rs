//! The C library's allocator, replaced by mimalloc behind the limit. DuckDB spends half of a small statement's
//! instructions here.
//!
//! Each function has the contract of the one that it replaces, and passes its arguments on to mimalloc's equal.

use std::ffi::{c_int, c_void};

use mimalloc::sys;

use super::room::{granted, released};

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(size: usize) -> *mut c_void {
    granted(size, |real| unsafe { sys::mi_umalloc(size, real) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    granted(count.saturating_mul(size), |real| unsafe { sys::mi_ucalloc(count, size, real) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    let mut old = 0;
    let block = granted(size, |real| unsafe { sys::mi_urealloc(block, size, &raw mut old, real) });
    released(old);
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

//! The C library's allocation functions. glibc's `operator new` and `strdup` come through these too.

use core::ffi::c_int;
use core::ptr::null_mut;

use tickscope_probe::heap::{self, NATIVE, may_be_sampled};

use super::{Block, Function, Real, counts_down, hook, passes, resizing, resolve_once, sampling};

macro_rules! reals {
    ($($real:ident = $name:literal or $failure:expr;)*) => {
        $(pub(super) static $real: Real = {
            /// The loader allocates before any constructor has run.
            unsafe extern "C" fn first(one: usize, two: usize, three: usize) -> usize {
                // SAFETY: the program's arguments are passed on to the function that it meant.
                if resolve_once() { unsafe { $real.get::<Function>()(one, two, three) } } else { $failure }
            }
            Real::new($name, first as *const ())
        };)*
        pub(super) static REAL: &[&Real] = &[$(&$real),*];
    };
}

reals! {
    FREE = c"free" or 0;
    MALLOC = c"malloc" or 0;
    CALLOC = c"calloc" or 0;
    REALLOC = c"realloc" or 0;
    MEMALIGN = c"memalign" or 0;
    ALIGNED_ALLOC = c"aligned_alloc" or 0;
    POSIX_MEMALIGN = c"posix_memalign" or libc::ENOMEM as usize;
    VALLOC = c"valloc" or 0;
    PVALLOC = c"pvalloc" or 0;
}

macro_rules! allocating {
    ($($name:ident($($argument:ident),*) = $real:ident of $size:expr;)*) => {$(
        hook!(#[unsafe(no_mangle)] $name($($argument: usize),*) -> Block, $real, passes($size), |call| sampling($size, call));
    )*};
}

allocating! {

    calloc(count, size) = CALLOC of count.saturating_mul(size);
    memalign(alignment, size) = MEMALIGN of size;
    aligned_alloc(alignment, size) = ALIGNED_ALLOC of size;
    valloc(size) = VALLOC of size;
    pvalloc(size) = PVALLOC of size;
}

hook!(#[unsafe(no_mangle)] malloc(size: usize) -> Block, MALLOC, counts_down(size), |call| sampling(size, call));

hook!(#[unsafe(no_mangle)] free(block: Block) -> (), FREE, !may_be_sampled(block as u64), |call| {
    heap::freed(NATIVE, block as u64);
    call();
});

hook!(#[unsafe(no_mangle)] realloc(old: Block, size: usize) -> Block, REALLOC,
    !may_be_sampled(old as u64) && passes(size), |call| resizing(old, size, call));

hook!(#[unsafe(no_mangle)] posix_memalign(out: *mut Block, alignment: usize, size: usize) -> c_int, POSIX_MEMALIGN,
    passes(size), |call| {
    let mut status = 0;
    sampling(size, || {
        status = call();
        // SAFETY: the allocator has just written there.
        if status == 0 { unsafe { out.read() } } else { null_mut() }
    });
    status
});

/// Some allocators' own would call `realloc` and some would not, so it is not passed on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn reallocarray(old: Block, count: usize, size: usize) -> Block {
    // SAFETY: the program's block is passed on, and `errno` is this thread's own.
    unsafe {
        count.checked_mul(size).map(|bytes| libc::realloc(old, bytes)).unwrap_or_else(|| {
            *libc::__errno_location() = libc::ENOMEM;
            null_mut()
        })
    }
}

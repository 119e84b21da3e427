//! These are the exported hooks for C's allocation functions. glibc's `operator new` and `strdup` come through them too.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::heap::{self, NATIVE, may_be_sampled};
use tickscope_probe::sys;

use super::managed;
use super::real::Real;
use super::sampling::{Block, counts_down, passes, resizing, sampling};

/// Every function here takes at most this many words. Those that it does not take are passed on unread.
pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// Defines a [`Real`] for each name, and a list of them. `$failure` is the result of a call from inside the lookups.
macro_rules! reals {
    ($list:ident: $($real:ident = $name:literal or $failure:expr;)*) => {
        $(pub static $real: Real = {
            /// Serves the first call. The loader allocates before any constructor has run.
            unsafe extern "C" fn first(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                // SAFETY: the program's arguments are passed on to the function that it meant.
                if resolve_once() { unsafe { $real.get::<Function>()(a, b, c, d, e, f) } } else { $failure }
            }
            Real::new($name, first as *const ())
        };)*
        pub static $list: &[&Real] = &[$(&$real),*];
    };
}

reals! {
    MAPPERS:
    MMAP = c"mmap" or usize::MAX;
    MMAP64 = c"mmap64" or usize::MAX;
    MUNMAP = c"munmap" or usize::MAX;
    MREMAP = c"mremap" or usize::MAX;
    SBRK = c"sbrk" or usize::MAX;
    BRK = c"brk" or usize::MAX;
}

reals! {
    REAL:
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

/// Looks up the real functions. Returns false to a call from inside the lookups, which cope with an allocation that fails.
#[cold]
pub fn resolve_once() -> bool {
    static BEGUN: AtomicBool = AtomicBool::new(false);
    let is_first = !BEGUN.swap(true, Relaxed);
    if is_first {
        sys::keeping_errno(|| {
            // An allocator maps memory as soon as it is called, so those functions come first.
            for real in MAPPERS.iter().chain(REAL) {
                real.resolve();
            }
        });
    }
    is_first
}

/// Defines a hook whose fast path, taken while `$is_fast` holds, is a jump to `$real`. Otherwise `$slow` runs, with
/// `$call` standing for the call to the real function.
macro_rules! hook {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty,
     $real:expr, $is_fast:expr, |$call:ident| $slow:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            type Signature = unsafe extern "C" fn($($type),*) -> $result;
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn slow($($argument: $type),*) -> $result {
                // SAFETY: the program's arguments are passed on to the function that it meant.
                let $call = || unsafe { $real.get::<Signature>()($($argument),*) };
                $slow
            }
            let is_fast = $is_fast;
            // SAFETY: as above.
            unsafe { if is_fast { $real.get::<Signature>()($($argument),*) } else { slow($($argument),*) } }
        }
    };
}

macro_rules! allocating {
    ($($name:ident($($argument:ident),*) = $real:ident of $size:expr;)*) => {$(
        hook!($name($($argument: usize),*) -> Block, $real, passes($size), |call| sampling($size, call));
    )*};
}

allocating! {
    calloc(count, size) = CALLOC of count.saturating_mul(size);
    memalign(alignment, size) = MEMALIGN of size;
    aligned_alloc(alignment, size) = ALIGNED_ALLOC of size;
    valloc(size) = VALLOC of size;
    pvalloc(size) = PVALLOC of size;
}

hook!(malloc(size: usize) -> Block, MALLOC, counts_down(size), |call| sampling(size, call));

hook!(free(block: Block) -> (), FREE, !may_be_sampled(block as u64), |call| {
    managed::before_free(block as u64);
    heap::freed(NATIVE, block as u64);
    call();
});

hook!(realloc(old: Block, size: usize) -> Block, REALLOC,
    !may_be_sampled(old as u64) && passes(size), |call| resizing(old, size, call));

hook!(posix_memalign(out: *mut Block, alignment: usize, size: usize) -> c_int, POSIX_MEMALIGN,
    passes(size), |call| {
    let mut status = 0;
    sampling(size, || {
        status = call();
        // SAFETY: the allocator has just written there.
        if status == 0 { unsafe { out.read() } } else { null_mut() }
    });
    status
});

/// Some allocators' own `reallocarray` would call `realloc` and some would not, so this one does not call theirs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn reallocarray(old: Block, count: usize, size: usize) -> Block {
    // SAFETY: the program's block is passed on, and `errno` is this thread's own.
    unsafe {
        let Some(bytes) = count.checked_mul(size) else {
            *libc::__errno_location() = libc::ENOMEM;
            return null_mut();
        };
        libc::realloc(old, bytes)
    }
}

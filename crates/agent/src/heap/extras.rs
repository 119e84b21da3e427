//! Entry points that only some allocators have: their own `operator new` and `delete`, and jemalloc's `mallocx` family.
//!
//! These cannot be exported. Programs test for them through weak symbols, and a plugin's own `operator new` would give
//! way to ours. So only where the allocator does have one, whatever is bound to it is bound to our hook instead.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::heap::{self, NATIVE, Pending, may_be_sampled};
use tickscope_probe::modules::Library;

use super::{Block, NESTS, Real, c, hook, passes, resizing, sampling};
use crate::rebind;

struct Extra {
    real: &'static Real,
    hook: *const (),
}

macro_rules! extra {
    ($name:literal, $($hook:tt)*) => {{
        static REAL: Real = Real::new($name, core::ptr::null());
        hook!(tickscope_hook $($hook)*);
        Extra { real: &REAL, hook: tickscope_hook as *const () }
    }};
}

macro_rules! extras {
    (allocating $($new:literal)*; freeing $($delete:literal)*; $($other:expr,)*) => {[
        $(extra!($new, (size: usize, second: usize, third: usize) -> Block, REAL, passes(size), |call| sampling(size, call)),)*
        $(extra!($delete, (block: Block, second: usize, third: usize) -> (), REAL, !may_be_sampled(block as u64), |call| {
            heap::freed(NATIVE, block as u64);
            call();
        }),)*
        $($other,)*
    ]};
}

fn all() -> impl AsRef<[Extra]> {
    extras! {
        allocating c"mallocx"
            c"_Znwm" c"_ZnwmRKSt9nothrow_t" c"_ZnwmSt11align_val_t" c"_ZnwmSt11align_val_tRKSt9nothrow_t"
            c"_Znam" c"_ZnamRKSt9nothrow_t" c"_ZnamSt11align_val_t" c"_ZnamSt11align_val_tRKSt9nothrow_t";
        freeing c"dallocx" c"sdallocx" c"free_sized" c"free_aligned_sized"
            c"_ZdlPv" c"_ZdlPvm" c"_ZdlPvRKSt9nothrow_t"
            c"_ZdlPvSt11align_val_t" c"_ZdlPvmSt11align_val_t" c"_ZdlPvSt11align_val_tRKSt9nothrow_t"
            c"_ZdaPv" c"_ZdaPvm" c"_ZdaPvRKSt9nothrow_t"
            c"_ZdaPvSt11align_val_t" c"_ZdaPvmSt11align_val_t" c"_ZdaPvSt11align_val_tRKSt9nothrow_t";
        extra!(c"rallocx", (old: Block, size: usize, flags: usize) -> Block, REAL,
            !may_be_sampled(old as u64) && passes(size), |call| resizing(old, size, call)),
        // It resizes in place, and returns the size that the block then has.
        extra!(c"xallocx", (block: Block, size: usize, extra: usize, flags: usize) -> usize, REAL, false, |call| {
            let got = call();
            if got >= size {
                Pending::take(NATIVE, block as u64).into_iter().for_each(|pending| pending.settle(None));
                sampling(size, || block);
            }
            got
        }),
    }
}

pub(super) fn redirect() -> Option<()> {
    let (malloc, all) = (c::MALLOC.resolve()?, all());
    let names =
        || c::REAL.iter().copied().chain(all.as_ref().iter().map(|extra| extra.real)).map(|real| real.name);
    let allocates = |name: &CStr| {
        names().any(|hooked| hooked == name) && name != c"free" && !name.to_bytes().starts_with(b"_Zd")
    };
    // glibc's references are for its other functions, such as `strdup`.
    let nests = |library: Library<'_>| {
        library.definition(c"gnu_get_libc_version").is_none()
            && rebind::references(&library).any(|(name, _)| allocates(name))
    };
    NESTS.store(Library::find(|library| library.holds(malloc).then(|| nests(library)))?, Relaxed);
    // One that the program or an earlier library defines is not the allocator's to serve.
    let is_allocators = |name: &CStr| {
        Library::find(|library| library.definition(name).map(|_| library.holds(malloc))) == Some(true)
    };
    let in_use =
        all.as_ref().iter().filter(|extra| is_allocators(extra.real.name) && extra.real.resolve().is_some());
    let mut hooks = [(c"", 0); 32];
    let count = hooks
        .iter_mut()
        .zip(in_use)
        .map(|(place, extra)| *place = (extra.real.name, extra.hook as usize))
        .count();
    // SAFETY: each hook passes its arguments on to the function that it replaces.
    unsafe { rebind::replace(hooks.get(..count).filter(|hooks| !hooks.is_empty())?) };
    Some(())
}

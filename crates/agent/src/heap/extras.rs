//! Entry points that only some allocators have: their own `operator new` and `delete`, and jemalloc's `mallocx` family.
//!
//! These cannot be exported. Programs test for them through weak symbols, and a plugin's own `operator new` would give
//! way to ours. So only where the allocator does have one, whatever is bound to it is bound to our hook instead.

use core::ffi::CStr;

use tickscope_probe::heap::{self, NATIVE, Pending, may_be_sampled};

use super::rebind::{self, Library};
use super::{Block, Real, c, hook, passes, resizing, sampling};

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
    let allocator = Library::holding(c::MALLOC.resolve()?)?;
    let all = all();
    let is_own = |name: &CStr| crate::real::look_up(name).filter(|&address| allocator.holds(address));
    let mut own = all.as_ref().iter().filter(|extra| is_own(extra.real.name).is_some()).peekable();
    own.peek()?;
    // The allocator's entry points call each other, and such calls must not be counted a second time.
    let is_hooked = |name: &CStr| {
        c::REAL
            .iter()
            .copied()
            .chain(all.as_ref().iter().map(|extra| extra.real))
            .any(|real| real.name == name)
    };
    if is_own(c"gnu_get_libc_version").is_none() {
        allocator.bind(|name| is_hooked(name).then(|| is_own(name))?);
    }
    // One that the program or an earlier library replaces is not the allocator's to serve.
    let in_use =
        |extra: &&Extra| extra.real.resolve().is_some_and(|real| rebind::is_first(extra.real.name, real));
    let mut hooks = [(c"", 0); 32];
    hooks
        .iter_mut()
        .zip(own.filter(in_use))
        .for_each(|(place, extra)| *place = (extra.real.name, extra.hook as usize));
    let hook_for = |name: &CStr| {
        hooks.iter().find(|&&(hooked, hook)| hook != 0 && hooked == name).map(|&(_, hook)| hook)
    };
    Library::for_each(|library| {
        if library != allocator {
            library.bind(hook_for)
        }
    });
    allocator.export(hook_for);
    Some(())
}

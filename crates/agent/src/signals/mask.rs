//! Whether the program blocks our signal is kept aside for each thread, because a thread that really blocked it would
//! get no samples.

use core::ffi::c_int;

use tickscope_probe::{self as probe, go, held, signal as ours, sys};

use super::number::our_bit;
use crate::binding::real;
use crate::vfork_child::{self, Change};

/// Go changes masks without libc, so once it handles our signal, masks are left to the kernel.
fn keeps_mask_aside() -> bool {
    ours::number() != 0 && !go::handles_our_signal()
}

/// Unblocks our signal on a new thread, remembering if the program had it blocked.
pub fn take_over_mask(program_blocks: bool) {
    if !keeps_mask_aside() {
        return;
    }
    let bit = our_bit();
    ours::set_program_blocks(program_blocks);
    let inherited = sys::change_mask(libc::SIG_BLOCK, 0);
    if inherited & bit != 0 {
        ours::set_program_blocks(true);
        sys::change_mask(libc::SIG_UNBLOCK, bit);
    }
    held::deliver_if_due();
}

/// Runs `start` with our signal really blocked if the program believes it is, for a new program to inherit.
pub fn with_programs_mask<T>(start: impl FnOnce() -> T) -> T {
    if !ours::program_blocks() || vfork_child::has(Change::Mask) {
        return start();
    }
    let before = sys::change_mask(libc::SIG_BLOCK, our_bit());
    let result = start();
    sys::change_mask(libc::SIG_SETMASK, before);
    result
}

type ChangeMask = unsafe fn(c_int, *const libc::sigset_t, *mut libc::sigset_t) -> c_int;

/// Calls `real`, which is `sigprocmask` or `pthread_sigmask`, but never lets it block our signal.
unsafe fn change_mask(
    real: ChangeMask,
    how: c_int,
    set: *const libc::sigset_t,
    old: *mut libc::sigset_t,
) -> c_int {
    let bit = our_bit();
    let blocked_before = ours::program_blocks();
    // SAFETY: `set` is null or readable. It is copied because `old` may be the same.
    let mut wanted = unsafe { set.as_ref() }.copied();
    let has_ours = wanted.as_ref().map(|set| ours::first_word(set) & bit != 0);
    let blocked_after = match (how, has_ours) {
        (libc::SIG_BLOCK, Some(true)) => true,
        (libc::SIG_UNBLOCK, Some(true)) => false,
        (libc::SIG_SETMASK, Some(has_ours)) => has_ours,
        _ => blocked_before,
    };
    let is_childs_change =
        keeps_mask_aside() && blocked_after != blocked_before && !probe::is_owner_process();
    if is_childs_change {
        vfork_child::note(Change::Mask);
    }
    if !keeps_mask_aside() || is_childs_change || vfork_child::has(Change::Mask) {
        // SAFETY: the program's arguments are passed on.
        return unsafe { real(how, set, old) };
    }
    if let Some(wanted) = wanted.as_mut()
        && how != libc::SIG_UNBLOCK
    {
        ours::set_first_word(wanted, ours::first_word(wanted) & !bit);
    }
    // Set first: a foreign signal that is pending arrives inside the call.
    if blocked_after != blocked_before {
        ours::set_program_blocks(blocked_after);
    }
    // SAFETY: the set is our copy, and `old` is null or writable.
    unsafe {
        let mut own_old = core::mem::zeroed();
        let old = if old.is_null() { &mut own_old } else { &mut *old };
        let status = real(how, wanted.as_ref().map_or(core::ptr::null(), core::ptr::from_ref), old);
        if status == 0 && blocked_after && !blocked_before && ours::first_word(old) & bit != 0 {
            // The kernel had it blocked for a handler, and will undo that on return without telling us.
            sys::change_mask(libc::SIG_BLOCK, bit);
            ours::set_program_blocks(false);
        }
        if status == 0 && blocked_before {
            ours::set_first_word(old, ours::first_word(old) | bit);
        }
        if blocked_before {
            held::deliver_if_due();
        }
        status
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigprocmask(
    how: c_int,
    set: *const libc::sigset_t,
    old: *mut libc::sigset_t,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { change_mask(real::sigprocmask, how, set, old) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_sigmask(
    how: c_int,
    set: *const libc::sigset_t,
    old: *mut libc::sigset_t,
) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { change_mask(real::pthread_sigmask, how, set, old) }
}

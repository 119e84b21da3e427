//! Letting the program handle, reset and block the sampling signal without taking it from us.
//!
//! Its action and its place in each thread's mask are kept aside, and reported back when the program asks.

use core::ffi::c_int;

use tickscope_probe::{self as probe, go, held, signal as ours, sys};

use crate::real;
use crate::runtimes::v8_profiler;
use crate::strays::{self, Deed};

/// A `vfork` child shares our memory but not our handlers, so its calls go to the kernel.
pub fn is_ours(signal: c_int) -> bool {
    signal != 0 && signal == ours::number() && probe::is_home()
}

/// Go changes masks without libc, so once it handles our signal, they are left to the kernel.
fn keeps_mask_aside() -> bool {
    ours::number() != 0 && !go::handles_our_signal()
}

/// Unblocks our signal on a new thread, remembering if the program had it blocked.
pub fn take_over_mask(program_blocks: bool) {
    if !keeps_mask_aside() {
        return;
    }
    let bit = sys::signal_bit(ours::number());
    ours::set_program_blocks(program_blocks);
    let inherited = sys::change_mask(libc::SIG_BLOCK, 0);
    if inherited & bit != 0 {
        ours::set_program_blocks(true);
        sys::change_mask(libc::SIG_UNBLOCK, bit);
    }
    held::deliver_if_due();
}

/// Our timers' signals never interrupt a system call, so whether calls restart can be the program's choice.
pub unsafe fn set_action(action: &libc::sigaction) {
    let is_handler = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
    let interrupts = is_handler && action.sa_flags & libc::SA_RESTART == 0;
    // SAFETY: the program gave the action for the kernel to use, and of our own only a flag is changed.
    unsafe {
        sys::keeping_errno(|| go::note_action(action));
        ours::set_program_action(action);
        if is_handler {
            sys::keeping_errno(crate::sending::hook_pthread_kill);
        } else {
            held::discard_all();
        }
        let mut own = core::mem::zeroed::<libc::sigaction>();
        if !crate::uses_interrupter() && real::sigaction(ours::number(), core::ptr::null(), &mut own) == 0 {
            own.sa_flags = own.sa_flags & !libc::SA_RESTART | if interrupts { 0 } else { libc::SA_RESTART };
            real::sigaction(ours::number(), &own, core::ptr::null_mut());
        }
    }
}

/// Runs `start` with our signal really blocked if the program believes it is, for a new program to inherit.
pub fn with_programs_mask<T>(start: impl FnOnce() -> T) -> T {
    let before = (ours::program_blocks() && !strays::has(Deed::ChangedMask))
        .then(|| sys::change_mask(libc::SIG_BLOCK, sys::signal_bit(ours::number())));
    let result = start();
    if let Some(mask) = before {
        sys::change_mask(libc::SIG_SETMASK, mask);
    }
    result
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaction(
    signal: c_int,
    action: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the pointers are null or valid, as for libc's function, and may be the same.
    unsafe {
        let guarded = action.as_ref().and_then(|action| v8_profiler::guarded(signal, action));
        let action = guarded.as_ref().map_or(action, core::ptr::from_ref);
        if !is_ours(signal) {
            return real::sigaction(signal, action, old);
        }
        let previous = ours::program_action();
        if let Some(action) = action.as_ref() {
            set_action(action);
        }
        if !old.is_null() {
            old.write(previous);
        }
    }
    0
}

/// What the `signal` family does, with the flags that tell its members apart.
unsafe fn set_handler(handler: usize, flags: c_int, mask: u64) -> usize {
    let mut action = ours::program_action();
    let previous = core::mem::replace(&mut action.sa_sigaction, handler);
    action.sa_flags = flags;
    ours::set_first_word(&mut action.sa_mask, mask);
    // SAFETY: the program gave this handler for the kernel to call.
    unsafe { set_action(&action) };
    previous
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        match is_ours(signal) && handler != libc::SIG_ERR {
            true => set_handler(handler, crate::old_signals::restart_flag(), sys::signal_bit(signal)),
            false => real::signal(signal, handler),
        }
    }
}

/// `signal`, in a program compiled as strict ISO C.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __sysv_signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        match is_ours(signal) && handler != libc::SIG_ERR {
            true => set_handler(handler, libc::SA_RESETHAND | libc::SA_NODEFER, 0),
            false => real::__sysv_signal(signal, handler),
        }
    }
}

type ChangeMask = unsafe fn(c_int, *const libc::sigset_t, *mut libc::sigset_t) -> c_int;

unsafe fn change_mask(
    real: ChangeMask,
    how: c_int,
    set: *const libc::sigset_t,
    old: *mut libc::sigset_t,
) -> c_int {
    let bit = sys::signal_bit(ours::number());
    let blocked_before = ours::program_blocks();
    // SAFETY: `set` is null or readable. It is copied because `old` may be the same.
    let mut wanted = unsafe { set.as_ref() }.copied();
    let named = wanted.as_ref().map(|set| ours::first_word(set) & bit != 0);
    let blocked_after = match (how, named) {
        (libc::SIG_BLOCK, Some(true)) => true,
        (libc::SIG_UNBLOCK, Some(true)) => false,
        (libc::SIG_SETMASK, Some(named)) => named,
        _ => blocked_before,
    };
    let is_strays_change = keeps_mask_aside() && blocked_after != blocked_before && !probe::is_home();
    if is_strays_change {
        strays::note(Deed::ChangedMask);
    }
    if !keeps_mask_aside() || is_strays_change || strays::has(Deed::ChangedMask) {
        // SAFETY: the program's arguments are passed on.
        return unsafe { real(how, set, old) };
    }
    if let Some(wanted) = wanted.as_mut().filter(|_| how != libc::SIG_UNBLOCK) {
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

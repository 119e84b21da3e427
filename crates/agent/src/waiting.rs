//! Waiting for signals, which must give the program its own and never ours.
//!
//! These are cancellation points, so a thread can unwind through them: they hold nothing that has to be dropped.

use core::ffi::c_int;

use libc::{siginfo_t, sigset_t, timespec};
use tickscope_probe::{signal as ours, sys};

use crate::real;
use crate::signals::is_ours;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigsuspend(mask: *const sigset_t) -> c_int {
    // SAFETY: the program's argument is passed on, and is null or readable.
    unsafe {
        let Some(given) = mask.as_ref().filter(|_| is_ours(ours::number())) else {
            return real::sigsuspend(mask);
        };
        let blocked_before = ours::program_blocks();
        ours::set_program_blocks(ours::first_word(given) & sys::signal_bit(ours::number()) != 0);
        let status = real::sigsuspend(mask);
        ours::set_program_blocks(blocked_before);
        status
    }
}

/// A foreign signal that came before the wait has been made pending by the handler, and really blocked.
///
/// A timer's signal can only be one that is pending on entry, and is passed over. The interrupter's come at any time
/// and have to reach the handler, so with it our number is left out, and a foreign one ends the wait with `EINTR`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigtimedwait(
    set: *const sigset_t,
    info: *mut siginfo_t,
    timeout: *const timespec,
) -> c_int {
    let bit = sys::signal_bit(ours::number());
    // SAFETY: the program's arguments are null or valid, and are passed on with a copy of its set.
    unsafe {
        let wants_ours = |set: &sigset_t| ours::first_word(set) & bit != 0 && is_ours(ours::number());
        let Some(mut others) = set.as_ref().copied().filter(wants_ours) else {
            return real::sigtimedwait(set, info, timeout);
        };
        if let Some(signal) = take_foreign(info) {
            return signal;
        }
        if crate::uses_interrupter() {
            let without_ours = ours::first_word(&others) & !bit;
            ours::set_first_word(&mut others, without_ours);
        }
        let mut taken = core::mem::zeroed::<siginfo_t>();
        loop {
            match real::sigtimedwait(&others, &mut taken, timeout) {
                -1 if *libc::__errno_location() == libc::EINTR => return take_foreign(info).unwrap_or(-1),
                -1 => return -1,
                signal if signal == ours::number() && !ours::is_foreign(&taken) => {}
                signal => {
                    if !info.is_null() {
                        info.write(taken);
                    }
                    return signal;
                }
            }
        }
    }
}

/// Takes a foreign signal of our number that is pending, and lets ours in again.
unsafe fn take_foreign(out: *mut siginfo_t) -> Option<c_int> {
    let bit = sys::signal_bit(ours::number());
    if sys::change_mask(libc::SIG_BLOCK, 0) & bit == 0 {
        return None;
    }
    // SAFETY: zeros are valid for these structures, and `out` is null or writable.
    sys::keeping_errno(|| unsafe {
        let (mut set, mut info, now): (sigset_t, siginfo_t, timespec) = core::mem::zeroed();
        ours::set_first_word(&mut set, bit);
        let mut found = None;
        while found.is_none() && real::sigtimedwait(&set, &mut info, &now) > 0 {
            found = ours::is_foreign(&info).then_some(info.si_signo);
        }
        if found.is_some() && !out.is_null() {
            out.write(info);
        }
        if ours::program_blocks() {
            sys::change_mask(libc::SIG_UNBLOCK, bit);
        }
        found
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigwaitinfo(set: *const sigset_t, info: *mut siginfo_t) -> c_int {
    // SAFETY: the program's arguments are passed on.
    unsafe { sigtimedwait(set, info, core::ptr::null()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int {
    // SAFETY: the program's arguments are passed on, and `signal` is writable.
    unsafe {
        loop {
            match sigwaitinfo(set, core::ptr::null_mut()) {
                -1 if *libc::__errno_location() == libc::EINTR => {}
                -1 => return *libc::__errno_location(),
                taken => {
                    signal.write(taken);
                    return 0;
                }
            }
        }
    }
}

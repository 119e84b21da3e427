//! The System V and BSD calls for signals. glibc's do not go through the symbols of the POSIX ones.
//!
//! `sigset` is left alone: libraries have variables of that name, which would be bound to ours.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::signal as ours;

use crate::real;
use crate::signals::{self, is_ours};

/// What `siginterrupt` last said of our signal.
static INTERRUPTS: AtomicBool = AtomicBool::new(false);

pub fn restart_flag() -> c_int {
    if INTERRUPTS.load(Relaxed) { 0 } else { libc::SA_RESTART }
}

/// Returns the mask before.
fn change_mask(how: c_int, mask: u64) -> u64 {
    // SAFETY: zeros are valid sets, and the pointers are to these.
    unsafe {
        let (mut set, mut old) = core::mem::zeroed();
        ours::set_first_word(&mut set, mask);
        signals::sigprocmask(how, &set, &mut old);
        ours::first_word(&old)
    }
}

fn change_one(how: c_int, signal: c_int) -> c_int {
    // SAFETY: zeros are a valid set, and the pointers are to it.
    unsafe {
        let mut set = core::mem::zeroed();
        if libc::sigaddset(&mut set, signal) != 0 {
            -1
        } else {
            signals::sigprocmask(how, &set, core::ptr::null_mut())
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sighold(signal: c_int) -> c_int {
    change_one(libc::SIG_BLOCK, signal)
}

#[unsafe(no_mangle)]
pub extern "C" fn sigrelse(signal: c_int) -> c_int {
    change_one(libc::SIG_UNBLOCK, signal)
}

#[unsafe(no_mangle)]
pub extern "C" fn sigblock(mask: u32) -> u32 {
    change_mask(libc::SIG_BLOCK, mask.into()) as u32
}

#[unsafe(no_mangle)]
pub extern "C" fn sigsetmask(mask: u32) -> u32 {
    change_mask(libc::SIG_SETMASK, mask.into()) as u32
}

#[unsafe(no_mangle)]
pub extern "C" fn sigignore(signal: c_int) -> c_int {
    // SAFETY: zeros are a valid action, and this one has no handler.
    unsafe {
        let action = libc::sigaction { sa_sigaction: libc::SIG_IGN, ..core::mem::zeroed() };
        signals::sigaction(signal, &action, core::ptr::null_mut())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn siginterrupt(signal: c_int, interrupts: c_int) -> c_int {
    // SAFETY: the program's arguments are passed on, or its action is with one flag changed.
    unsafe {
        if !is_ours(signal) {
            return real::siginterrupt(signal, interrupts);
        }
        INTERRUPTS.store(interrupts != 0, Relaxed);
        let mut action = ours::program_action();
        action.sa_flags = action.sa_flags & !libc::SA_RESTART | restart_flag();
        signals::set_action(&action);
    }
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsd_signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program's arguments are passed on.
    unsafe { signals::signal(signal, handler) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sysv_signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program's arguments are passed on.
    unsafe { signals::__sysv_signal(signal, handler) }
}

//! These are the System V and BSD calls for signals. glibc's do not go through the symbols of the POSIX calls, so they
//! are written again here on top of our interposers.
//!
//! `sigset` is left alone: libraries have variables of that name, which would be bound to ours.

use core::ffi::c_int;

use tickscope_probe::signal as ours;

use super::action::{self, sigaction};
use super::mask::sigprocmask;

/// Returns the previous mask.
fn change_mask(how: c_int, mask: u64) -> u64 {
    // SAFETY: zeros are valid sets, and the pointers are to these.
    unsafe {
        let (mut set, mut old) = core::mem::zeroed();
        ours::set_first_word(&mut set, mask);
        sigprocmask(how, &set, &mut old);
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
            sigprocmask(how, &set, core::ptr::null_mut())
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
        sigaction(signal, &action, core::ptr::null_mut())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsd_signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program's arguments are passed on.
    unsafe { action::signal(signal, handler) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sysv_signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program's arguments are passed on.
    unsafe { action::__sysv_signal(signal, handler) }
}

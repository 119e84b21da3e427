//! The program's action for our signal is kept aside, for our handler to follow, and is reported back when it asks.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{go, held, signal as ours, sys};

use super::number::is_ours;
use super::sending;
use crate::binding::real;
use crate::invitation::uses_interrupter;

/// What `siginterrupt` last said of our signal.
static INTERRUPTS: AtomicBool = AtomicBool::new(false);

fn restart_flag() -> c_int {
    if INTERRUPTS.load(Relaxed) { 0 } else { libc::SA_RESTART }
}

/// Stores the program's action for our signal. Our timers' signals never interrupt a system call, so whether calls
/// restart can be the program's choice.
unsafe fn set_action(action: &libc::sigaction) {
    let is_handler = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
    let interrupts = is_handler && action.sa_flags & libc::SA_RESTART == 0;
    // SAFETY: the program gave the action for the kernel to use, and of our own only a flag is changed.
    unsafe {
        sys::keeping_errno(|| go::note_action(action));
        ours::set_program_action(action);
        if is_handler {
            sys::keeping_errno(sending::hook_pthread_kill);
        } else {
            held::discard_all();
        }
        let mut own = core::mem::zeroed::<libc::sigaction>();
        if !uses_interrupter() && real::sigaction(ours::number(), core::ptr::null(), &mut own) == 0 {
            own.sa_flags = own.sa_flags & !libc::SA_RESTART | if interrupts { 0 } else { libc::SA_RESTART };
            real::sigaction(ours::number(), &own, core::ptr::null_mut());
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaction(
    signal: c_int,
    action: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the pointers are null or valid, as for libc's function, and may be the same.
    unsafe {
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

/// Does the work of the `signal` family, whose members differ in `flags` and `mask`. Returns the previous handler.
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
        if is_ours(signal) && handler != libc::SIG_ERR {
            set_handler(handler, restart_flag(), sys::signal_bit(signal))
        } else {
            real::signal(signal, handler)
        }
    }
}

/// A program that is compiled as strict ISO C calls this for `signal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __sysv_signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program's arguments are passed on.
    unsafe {
        if is_ours(signal) && handler != libc::SIG_ERR {
            set_handler(handler, libc::SA_RESETHAND | libc::SA_NODEFER, 0)
        } else {
            real::__sysv_signal(signal, handler)
        }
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
        set_action(&action);
    }
    0
}

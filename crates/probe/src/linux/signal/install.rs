//! Installing our handler, and giving the signal back to the program.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use super::dispatch::on_signal;
use super::program::{NUMBER, number, program_action, program_blocks, program_handles, set_program_action};
use crate::block::Block;
use crate::errno::Errno;
use crate::os::sys::set_first_word;
use crate::os::{go, held, sys};

/// Several times the longest that a collector waits between two looks.
const COLLECTOR_NOTICES_NS: u64 = 300_000_000;

type SigactionFn = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

/// Installs the handler for good, unless it is in place. If something has replaced it, this takes the signal back, and
/// the replacement then gets the foreign signals. Call it after [`crate::prepare`], and not from a signal handler.
pub fn install(signal: i32) -> Result<(), Errno> {
    // Under `record`, the library's copy of the probe finds the agent's `sigaction` here, and so
    // becomes the handler that the agent passes foreign signals to.
    let sigaction: SigactionFn = libc::sigaction;
    // SAFETY: zeros are a valid `sigaction`, and the pointers are to these locals.
    unsafe {
        let (mut found, mut ours): (libc::sigaction, libc::sigaction) = core::mem::zeroed();
        ours.sa_sigaction = on_signal as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        // Every bit, and so also the signals that glibc cancels threads with, which `sigfillset` leaves out.
        set_first_word(&mut ours.sa_mask, u64::MAX);
        if sigaction(signal, core::ptr::null(), &mut found) != 0 {
            return Err(Errno(libc::EINVAL));
        }
        if found.sa_sigaction == ours.sa_sigaction {
            return Ok(());
        }
        go::note_action(&found);
        set_program_action(&found);
        if sigaction(signal, &ours, core::ptr::null_mut()) != 0 {
            return Err(Errno(libc::EINVAL));
        }
    }
    NUMBER.store(signal, Relaxed);
    Ok(())
}

/// Installs the program's action for real, and its wish to block the signal on this thread.
///
/// # Safety
///
/// `sigaction` is libc's.
pub(crate) unsafe fn give_back(
    sigaction: unsafe fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int,
) {
    let signal = number();
    if signal == 0 {
        return;
    }
    let began_ns = sys::now_ns();
    // The collector's signals go on until it sees that the arena is closed.
    while (program_handles() || program_blocks())
        && sys::now_ns().saturating_sub(began_ns) < COLLECTOR_NOTICES_NS
    {
        sys::nap();
    }
    // SAFETY: the program gave this action for the kernel to use.
    unsafe { sigaction(signal, &program_action(), core::ptr::null_mut()) };
    if program_blocks() {
        sys::change_mask(libc::SIG_BLOCK, sys::signal_bit(signal));
        Block::current().os.program_blocks.store(false, Relaxed);
    }
    held::hand_to_kernel();
    NUMBER.store(0, Relaxed);
}

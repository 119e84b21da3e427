//! The program's own signals of our number to its threads. The kernel would drop one while ours is pending.
//!
//! `pthread_kill` is left alone: glibc has two versions that differ, and an interposer cannot tell which was meant.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use libc::pthread_t;
use tickscope_probe::{Thread, held, sys};

use crate::real;
use crate::signals::is_ours;

fn send(handle: pthread_t, signal: c_int, code: c_int, value: usize) -> Option<c_int> {
    if !is_ours(signal) || held::kernel_holds() {
        return None;
    }
    let pid = sys::pid();
    let thread = Thread::all().find(|thread| {
        thread.handle.load(Relaxed) == handle as usize && sys::thread_exists(pid, thread.key().tid)
    })?;
    let mut info = [0; 16];
    // SAFETY: it has no requirements.
    let sender = u64::from(unsafe { libc::getuid() }) << 32 | u64::from(pid);
    [info[0], info[1], info[2], info[3]] = [signal as u64, u64::from(code as u32), sender, value as u64];
    // SAFETY: that is the size and layout of a `siginfo_t`.
    held::send(thread, &unsafe { core::mem::transmute::<[u64; 16], libc::siginfo_t>(info) });
    Some(0)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn raise(signal: c_int) -> c_int {
    // SAFETY: the program's argument is passed on.
    unsafe { send(libc::pthread_self(), signal, libc::SI_TKILL, 0).unwrap_or_else(|| real::raise(signal)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_sigqueue(thread: pthread_t, signal: c_int, value: usize) -> c_int {
    // SAFETY: the program's arguments are passed on.
    send(thread, signal, libc::SI_QUEUE, value)
        .unwrap_or_else(|| unsafe { real::pthread_sigqueue(thread, signal, value) })
}

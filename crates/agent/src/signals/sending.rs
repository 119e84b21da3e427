//! When the program sends our signal to one of its threads, the probe holds it for that thread. The kernel would drop it
//! while one of ours is pending.
//!
//! `pthread_kill` cannot be exported: glibc has two versions that differ, and an interposer cannot tell which was meant. So
//! once the program shows that it uses our signal, each library's reference is bound to a hook for its own version.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use libc::pthread_t;
use tickscope_probe::modules::{self, Library};
use tickscope_probe::{Thread, held, sys};

use super::number::is_ours;
use crate::binding::{real, rebind};

/// libc's `pthread_kill` in its default version, and in that of programs built before glibc 2.34.
static REAL_KILL: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Returns the call's result, or `None` if the signal is to be sent through libc after all.
fn send(handle: pthread_t, signal: c_int, code: c_int, value: usize) -> Option<c_int> {
    if !is_ours(signal) || held::kernel_holds() {
        return None;
    }
    let pid = sys::pid();
    let thread = Thread::all().find(|thread| {
        thread.handle.load(Relaxed) == handle as usize && sys::thread_exists(pid, thread.key().tid)
    })?;
    let mut info = [0; 16];
    // SAFETY: `getuid` has no requirements.
    let sender = u64::from(unsafe { libc::getuid() }) << 32 | u64::from(pid);
    // These words are `si_signo`, `si_code`, `si_pid` with `si_uid`, and `si_value`.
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

unsafe extern "C" fn kill_thread<const VERSION: usize>(thread: pthread_t, signal: c_int) -> c_int {
    let real = REAL_KILL.get(VERSION).map_or(0, |address| address.load(Relaxed));
    // SAFETY: the address was stored before this hook was bound, and the program's arguments are passed on.
    send(thread, signal, libc::SI_TKILL, 0).unwrap_or_else(|| unsafe {
        core::mem::transmute::<usize, unsafe extern "C" fn(pthread_t, c_int) -> c_int>(real)(thread, signal)
    })
}

/// Binds every reference to `pthread_kill` to a hook. Only the first call does anything, and that takes the loader's lock.
pub fn hook_pthread_kill() {
    static IS_HOOKED: AtomicBool = AtomicBool::new(false);
    let name = c"pthread_kill";
    if modules::lock_may_be_lost() || IS_HOOKED.swap(true, Relaxed) {
        return;
    }
    let versions = Library::find(|library| {
        let default = library.plain_function(name)?;
        Some([default, library.older_function(name).unwrap_or(default)])
    });
    let Some(versions) = versions else { return };
    for (place, address) in REAL_KILL.iter().zip(versions) {
        place.store(address, Relaxed);
    }
    rebind::for_each_library(|library| {
        if !library.is_relocated() {
            return;
        }
        for (_, place) in rebind::references(&library).filter(|&(referred, _)| referred == name) {
            let hook = if library.has_string(c"GLIBC_2.34") { kill_thread::<0> } else { kill_thread::<1> };
            // SAFETY: the hook does what that version of the function does.
            unsafe { rebind::overwrite(library, place, hook as *const () as usize) };
        }
    });
}

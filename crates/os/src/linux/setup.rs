//! Setting the probe up inside a program that links it, and the facts about that program that a session needs.

use std::io;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{Thread, after_fork, forgo_kernel_copies, install, prepare, signal, sys};

use super::fork::in_forked_children;
use super::seccomp_trial::SeccompTrial;

/// Makes samples on demand possible.
pub fn prepare_once() {
    extern "C" fn in_child() {
        // SAFETY: this is a new child, and the maker of a thread list promises to leave its parent's sinks alone.
        unsafe { after_fork() };
    }
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        prepare(false);
        if SeccompTrial::KernelCopy.is_fatal() {
            forgo_kernel_copies();
        }
        // SAFETY: `in_child` does only what a signal handler may.
        unsafe { in_forked_children(in_child) };
    });
}

/// Fails where making a CPU timer would end the program.
pub fn check_timers_allowed() -> io::Result<()> {
    SeccompTrial::CpuTimer.check()
}

/// Prepares the probe and installs the signal handler, or puts it back if the program has replaced it.
pub fn claim_signal() -> io::Result<()> {
    static PINNED: Once = Once::new();
    prepare_once();
    PINNED.call_once(stay_loaded);
    Ok(install(signal::choose())?)
}

/// The handler stays for good, so the library that holds it must too. This fails, harmlessly, for a program.
fn stay_loaded() {
    // SAFETY: `info` is writable and its name, where there is one, is a C string.
    unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        if libc::dladdr(stay_loaded as *const _, &mut info) != 0
            && libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE)
                .is_null()
        {
            libc::dlerror();
        }
    }
}

/// Has `run` called as the process exits, or as the library that holds this code is unloaded.
pub fn at_exit(run: extern "C" fn()) {
    // SAFETY: the function is a safe one, and cannot unwind.
    unsafe { libc::atexit(run) };
}

/// Whether the calling thread's locals are dropped only by `exit`, which glibc does for the thread that began the program.
pub fn drops_locals_only_at_exit() -> bool {
    // Rust uses this only if something else has linked it, and otherwise drops locals at `pthread_exit`.
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __cxa_thread_atexit_impl();
        }
        std::hint::black_box(__cxa_thread_atexit_impl as *const ());
    }
    // The thread of a forked child has the process's id too. But if `pthread_create` made it, its descriptor is above its stack.
    let on_stack = 0_u8;
    // SAFETY: `pthread_self` has no requirements.
    let descriptor = unsafe { libc::pthread_self() } as usize;
    cfg!(target_env = "gnu") && sys::tid() == sys::pid() && descriptor < (&raw const on_stack).addr()
}

/// For a thread that is exiting the process. A main thread that has had no signal yet still has the alternate stack that Rust's
/// `exit` has just unmapped, and so must get none.
pub fn spare_unsampled_main_thread() {
    let pid = sys::pid();
    for thread in Thread::all().filter(|thread| thread.key().tid == pid && !thread.is_attached.load(Relaxed))
    {
        thread.disarm();
    }
}

/// Always false here: exit handlers run with all threads alive.
#[inline]
pub fn others_were_killed() -> bool {
    false
}

/// Whether the process has rights that its caller lacks, as a setuid program does.
pub fn is_privileged() -> bool {
    // SAFETY: `getauxval` has no requirements.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Where the kernel has put this process's vDSO.
pub fn vdso_start() -> Option<u64> {
    // SAFETY: `getauxval` has no requirements.
    Some(unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) }).filter(|&start| start != 0)
}

pub fn process_name() -> String {
    let name = std::fs::read("/proc/self/comm").unwrap_or_default();
    String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned()
}

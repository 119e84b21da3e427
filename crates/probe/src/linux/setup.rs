//! Starting the probe in a process, starting it afresh in a forked child, and stopping it for good.

use core::sync::atomic::Ordering::Relaxed;

use super::modules::{self, Library};
use super::owner::OWNER_PID;
use super::signal::install::give_back;
use super::thread::{self, Thread};
use super::{held, request, stack, sys, timer};
use crate::{heap, link, notices, sink};

/// Learns what a walk needs to know about the process. Call it once, and not from a signal handler.
/// `is_first` says that no other library's constructor has run, so that none has been loaded by `dlopen`.
pub fn prepare(is_first: bool) {
    timer::KERNEL_TICK_NS.store(sys::kernel_tick_ns(), Relaxed);
    learn_clock();
    stack::learn_main_stack();
    modules::learn(is_first);
    link::get();
    OWNER_PID.store(sys::pid(), Relaxed);
}

/// Finds the vDSO's `clock_gettime`. The function of libc's name may be one of the program's, such as libfaketime's,
/// which takes a lock and tells another time. Until then, each reading is a system call. This takes the loader's lock.
pub fn learn_clock() {
    let names = [c"__vdso_clock_gettime", c"__kernel_clock_gettime"];
    // SAFETY: `getauxval` has no requirements.
    let vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    let found = Library::find(|library| {
        library.holds(vdso).then(|| names.into_iter().find_map(|name| library.plain_function(name)))
    });
    // SAFETY: the vDSO's function of either name is `clock_gettime`.
    unsafe { sys::set_fast_clock(found.flatten().unwrap_or(0)) };
}

/// Stops for good, and gives the signal back, so that the probe makes no further system call.
///
/// # Safety
///
/// The sink is never dropped, and `sigaction` is libc's.
pub unsafe fn withdraw(sigaction: unsafe fn(i32, *const libc::sigaction, *mut libc::sigaction) -> i32) {
    sink::with_arena(|arena| arena.close());
    heap::stop_sampling();
    sink::abandon();
    thread::disarm_all();
    // SAFETY: passed on to the caller.
    unsafe { give_back(sigaction) };
    OWNER_PID.store(0, Relaxed);
}

/// Abandons the parent's sink and timers, and returns the parent's id. A signal handler may call it.
///
/// # Safety
///
/// The caller is the only thread of a child that has just been forked, and never uses or drops
/// a [`crate::Sink`] of its parent: their memory is not inherited.
pub unsafe fn after_fork() -> u32 {
    sink::forget_parent();
    heap::forget_parent();
    held::forget_parent();
    modules::forget_parent(Thread::all().nth(1).is_some());
    notices::forget_parent();
    request::forget_parent();
    thread::forget_parent();
    OWNER_PID.swap(sys::pid(), Relaxed)
}

/// Has an `extern "C" fn()` called as the program or library is loaded.
#[macro_export]
macro_rules! at_load {
    ($function:expr) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $function;
    };
}

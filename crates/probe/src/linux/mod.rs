//! The probe on Linux.

#[path = "x86_64.rs"]
mod arch;
mod capture;
mod connect;
mod frameless;
mod handler;
pub mod heap;
pub mod held;
#[cfg(feature = "host")]
pub mod host;
pub mod link;
mod mapping;
mod memory;
pub mod modules;
mod notices;
mod patience;
mod request;
pub mod signal;
mod sink;
mod stacks;
pub mod sys;
mod thread;
mod timer;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

pub use arch::stack_position;
pub use capture::{Captured, sample_here};
pub use connect::connect;
pub use memory::checked_copy;
pub use request::{RequestError, sample_context, sample_thread};
pub use sink::{Sink, count, is_sampling, perf_fd, with_arena};
pub use thread::Thread;

/// The process that the probe's state belongs to.
static HOME: AtomicU32 = AtomicU32::new(0);
static TICK_NS: AtomicU64 = AtomicU64::new(0);

/// Learns what a walk needs to know about the process. Call it once, and not from a signal handler.
pub fn prepare() {
    TICK_NS.store(sys::kernel_tick_ns(), Relaxed);
    memory::learn_main_stack();
    modules::learn();
    link::get();
    HOME.store(sys::pid(), Relaxed);
}

/// Installs the handler for good, unless it is in place. Call it after [`prepare`], and not from a signal handler.
pub fn install(signal: i32) -> Result<(), sys::Errno> {
    signal::install(signal)
}

/// Records that this thread enters or leaves an isolate. Returns false if a session does not know the thread yet.
#[inline]
pub fn switch_isolate(isolate: u64, entered: bool) -> bool {
    notices::switch_isolate(isolate, entered)
}

/// False in the child of a `vfork` or a raw `clone`, which must leave the probe's state alone.
/// A signal handler may call it.
pub fn is_home() -> bool {
    let home = HOME.load(Relaxed);
    home != 0 && home == sys::pid()
}

/// Stops for good, and gives the signal back, so that the probe makes no further system call.
///
/// # Safety
///
/// The sink is never dropped, and `sigaction` is libc's.
pub unsafe fn withdraw(sigaction: unsafe fn(i32, *const libc::sigaction, *mut libc::sigaction) -> i32) {
    with_arena(|arena| arena.close());
    heap::stop_sampling();
    sink::abandon();
    thread::disarm_all();
    // SAFETY: passed on to the caller.
    unsafe { signal::give_back(sigaction) };
    HOME.store(0, Relaxed);
}

/// Abandons the parent's sink and timers, and returns the parent's id. A signal handler may call it.
///
/// # Safety
///
/// The caller is the only thread of a child that has just been forked, and never uses or drops
/// a [`Sink`] of its parent: their memory is not inherited.
pub unsafe fn after_fork() -> u32 {
    sink::forget_parent();
    heap::forget_parent();
    held::forget_parent();
    modules::forget_parent();
    notices::forget_parent();
    request::forget_parent();
    thread::forget_parent();
    HOME.swap(sys::pid(), Relaxed)
}

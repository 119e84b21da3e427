//! The probe on Linux.

#[path = "x86_64.rs"]
mod arch;
mod connect;
mod handler;
#[cfg(feature = "host")]
pub mod host;
mod mapping;
mod memory;
pub mod modules;
pub mod signal;
mod sink;
pub mod sys;
mod thread;
mod timer;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

pub use connect::connect;
pub use sink::{Sink, count, is_sampling};
pub use thread::Thread;

/// The process that the probe's state belongs to.
static HOME: AtomicU32 = AtomicU32::new(0);
static TICK_NS: AtomicU64 = AtomicU64::new(0);

/// Learns what the handler needs to know about the process, and installs it for good.
/// Call it once, and not from a signal handler.
pub fn install(signal: i32) -> Result<(), sys::Errno> {
    TICK_NS.store(sys::kernel_tick_ns(), Relaxed);
    memory::learn_main_stack();
    modules::learn();
    signal::install(signal)?;
    HOME.store(sys::pid(), Relaxed);
    Ok(())
}

/// False in the child of a `vfork` or a raw `clone`, which must leave the probe's state alone.
/// A signal handler may call it.
pub fn is_home() -> bool {
    HOME.load(Relaxed) == sys::pid()
}

/// Abandons the parent's sink and timers. A signal handler may call it.
///
/// # Safety
///
/// The caller is the only thread of a child that has just been forked, and never uses or drops
/// a [`Sink`] of its parent: their memory is not inherited.
pub unsafe fn after_fork() {
    sink::forget_parent();
    modules::forget_parent();
    thread::forget_parent();
    HOME.store(sys::pid(), Relaxed);
}

//! The probe on Linux.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod abi;
pub(crate) mod agent;
pub mod executable;
pub mod footprint;
pub mod go;
mod handler;
pub mod handover;
pub mod held;

mod meter;
pub mod modules;
pub(crate) mod pages;
mod reader;
mod request;
pub mod signal;
mod stack;
mod switching;
pub mod sys;
mod thread;
pub mod timer;

use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

pub(crate) use abi::{GUARD_BYTES, thread_block};
pub use handover::Route;
pub use reader::{checked_copy, forgo_kernel_copies};
pub(crate) use reader::{copy_code, copy_data};
pub use request::{sample_context, sample_thread};
pub(crate) use stack::Walked;
pub(crate) use sys::with_signals_blocked;
pub(crate) use thread::OfThread;
pub use thread::Thread;

use crate::block::BLOCK_BYTES;
use crate::{Errno, heap, link, notices, sink};

pub const IS_SUPPORTED: bool = true;
/// Whether there is any engine but the interrupter.
pub const HAS_TIMERS: bool = true;

/// A walk uses about 12 KiB when optimised, and several times that when not. Untouched pages cost nothing.
pub(crate) const STACK_BYTES: usize = 127 << 10;

// `thread_local!` in a shared library goes through `__tls_get_addr`, which can allocate.
core::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".p2align 3",
    concat!(".globl ", block_symbol!()),
    concat!(".hidden ", block_symbol!()),
    concat!(".type ", block_symbol!(), ",@object"),
    concat!(block_symbol!(), ": .zero {bytes}"),
    ".popsection",
    bytes = const BLOCK_BYTES,
);

/// The process that the probe's state belongs to.
static HOME: AtomicU32 = AtomicU32::new(0);
static TICK_NS: AtomicU64 = AtomicU64::new(0);

/// Learns what a walk needs to know about the process. Call it once, and not from a signal handler.
/// `is_first` says that no other library's constructor has run, so that none has been loaded by `dlopen`.
pub fn prepare(is_first: bool) {
    TICK_NS.store(sys::kernel_tick_ns(), Relaxed);
    sys::learn_clock();
    stack::learn_main_stack();
    modules::learn(is_first);
    link::get();
    HOME.store(sys::pid(), Relaxed);
}

/// Installs the handler for good, unless it is in place. Call it after [`prepare`], and not from a signal handler.
pub fn install(signal: i32) -> Result<(), Errno> {
    signal::install(signal)
}

/// # Safety
///
/// That of [`abi::call_on_stack`].
#[inline]
pub(crate) unsafe fn run_on_stack<F: FnMut()>(top: *mut u8, work: &mut F) {
    extern "C" fn enter<F: FnMut()>(work: *mut c_void) {
        // SAFETY: this is the reference from below, which outlives the call.
        unsafe { (*work.cast::<F>())() }
    }
    // SAFETY: passed on to the caller.
    unsafe { abi::call_on_stack(core::ptr::from_mut(work).cast(), enter::<F>, top) }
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
    sink::with_arena(|arena| arena.close());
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
/// a [`crate::Sink`] of its parent: their memory is not inherited.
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

/// Has an `extern "C" fn()` called as the program or library is loaded.
#[macro_export]
macro_rules! at_load {
    ($function:expr) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $function;
    };
}

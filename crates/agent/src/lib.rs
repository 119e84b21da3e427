//! The probe as a preloaded library: a constructor, and the few interposers that it needs.
//!
//! Internal to Tickscope. Without an invitation in the environment, every interposer passes straight through.

#![cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![cfg_attr(feature = "freestanding", no_std)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]
#![allow(
    clippy::missing_safety_doc,
    reason = "each interposer has the contract of the function that it replaces"
)]

mod buffer;
mod environment;
mod exec;
#[cfg(feature = "heap")]
mod heap;

mod jumps;
mod libraries;
mod old_signals;
mod once;
mod real;
mod rebind;
mod runtimes;
mod sandbox;
mod sending;
mod signal_file;
mod signal_stack;
mod signals;
mod strays;
mod threads;
mod waiting;

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;

use core::ffi::{c_char, c_int};

use tickscope_probe::{self as probe, Sink, Thread, sys};
use tickscope_wire::Invitation;

use crate::once::Once;

static INVITATION: Once<Invitation> = Once::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) = start;

unsafe extern "C" fn start(_count: c_int, _arguments: *mut *mut c_char, variables: *mut *mut c_char) {
    sys::keeping_errno(|| {
        // SAFETY: no other thread exists yet. libc's constructor sets it, and comes before any that could call libc.
        let is_first = unsafe { environment::environ }.is_null();
        // SAFETY: the loader passes the process's environment, and no other thread exists yet.
        let invitation = unsafe { environment::take_invitation(variables) };
        real::resolve_all();
        exec::prepare();
        if let Some(invitation) = invitation {
            // Children may reach the collector even if this process cannot.
            INVITATION.set(invitation);
            start_sampling(&invitation, is_first);
        }
        #[cfg(feature = "heap")]
        heap::note_started();
    });
}

fn uses_interrupter() -> bool {
    INVITATION.get().is_some_and(|invitation| invitation.settings.interrupter)
}

fn start_sampling(invitation: &Invitation, is_first: bool) -> Option<()> {
    let sink = probe::connect(invitation, 0).ok()?;
    probe::link::choose(&probe::link::OWN);
    probe::prepare(is_first);
    if invitation.settings.samples_time {
        probe::install(invitation.settings.signal).ok()?;
    }
    probe::hints::want();
    #[cfg(feature = "heap")]
    heap::prepare();

    // SAFETY: `in_child` does only what a signal handler may.
    unsafe { libc::pthread_atfork(Some(sandbox::before_fork), None, Some(in_child)) };
    activate(sink, invitation, threads::start_main);
    Some(())
}

/// The sink stays for good.
fn activate(sink: Sink, invitation: &Invitation, start_thread: impl FnOnce()) {
    let sink = core::mem::ManuallyDrop::new(sink);
    sink.activate();
    start_thread();
    // SAFETY: it is never dropped.
    if unsafe { probe::heap::open_in_arena(&sink) }.is_some() {
        probe::heap::set_interval(invitation.settings.heap_interval);
        // What was allocated before now has left this thread with no gap to count down.
        probe::heap::countdown().expire();
    }
}

extern "C" fn in_child() {
    if sandbox::has_withdrawn() {
        return;
    }
    sandbox::forget_parent();
    let was_sampling = probe::is_sampling();
    // SAFETY: this is a new child, and the parent's sink was forgotten.
    let parent = unsafe { probe::after_fork() };
    if let Some(invitation) = INVITATION.get().filter(|_| was_sampling)
        && let Ok(sink) = probe::connect(invitation, parent)
    {
        activate(sink, invitation, || match Thread::current() {
            Some(thread) => threads::arm(thread, true),
            None => probe::count(tickscope_wire::Counter::ThreadsWithoutTimer, 1),
        });
        runtimes::tell_collector();
    }
}

/// How a copy of the library in the program finds the agent.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_agent_table_v1() -> Option<&'static probe::link::Table> {
    probe::is_sampling().then_some(&probe::link::OWN)
}

#[cfg(feature = "freestanding")]
#[link(name = "c")]
#[link(name = "dl")]
#[link(name = "pthread")]
unsafe extern "C" {}

#[cfg(feature = "freestanding")]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: `abort` has no requirements.
    unsafe { libc::abort() }
}

/// `core` is built for unwinding, and can refer to this. Nothing of ours has anything to clean up.
#[cfg(feature = "freestanding")]
extern "C" fn continue_unwinding() -> c_int {
    8
}

// It is hidden, so that it stands in for no Rust program's own.
#[cfg(feature = "freestanding")]
core::arch::global_asm!(".weak rust_eh_personality", ".hidden rust_eh_personality", ".set rust_eh_personality, {}", sym continue_unwinding);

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

mod address_sanitizer;
mod buffer;
mod environment;
mod exec;
#[cfg(feature = "heap")]
mod heap;
mod hosting;
mod imports;
mod jumps;
mod libraries;
mod memory_locks;
mod next_program;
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
mod text;
mod threads;
mod waiting;

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;

use core::ffi::{c_char, c_int, c_void};

use tickscope_probe::{self as probe, Route, Sink, Thread, signal, sys};
use tickscope_wire::{Invitation, Obstacle};

use crate::once::Once;

static INVITATION: Once<Invitation> = Once::new();
/// The constructor has left its work until just before `main`.
static AWAITS_SANITIZER: Once<()> = Once::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) = start;

/// Only glibc passes a constructor any arguments.
unsafe extern "C" fn start(_count: c_int, _arguments: *mut *mut c_char, variables: *mut *mut c_char) {
    if !imports::has_libc() {
        return;
    }
    // SAFETY: `variables` is the process's environment, and no other thread exists yet.
    sys::keeping_errno(|| unsafe {
        match hosting::obstacle() {
            None => host(variables),
            // The sanitizer has not started yet, and would crash if we called libc through it.
            Some(Obstacle::Sanitizer) => AWAITS_SANITIZER.set(()),
            Some(Obstacle::OtherLibc) => stand_aside(environment::environ as _, Obstacle::OtherLibc),
            Some(obstacle) => stand_aside(variables, obstacle),
        }
    });
}

/// # Safety
///
/// `variables` is the process's environment, and no other thread exists.
unsafe fn host(variables: *mut *mut c_char) {
    // SAFETY: passed on to the caller. libc's constructor sets `environ`, and comes before any that could call libc.
    let is_first = unsafe { environment::environ }.is_null();
    if imports::has_address_sanitizer() {
        address_sanitizer::add_programs_options();
    }
    // SAFETY: passed on to the caller.
    unsafe { accept_invitation(variables) };
    exec::prepare();
    imports::start_address_sanitizer();
    // Children may reach the collector even if this process cannot.
    if let Some(route) = route() {
        start_sampling(route, is_first);
    }
    #[cfg(feature = "heap")]
    heap::note_started();
}

/// Samples nothing in this process, and only passes the agent on to the programs that it starts.
///
/// # Safety
///
/// As for [`host`].
unsafe fn stand_aside(variables: *mut *mut c_char, obstacle: Obstacle) {
    // SAFETY: passed on to the caller.
    unsafe { accept_invitation(variables) };
    if let Some(route) = route() {
        route.report(sys::thread_name(), obstacle);
    }
    #[cfg(feature = "heap")]
    heap::note_started();
}

/// # Safety
///
/// As for [`host`].
unsafe fn accept_invitation(variables: *mut *mut c_char) {
    // SAFETY: passed on to the caller.
    if let Some(invitation) = unsafe { environment::take_invitation(variables) } {
        INVITATION.set(invitation);
    }
    real::resolve_all();
}

/// Returns libc's `__libc_start_main`. By now libc has taken up the environment, and a sanitizer has started.
///
/// # Safety
///
/// The arguments are the program's, and `main` has not begun.
unsafe extern "C" fn before_main(arguments: &mut runtimes::Arguments) -> usize {
    // SAFETY: passed on to the caller.
    sys::keeping_errno(|| unsafe {
        if AWAITS_SANITIZER.get().is_some() {
            stand_aside(environment::environ as _, Obstacle::Sanitizer);
        } else if let Some(invitation) = INVITATION.get().filter(|_| hosting::obstacle().is_none()) {
            runtimes::before_main(invitation, arguments);
        }
        real::look_up(c"__libc_start_main").unwrap_or(libc::abort as *const () as usize)
    })
}

fn route() -> Option<Route<'static>> {
    Some(Route { invitation: INVITATION.get()?, agent_path: environment::agent_path()?.to_bytes() })
}

fn uses_interrupter() -> bool {
    INVITATION.get().is_some_and(|invitation| invitation.settings.interrupter)
}

unsafe extern "C" {
    /// What `pthread_atfork` calls. That itself is in a static library, from which a weak reference takes nothing.
    fn __register_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
        library: *mut c_void,
    ) -> c_int;
}

fn start_sampling(route: Route<'_>, is_first: bool) -> Option<()> {
    let invitation = route.invitation;
    let signal = if invitation.settings.signal == 0 { signal::choose() } else { invitation.settings.signal };
    let sink = route.connect(0, signal).ok()?;
    if !invitation.kernel_may_copy {
        probe::forgo_kernel_copies();
    }
    probe::link::choose(&probe::link::OWN);
    probe::prepare(is_first);
    if invitation.settings.samples_time {
        probe::install(signal).ok()?;
    }
    probe::hints::want();
    #[cfg(feature = "heap")]
    heap::prepare();

    // SAFETY: `in_child` does only what a signal handler may, and the agent is never unloaded.
    unsafe { __register_atfork(Some(sandbox::before_fork), None, Some(in_child), core::ptr::null_mut()) };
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
    if let Some(route) = route().filter(|_| was_sampling)
        && let Ok(sink) = route.connect(parent, signal::number())
    {
        activate(sink, route.invitation, || match Thread::current() {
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

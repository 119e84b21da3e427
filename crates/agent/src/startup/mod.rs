//! The agent starts in three places: in its constructor, just before `main`, and in the child of a `fork`.

mod address_sanitizer;
mod hosting;

use core::ffi::{c_char, c_int, c_void};

use tickscope_probe::{self as probe, Route, Sink, Thread, signal, sys};
use tickscope_wire::{Counter, Invitation, Obstacle};

use crate::binding::{imports, real};
#[cfg(feature = "heap")]
use crate::heap;
use crate::sandbox::withdrawal;
use crate::support::{Once, environ};
use crate::{arch, dart, exec, fork_gate, generated, handover, interpreters, invitation, threads};

/// Set if the constructor has left its work until just before `main`.
static AWAITS_SANITIZER: Once<()> = Once::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) = start;

/// The constructor. Only glibc passes it any arguments.
#[cfg_attr(not(feature = "heap"), expect(unused_variables, reason = "only the heap needs the arguments"))]
unsafe extern "C" fn start(_count: c_int, arguments: *mut *mut c_char, variables: *mut *mut c_char) {
    if !imports::has_libc() {
        return;
    }
    // SAFETY: these are the process's arguments and environment, and no other thread exists yet.
    sys::keeping_errno(|| unsafe {
        match hosting::obstacle() {
            None => {
                #[cfg(feature = "heap")]
                heap::note_arguments(arguments as _);
                host(variables);
            }
            // The sanitizer has not started yet, and would crash if we called libc through it.
            Some(Obstacle::Sanitizer) => AWAITS_SANITIZER.set(()),
            Some(Obstacle::OtherLibc) => stand_aside(environ as _, Obstacle::OtherLibc),
            Some(obstacle) => stand_aside(variables, obstacle),
        }
    });
}

/// Starts sampling this process, if it was invited.
///
/// # Safety
///
/// `variables` is the process's environment, and no other thread exists.
unsafe fn host(variables: *mut *mut c_char) {
    // SAFETY: passed on to the caller. libc's constructor sets `environ`, and comes before any that could call libc.
    let is_first_constructor = unsafe { environ }.is_null();
    if imports::has_address_sanitizer() {
        address_sanitizer::add_programs_options();
    }
    // SAFETY: passed on to the caller.
    unsafe { invitation::accept(variables) };
    real::resolve_all();
    exec::prepare();
    imports::start_address_sanitizer();
    // Children may reach the collector even if this process cannot.
    if let Some(route) = invitation::route() {
        start_sampling(route, is_first_constructor);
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
    unsafe { invitation::accept(variables) };
    real::resolve_all();
    if let Some(route) = invitation::route() {
        handover::report(route, sys::thread_name(), obstacle);
    }
    #[cfg(feature = "heap")]
    heap::note_started();
}

arch::start_main_interposer!(before_main);

/// Returns libc's `__libc_start_main`. By now libc has taken up the environment, and a sanitizer has started.
///
/// # Safety
///
/// The arguments are the program's, and `main` has not begun.
unsafe extern "C" fn before_main(arguments: &mut dart::Arguments) -> usize {
    // SAFETY: passed on to the caller.
    sys::keeping_errno(|| unsafe {
        if AWAITS_SANITIZER.get().is_some() {
            stand_aside(environ as _, Obstacle::Sanitizer);
        } else if invitation::get().is_some_and(|invitation| invitation.runtime_options)
            && hosting::obstacle().is_none()
        {
            dart::switch_on(arguments);
        }
        real::look_up(c"__libc_start_main").unwrap_or(libc::abort as *const () as usize)
    })
}

unsafe extern "C" {
    /// What `pthread_atfork` calls. `pthread_atfork` is in a static library, from which a weak reference takes nothing.
    fn __register_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
        library: *mut c_void,
    ) -> c_int;
}

fn start_sampling(route: Route<'_>, is_first_constructor: bool) -> Option<()> {
    let invitation = route.invitation;
    let signal = if invitation.settings.signal == 0 { signal::choose() } else { invitation.settings.signal };
    // Looking for Go a second time would slow the start of every process.
    let has_go =
        if invitation.settings.signal == 0 { signal == libc::SIGWINCH } else { probe::go::is_loaded() };
    let sink = handover::connect(route, 0, signal, has_go).ok()?;
    if !invitation.kernel_may_copy {
        probe::forgo_kernel_copies();
    }
    probe::link::choose(&probe::link::OWN);
    probe::prepare(is_first_constructor);
    if invitation.settings.samples_time {
        probe::install(signal).ok()?;
    }
    interpreters::prepare(invitation);
    generated::prepare();
    #[cfg(feature = "heap")]
    heap::prepare();

    // SAFETY: `in_child` does only what a signal handler may, and the agent is never unloaded.
    unsafe {
        __register_atfork(
            Some(before_fork),
            Some(fork_gate::in_parent),
            Some(in_child),
            core::ptr::null_mut(),
        )
    };
    activate(sink, invitation, threads::start_main);
    // Go samples its heap only once the collector has found it, and switched that on.
    #[cfg(feature = "heap")]
    if probe::modules::Library::program().is_some_and(|program| probe::go::is_in(&program)) {
        probe::modules::announce_program();
    }
    Some(())
}

extern "C" fn before_fork() {
    withdrawal::before_fork();
    fork_gate::before_fork();
}

/// Sends this process's samples to `sink`, for as long as the process lives.
fn activate(sink: Sink, invitation: &Invitation, start_thread: impl FnOnce()) {
    let sink = core::mem::ManuallyDrop::new(sink);
    sink.activate();
    start_thread();
    // SAFETY: the sink is never dropped.
    if unsafe { probe::heap::open_in_arena(&sink) }.is_some() {
        probe::heap::set_interval(
            invitation.settings.first_heap_interval(),
            invitation.settings.heap_interval,
        );
        // What was allocated before now has left this thread with no gap to count down.
        probe::heap::countdown().expire();
    }
}

/// Gives the child of a `fork` a sink and a timer of its own.
extern "C" fn in_child() {
    fork_gate::in_child();
    if withdrawal::has_withdrawn() {
        return;
    }
    withdrawal::forget_parent();
    let was_sampling = probe::is_sampling();
    // SAFETY: this is a new child, and the parent's sink was forgotten.
    let parent = unsafe { probe::after_fork() };
    if let Some(route) = invitation::route()
        && was_sampling
        && let Ok(sink) = handover::connect(route, parent, signal::number(), false)
    {
        interpreters::prepare_child(route.invitation);
        generated::prepare_child();
        activate(sink, route.invitation, || match Thread::current() {
            Some(thread) => threads::arm(thread, true),
            None => probe::count(Counter::ThreadsWithoutTimer, 1),
        });
        #[cfg(feature = "heap")]
        heap::report_to_child();
    }
}

/// A copy of the Tickscope library in the program finds the agent by this function.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_agent_table_v1() -> Option<&'static probe::link::Table> {
    probe::is_sampling().then_some(&probe::link::OWN)
}

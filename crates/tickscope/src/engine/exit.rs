//! Writing the profiles of the sessions that are still running when the program exits.
//!
//! Programs call `exit` from signal handlers, in the middle of `malloc` or with a lock of ours held. So the exiting thread
//! only asks and waits, and the collector thread does the work. The sessions go on, because a later destructor may stop them.
//!
//! Other threads run on meanwhile, so the wait should come before the program's exit handlers free what those threads use.

use std::io::Write;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

use tickscope_os as os;
use tickscope_probe::sys;

use super::delivery::{Delivery, process_stem};
use super::state::{State, shared};
use crate::options::Destination;

/// The collector thread may be waiting for a lock that the exiting thread holds.
const PATIENCE_TO_BEGIN: Duration = Duration::from_secs(2);
const PATIENCE_TO_END: Duration = Duration::from_secs(20);

const IDLE: u8 = 0;
const ASKED: u8 = 1;
const WRITING: u8 = 2;

static PROGRESS: AtomicU8 = AtomicU8::new(IDLE);
/// The id of the process that has a session with a directory, or zero. A forked child has none of its parent's.
static WATCHED_PID: AtomicU32 = AtomicU32::new(0);

/// Call it before a session with a directory starts, with no lock held.
pub(super) fn install_handler() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| os::at_exit(on_exit));
    if os::drops_locals_only_at_exit() {
        os::with_local(&MAIN_THREAD, |_| {});
    }
}

/// It is dropped before any exit handler runs.
struct MainThread;

thread_local! {
    static MAIN_THREAD: MainThread = const { MainThread };
}

impl Drop for MainThread {
    fn drop(&mut self) {
        on_exit();
    }
}

/// Call it when the sessions have changed. The callbacks of other destinations may refer to what has gone by the exit.
pub(super) fn note_sessions(state: &State) {
    let mut destinations = state.subscribers.sessions.values().map(|session| &session.options.destination);
    let has_directory =
        destinations.any(|destination| matches!(destination, Some(Destination::Directory(_))));
    WATCHED_PID.store(if has_directory { sys::pid() } else { 0 }, SeqCst);
}

extern "C" fn on_exit() {
    if WATCHED_PID.load(SeqCst) != sys::pid() || os::others_were_killed() {
        return;
    }
    PROGRESS.store(ASKED, SeqCst);
    shared().changed.notify_all();
    for (stage, patience) in [(ASKED, PATIENCE_TO_BEGIN), (WRITING, PATIENCE_TO_END)] {
        let deadline = Instant::now() + patience;
        while PROGRESS.load(SeqCst) == stage && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    if PROGRESS.load(SeqCst) != IDLE {
        // `say` would allocate.
        let _ = std::io::stderr()
            .write_all(b"tickscope: the profile could not be written at exit; stop the session first\n");
    }
}

/// For the collector thread: the profiles to write, if the program has just asked. Hand them to [`deliver`].
pub(super) fn take_profiles(state: &mut State) -> Option<Vec<Delivery>> {
    PROGRESS.compare_exchange(ASKED, WRITING, SeqCst, SeqCst).ok()?;
    state.catch_up();
    let mut deliveries = Vec::new();
    for session in state.subscribers.sessions.values_mut() {
        let Some(destination @ Destination::Directory(_)) = session.options.destination.clone() else {
            continue;
        };
        let (pending, format) = (session.pipeline.store.snapshot(), session.options.format);
        deliveries.push(Delivery { pending, stem: process_stem(), destination, format });
        deliveries.extend(session.remove_isolates(&state.isolates));
        session.options.destination = None;
    }
    note_sessions(state);
    Some(deliveries)
}

/// The caller must hold none of our locks.
pub(super) fn deliver(deliveries: Vec<Delivery>) {
    for delivery in deliveries {
        delivery.deliver();
    }
    PROGRESS.store(IDLE, SeqCst);
}

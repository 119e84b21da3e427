//! Writing the profiles of the sessions that are still running when the program exits.
//!
//! Programs call `exit` from signal handlers, in the middle of `malloc` or with a lock of ours held. So the exiting thread
//! only asks and waits, and the collector thread does the work. The sessions go on, because a later destructor may stop them.
//!
//! Other threads run on meanwhile, so the wait should come before the program's exit handlers free what those threads use.

use std::cell::Cell;
use std::io::Write;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use tickscope_os as os;
use tickscope_probe::sys;

use super::delivery::{Delivery, process_stem};
use super::state::{State, shared};
use crate::options::Destination;

/// The collector thread may be waiting for a lock that the exiting thread holds.
const PATIENCE_TO_BEGIN: Duration = Duration::from_secs(2);
const PATIENCE_TO_END: Duration = Duration::from_secs(20);

static IS_ASKED: AtomicBool = AtomicBool::new(false);
/// How many threads are writing profiles to a directory, below the id of their process.
static WRITERS: AtomicU64 = AtomicU64::new(0);
/// The id of the process that has a session with a directory, or zero. A forked child has none of its parent's.
static WATCHED_PID: AtomicU32 = AtomicU32::new(0);

/// Call it before a session starts, with no lock held.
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

/// While one lives, an exit on another thread waits.
pub(crate) struct Writing(());

thread_local! {
    static OWN_WRITERS: Cell<u32> = const { Cell::new(0) };
}

impl Writing {
    pub fn begin() -> Self {
        // This count is raised first and lowered last, so that an `exit` in between never waits for its own thread.
        os::with_local(&OWN_WRITERS, |own| own.set(own.get() + 1));
        let _ = WRITERS.fetch_update(SeqCst, SeqCst, |word| {
            Some((u64::from(sys::pid()) << 32) + u64::from(count_in(word)) + 1)
        });
        Self(())
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        let _ = WRITERS.fetch_update(SeqCst, SeqCst, |word| (count_in(word) > 0).then(|| word - 1));
        os::with_local(&OWN_WRITERS, |own| own.set(own.get() - 1));
    }
}

/// The count in a value of `WRITERS`. A forked child has none of its parent's.
fn count_in(word: u64) -> u32 {
    if word >> 32 == u64::from(sys::pid()) { word as u32 } else { 0 }
}

/// A signal handler can call `exit` in the middle of its own thread's writing, which will then never end.
fn others_are_writing() -> bool {
    count_in(WRITERS.load(SeqCst)) > os::with_local(&OWN_WRITERS, Cell::get).unwrap_or(0)
}

/// Returns false if the time ran out.
fn wait_while(patience: Duration, condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

extern "C" fn on_exit() {
    let is_watched = || WATCHED_PID.load(SeqCst) == sys::pid();
    if os::others_were_killed() {
        return;
    }
    os::spare_unsampled_main_thread();
    if is_watched() {
        IS_ASKED.store(true, SeqCst);
        shared().changed.notify_all();
    }
    let has_begun = wait_while(PATIENCE_TO_BEGIN, || IS_ASKED.load(SeqCst) && is_watched());
    if !(has_begun && wait_while(PATIENCE_TO_END, others_are_writing)) {
        // This may be called twice, and should not wait twice.
        WATCHED_PID.store(0, SeqCst);
        WRITERS.store(0, SeqCst);
        // `say` would allocate.
        let _ = std::io::stderr()
            .write_all(b"tickscope: the profile could not be written at exit; stop the session first\n");
    }
}

/// For the collector thread: the profiles to write, if the program has just asked. The exit goes on once the guard is dropped.
pub(super) fn take_profiles(state: &mut State) -> Option<(Vec<Delivery>, Writing)> {
    if !IS_ASKED.load(SeqCst) {
        return None;
    }
    let writing = Writing::begin();
    IS_ASKED.store(false, SeqCst);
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
    Some((deliveries, writing))
}

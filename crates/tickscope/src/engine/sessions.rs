//! Starting, pausing and stopping sessions, and taking profiles from them.

use std::io;
use std::sync::{Arc, Mutex};

use tickscope_os::{self as os, PerfOpener, ProfilerThread, ThreadList};
use tickscope_probe::{heap, modules, sys};
use tickscope_recorder::History;
use tickscope_recorder::memory::Pending;

use super::delivery::Delivery;
use super::state::{SessionId, State, state};
use super::subscribers::SessionState;
use super::{collector_thread, exit};
use crate::error::{Error, ErrorKind, Result};
use crate::locked::{self, Locked};
use crate::options::{Engine, Options};
use crate::registry;

pub(crate) fn claim_signal() -> Result<()> {
    os::claim_signal().map_err(|error| Error::refused("install the signal handler", error))
}

/// Fails if the system refuses what the options need. Returns why perf is refused, if they can do without it.
fn check_allowed(options: &Options) -> Result<Option<io::Error>> {
    if !options.samples_time || options.engine == Engine::Interrupter {
        return Ok(None);
    }
    let mut perf_refusal = None;
    if matches!(options.engine, Engine::Auto | Engine::Perf) {
        perf_refusal = PerfOpener::check_allowed().err();
    }
    if let (Some(error), Engine::Perf) = (&perf_refusal, options.engine) {
        let message = format!(
            "perf_event_open is refused ({error}); leave the engine on auto to fall back to CPU timers"
        );
        return Err(Error::new(ErrorKind::Refused, message));
    }
    os::check_timers_allowed().map_err(|error| Error::refused("make a CPU timer", error))?;
    Ok(perf_refusal)
}

pub(crate) fn start(mut options: Options) -> Result<SessionId> {
    let perf_refusal = check_allowed(&options)?;
    // These can take the loader's lock, so they come before ours.
    super::prepare();
    exit::install_handler();
    if options.samples_time {
        claim_signal()?;
    }
    modules::refresh_list();
    drop(registry::catalog());

    let mut state = state();
    // SAFETY: the process has one state, and a forked child never touches its parent's.
    state.threads.get_or_insert_with(|| Arc::new(Mutex::new(unsafe { ThreadList::new() })));
    state.catch_up();
    state.sessions_started += 1;
    let id = SessionId { pid: sys::pid(), number: state.sessions_started };
    if state.heap_interval != 0 {
        // All sessions share one table of blocks.
        options.heap_blocks = heap::blocks().map(|blocks| blocks.capacity());
    }
    let mut session = SessionState::new(options, perf_refusal, &state.subscribers);
    session.pipeline.filter.shared_engine_period_ns =
        state.driver.as_ref().map(|driver| driver.engine.settings.period_ns);
    for isolate in state.isolates.keys() {
        session.pipeline.store.add_isolate(isolate.as_raw());
    }
    state.subscribers.sessions.insert(id.number, session);
    state.note_change();
    if let Err(error) = start_collector_thread(&mut state).and_then(|()| state.reconfigure()) {
        remove(state, id);
        return Err(error);
    }
    Ok(id)
}

fn start_collector_thread(state: &mut State) -> Result<()> {
    if state.collector_thread.is_none() {
        let thread = ProfilerThread::start(collector_thread::run)
            .map_err(|error| Error::refused("start a thread", error))?;
        state.ignore_thread(thread.tid);
        state.collector_thread = Some(thread);
    }
    Ok(())
}

/// Releases the lock before it frees the session's samples, and before it joins the collector thread after the last one.
fn remove(mut state: Locked<'_, State>, id: SessionId) {
    let session = state.subscribers.sessions.remove(&id.number);
    state.note_change();
    // If the other sessions' engine cannot be started now, the collector thread goes on trying.
    let _ = state.reconfigure();
    let mut thread = None;
    if state.subscribers.sessions.is_empty() {
        state.subscribers.history = History::default();
        thread = state.collector_thread.take();
    }
    drop(state);
    drop(session);
    if let Some(thread) = thread {
        thread.join();
    }
}

pub(crate) fn set_paused(id: SessionId, paused: bool) -> Result<()> {
    let mut state = state();
    state.session(id)?.pipeline.filter.is_paused = paused;
    state.note_change();
    state.reconfigure()
}

pub(crate) fn snapshot(id: SessionId) -> Result<Pending> {
    Ok(state().session(id)?.pipeline.store.snapshot())
}

pub(crate) fn live_heap(id: SessionId) -> Result<Pending> {
    let mut state = state();
    let session = state.session(id)?;
    if !session.start.samples_heap() {
        return Err(Error::invalid("the session does not sample allocations; start it with `heap_interval`"));
    }
    Ok(session.pipeline.store.live_heap())
}

pub(crate) fn clear(id: SessionId) -> Result<()> {
    state().session(id)?.pipeline.store.clear();
    Ok(())
}

/// Returns the whole profile if it is wanted or has a destination, and those of the isolates that are still alive.
pub(crate) fn stop(id: SessionId, wants_profile: bool) -> Result<(Option<Pending>, Options, Vec<Delivery>)> {
    if locked::are_abandoned() {
        return Err(Error::new(
            ErrorKind::Refused,
            "the process is already ending; stop the session before it exits",
        ));
    }
    let mut state = state();
    let isolates = state.isolates.clone();
    let session = state.session(id)?;
    let options = session.options.clone();
    let whole = (wants_profile || options.destination.is_some()).then(|| session.pipeline.store.snapshot());
    let deliveries = session.remove_isolates(&isolates);
    remove(state, id);
    Ok((whole, options, deliveries))
}

/// Has the calling thread sampled from now on, and not only from the next scan for threads.
#[cold]
pub(crate) fn register_thread() {
    if tickscope_probe::is_sampling()
        && let Some(driver) = &mut state().driver
    {
        // A refusal is counted in the profile.
        let _ = driver.engine.add_this_thread();
    }
}

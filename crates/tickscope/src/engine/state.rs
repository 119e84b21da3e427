//! The state behind the library's one lock, and keeping the engine as the sessions need it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use tickscope_collector::Driver;
use tickscope_collector::inside::{EmbeddedEngine, EmbeddedSettings, Refusal};
use tickscope_os::{self as os, ProfilerThread, ThreadList};
use tickscope_probe::{heap, sys};
use tickscope_recorder::{Subscriber, Update, lock};
use tickscope_wire::Counter;

use super::subscribers::{LivingIsolate, SessionState, Subscribers};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::IsolateId;
use crate::locked::{self, Locked};
use crate::registry;

/// A program can pause and resume around each request, and stopping the timers each time would cost more than it saves.
const IDLE_BEFORE_STOPPING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionId {
    pub(super) pid: u32,
    pub(super) number: u64,
}

#[derive(Default)]
pub(super) struct State {
    /// It is made for the first session, and outlives them all.
    pub threads: Option<Arc<Mutex<ThreadList>>>,
    /// `None` while no session needs samples.
    pub driver: Option<Driver<EmbeddedEngine>>,
    pub subscribers: Subscribers,
    pub collector_thread: Option<ProfilerThread>,
    /// The CPU time of our own threads so far, which is no part of the program's.
    pub own_cpu_ns: u64,
    /// The program's CPU time when the sessions were last told of it.
    counted_cpu_ns: u64,
    all_paused_since: Option<Instant>,
    /// The interval at which allocations are being sampled, or zero.
    pub heap_interval: u64,
    pub sessions_started: u64,
    pub isolates: BTreeMap<IsolateId, LivingIsolate>,
    pub isolates_made: u64,
}

pub(super) struct Shared {
    pid: u32,
    pub state: Mutex<State>,
    /// The collector thread waits on it between steps.
    pub changed: Condvar,
}

/// A forked child leaves its parent's state alone, and makes its own: another thread may have held the lock.
pub(super) fn shared() -> &'static Shared {
    static CURRENT: AtomicPtr<Shared> = AtomicPtr::new(std::ptr::null_mut());
    let pid = sys::pid();
    loop {
        let current = CURRENT.load(Acquire);
        // SAFETY: it is null or a box that is never freed.
        if let Some(shared) = unsafe { current.as_ref() }
            && shared.pid == pid
        {
            return shared;
        }
        locked::ENGINE_LOCK.watch(|| locked::is_held(&shared().state));
        let new = Box::new(Shared { pid, state: Mutex::default(), changed: Condvar::new() });
        let _ = CURRENT.compare_exchange(current, Box::into_raw(new), AcqRel, Acquire);
    }
}

pub(super) fn state() -> Locked<'static, State> {
    Locked::new(&shared().state)
}

impl State {
    /// Brings every session up to this moment.
    pub fn catch_up(&mut self) {
        if let Some(driver) = &mut self.driver {
            driver.engine.catch_up(&mut self.subscribers);
        }
        let cpu_ns = os::process_cpu_ns(sys::pid()).unwrap_or(0).saturating_sub(self.own_cpu_ns);
        let used_ns = cpu_ns.saturating_sub(self.counted_cpu_ns);
        self.counted_cpu_ns += used_ns;
        self.subscribers.accept(self.subscribers.process, &Update::Count(Counter::ProcessCpuNs, used_ns));
    }

    /// The session, brought up to this moment.
    pub fn session(&mut self, id: SessionId) -> Result<&mut SessionState> {
        if id.pid != sys::pid() {
            return Err(Error::new(
                ErrorKind::Forked,
                "the session belongs to the parent process; start another in the child",
            ));
        }
        self.catch_up();
        self.subscribers.sessions.get_mut(&id.number).ok_or_else(|| Error::invalid("the session has ended"))
    }

    /// Keeps a thread of our own from being sampled.
    pub fn ignore_thread(&mut self, tid: u32) {
        if let Some(threads) = &self.threads {
            lock(threads).ignore(tid);
        }
        // A scan may have found the thread first.
        if let Some(driver) = &mut self.driver {
            driver.engine.stop_interrupting(tid);
        }
    }

    /// Call it when a session has been added, removed, paused or resumed.
    pub fn note_change(&mut self) {
        if self.subscribers.sessions.values().all(SessionState::is_paused) {
            self.all_paused_since.get_or_insert_with(Instant::now);
        } else {
            self.all_paused_since = None;
        }
        super::exit::note_sessions(self);
        shared().changed.notify_all();
    }

    /// Starts, changes or stops sampling, as the sessions need.
    pub fn reconfigure(&mut self) -> Result<()> {
        let starts = self.subscribers.sessions.values().map(|session| &session.start);
        let wanted = starts
            .filter(|start| start.samples_heap())
            .map(|start| (start.heap_interval, start.heap_blocks))
            .min();
        // Allocations need the engine's rings, so sampling them starts after the engine and stops before it.
        if wanted.is_some() {
            self.reconfigure_engine()?;
        }
        let (interval, blocks) = wanted.unwrap_or_default();
        if interval != self.heap_interval {
            if self.heap_interval == 0 {
                heap::open_private(blocks).map_err(|error| Error::refused("map memory", error))?;
            }
            heap::set_interval(interval, interval);
            self.heap_interval = interval;
        }
        self.reconfigure_engine()
    }

    /// Paused sessions count until they have all been paused for a while.
    fn wanted_settings(&self) -> Option<EmbeddedSettings> {
        let is_idle = self.all_paused_since.is_some_and(|since| since.elapsed() >= IDLE_BEFORE_STOPPING);
        if is_idle && self.heap_interval == 0 {
            return None;
        }
        self.subscribers.sessions.values().map(SessionState::engine_settings).reduce(EmbeddedSettings::merge)
    }

    fn reconfigure_engine(&mut self) -> Result<()> {
        let wanted = self.wanted_settings();
        if wanted == self.driver.as_ref().map(|driver| driver.engine.settings) {
            return Ok(());
        }
        if let Some(driver) = self.driver.take() {
            driver.stop(&mut self.subscribers);
        }
        let started = wanted.map_or(Ok(()), |settings| self.start_engine(settings));
        if self.driver.is_none() {
            // No collector is left that retired code would have to be kept for.
            registry::catalog().needed_from = None;
        }
        started
    }

    fn start_engine(&mut self, settings: EmbeddedSettings) -> Result<()> {
        let Some(threads) = self.threads.clone() else { return Ok(()) };
        let mut engine = EmbeddedEngine::start(
            settings,
            self.subscribers.process,
            threads,
            Arc::clone(&registry::CATALOG),
        )
        .map_err(|Refusal { action, error }| Error::refused(action, error))?;
        for key in self.subscribers.history.thread_keys() {
            engine.await_end(key);
        }
        for session in self.subscribers.sessions.values_mut() {
            session.pipeline.filter.shared_engine_period_ns = Some(settings.period_ns);
        }
        self.driver = Some(Driver::new(engine));
        Ok(())
    }
}

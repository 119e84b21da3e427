//! The engine of the library, which samples the process that it is in.
//!
//! The library hooks nothing, so the engine has to look for new threads. It serves one combination of settings, and is
//! replaced when the sessions need another.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickscope_os::{PerfOpener, ThreadList};
use tickscope_probe::{HAS_TIMERS, Sink, link, signal, sys};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{PeriodicTimer, ProcessId, Subscriber, lock};
use tickscope_wire::Settings;
use tickscope_wire::event::ThreadKey;

use super::OwnSleepers;
use super::intake::{Intake, Target};
use super::thread_search::{Scanning, ThreadSearch};
use crate::driver::Engine;

/// The `si_fd` that marks our perf signals. It is out of the program's way, and differs from `tickscope record`'s.
const PERF_DESCRIPTOR: i32 = 733;

/// What a session needs of the engine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct EmbeddedSettings {
    pub samples_time: bool,
    pub period_ns: u64,
    pub depth: u32,
    pub perf: bool,
    pub interrupter: bool,
    pub wall_clock: bool,
    pub isolates_only: bool,
}

impl EmbeddedSettings {
    /// The settings that serve both sessions.
    pub fn merge(self, other: Self) -> Self {
        let interrupter = self.interrupter || other.interrupter;
        Self {
            samples_time: self.samples_time || other.samples_time,
            period_ns: self.period_ns.min(other.period_ns),
            depth: self.depth.max(other.depth),
            perf: (self.perf || other.perf) && !interrupter,
            interrupter,
            wall_clock: self.wall_clock || other.wall_clock,
            isolates_only: self.isolates_only && other.isolates_only,
        }
    }
}

/// Something that the system would not let the engine do.
pub struct Refusal {
    /// It completes "cannot ...".
    pub action: &'static str,
    pub error: io::Error,
}

fn refused<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Refusal {
    move |error| Refusal { action, error: error.into() }
}

pub struct EmbeddedEngine {
    pub settings: EmbeddedSettings,
    sink: Sink,
    intake: Intake,
    target: Target,
    sleepers: Option<OwnSleepers>,
    search: ThreadSearch,
    revival_timer: PeriodicTimer,
}

impl EmbeddedEngine {
    pub fn start(
        settings: EmbeddedSettings,
        id: ProcessId,
        threads: Arc<Mutex<ThreadList>>,
        catalog: Arc<Mutex<Catalog>>,
    ) -> Result<Self, Refusal> {
        let perf = settings.perf.then(|| PerfOpener::new(PERF_DESCRIPTOR));
        let perf = perf.transpose().map_err(refused("open a descriptor"))?;
        // Two of one signal merge, so under `tickscope record` ours must not keep step with the agent's.
        let skew_ns = if link::agent().is_some() { settings.period_ns / 37 } else { 0 };
        let probe_settings = Settings {
            period_ns: settings.period_ns - skew_ns,
            depth: settings.depth,
            lanes: Settings::lanes_for(std::thread::available_parallelism().map_or(1, usize::from)),
            signal: signal::number(),
            perf: settings.perf,
            // A late signal from the last engine must still be known for ours.
            perf_fd: perf.as_ref().map_or(tickscope_probe::perf_fd(), PerfOpener::number),
            interrupter: settings.interrupter,
            isolates_only: settings.isolates_only,
            samples_time: settings.samples_time,
            // The table of blocks outlives the engine, and is the library's to set up.
            heap_interval: 0,
            heap_interval_grows: false,
            heap_blocks: 0,
        };
        let mut sleepers = None;
        if settings.wall_clock && HAS_TIMERS {
            let started = OwnSleepers::new(probe_settings.period_ns, settings.depth)
                .ok_or_else(io::Error::last_os_error);
            sleepers = Some(started.map_err(refused("map memory for sleeping threads"))?);
        }
        let sink = Sink::private(probe_settings).map_err(refused("map memory"))?;
        sink.activate();
        let mut intake = Intake::new(probe_settings, settings.wall_clock, perf);
        let target = intake.new_target(id, sys::pid(), sys::pid(), probe_settings.signal, catalog);
        let mut engine = Self {
            settings,
            sink,
            intake,
            target,
            sleepers,
            search: ThreadSearch::new(threads),
            revival_timer: PeriodicTimer::every_ms(250),
        };
        if settings.samples_time
            && let Err(refusal) = engine
                .add_this_thread()
                .and_then(|()| engine.search.scan().map_err(refused("list the threads")))
        {
            lock(&engine.search.threads).disarm_all();
            return Err(refusal);
        }
        engine.note_threads();
        Ok(engine)
    }

    pub fn add_this_thread(&mut self) -> Result<(), Refusal> {
        let mut threads = lock(&self.search.threads);
        let added = threads.add_this_thread();
        if let Some((key, value)) = threads.thread(sys::tid()) {
            self.intake.watch(&mut self.target, key, value);
            if let Some(sleepers) = &mut self.sleepers {
                sleepers.add_thread(key.tid);
            }
        }
        added.map_err(refused("make a CPU timer"))
    }

    pub fn stop_interrupting(&mut self, tid: u32) {
        self.target.interrupter.forget(tid);
    }

    /// Has a sweep tell of the end of a thread that announced itself to an earlier engine.
    pub fn await_end(&mut self, key: ThreadKey) {
        self.target.threads.add(key, false);
    }

    /// Hands over everything up to this moment, also what is otherwise put off.
    pub fn catch_up(&mut self, subscriber: &mut dyn Subscriber) {
        self.target.audit.hurry();
        self.intake.drain(&mut self.target, self.sink.arena(), subscriber);
        self.read_sleepers(true, subscriber);
        self.target.flush_sleepers(subscriber);
    }

    fn read_sleepers(&mut self, is_urgent: bool, subscriber: &mut dyn Subscriber) {
        if let Some(arena) = self.sleepers.as_mut().and_then(|sleepers| sleepers.poll(is_urgent)) {
            self.intake.drain_sleepers(&mut self.target, arena, subscriber);
        }
    }

    /// Tells the rest of the engine of the threads that scans have found.
    fn note_threads(&mut self) {
        if !std::mem::take(&mut self.search.has_scanned) {
            return;
        }
        let threads = lock(&self.search.threads);
        for (key, value) in threads.threads() {
            self.intake.watch(&mut self.target, key, value);
        }
        if let Some(sleepers) = &mut self.sleepers {
            let mut tids = Vec::from_iter(threads.threads().map(|(key, _)| key.tid));
            tids.sort_unstable();
            sleepers.set_threads(&tids);
        }
    }
}

impl Engine for EmbeddedEngine {
    type Error = Infallible;

    const SWEEP_INTERVAL_MS: u64 = 250;

    fn poll(&mut self, subscriber: &mut dyn Subscriber) -> Result<(), Infallible> {
        if self.search.is_due() {
            // What fails here is tried at the next scan.
            let _ = self.search.scan();
        }
        // The program may have put a handler of its own in our place.
        if self.search.has_scanned && self.settings.samples_time {
            let _ = tickscope_os::claim_signal();
        }
        self.note_threads();
        let scanning = &mut Scanning { search: &mut self.search, subscriber };
        self.intake.drain(&mut self.target, self.sink.arena(), scanning);
        self.read_sleepers(false, subscriber);
        if self.revival_timer.is_due() {
            lock(&self.search.threads).revive_silent_timers();
        }
        self.intake.end_poll([&mut self.target].into_iter(), subscriber);
        Ok(())
    }

    fn next_poll(&self) -> Option<Duration> {
        Some(
            self.intake
                .wait()
                .min(self.sleepers.as_ref().map_or(Duration::MAX, OwnSleepers::wait))
                .min(self.search.interval),
        )
    }

    fn sweep(&mut self, subscriber: &mut dyn Subscriber) {
        self.intake.sweep(&mut self.target, self.sink.arena(), subscriber);
    }

    fn stop(&mut self, subscriber: &mut dyn Subscriber) {
        lock(&self.search.threads).disarm_all();
        self.target.threads.clear();
        self.sink.arena().close();
        self.sink.retire();
        self.catch_up(subscriber);
        // With no threads left to find, this tells of those whose end the last sweep has put off.
        self.sweep(subscriber);
    }
}

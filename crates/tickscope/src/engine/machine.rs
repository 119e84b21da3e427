//! The sink, timers and events that serve one combination of settings.

use std::sync::Arc;
use std::time::Duration;

use tickscope_collector::{Intake, PeriodicTimer, Target};
use tickscope_os::{PerfOpener, ThreadList};
use tickscope_probe::{Sink, link, signal, sys};
use tickscope_wire::Settings;

use super::Subscribers;
use crate::error::{Error, Result};
use crate::runtime::registry::CATALOG;

/// The `si_fd` that marks our perf signals. It is out of the program's way, and differs from `tickscope record`'s.
const PERF_DESCRIPTOR: i32 = 733;
const SCAN_EVERY: Duration = Duration::from_millis(20);

/// What a session needs of the machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Demand {
    pub samples_time: bool,
    pub period_ns: u64,
    pub depth: u32,
    pub perf: bool,
    pub interrupter: bool,
    pub wall_clock: bool,
    pub isolates_only: bool,
}

impl Demand {
    /// What serves both.
    pub fn and(self, other: Self) -> Self {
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

pub(super) struct Machine {
    demand: Demand,
    sink: Sink,
    intake: Intake,
    pub target: Target,
    next_scan_ns: u64,
    /// For when a new thread is known of.
    earliest_scan_ns: u64,
    last_scan_took_ns: u64,
    sweeping: PeriodicTimer,
    /// A session that is resumed for each brief request has machines that never last until a sweep is due.
    has_looked: bool,
}

impl Machine {
    pub fn start(demand: Demand, thread_list: &mut ThreadList) -> Result<Self> {
        let perf = demand.perf.then(|| PerfOpener::new(PERF_DESCRIPTOR)).transpose();
        let perf = perf.map_err(|error| Error::refused("open a descriptor", error))?;
        let settings = Settings {
            // Two of one signal merge, so under `tickscope record` ours must not keep step with the agent's.
            period_ns: demand.period_ns - link::agent().map_or(0, |_| demand.period_ns / 37),
            depth: demand.depth,
            lanes: Settings::lanes_for(std::thread::available_parallelism().map_or(1, usize::from)),
            signal: signal::number(),
            perf: demand.perf,
            // A late signal from the last machine must still be known for ours.
            perf_fd: perf.as_ref().map_or(tickscope_probe::perf_fd(), PerfOpener::number),
            interrupter: demand.interrupter,
            isolates_only: demand.isolates_only,
            samples_time: demand.samples_time,
            // The table of blocks outlives the machine, and is the engine's to set up.
            heap_interval: 0,
            heap_blocks: 0,
        };
        let sink = Sink::private(settings).map_err(|error| Error::refused("map memory", error))?;
        sink.activate();
        let mut intake = Intake::new(settings, demand.wall_clock, perf);
        let target = intake.new_target(sys::pid(), sys::pid(), settings.signal, Arc::clone(&CATALOG));
        let mut machine = Self {
            demand,
            sink,
            intake,
            target,
            next_scan_ns: 0,
            earliest_scan_ns: 0,
            last_scan_took_ns: 0,
            sweeping: PeriodicTimer::every_ms(250),
            has_looked: false,
        };
        if !demand.samples_time {
            return Ok(machine);
        }
        let armed = thread_list.add_this_thread().map_err(|error| Error::refused("make a CPU timer", error));
        armed.and_then(|()| machine.scan(thread_list)).inspect_err(|_| thread_list.disarm_all())?;
        Ok(machine)
    }

    pub fn demand(&self) -> Demand {
        self.demand
    }

    pub fn stop(mut self, thread_list: &mut ThreadList, audience: &mut Subscribers) {
        thread_list.disarm_all();
        self.target.release_threads();
        self.sink.arena().close();
        self.sink.retire();
        self.catch_up(audience);
    }

    pub fn add_this_thread(&mut self, thread_list: &mut ThreadList) {
        // A refusal is counted in the profile.
        let _ = thread_list.add_this_thread();
        thread_list
            .thread(sys::tid())
            .into_iter()
            .for_each(|(key, value)| self.intake.watch(&mut self.target, key, value));
    }

    fn scan(&mut self, thread_list: &mut ThreadList) -> Result<()> {
        let began = sys::now_ns();
        let scanned = thread_list.scan().map_err(|error| Error::refused("list the threads", error));
        thread_list.threads().for_each(|(key, value)| self.intake.watch(&mut self.target, key, value));
        // With thousands of threads, looking for more still takes no more than a fiftieth of a core.
        // One slow scan says little: the first lists all threads, and any can be preempted.
        let took = sys::now_ns() - began;
        self.earliest_scan_ns = began + 50 * took.min(std::mem::replace(&mut self.last_scan_took_ns, took));
        self.next_scan_ns = self.earliest_scan_ns.max(began + SCAN_EVERY.as_nanos() as u64);
        scanned
    }

    fn empty(&mut self, audience: &mut Subscribers) {
        self.intake.empty(&mut self.target, self.sink.arena(), |update| audience.accept(&update));
    }

    pub fn catch_up(&mut self, audience: &mut Subscribers) {
        self.target.hurry();
        self.empty(audience);
        self.target.settle(|update| audience.accept(&update));
    }

    /// Does what is due, and returns how long to wait before the next look.
    pub fn look(&mut self, thread_list: &mut ThreadList, audience: &mut Subscribers) -> Duration {
        if sys::now_ns() >= if thread_list.has_news() { self.earliest_scan_ns } else { self.next_scan_ns } {
            let _ = (self.demand.samples_time.then(super::claim_signal), self.scan(thread_list));
        }
        let (is_due, has_looked) = (self.sweeping.is_due(), std::mem::replace(&mut self.has_looked, true));
        let ended = (is_due || !has_looked).then(|| self.target.sweep());
        self.empty(audience);
        if is_due {
            thread_list.revive_silent_timers();
        }
        if let Some(ended) = ended {
            ended.iter().for_each(|key| audience.history.forget_thread(key));
            audience.sessions.values_mut().for_each(|session| session.forget_threads(&ended));
        }
        self.intake.end_look(|now_ns| self.target.interrupt(now_ns, |update| audience.accept(&update)));
        self.intake.wait().min(SCAN_EVERY)
    }
}

//! Attending to a profiled process: emptying its rings, giving its threads perf events, and interrupting them.
//!
//! Internal to Tickscope, with no stable API. `tickscope record` and the library each drive this with their own loop.

#![forbid(unsafe_code)]

mod blocks;
mod code_logs;
mod interrupter;
mod pace;

use std::fs::File;
use std::mem::take;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tickscope_os::files::read_at;
use tickscope_os::{PerfOpener, PerfPool};
use tickscope_probe::{heap, signal, sys};
use tickscope_recorder::catalog::{self, Catalog};
use tickscope_recorder::{Drain, Fact, Update};
use tickscope_symbols::Locator;
use tickscope_wire::event::ThreadKey;
use tickscope_wire::runtimes::SwitchedOn;
use tickscope_wire::{Arena, Settings};

use self::blocks::Audit;
use self::code_logs::CodeLogs;
use self::interrupter::{Interrupter, Rounds};
use self::pace::Pace;
pub use self::pace::PeriodicTimer;

/// A handler that is preempted can publish its sample this long after it was taken.
const SAMPLE_DELAY_NS: u64 = 100_000_000;

/// What serves all targets.
pub struct Intake {
    pub settings: Settings,
    wall_clock: bool,
    perf: Option<PerfOpener>,
    locator: Locator,
    buffer: Vec<u64>,
    pace: Pace,
    rounds: Rounds,
    // Since the pace was last adjusted.
    met_something_new: bool,
    fullest: f64,
}

pub struct Target {
    pid: u32,
    pub catalog: Arc<Mutex<Catalog>>,
    drain: Drain,
    threads: PerfPool,
    interrupter: Interrupter,
    audit: Audit,
    is_closed: bool,
    /// These two are only for another process.
    code_logs: Option<CodeLogs>,
    memory: OnceLock<Option<Arc<File>>>,
}

impl Intake {
    pub fn new(settings: Settings, wall_clock: bool, perf: Option<PerfOpener>) -> Self {
        let (locator, buffer, pace) = (Locator::default(), Vec::new(), Pace::default());
        let rounds = Rounds::new(settings.period_ns, sys::now_ns());
        Self {
            settings,
            wall_clock,
            perf,
            locator,
            buffer,
            pace,
            rounds,
            met_something_new: false,
            fullest: 0.0,
        }
    }

    /// `own_pid` is what the process takes its id to be.
    pub fn new_target(
        &mut self,
        pid: u32,
        own_pid: u32,
        signal: i32,
        catalog: Arc<Mutex<Catalog>>,
    ) -> Target {
        self.met_something_new = true;
        let interrupter = Interrupter::new(pid, signal, self.wall_clock);
        Target {
            pid,
            catalog,
            drain: Drain::default(),
            threads: PerfPool::new(pid, own_pid, signal),
            interrupter,
            audit: Audit::default(),
            is_closed: false,
            code_logs: None,
            memory: OnceLock::new(),
        }
    }

    /// Hands over what the target has written. Once its arena is closed, no thread is signalled.
    pub fn empty(&mut self, target: &mut Target, arena: Arena<'_>, mut accept: impl FnMut(Update<'_>)) {
        let (
            Target { pid, catalog, drain, threads, interrupter, audit, code_logs, memory, is_closed },
            began,
        ) = (target, sys::now_ns());
        if let Some(logs) = code_logs {
            let mut count = |counter, amount| accept(Update::Count(counter, amount));
            self.met_something_new |=
                logs.poll(arena, &mut catalog::lock(catalog), || open_memory(memory, *pid), &mut count);
        }
        // A program that profiles itself keeps its table apart.
        let blocks = arena.blocks().or(heap::blocks());
        blocks.into_iter().for_each(|blocks| audit.take_counts(blocks, &mut accept));
        let fullest = drain.drain(arena, &mut self.buffer, catalog, began, |mut update| {
            audit.note(&update);
            match &mut update {
                &mut Update::Fact(Fact::Thread { key, wants_timer, .. }) => {
                    self.met_something_new |= wants_timer;
                    let tid = threads.add(key, wants_timer);
                    if self.settings.interrupter && wants_timer {
                        interrupter.watch(key, tid, signal::FROM_COLLECTOR, self.rounds.last_ns());
                    }
                }
                &mut Update::TimerChoice(choice) => {
                    return threads.choose(choice, |counter| accept(Update::Count(counter, 1)));
                }
                Update::Fact(Fact::Load(load, file)) => *file = self.locator.locate(load, *pid),
                Update::Sample(tick, frames, uses) if self.settings.interrupter => {
                    return interrupter
                        .weigh(tick, frames, uses)
                        .into_iter()
                        .for_each(|tick| accept(Update::Sample(tick, frames, uses)));
                }
                _ => {}
            }
            accept(update);
        });
        blocks.into_iter().for_each(|blocks| audit.run_if_due(blocks, arena.is_closed(), &mut accept));
        if arena.is_closed() {
            // The process itself may have closed it, and given its signal back to the program.
            threads.clear();
        }
        *is_closed = arena.is_closed();
        let opener = self.perf.as_mut().filter(|_| !*is_closed);
        threads.open_due(opener, self.settings.period_ns, |counter| accept(Update::Count(counter, 1)));
        catalog::lock(catalog).needed_from = Some(began.saturating_sub(SAMPLE_DELAY_NS));
        self.fullest = self.fullest.max(fullest);
    }

    /// Has the interrupter sample a thread that it would not otherwise hear of. Its signals will carry `value`.
    pub fn watch(&mut self, target: &mut Target, key: ThreadKey, value: u64) {
        if self.settings.interrupter {
            target.interrupter.watch(key, key.tid, value, self.rounds.last_ns());
        }
    }

    /// Ends a look at all the targets. It calls `interrupt_all`, with the time, if a round is due.
    pub fn end_look(&mut self, interrupt_all: impl FnOnce(u64)) {
        self.pace.adjust(take(&mut self.met_something_new), take(&mut self.fullest));
        if self.settings.interrupter {
            self.rounds.run_if_due(interrupt_all);
        }
    }

    /// How long to wait before the next look.
    pub fn wait(&self) -> Duration {
        self.pace.wait().min(if self.settings.interrupter { self.rounds.wait() } else { Duration::MAX })
    }
}

fn open_memory(memory: &OnceLock<Option<Arc<File>>>, pid: u32) -> Option<Arc<File>> {
    memory.get_or_init(|| File::open(format!("/proc/{pid}/mem")).ok().map(Arc::new)).clone()
}

impl Target {
    /// Also reads the process's perf map and jitdump. `began_ns` is when it started to run its program,
    /// and `earlier` is the same process before that.
    pub fn with_code_logs(self, own_pid: u32, began_ns: u64, earlier: Option<Self>) -> Self {
        Self {
            code_logs: Some(CodeLogs::new(
                self.pid,
                own_pid,
                began_ns,
                earlier.and_then(|earlier| earlier.code_logs),
            )),
            ..self
        }
    }

    pub fn switched_on(&self) -> SwitchedOn {
        self.code_logs.as_ref().map(|logs| logs.switched_on).unwrap_or_default()
    }

    /// Whether the process has exited or run another program, even if nobody has waited for it. `None` if we may not look.
    pub fn has_lost_its_memory(&self) -> Option<bool> {
        // Address zero gives an error for as long as there is any memory, and after that nothing.
        Some(matches!(read_at(&*open_memory(&self.memory, self.pid)?, &mut [0], 0), Ok(0)))
    }

    pub fn interrupt(&mut self, now_ns: u64, mut accept: impl FnMut(Update<'_>)) {
        if !self.is_closed {
            self.interrupter.round(now_ns, &mut accept);
        }
    }

    pub fn stop_interrupting(&mut self, tid: u32) {
        self.interrupter.forget(tid);
    }

    /// Makes the next look audit the live blocks at once, if it has reason to.
    pub fn hurry(&mut self) {
        self.audit.hurry();
    }

    /// Hands over the time of sleeping threads, which is otherwise gathered for a while first.
    pub fn settle(&mut self, mut accept: impl FnMut(Update<'_>)) {
        self.interrupter.settle(&mut accept);
    }

    /// Has a sweep tell of the end of a thread that announced itself to an earlier target.
    pub fn await_end(&mut self, key: ThreadKey) {
        self.threads.add(key, false);
    }

    /// Lets go of the threads that have ended, and returns them. Their last samples may still be in the rings.
    pub fn sweep(&mut self) -> Vec<ThreadKey> {
        self.threads.sweep()
    }

    /// Ends the perf events.
    pub fn release_threads(&mut self) {
        self.threads.clear();
    }
}

//! The engine for processes that host the agent. The agent in each connects to our socket and hands over its arena.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickscope_format::records;
use tickscope_os::process::Process;
use tickscope_os::{Arrival, Listener, PerfOpener, RemoteArena, process_cpu_ns, sleep_precisely};
use tickscope_probe::{signal, sys};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{PeriodicTimer, ProcessId, Subscriber, Update, lock};
use tickscope_wire::dart::DartLog;
use tickscope_wire::{Counter, Hello, Obstacle, Settings};

use super::go_children::{GoChildren, LOOK_INTERVAL};
use super::memory::{MemoryReader, Watch};
use super::outside::Joined;
use crate::driver::Engine;
use crate::inside::arena_reader::padded_name;
use crate::inside::code_logs::CodeLogs;
use crate::inside::gdb_jit::{self, Descriptors};
use crate::inside::intake::{Intake, Target};
use crate::inside::interpreters::ProcessInterpreters;

pub struct PreloadedEngine {
    intake: Intake,
    listener: Listener,
    /// By pid.
    processes: BTreeMap<u32, Profiled>,
    /// The CPU time of the processes that are gone, as last seen.
    ended_cpu_ns: u64,
    zombie_timer: PeriodicTimer,
    go_children: GoChildren,
    /// The process whose exit ends the recording. Its live blocks are what the program left, and stay in the profile.
    pub exited_program: Option<u32>,
    /// Whether to look for interpreters in the files that processes load.
    pub reads_interpreters: bool,
    pub memory: Option<MemoryReader>,
    /// The programs that cannot host the agent, until the caller takes them.
    pub(super) unhosted: Vec<Unhosted>,
    /// The processes that have said hello, until the caller takes them.
    pub(super) arrived: Vec<(u32, Hello)>,
    pub(super) outcome: Outcome,
}

pub struct Unhosted {
    /// The process that runs the program, or is about to start it.
    pub pid: u32,
    pub name: String,
    pub obstacle: Obstacle,
    /// Whether the process runs the program already.
    pub has_started: bool,
}

/// What the summary tells of a run, beyond what is in the recording.
#[derive(Default)]
pub struct Outcome {
    /// How many processes handed over their arenas.
    pub reached: u64,
    /// How many of them were still running when the engine stopped.
    pub running: u64,
    /// Some program could not host the agent, and the recording says why.
    pub met_obstacle: bool,
    /// Whether the agent gave Dart its option.
    pub has_set_dart_option: bool,
}

struct Profiled {
    pid: u32,
    own_pid: u32,
    began_ns: u64,
    has_go: bool,
    arena: RemoteArena,
    /// The sampler's arena, with wall time.
    sleepers: Option<RemoteArena>,
    /// A sweep has found it gone, and has left the sampler time to finish.
    is_spared: bool,
    target: Target,
    watch: Watch,
    /// As of the last sweep.
    cpu_ns: u64,
    /// When the process was last known to have its memory.
    seen_ns: u64,
}

impl Profiled {
    fn drain(&mut self, intake: &mut Intake, subscriber: &mut dyn Subscriber) {
        // Only the heap's peak needs to know when a process ends.
        if intake.settings.heap_interval != 0 && self.has_memory() {
            self.seen_ns = sys::now_ns();
        }
        intake.drain(&mut self.target, self.arena.view(), subscriber);
        if let Some(sleepers) = &self.sleepers {
            intake.drain_sleepers(&mut self.target, sleepers.view(), subscriber);
        }
    }

    fn has_memory(&self) -> bool {
        match self.target.memory() {
            Some(memory) => !memory.is_gone(),
            None => Process::new(self.pid).is_running(),
        }
    }

    fn current_cpu_ns(&self) -> u64 {
        process_cpu_ns(self.pid).unwrap_or(self.cpu_ns)
    }
}

impl PreloadedEngine {
    pub fn new(listener: Listener, settings: Settings, wall_clock: bool, perf: Option<PerfOpener>) -> Self {
        if settings.interrupter {
            sleep_precisely();
        }
        let mut intake = Intake::new(settings, wall_clock, perf);
        // An allocation waits for room in the rings.
        intake.may_rest = settings.heap_interval == 0;
        Self {
            intake,
            listener,
            processes: BTreeMap::new(),
            ended_cpu_ns: 0,
            zombie_timer: PeriodicTimer::every_ms(1000),
            go_children: GoChildren::default(),
            exited_program: None,
            reads_interpreters: false,
            memory: None,
            unhosted: Vec::new(),
            arrived: Vec::new(),
            outcome: Outcome::default(),
        }
    }

    pub(super) fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    /// The wait for the next poll has to end when one of these can be read.
    pub fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        if self.intake.pace.is_resting() { self.listener.sockets().collect() } else { Vec::new() }
    }

    fn admit_arrivals(&mut self, subscriber: &mut dyn Subscriber) {
        if !self.listener.has_callers() {
            return;
        }
        self.intake.pace.stay_alert();
        for Arrival { pid, hello, arena } in self.listener.arrivals() {
            self.go_children.note_agent(pid);
            if let Some(obstacle) = hello.obstacle {
                let has_started = obstacle.is_found_inside();
                self.unhosted.push(Unhosted { pid, name: padded_name(&hello.name), obstacle, has_started });
                // The sender is about to start that program, and may live on as it is.
                if !has_started {
                    continue;
                }
            }
            // After an `exec` the CPU clock runs on, so what it showed for the last program is not added.
            let before_exec = self.processes.remove(&pid);
            let earlier_logs =
                before_exec.and_then(|process| self.retire(process, Some(hello.time_ns), subscriber));
            if let Some(arena) = arena {
                self.admit(pid, &hello, arena, earlier_logs, subscriber);
            } else if hello.obstacle.is_none() {
                subscriber.accept(ProcessId::NONE, &Update::Count(Counter::ProcessesUnreached, 1));
            }
        }
    }

    fn admit(
        &mut self,
        pid: u32,
        hello: &Hello,
        arena: RemoteArena,
        earlier_logs: Option<CodeLogs>,
        subscriber: &mut dyn Subscriber,
    ) {
        let id = ProcessId::unused();
        let record = records::Process { pid, time_ns: hello.time_ns, name: padded_name(&hello.name) };
        subscriber.accept(id, &Update::ProcessStarted(record));
        let catalog = self.inherited_catalog(hello, subscriber).unwrap_or_default().for_other_process();
        // Whatever the process says, it must not make us send a signal that kills.
        let signal = if signal::CHOICES.contains(&hello.signal) { hello.signal } else { signal::CHOICES[0] };
        let mut target = self.intake.new_target(id, pid, hello.pid, signal, Arc::new(Mutex::new(catalog)));
        target.code_logs = Some(CodeLogs::new(pid, hello.pid, hello.time_ns, earlier_logs));
        target.descriptors = Some(Descriptors::new(pid));
        target.interpreters = self.reads_interpreters.then(ProcessInterpreters::default);
        let mut watch = Watch::default();
        if let Some(parent) = self.processes.values_mut().find(|process| process.own_pid == hello.forked_from)
        {
            *target.reader.regions() = parent.target.reader.regions().inherited();
            watch.is_forked = true;
        }
        self.processes.insert(
            pid,
            Profiled {
                pid,
                own_pid: hello.pid,
                began_ns: hello.time_ns,
                has_go: hello.has_go,
                arena,
                sleepers: None,
                is_spared: false,
                target,
                watch,
                cpu_ns: 0,
                seen_ns: hello.time_ns,
            },
        );
        self.arrived.push((pid, *hello));
        self.outcome.reached += 1;
    }

    pub(super) fn add_sleepers(&mut self, Joined { pid, began_ns, arena }: Joined) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|process| process.began_ns == began_ns) {
            process.sleepers = Some(arena);
        }
    }

    /// A forked child has its parent's generated code and names.
    fn inherited_catalog(&mut self, hello: &Hello, subscriber: &mut dyn Subscriber) -> Option<Catalog> {
        let parent = self.processes.values_mut().find(|process| process.own_pid == hello.forked_from)?;
        parent.drain(&mut self.intake, subscriber);
        let mut catalog = lock(&parent.target.catalog).as_of(hello.time_ns);
        // The child's agent announces the code in gdb's lists anew.
        gdb_jit::retire(&mut catalog, 0..u64::MAX, hello.time_ns);
        Some(catalog)
    }

    /// Takes the last of a process. `ended_ns` is `None` if it lasted to the end of the recording. Returns its code logs,
    /// which remove the files that we caused when they are dropped.
    fn retire(
        &mut self,
        mut process: Profiled,
        ended_ns: Option<u64>,
        subscriber: &mut dyn Subscriber,
    ) -> Option<CodeLogs> {
        // The last samples can be the first to show that there is a perf map to look for.
        process.drain(&mut self.intake, subscriber);
        process.arena.view().close();
        process.drain(&mut self.intake, subscriber);
        process.target.flush_sleepers(subscriber);
        subscriber.accept(process.target.id, &Update::ProcessEnded(ended_ns));
        let logs = process.target.code_logs?;
        self.outcome.has_set_dart_option |= logs.dart_log == DartLog::Caused;
        Some(logs)
    }
}

impl Engine for PreloadedEngine {
    type Error = Infallible;

    fn poll(&mut self, subscriber: &mut dyn Subscriber) -> Result<(), Infallible> {
        self.admit_arrivals(subscriber);
        for process in self.processes.values_mut() {
            process.drain(&mut self.intake, subscriber);
            if let Some(memory) = &mut self.memory {
                memory.poll(process.pid, &mut process.watch, &mut process.target, subscriber);
            }
        }
        let with_go = self.processes.values().filter(|process| process.has_go);
        self.unhosted.extend(self.go_children.look(&Vec::from_iter(with_go.map(|process| process.pid))));
        self.intake.end_poll(self.processes.values_mut().map(|process| &mut process.target), subscriber);
        Ok(())
    }

    fn next_poll(&self) -> Option<Duration> {
        let has_go = self.processes.values().any(|process| process.has_go);
        Some(if has_go { self.intake.wait().min(LOOK_INTERVAL) } else { self.intake.wait() })
    }

    fn sweep(&mut self, subscriber: &mut dyn Subscriber) {
        let looks_for_zombies = self.zombie_timer.is_due();
        for (pid, mut process) in std::mem::take(&mut self.processes) {
            // A process's clock answers until it is waited for, which may be never.
            let is_zombie = |cpu_ns: u64| {
                looks_for_zombies && cpu_ns == process.cpu_ns && Process::new(pid).is_zombie() == Some(true)
            };
            if let Some(cpu_ns) = process_cpu_ns(pid)
                && !is_zombie(cpu_ns)
            {
                // A thread cannot end without running.
                if std::mem::replace(&mut process.cpu_ns, cpu_ns) != cpu_ns {
                    self.intake.sweep(&mut process.target, process.arena.view(), subscriber);
                }
                self.processes.insert(pid, process);
            } else if process.sleepers.as_ref().is_some_and(|sleepers| !sleepers.view().is_closed())
                && !std::mem::replace(&mut process.is_spared, true)
            {
                self.processes.insert(pid, process);
            } else {
                self.ended_cpu_ns += process.cpu_ns;
                let ended_ns = (self.exited_program != Some(pid)).then_some(process.seen_ns);
                self.retire(process, ended_ns, subscriber);
            }
        }
    }

    fn stop(&mut self, subscriber: &mut dyn Subscriber) {
        self.admit_arrivals(subscriber);
        for process in self.processes.values_mut() {
            process.is_spared = true;
        }
        self.sweep(subscriber);
        for (pid, process) in std::mem::take(&mut self.processes) {
            let is_running = Process::new(pid).is_running();
            self.outcome.running += u64::from(is_running);
            self.ended_cpu_ns += process.current_cpu_ns();
            let ended_ns = (!is_running).then_some(process.seen_ns);
            self.retire(process, ended_ns, subscriber);
        }
    }

    /// The clocks are read anew, because a piece of the recording can be shorter than the time between sweeps.
    fn cpu_ns(&self) -> u64 {
        self.ended_cpu_ns + self.processes.values().map(Profiled::current_cpu_ns).sum::<u64>()
    }
}

//! Following the profiled processes, and moving what they write into the recording.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tickscope_analysis::model::Stage;
use tickscope_collector::{Intake, PeriodicTimer, Target};
use tickscope_format::records;
use tickscope_os::{Arrival, Listener, RemoteArena, process_cpu_ns, sleep_precisely};
use tickscope_probe::{signal, sys};
use tickscope_recorder::catalog::{self, Catalog};
use tickscope_recorder::{ProcessId, padded_name};
use tickscope_wire::runtimes::Runtime;
use tickscope_wire::{Counter, Hello, Obstacle};

use super::child::Usage;
use super::outlets::Outlets;
use super::rotation::Rotation;

pub struct Collector {
    output: Outlets,
    intake: Intake,
    listener: Listener,
    runtimes: BTreeSet<Met>,
    /// By process id.
    processes: BTreeMap<u32, Process>,
    reached: u64,
    met_obstacle: bool,
    /// The CPU time of the processes that are gone, as last seen.
    departed_cpu_ns: u64,
    sweeping: PeriodicTimer,
    finding_zombies: PeriodicTimer,
    /// This bounds what is lost if we are killed.
    flushing: PeriodicTimer,
    counting: PeriodicTimer,
}

struct Process {
    id: ProcessId,
    pid: u32,
    own_pid: u32,
    arena: RemoteArena,
    target: Target,
    cpu_ns: u64,
    /// When it was last known to have its memory.
    seen_ns: u64,
}

pub struct Outcome {
    /// With the place where the recording was written again, if the program had deleted it.
    pub written: io::Result<Option<PathBuf>>,
    /// How many processes handed over their memory, and how many of them are still running.
    pub reached: u64,
    pub running: u64,
    /// Some program could not host the agent, and the recording says why.
    pub met_obstacle: bool,
    pub stages: Vec<Stage>,
    /// Those in which the agent switched something on.
    pub runtimes: BTreeSet<Met>,
    pub earlier_piece: Option<PathBuf>,
}

impl Process {
    fn empty(&mut self, intake: &mut Intake, output: &mut Outlets) {
        // Only the heap's peak needs to know when a process ends.
        if intake.settings.heap_interval != 0
            && !self.target.has_lost_its_memory().unwrap_or_else(|| !is_running(self.pid))
        {
            self.seen_ns = sys::now_ns();
        }
        intake.empty(&mut self.target, self.arena.view(), |update| output.accept(self.id, &update));
    }

    /// `ended_ns` is `None` for a process that lasted to the end of the recording. Returns the runtime that was switched on.
    fn retire(&mut self, ended_ns: Option<u64>, intake: &mut Intake, output: &mut Outlets) -> Option<Met> {
        // The last samples can be the first to show that there is a perf map to look for.
        self.empty(intake, output);
        self.arena.view().close();
        self.empty(intake, output);
        self.target.settle(|update| output.accept(self.id, &update));
        output.remove_process(self.id, ended_ns);
        match self.target.switched_on() {
            on if on.is_old_python => Some(Met::OldPython),
            on => on.runtime.filter(|_| !on.was_blocked).map(Met::SwitchedOn),
        }
    }
}

/// A runtime that the summary tells of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Met {
    SwitchedOn(Runtime),
    OldPython,
}

impl Collector {
    pub fn new(output: Outlets, listener: Listener, intake: Intake) -> Self {
        if intake.settings.interrupter {
            sleep_precisely();
        }
        Self {
            output,
            intake,
            listener,
            runtimes: BTreeSet::new(),
            processes: BTreeMap::new(),
            reached: 0,
            met_obstacle: false,
            departed_cpu_ns: 0,
            sweeping: PeriodicTimer::every_ms(100),
            finding_zombies: PeriodicTimer::every_ms(1000),
            flushing: PeriodicTimer::every_ms(100),
            counting: PeriodicTimer::every_ms(1000),
        }
    }

    pub fn wait(&self) -> Duration {
        self.intake.wait()
    }

    pub fn has_failed(&self) -> bool {
        self.output.recorder.failure().is_some()
    }

    pub fn running(&self) -> u64 {
        self.processes.keys().filter(|&&pid| is_running(pid)).count() as u64
    }

    pub fn poll(&mut self) {
        self.admit_arrivals();
        self.processes.values_mut().for_each(|process| process.empty(&mut self.intake, &mut self.output));
        self.intake.end_look(|now_ns| {
            for Process { id, target, .. } in self.processes.values_mut() {
                target.interrupt(now_ns, |update| self.output.accept(*id, &update));
            }
        });
        if self.sweeping.is_due() {
            self.sweep(None);
        }
        let cpu_ns = || cpu_ns(self.departed_cpu_ns, &self.processes);
        if self.counting.is_due() {
            self.output.note_cpu(cpu_ns());
            self.output.recorder.catch_up();
        }
        self.output.turn_if_due(cpu_ns);
        self.output.exchange_names();
        if self.flushing.is_due() {
            self.output.recorder.flush();
        }
    }

    pub fn add_unsampled_program(&mut self, name: &[u8], obstacle: Obstacle) {
        self.output.recorder.add_unsampled_program(padded_name(name), obstacle);
        self.met_obstacle = true;
    }

    fn admit_arrivals(&mut self) {
        for Arrival { pid, hello, arena } in self.listener.arrivals() {
            if let Some(obstacle) = hello.obstacle {
                self.add_unsampled_program(&hello.name, obstacle);
                // The sender is about to start that program, and may live on as it is.
                if !obstacle.is_found_inside() {
                    continue;
                }
            }
            // After an `exec` the clock runs on, so what it showed for the last program is not added.
            let mut replaced = self.processes.remove(&pid);
            if let Some(replaced) = &mut replaced {
                self.runtimes.extend(replaced.retire(
                    Some(hello.time_ns),
                    &mut self.intake,
                    &mut self.output,
                ));
            }
            let Some(arena) = arena else {
                self.output.recorder.count(Counter::ProcessesUnreached, hello.obstacle.is_none().into());
                continue;
            };
            let id = self.output.add_process(records::Process {
                pid,
                time_ns: hello.time_ns,
                name: padded_name(&hello.name),
            });
            let catalog = Arc::new(Mutex::new(self.inheritance(&hello).unwrap_or_default().following()));
            // Whatever the process says, it must not make us send a signal that kills.
            let signal = if signal::CHOICES.contains(&hello.signal) { hello.signal } else { libc::SIGURG };
            let target = self.intake.new_target(pid, hello.pid, signal, catalog).with_code_logs(
                hello.pid,
                hello.time_ns,
                replaced.map(|process| process.target),
            );
            self.processes.insert(
                pid,
                Process { id, pid, own_pid: hello.pid, arena, target, cpu_ns: 0, seen_ns: hello.time_ns },
            );
            self.reached += 1;
        }
    }

    /// A forked child has its parent's generated code and names.
    fn inheritance(&mut self, hello: &Hello) -> Option<Catalog> {
        let parent = self.processes.values_mut().find(|process| process.own_pid == hello.forked_from)?;
        parent.empty(&mut self.intake, &mut self.output);
        Some(catalog::lock(&parent.target.catalog).as_of(hello.time_ns))
    }

    /// `program` is the process whose exit has just ended the recording.
    fn sweep(&mut self, program: Option<u32>) {
        let finds_zombies = self.finding_zombies.is_due();
        self.processes.retain(|&pid, process| {
            // A process's clock answers until it is waited for, which may be never.
            let is_left =
                |cpu_ns: u64| finds_zombies && cpu_ns == process.cpu_ns && is_zombie(pid) == Some(true);
            let Some(cpu_ns) = process_cpu_ns(pid).filter(|&cpu_ns| !is_left(cpu_ns)) else {
                self.departed_cpu_ns += process.cpu_ns;
                let ended_ns = Some(process.seen_ns).filter(|_| Some(pid) != program);
                self.runtimes.extend(process.retire(ended_ns, &mut self.intake, &mut self.output));
                return false;
            };
            process.cpu_ns = cpu_ns;
            let ended = process.target.sweep();
            process.empty(&mut self.intake, &mut self.output);
            self.output.forget_threads(process.id, &ended);
            true
        });
    }

    /// Stops the sampling of whatever still runs. `waited` is the kernel's account of the program, if it has ended.
    pub fn finish(mut self, waited: Option<Usage>) -> Outcome {
        let (ended_ns, mut began) = (sys::now_ns(), Instant::now());
        self.admit_arrivals();
        self.sweep(waited.map(|usage| usage.pid));
        let waited = waited.unwrap_or_default();
        self.output.recorder.set_counter(Counter::PeakResidentBytes, waited.peak_resident_bytes);
        // Each total misses some processes: one those that nobody waited for, the other the brief ones.
        self.output.note_cpu(cpu_ns(self.departed_cpu_ns, &self.processes).max(waited.cpu_ns));
        let running = self.running();
        self.processes.into_values().for_each(|mut process| {
            let ended_ns = (!is_running(process.pid)).then_some(process.seen_ns);
            self.runtimes.extend(process.retire(ended_ns, &mut self.intake, &mut self.output));
        });
        drop(self.listener);
        let Outlets { mut recorder, mut naming, rotation, placement, mut cost, .. } = self.output;
        recorder.catch_up();
        recorder.flush();
        let mut stages = vec![Stage::since(&mut began, "empty the rings", &[(self.reached, "process")])];

        naming.ask(recorder.take_requests());
        naming.finish(|answer| recorder.add_answer(answer));
        cost.update(&mut recorder);
        let finished = recorder.finish(ended_ns);
        let earlier_piece = rotation.and_then(Rotation::finish);
        let restored = placement.map_or(Ok(None), |mut placement| placement.restore());
        let written = finished.and(restored);
        stages.push(Stage::since(&mut began, "finish naming", &[]));
        Outcome {
            written,
            reached: self.reached,
            running,
            met_obstacle: self.met_obstacle,
            stages,
            runtimes: self.runtimes,
            earlier_piece,
        }
    }
}

/// As of now: a piece of the recording can be shorter than the time between sweeps.
fn cpu_ns(departed_ns: u64, processes: &BTreeMap<u32, Process>) -> u64 {
    let used = processes.values().map(|process| process_cpu_ns(process.pid).unwrap_or(process.cpu_ns));
    departed_ns + used.sum::<u64>()
}

/// False also for a process that has ended and that nobody has waited for.
fn is_running(pid: u32) -> bool {
    is_zombie(pid) == Some(false)
}

/// `None` if it is gone, or hidden from us.
fn is_zombie(pid: u32) -> Option<bool> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let has = |line: &[u8]| status.split(|&byte| byte == b'\n').any(|present| present == line);
    Some(has(b"State:\tZ (zombie)") && has(b"Threads:\t1"))
}

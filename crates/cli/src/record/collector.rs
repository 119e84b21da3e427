//! Following the profiled processes, and moving what they write into the recording.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem::take;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tickscope_probe::host::{Arrival, Listener, PerfOpener, PerfPool, RemoteArena, process_cpu_ns};
use tickscope_probe::sys;
use tickscope_profile::collect::{Chore, Drain, Fact, Pace, ProcessId, Recorder, Update, padded_name};
use tickscope_profile::model::Stage;
use tickscope_wire::{Counter, Settings};

use super::naming::Naming;

pub struct Collector {
    intake: Intake,
    listener: Listener,
    naming: Naming,
    /// By process id.
    targets: BTreeMap<u32, Target>,
    reached: u64,
    /// The CPU time of the processes that are gone, as last seen.
    departed_cpu_ns: u64,
    pace: Pace,
    sweeping: Chore,
    /// This bounds what is lost if we are killed.
    flushing: Chore,
    counting: Chore,
}

/// Where the targets' updates go.
struct Intake {
    recorder: Recorder<File>,
    perf: Option<PerfOpener>,
    settings: Settings,
    buffer: Vec<u64>,
    // Since the pace was last adjusted.
    met_something_new: bool,
    fullest: f64,
}

struct Target {
    id: ProcessId,
    arena: RemoteArena,
    drain: Drain,
    threads: PerfPool,
    cpu_ns: u64,
}

pub struct Outcome {
    pub written: io::Result<File>,
    /// How many processes handed over their memory, and how many of them are still running.
    pub reached: u64,
    pub running: u64,
    pub stages: Vec<Stage>,
}

impl Collector {
    pub fn new(
        recorder: Recorder<File>,
        listener: Listener,
        perf: Option<PerfOpener>,
        settings: Settings,
        debug_folders: Vec<PathBuf>,
    ) -> Self {
        Self {
            intake: Intake {
                recorder,
                perf,
                settings,
                buffer: Vec::new(),
                met_something_new: false,
                fullest: 0.0,
            },
            listener,
            naming: Naming::start(debug_folders),
            targets: BTreeMap::new(),
            reached: 0,
            departed_cpu_ns: 0,
            pace: Pace::default(),
            sweeping: Chore::every_ms(100),
            flushing: Chore::every_ms(100),
            counting: Chore::every_ms(1000),
        }
    }

    pub fn wait(&self) -> Duration {
        self.pace.wait()
    }

    pub fn has_failed(&self) -> bool {
        self.intake.recorder.failure().is_some()
    }

    pub fn running(&self) -> u64 {
        self.targets.keys().filter(|&&pid| is_running(pid)).count() as u64
    }

    pub fn poll(&mut self) {
        self.admit_arrivals();
        self.targets.values_mut().for_each(|target| self.intake.empty(target));
        self.pace.adjust(take(&mut self.intake.met_something_new), take(&mut self.intake.fullest));
        if self.sweeping.is_due() {
            self.sweep();
        }
        if self.counting.is_due() {
            self.intake.recorder.set_counter(Counter::ProcessCpuNs, self.cpu_ns());
            self.intake.recorder.save_counters();
        }
        self.naming.ask(self.intake.recorder.take_requests());
        self.naming.answers_so_far().for_each(|answer| self.intake.recorder.add_answer(answer));
        if self.flushing.is_due() {
            self.intake.recorder.flush();
        }
    }

    fn admit_arrivals(&mut self) {
        for Arrival { pid, hello, arena } in self.listener.arrivals() {
            self.intake.met_something_new = true;
            // After an `exec` the clock runs on, so what it showed for the last program is not added.
            if let Some(mut replaced) = self.targets.remove(&pid) {
                self.intake.retire(&mut replaced);
            }
            let Some(arena) = arena else {
                self.intake.recorder.count(Counter::ProcessesUnreached, 1);
                continue;
            };
            let id = self.intake.recorder.add_process(pid, hello.time_ns, padded_name(&hello.name));
            let threads = PerfPool::new(pid, hello.pid);
            self.targets.insert(pid, Target { id, arena, drain: Drain::default(), threads, cpu_ns: 0 });
            self.reached += 1;
        }
    }

    fn sweep(&mut self) {
        self.targets.retain(|&pid, target| {
            let Some(cpu_ns) = process_cpu_ns(pid) else {
                self.departed_cpu_ns += target.cpu_ns;
                self.intake.retire(target);
                return false;
            };
            target.cpu_ns = cpu_ns;
            // A thread's last samples may still be in the rings.
            let ended = target.threads.sweep();
            self.intake.empty(target);
            ended.into_iter().for_each(|key| self.intake.recorder.forget_thread(target.id, key));
            true
        });
    }

    fn cpu_ns(&self) -> u64 {
        self.departed_cpu_ns + self.targets.values().map(|target| target.cpu_ns).sum::<u64>()
    }

    /// Stops the sampling of whatever still runs. `waited_cpu_ns` is the kernel's total for the program, if it has ended.
    pub fn finish(mut self, waited_cpu_ns: Option<u64>) -> Outcome {
        let (ended_ns, mut began) = (sys::now_ns(), Instant::now());
        self.admit_arrivals();
        self.sweep();
        // Each total misses some processes: one those that nobody waited for, the other the brief ones.
        self.intake
            .recorder
            .set_counter(Counter::ProcessCpuNs, self.cpu_ns().max(waited_cpu_ns.unwrap_or(0)));
        let running = self.running();
        take(&mut self.targets).values_mut().for_each(|target| self.intake.retire(target));
        drop(self.listener);
        self.intake.recorder.save_counters();
        self.intake.recorder.flush();
        let mut stages = vec![Stage::since(&mut began, "empty the rings", &[(self.reached, "process")])];

        self.naming.ask(self.intake.recorder.take_requests());
        self.naming.finish(|answer| self.intake.recorder.add_answer(answer));
        let written = self.intake.recorder.finish(ended_ns);
        stages.push(Stage::since(&mut began, "finish naming", &[]));
        Outcome { written, reached: self.reached, running, stages }
    }
}

impl Intake {
    fn empty(&mut self, target: &mut Target) {
        let arena = target.arena.view();
        let fullest = target.drain.drain(arena, &mut self.buffer, |update| {
            if let Update::Fact(Fact::Thread { key, .. }) = update {
                self.met_something_new = true;
                let opener = self.perf.as_mut().filter(|_| !arena.is_closed());
                if let Some(counter) = target.threads.add(key, opener, self.settings.period_ns) {
                    self.recorder.count(counter, 1);
                }
            }
            self.recorder.apply(target.id, &update);
        });
        self.fullest = self.fullest.max(fullest);
    }

    fn retire(&mut self, target: &mut Target) {
        target.arena.view().close();
        self.empty(target);
        self.recorder.forget_process(target.id);
    }
}

/// False also for a process that has ended and that nobody has waited for.
fn is_running(pid: u32) -> bool {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let has = |line: &[u8]| status.split(|&byte| byte == b'\n').any(|present| present == line);
    !(status.is_empty() || (has(b"State:\tZ (zombie)") && has(b"Threads:\t1")))
}

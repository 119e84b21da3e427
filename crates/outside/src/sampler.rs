//! The sampler's lists of processes and threads, and the writing of a sample.

use std::collections::VecDeque;
use std::fs::File;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_os::outside::{
    FoundProcess, PerfEvent, Report, SamplingEvents, SharedArena, Task, Trigger, shortest_period_ns,
};
use tickscope_probe::sys;
use tickscope_wire::Counter;
use tickscope_wire::event::{self, Frame, Sample, Source, ThreadKey, WalkEnd};

use crate::images::LockFunction;
use crate::inheritance::Inheritance;
use crate::lane::Lane;
use crate::memory::Moment;
use crate::process::{Process, Walked, Walker};
use crate::rounds::Pace;
use crate::spacing::Spacing;
use crate::thread::Thread;

/// glibc's loader has mapped the agent by this long after an `exec`, if it is going to.
const LOADING_NS: u64 = 50_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Sampling processes that were running already.
    Attach,
    /// Sampling those of a program's processes that the agent does not.
    BesideAgent,
    /// Taking one sample of each thread of one process.
    Dump,
    /// Sampling all of a program's processes. The first waits for us before its `exec`.
    Launch,
    /// Reading only the sleepers of the processes whose agents sample the rest.
    Sleepers,
    /// The same for the library, in its own process.
    Own,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub purpose: Purpose,
    pub period_ns: u64,
    pub depth: u32,
    pub wall_clock: bool,
    pub reads_interpreters: bool,
    /// Whether the holders of locks are blamed, and whether tasks are read.
    pub locks: bool,
    pub tasks: bool,
    /// Whether the collector reads heaps, and so has to hear of a Go that has given no sample yet.
    pub heaps: bool,
    /// What is sampled in place of time, and how many of it a sample stands for if that is fixed.
    pub event: Option<(PerfEvent, Option<u64>)>,
}

impl Options {
    pub fn new(purpose: Purpose, period_ns: u64, depth: u32) -> Self {
        Self {
            purpose,
            period_ns,
            depth,
            wall_clock: false,
            reads_interpreters: false,
            locks: false,
            tasks: false,
            heaps: false,
            event: None,
        }
    }

    /// Whether threads that run are ours to sample, and so to stop.
    pub(crate) fn samples_running(&self) -> bool {
        !matches!(self.purpose, Purpose::Sleepers | Purpose::Own)
    }

    fn trigger(&self) -> Trigger {
        match self.event {
            _ if !self.samples_running() => Trigger::Never,
            None => Trigger::Time(self.period_ns),
            Some((event, Some(period))) => Trigger::Count(event, period),
            Some((event, None)) => Trigger::Rate(event, 1_000_000_000 / self.period_ns),
        }
    }
}

pub struct Sampler {
    pub options: Options,
    /// The error is the one with which perf was refused.
    pub perf: Result<SamplingEvents, i32>,
    pub processes: FxHashMap<u32, Process>,
    pub threads: FxHashMap<u32, Thread>,
    pub walker: Walker,
    /// Reports that have not been sent yet.
    pub outbox: VecDeque<(Report, Option<File>)>,
    pub spacing: Spacing,
    /// Threads are let go at their next stop, and no other is stopped.
    pub stands_back: bool,
    /// The threads that have a deadline in their repairs.
    pub with_deadlines: FxHashSet<u32>,
    /// Threads that tracees have started, each with the time at which it can be given a timer.
    pub new_threads: VecDeque<(u64, u32)>,
    pub last_round_ns: u64,
    pub pace: Pace,
    pub inheritance: Inheritance,
    /// In a dump, for each thread that waits for a lock: its holder, and how the lock was known.
    pub dumped_holders: FxHashMap<u32, (u32, Option<LockFunction>)>,
    warnings: FxHashSet<String>,
    last_serial: u32,
}

impl Sampler {
    pub fn new(options: Options) -> Self {
        let shortest_ns = if options.samples_running() { shortest_period_ns() } else { 0 };
        let options = Options { period_ns: options.period_ns.max(shortest_ns), ..options };
        let open_perf = || SamplingEvents::new(options.trigger(), options.purpose == Purpose::Launch);
        Self {
            options,
            perf: match options.purpose {
                Purpose::Own => Err(0),
                _ => open_perf().map_err(|error| error.raw_os_error().unwrap_or(0)),
            },
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            walker: Walker::new(options.depth as usize, options.reads_interpreters),
            outbox: VecDeque::new(),
            spacing: Spacing::new(),
            stands_back: false,
            with_deadlines: FxHashSet::default(),
            new_threads: VecDeque::new(),
            last_round_ns: sys::now_ns(),
            pace: Pace::default(),
            inheritance: Inheritance::default(),
            dumped_holders: FxHashMap::default(),
            warnings: FxHashSet::default(),
            last_serial: 0,
        }
    }

    pub fn report(&mut self, report: Report) {
        self.outbox.push_back((report, None));
    }

    pub fn warn(&mut self, text: String) {
        if self.warnings.insert(text.clone()) {
            self.report(Report::Warning(text));
        }
    }

    pub fn parts(&mut self, tid: u32) -> Option<(&mut Thread, &mut Process)> {
        let thread = self.threads.get_mut(&tid)?;
        let process = self.processes.get_mut(&thread.task.pid)?;
        Some((thread, process))
    }

    /// Its process has to be known.
    pub fn add_thread(&mut self, task: Task, time_ns: u64) -> Option<&mut Thread> {
        let process = self.processes.get_mut(&task.pid)?;
        Some(self.threads.entry(task.tid).or_insert_with(|| {
            process.thread_count += 1;
            self.last_serial += 1;
            self.pace.watched.insert(task.tid);
            Thread::new(task, self.last_serial, time_ns)
        }))
    }

    /// A process goes with its last thread.
    pub fn remove_thread(&mut self, tid: u32) -> Option<()> {
        self.end_rest(tid);
        self.write_held(tid, u64::MAX);
        self.write_unread(tid, 1);
        self.pace.watched.remove(&tid);
        self.inheritance.forget(tid);
        let thread = self.threads.remove(&tid)?;
        let process = self.processes.get_mut(&thread.task.pid)?;
        process.thread_count -= 1;
        if let Some(lane) = &process.lane {
            lane.count(Counter::LostNs, thread.carried_ns);
        }
        if process.thread_count == 0 {
            self.processes.remove(&thread.task.pid);
        }
        Some(())
    }

    pub fn threads_of(&self, pid: u32) -> Vec<u32> {
        self.threads.values().filter(|thread| thread.task.pid == pid).map(|thread| thread.task.tid).collect()
    }

    /// The process has begun another program, and has only its main thread.
    pub fn restart_process(&mut self, pid: u32, name: Vec<u8>, time_ns: u64) -> Option<()> {
        let Process { has_perf, earlier_cpu_ns, .. } = *self.processes.get(&pid)?;
        for tid in self.threads_of(pid) {
            self.remove_thread(tid);
        }
        let mut process = Process::new(time_ns, name, has_perf);
        (process.earlier_cpu_ns, process.is_in_exec) = (earlier_cpu_ns, true);
        self.processes.insert(pid, process);
        self.add_thread(Task::main_of(pid), time_ns).map(drop)
    }

    /// Whether samples of this thread are wanted.
    pub fn is_sampled(&mut self, tid: u32, time_ns: u64) -> bool {
        let purpose = self.options.purpose;
        let Some((thread, process)) = self.parts(tid) else { return false };
        match purpose {
            Purpose::Attach | Purpose::Launch => true,
            Purpose::Dump => thread.samples == 0,
            Purpose::Own => true,
            // The probe that we were told of can be that of the process's last program.
            Purpose::Sleepers => {
                process.probe.is_some()
                    && (process.modules.hosts_agent() || !process.modules.has_one_named("[vdso]"))
            }
            Purpose::BesideAgent if process.lane.is_some() || process.is_unhosted => true,
            Purpose::BesideAgent => {
                let may_get_agent =
                    process.modules.has_one_named("ld-linux") && time_ns < process.began_ns + LOADING_NS;
                // The kernel maps the vDSO last of all in an `exec`.
                process.modules.has_one_named("[vdso]") && !may_get_agent && !process.modules.hosts_agent()
            }
        }
    }

    /// Hands the collector the process's arena, if it has none yet.
    pub fn open_lane(&mut self, task: Task) -> Option<()> {
        let process = self.processes.get_mut(&task.pid)?;
        if process.lane.is_none() {
            let (arena, file) = SharedArena::new().ok()?;
            process.lane = Some(Lane::new(arena));
            if let Some(probe) = process.probe {
                self.outbox
                    .push_back((Report::Sleepers { pid: task.pid, began_ns: probe.began_ns }, Some(file)));
                return Some(());
            }
            let found = FoundProcess {
                pid: task.pid,
                own_pid: task.own_pid(),
                time_ns: process.began_ns,
                earlier_cpu_ns: process.earlier_cpu_ns,
                name: String::from_utf8_lossy(&process.name).into_owned(),
            };
            self.outbox.push_back((Report::Process(found), Some(file)));
        }
        Some(())
    }

    pub fn count(&mut self, tid: u32, counter: Counter, amount: u64) {
        if let Some((_, Process { lane: Some(lane), .. })) = self.parts(tid) {
            lane.count(counter, amount);
        }
    }

    /// `None` if the sample has to be given up.
    pub fn walk(&mut self, moment: Moment<'_>) -> Option<Walked> {
        self.walk_as(self.threads.get(&moment.task.tid)?.key, moment)
    }

    /// Like [`Self::walk`], for a sample that will have this key.
    pub fn walk_as(&mut self, key: ThreadKey, moment: Moment<'_>) -> Option<Walked> {
        self.open_lane(moment.task)?;
        let moment = Moment { reads_tasks: self.options.tasks, ..moment };
        let walked = self.processes.get_mut(&moment.task.pid)?.walk(&mut self.walker, moment, key);
        if walked.is_none() {
            self.count(moment.task.tid, Counter::LostRingFull, 1);
        }
        walked
    }

    /// Puts the kernel's frames, which come leaf first, on top of the last walk's. The collector knows them by their high bits.
    pub fn add_kernel_frames(&mut self, walked: &mut Walked, addresses: impl Iterator<Item = u64>) {
        let (frames, walk) = (&mut self.walker.frames, &mut walked.walk);
        let callers = addresses.enumerate().map(|(depth, address)| address - u64::from(depth > 0));
        let added = Vec::from_iter(callers.map(|address| Frame::new(address, true).0).take(frames.len()));
        let kept = walk.depth.min(frames.len() - added.len());
        frames.copy_within(..kept, added.len());
        frames[..added.len()].copy_from_slice(&added);
        if kept < walk.depth {
            walk.end = WalkEnd::Depth;
        }
        walk.depth = added.len() + kept;
    }

    /// Writes a sample with the frames of the last walk, or with none. `weight_ns` is its CPU time.
    pub fn write(
        &mut self,
        tid: u32,
        time_ns: u64,
        source: Source,
        mut weight_ns: u64,
        walked: Option<Walked>,
    ) -> Option<()> {
        self.end_rest(tid);
        if self.options.event.is_none() && weight_ns > 0 {
            let Thread { steal, activity, .. } = self.threads.get_mut(&tid)?;
            // A running thread's total is as of its last kernel tick.
            let most_cpu_ns = || Some(activity.scheduler_totals()?.cpu_ns + sys::kernel_tick_ns());
            weight_ns = steal.weigh(weight_ns, most_cpu_ns);
        }
        self.open_lane(self.threads.get(&tid)?.task)?;
        let (thread, Process { lane, name, began_ns, .. }) = self.parts(tid)?;
        let (lane, time_ns) = (lane.as_mut()?, time_ns.max(*began_ns));
        thread.samples += 1;
        name_thread(thread, name, time_ns, |event| lane.write(|writer, ring| event.write(writer, ring)));
        let sample = Sample { time_ns, weight_ns, thread: thread.key, source, ..Sample::default() };
        self.write_stack(tid, sample, walked)
    }

    /// Writes a sample into the lane of this thread's process, after the modules that it needs.
    pub fn write_stack(&mut self, tid: u32, mut sample: Sample<'_>, walked: Option<Walked>) -> Option<()> {
        let Process { lane, modules, began_ns, .. } =
            self.processes.get_mut(&self.threads.get(&tid)?.task.pid)?;
        let lane = lane.as_mut()?;
        let Walked { walk, tags, .. } = walked.unwrap_or(Walked::nothing());
        (sample.end, sample.tags, sample.rule_misses) = (walk.end, tags, walk.rule_misses);
        let sample = Sample { new_frames: &self.walker.frames[..walk.depth], ..sample };
        let written = lane.write(|writer, ring| {
            for unload in modules.take_unloaded() {
                unload.write(writer, ring);
            }
            modules.announce(*began_ns, |load| load.write(writer, ring))?;
            sample.write(writer, ring, || 0)
        });
        if written.is_none() {
            lane.count(Counter::LostRingFull, 1);
            if self.options.event.is_none() {
                lane.count(Counter::LostNs, sample.weight_ns);
            }
        }
        written
    }
}

/// Without perf nothing tells of a new name, so it is also read at samples 1, 2, 4 and so on.
fn name_thread(
    thread: &mut Thread,
    process_name: &[u8],
    time_ns: u64,
    write: impl FnOnce(event::Thread) -> Option<()>,
) {
    if !std::mem::take(&mut thread.is_renamed) && !thread.samples.is_power_of_two() {
        return;
    }
    let last = if thread.name.is_empty() { process_name } else { &thread.name };
    let name = thread.task.name().unwrap_or_else(|| last.into());
    if name != thread.name {
        let padded = std::array::from_fn(|index| name.get(index).copied().unwrap_or(0));
        if write(event::Thread { key: thread.key, time_ns, name: padded, wants_timer: false }).is_some() {
            thread.name = name;
        }
    }
}

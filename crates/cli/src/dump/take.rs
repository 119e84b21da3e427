//! Taking a dump: a recording with one sample of each thread, of which equal stacks are grouped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tickscope_analysis::model::{CodeKind, Filter, Profile, Row};
use tickscope_collector::Driver;
use tickscope_format::records::Start;
use tickscope_os::outside::Waiting;
use tickscope_outside::{Options, Purpose};
use tickscope_probe::sys;
use tickscope_recorder::{Feed, ProcessId, Subscriber, Update, start_record};
use tickscope_sourcemaps::Rewriter;
use tickscope_symbols::SymbolReader;
use tickscope_wire::{LockKind, Settings, WaitState};

use crate::failure::Failure;
use crate::sampler;

/// A thread that is running is sampled within a fifth of a millisecond.
const RATE: u32 = 5000;

pub struct Dump {
    pub pid: u32,
    pub name: String,
    /// Those that run come first, and then the smallest, because a pool's idle threads are seldom of interest.
    pub groups: Vec<Group>,
    /// Suspended tasks and parked goroutines, the smallest group first.
    pub tasks: Vec<TaskGroup>,
    /// Each is a cycle of threads, of which each waits for a lock that the next holds.
    pub deadlocks: Vec<Vec<u32>>,
    /// What it lacks, and why.
    pub notes: Vec<String>,
}

pub struct Group {
    pub threads: Vec<Thread>,
    pub stack: Stack,
}

pub struct Thread {
    pub tid: u32,
    pub name: String,
    pub state: &'static str,
    /// The system call that it waits in, or nothing.
    pub call: String,
    pub lock: Option<Lock>,
}

pub struct Lock {
    pub kind: LockKind,
    /// Zero if it is not known.
    pub address: u64,
    pub holder: Option<u32>,
}

pub struct TaskGroup {
    /// Such as `goroutine 7`.
    pub names: Vec<String>,
    pub stack: Stack,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack {
    /// Leaf first.
    pub frames: Vec<StackFrame>,
    /// Such as `[incomplete]`, for a stack that is not whole.
    pub marker: Option<&'static str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct StackFrame {
    pub name: String,
    pub kind: CodeKind,
    /// Empty for guest code.
    pub module: String,
    pub file: String,
    pub line: u32,
}

struct Collected(Feed);

impl Subscriber for Collected {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>) {
        self.0.apply(process, update);
    }

    fn maintain(&mut self, _: &dyn Fn() -> u64) {}
}

/// A dump is brief, so whatever waits for a source map is handed on only at its end.
struct Mapped {
    source_maps: Rewriter,
    collected: Collected,
}

impl Subscriber for Mapped {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>) {
        self.source_maps.accept(process, update, &mut self.collected);
    }

    fn maintain(&mut self, _: &dyn Fn() -> u64) {}
}

pub fn take(pid: u32, symbols: &mut SymbolReader, shows_runtime: bool) -> Result<Dump, Failure> {
    let name = String::from_utf8_lossy(&sampler::find_process(pid)?.name().unwrap_or_default()).into_owned();
    let start = Start {
        engine: "outside".into(),
        wall_clock: true,
        origin: "record".into(),
        ..start_record(sys::now_ns(), sys::kernel_tick_ns(), RATE, Settings::DEFAULT_DEPTH)
    };
    let mut engine = sampler::engine(Options {
        wall_clock: true,
        reads_interpreters: true,
        tasks: true,
        ..Options::new(Purpose::Dump, start.period_ns, Settings::DEFAULT_DEPTH)
    });
    let mut collected = Collected(Feed::new(start.clone()));
    let tap = collected.0.open_time(start.time_ns);
    sampler::attach(&mut engine, pid)?;
    let mut driver = Driver::new(engine);
    let mut mapped = Mapped { source_maps: Rewriter::default(), collected };
    while let Ok(Some(_)) = driver.step(&mut mapped) {
        std::thread::sleep(Duration::from_millis(1));
    }
    let engine = driver.stop(&mut mapped);
    let Mapped { mut source_maps, mut collected } = mapped;
    source_maps.finish(&mut collected);

    let failed = |error: &dyn std::fmt::Display| Failure::new(format!("cannot dump process {pid}: {error}"));
    let samples = collected.0.cut_time(tap, sys::now_ns()).ok_or_else(|| failed(&"its samples were lost"))?;
    let recording = samples.without_code().symbolize(symbols).map_err(|error| failed(&error))?;
    let filter = Filter { fold_runtime: !shows_runtime, ..Filter::default() };
    let profile = Profile::build(&recording, &filter, &mut |_| {}).map_err(|error| failed(&error))?;
    if profile.rows.is_empty() {
        return Err(failed(&"it has just ended"));
    }
    let mut notes = engine.warnings;
    notes.extend(tickscope_analysis::quality::interpreter_advice(profile.contents));
    notes.extend(tickscope_analysis::quality::source_map_advice(profile.contents));
    let deadlocks = cycles(engine.deadlocked, &engine.waits);
    Ok(Dump {
        pid,
        name,
        groups: group(&profile, &engine.waits),
        tasks: group_tasks(&profile),
        deadlocks,
        notes,
    })
}

fn cycles(mut deadlocked: BTreeSet<u32>, waits: &BTreeMap<u32, Waiting>) -> Vec<Vec<u32>> {
    let mut cycles = Vec::new();
    while let Some(first) = deadlocked.pop_first() {
        let next = |tid: &u32| deadlocked.take(&waits.get(tid)?.holder?);
        cycles.push(std::iter::successors(Some(first), next).collect());
    }
    cycles
}

/// A task is a thread with the id 0.
fn group_tasks(profile: &Profile<'_>) -> Vec<TaskGroup> {
    let mut by_stack = BTreeMap::<Stack, Vec<String>>::new();
    for (row, _) in &profile.rows {
        let thread = &profile.contents.threads[row.thread as usize];
        if thread.tid == 0 {
            by_stack.entry(stack_of(profile, row)).or_default().push(thread.name.clone());
        }
    }
    let mut groups = Vec::from_iter(by_stack.into_iter().map(|(stack, names)| TaskGroup { names, stack }));
    groups.sort_by_key(|group| group.names.len());
    groups
}

fn group(profile: &Profile<'_>, waits: &BTreeMap<u32, Waiting>) -> Vec<Group> {
    let mut by_stack = BTreeMap::<Stack, Vec<Thread>>::new();
    for (row, _) in &profile.rows {
        let thread = &profile.contents.threads[row.thread as usize];
        if thread.tid == 0 {
            continue;
        }
        let wait = waits.get(&thread.tid);
        let lock = wait.filter(|_| row.wait == WaitState::Lock);
        let lock =
            lock.map(|&Waiting { wait, holder, .. }| Lock { kind: wait.kind, address: wait.address, holder });
        let state = match wait.map(|wait| wait.state) {
            None => "running",
            Some(b'T' | b't') => "stopped",
            Some(b'D') => "waiting uninterruptibly",
            Some(_) => "waiting",
        };
        let (name, call) = (thread.name.clone(), wait.map(|wait| wait.call.clone()).unwrap_or_default());
        by_stack.entry(stack_of(profile, row)).or_default().push(Thread {
            tid: thread.tid,
            name,
            state,
            call,
            lock,
        });
    }
    let mut groups = Vec::from_iter(by_stack.into_iter().map(|(stack, threads)| Group { threads, stack }));
    for group in &mut groups {
        group.threads.sort_by_key(|thread| thread.tid);
    }
    groups
        .sort_by_key(|Group { threads, .. }| (threads[0].state != "running", threads.len(), threads[0].tid));
    groups
}

fn stack_of(profile: &Profile<'_>, row: &Row) -> Stack {
    let mut frames = Vec::new();
    for node in profile.stack(row.node) {
        for call in profile.location_of(node).calls.iter().rev() {
            let function = &profile.functions[call.function as usize];
            frames.push(StackFrame {
                name: function.name.clone(),
                kind: function.kind,
                module: function.module.map_or("", |_| profile.module_name(function)).into(),
                file: call.file.into(),
                line: call.line,
            });
        }
    }
    Stack { frames, marker: profile.marker(row) }
}

//! Serving the probe in a process: draining its arena, giving its threads perf events, and interrupting them.

use std::mem::take;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tickscope_os::process::{Process, RemoteMemory};
use tickscope_os::{PerfOpener, PerfPool};
use tickscope_probe::{HAS_TIMERS, heap, signal, sys};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{Metadata, ProcessId, SampleHeader, Subscriber, Update, lock};
use tickscope_symbols::{FileVersion, Locator, ModuleFile};
use tickscope_wire::event::{Load, ThreadKey, WallTime};
use tickscope_wire::{Arena, Settings};

use super::arena_reader::{ArenaEvent, ArenaReader};
use super::audit::Audit;
use super::code_logs::CodeLogs;
use super::debug_frames::DebugFrames;
use super::gdb_jit::{self, DescriptorFinder, Descriptors};
use super::interpreters::{Finder, ProcessInterpreters};
use super::interrupter::{Interrupter, Rounds};
use super::outside_samples::OutsideSamples;
use super::pace::Pace;
use super::thread_keys::ThreadKeys;
use super::title::TitleWatch;
use super::waits::Waits;

/// A handler that is preempted can publish its sample this long after it was taken.
const SAMPLE_DELAY_NS: u64 = 100_000_000;

/// Only the command reads runtimes and their logs. Testing this keeps the readers out of a program that links the library.
const READS_RUNTIMES: bool = cfg!(feature = "record");

/// A target's reader, in a build that reads runtimes.
fn if_read<T>(reader: &mut Option<T>) -> Option<&mut T> {
    if READS_RUNTIMES { reader.as_mut() } else { None }
}

/// What an engine keeps for all of its processes together.
pub(super) struct Intake {
    pub settings: Settings,
    wall_clock: bool,
    perf: Option<PerfOpener>,
    modules: Modules,
    finder: Finder,
    descriptor_finder: DescriptorFinder,
    debug_frames: DebugFrames,
    buffer: Vec<u64>,
    pub pace: Pace,
    /// Whether polls may be far apart, as they may if a new process ends the wait.
    pub may_rest: bool,
    rounds: Rounds,
    /// Whether this poll has met a new process or thread, or code that replaces other code.
    met_something_new: bool,
    /// The largest share of a ring that this poll has found in use.
    fullest: f64,
}

struct Modules {
    locator: Locator,
    /// With wall time, the path under which each file was first announced. A probe has the loader's path and the sampler the
    /// kernel's, and one library must not become two.
    paths: Option<FxHashMap<FileVersion, Vec<u8>>>,
}

impl Modules {
    fn locate(&mut self, load: &mut Load<Vec<u8>>, pid: u32) -> Option<ModuleFile> {
        let file = self.locator.locate(load, pid)?;
        if let Some(paths) = &mut self.paths {
            load.path = paths.entry(file.version()).or_insert_with(|| load.path.clone()).clone();
        }
        Some(file)
    }
}

/// What an engine keeps for each process.
pub(super) struct Target {
    pub id: ProcessId,
    pid: u32,
    pub catalog: Arc<Mutex<Catalog>>,
    pub reader: ArenaReader,
    pub threads: PerfPool,
    pub interrupter: Interrupter,
    pub audit: Audit,
    is_closed: bool,
    /// Only another process's logs are read.
    pub code_logs: Option<CodeLogs>,
    /// Only the agent reads interpreters.
    pub interpreters: Option<ProcessInterpreters>,
    /// Only a process that is sampled from outside has it.
    pub outside: Option<OutsideSamples>,
    /// Only the agent reads gdb's lists.
    pub descriptors: Option<Descriptors>,
    /// `None` without wall time, and where the interrupter samples sleepers too.
    waits: Option<Waits>,
    /// It is empty without `waits`.
    keys: ThreadKeys,
    /// It reads the sampler's arena, in a process that also has a probe's.
    sleepers_reader: ArenaReader,
    /// The threads that the last sweep found ended, if the sampler may have more of them.
    ending: Vec<ThreadKey>,
    title: TitleWatch,
    memory: OnceLock<Option<Arc<RemoteMemory>>>,
}

impl Target {
    /// Opened at the first call. `None` if we may not read it.
    pub fn memory(&self) -> Option<Arc<RemoteMemory>> {
        self.memory.get_or_init(|| Process::new(self.pid).open_memory().map(Arc::new)).clone()
    }

    /// Hands over the time of sleeping threads, which is otherwise gathered for a while first.
    pub fn flush_sleepers(&mut self, subscriber: &mut dyn Subscriber) {
        let accept = &mut |update: Update<'_>| subscriber.accept(self.id, &update);
        self.interrupter.flush_sleepers(accept);
        if let Some(waits) = &mut self.waits {
            waits.settle(u64::MAX, &self.catalog, accept);
        }
    }
}

impl Intake {
    pub fn new(settings: Settings, wall_clock: bool, perf: Option<PerfOpener>) -> Self {
        Self {
            settings,
            wall_clock,
            perf,
            modules: Modules { locator: Locator::default(), paths: wall_clock.then(FxHashMap::default) },
            finder: Finder::default(),
            descriptor_finder: DescriptorFinder::default(),
            debug_frames: DebugFrames::default(),
            buffer: Vec::new(),
            pace: Pace::default(),
            may_rest: false,
            rounds: Rounds::new(settings.period_ns, sys::now_ns()),
            met_something_new: false,
            fullest: 0.0,
        }
    }

    /// `own_pid` is what the process takes its id to be, which differs in a pid namespace.
    pub fn new_target(
        &mut self,
        id: ProcessId,
        pid: u32,
        own_pid: u32,
        signal: i32,
        catalog: Arc<Mutex<Catalog>>,
    ) -> Target {
        self.met_something_new = true;
        Target {
            id,
            pid,
            catalog,
            reader: ArenaReader::new(pid),
            threads: PerfPool::new(pid, own_pid, signal),
            interrupter: Interrupter::new(pid, signal, self.wall_clock && !HAS_TIMERS),
            audit: Audit::default(),
            is_closed: false,
            code_logs: None,
            interpreters: None,
            outside: None,
            descriptors: None,
            waits: (self.wall_clock && HAS_TIMERS).then(|| Waits::new(self.settings.period_ns)),
            keys: ThreadKeys::default(),
            sleepers_reader: ArenaReader::new(pid),
            ending: Vec::new(),
            title: TitleWatch::new(),
            memory: OnceLock::new(),
        }
    }

    /// Hands over what the target has written. Once its arena is closed, none of its threads is signalled.
    pub fn drain(&mut self, target: &mut Target, arena: Arena<'_>, subscriber: &mut dyn Subscriber) {
        let began_ns = sys::now_ns();
        let id = target.id;
        let mut accept = |update: Update<'_>| subscriber.accept(id, &update);
        if READS_RUNTIMES && let Some(mut logs) = target.code_logs.take() {
            logs.read_modules.clear();
            logs.read_modules.extend(target.interpreters.iter().flat_map(ProcessInterpreters::read_modules));
            let mut count = |counter, amount| accept(Update::Count(counter, amount));
            self.met_something_new |=
                logs.poll(arena, &mut lock(&target.catalog), || target.memory(), &mut count);
            // A log's entries are dated by when they are read.
            if logs.is_following() {
                self.pace.stay_alert();
            }
            target.code_logs = Some(logs);
        }
        // A program that profiles itself keeps its table of blocks outside the arena.
        let blocks = arena.blocks().or(heap::blocks());
        if let Some(blocks) = blocks {
            target.audit.take_counts(blocks, &mut accept);
        }
        self.read_arena(target, arena, began_ns, &mut accept);
        if let Some(waits) = &mut target.waits {
            waits.settle(began_ns, &target.catalog, &mut accept);
        }
        if let Some(blocks) = blocks {
            target.audit.run_if_due(blocks, arena.is_closed(), &mut accept);
        }
        target.is_closed = arena.is_closed();
        let mut opener = self.perf.as_mut();
        if target.is_closed {
            // The process itself may have closed it, and given its signal back to the program.
            target.threads.clear();
            opener = None;
        }
        target.threads.open_due(opener, self.settings.period_ns, |counter| accept(Update::Count(counter, 1)));
        lock(&target.catalog).needed_from = Some(began_ns.saturating_sub(SAMPLE_DELAY_NS));
    }

    fn read_arena(
        &mut self,
        target: &mut Target,
        arena: Arena<'_>,
        began_ns: u64,
        accept: &mut impl FnMut(Update<'_>),
    ) {
        let fullest =
            target.reader.read(arena, &mut self.buffer, &target.catalog, began_ns, |event| match event {
                ArenaEvent::NewThread { key, wants_timer } => {
                    self.met_something_new |= wants_timer;
                    let tid = target.threads.add(key, wants_timer);
                    if target.waits.is_some() {
                        target.keys.announce(tid, key);
                    }
                    if self.settings.interrupter && wants_timer {
                        target.interrupter.watch(key, tid, signal::FROM_COLLECTOR, self.rounds.last_ns());
                    }
                }
                ArenaEvent::TimerChoice(choice) => {
                    target.threads.choose(choice, |counter| accept(Update::Count(counter, 1)))
                }
                ArenaEvent::Update(Update::Metadata(Metadata::Load(mut load, _))) => {
                    self.pace.stay_alert();
                    let file = self.modules.locate(&mut load, target.pid);
                    // The library's collector also has to find new threads, and must not be held up by a file.
                    if READS_RUNTIMES
                        && let Some(file) = &file
                        && target.outside.is_none()
                        && target.pid != std::process::id()
                    {
                        self.debug_frames.offer(&load, file, arena);
                    }
                    if let Some(interpreters) = if_read(&mut target.interpreters) {
                        interpreters.note_load(&load, file.as_ref());
                    }
                    if let Some(descriptors) = if_read(&mut target.descriptors) {
                        descriptors.note_load(&load, file.as_ref());
                        gdb_jit::retire(&mut lock(&target.catalog), load.start..load.end, load.time_ns);
                    }
                    accept(Update::Metadata(Metadata::Load(load, file)));
                }
                ArenaEvent::Update(Update::Metadata(Metadata::Unload(unload))) => {
                    if let Some(interpreters) = if_read(&mut target.interpreters) {
                        interpreters
                            .forget_code(unload.start..unload.start.saturating_add(1), unload.time_ns);
                    }
                    accept(Update::Metadata(Metadata::Unload(unload)));
                }
                ArenaEvent::NamesLost => {
                    if let Some(interpreters) = if_read(&mut target.interpreters) {
                        interpreters.ask_for_names_again();
                    }
                }
                ArenaEvent::Interpreter(interpreter) => {
                    if let Some(info) =
                        if_read(&mut target.interpreters).and_then(|known| known.meet(*interpreter))
                    {
                        accept(Update::Metadata(Metadata::Interpreter(info)));
                    }
                }
                ArenaEvent::Update(Update::Sample(mut sample, frames, references)) => {
                    if self.settings.interrupter {
                        let Some(weighed) = target.interrupter.weigh(&sample, frames, references) else {
                            return;
                        };
                        sample = weighed;
                    }
                    sample.thread = target.keys.for_probes_key(sample.thread);
                    let mut pass_on = |update: Update<'_>| match (update, &mut target.waits) {
                        (Update::Sample(sample, frames, references), Some(waits)) => {
                            waits.take_sample(sample, frames, references, &target.catalog, accept);
                        }
                        (update, _) => accept(update),
                    };
                    match &mut target.outside {
                        Some(outside) => {
                            outside.take(sample, frames, references, &target.catalog, &mut pass_on)
                        }
                        None => pass_on(Update::Sample(sample, frames, references)),
                    }
                }
                ArenaEvent::WallTime(time) => {
                    // A probe writes none, so in its arena this is the program's scribbling.
                    if let (Some(waits), Some(_)) = (&mut target.waits, &target.outside) {
                        waits.take_time(time, accept);
                    }
                }
                ArenaEvent::Update(mut update) => {
                    if let Some(thread) = update.thread_mut() {
                        *thread = target.keys.for_probes_key(*thread);
                    }
                    target.audit.note(&update);
                    accept(update);
                }
            });
        self.fullest = self.fullest.max(fullest);
        if let Some(interpreters) = if_read(&mut target.interpreters) {
            interpreters.search(&mut self.finder, arena);
        }
        if let Some(descriptors) = if_read(&mut target.descriptors) {
            let nameless =
                lock(&target.catalog).external.as_ref().map_or(0, |external| external.nameless_frames);
            descriptors.search(&mut self.descriptor_finder, arena, nameless);
        }
    }

    /// Hands over what the sampler has read of the sleepers of a process that has a probe. Call it after [`Self::drain`], which
    /// learns of new threads.
    pub fn drain_sleepers(&mut self, target: &mut Target, arena: Arena<'_>, subscriber: &mut dyn Subscriber) {
        let (id, Some(waits)) = (target.id, &mut target.waits) else { return };
        let accept = &mut |update: Update<'_>| subscriber.accept(id, &update);
        let fullest =
            target.sleepers_reader.read(arena, &mut self.buffer, &target.catalog, sys::now_ns(), |event| {
                match event {
                    ArenaEvent::Update(Update::Metadata(Metadata::Thread { key, name })) => {
                        let key = target.keys.for_samplers_key(key);
                        if key.tid != 0 {
                            target.threads.add_by_outer_id(key);
                        }
                        accept(Update::Metadata(Metadata::Thread { key, name }));
                    }
                    ArenaEvent::Update(Update::Metadata(Metadata::Load(mut load, _))) => {
                        let file = self.modules.locate(&mut load, target.pid);
                        accept(Update::Metadata(Metadata::Load(load, file)));
                    }
                    ArenaEvent::Interpreter(interpreter) => {
                        if let Some(info) =
                            if_read(&mut target.interpreters).and_then(|known| known.meet(*interpreter))
                        {
                            accept(Update::Metadata(Metadata::Interpreter(info)));
                        }
                    }
                    ArenaEvent::Update(Update::Sample(sample, frames, references)) => {
                        let sample =
                            SampleHeader { thread: target.keys.for_samplers_key(sample.thread), ..sample };
                        waits.take_sample(sample, frames, references, &target.catalog, accept);
                    }
                    ArenaEvent::WallTime(time) => {
                        let time = WallTime { thread: target.keys.for_samplers_key(time.thread), ..time };
                        waits.take_time(time, accept);
                    }
                    ArenaEvent::Update(update @ (Update::Count(..) | Update::LateCode(_))) => accept(update),
                    // The probe tells of unloading, and sooner.
                    _ => {}
                }
            });
        self.fullest = self.fullest.max(fullest);
    }

    /// Looks for a new title. Lets go of the threads that have ended, and says so after their last samples.
    pub fn sweep(&mut self, target: &mut Target, arena: Arena<'_>, subscriber: &mut dyn Subscriber) {
        if let Some(title) = target.title.poll(target.pid) {
            subscriber.accept(target.id, &Update::Metadata(Metadata::Title(title)));
        }
        let mut ended = target.threads.sweep();
        // The sampler writes a thread's last samples after its end.
        if target.outside.is_some() || target.waits.is_some() {
            ended = std::mem::replace(&mut target.ending, ended);
        }
        if !ended.is_empty() {
            self.drain(target, arena, subscriber);
            target.keys.forget(&mut ended);
            if let Some(waits) = &mut target.waits {
                waits.forget(&ended, &target.catalog, &mut |update| subscriber.accept(target.id, &update));
            }
            subscriber.accept(target.id, &Update::ThreadsEnded(&ended));
        }
    }

    /// Takes note of a thread that may never announce itself. The interrupter's signals to it will carry `value`.
    pub fn watch(&self, target: &mut Target, key: ThreadKey, value: u64) {
        if target.waits.is_some() {
            target.keys.announce(key.tid, key);
        }
        if self.settings.interrupter {
            target.interrupter.watch(key, key.tid, value, self.rounds.last_ns());
        }
    }

    /// Call it once all targets have been drained. It sets the pace, and interrupts their threads if a round is due.
    pub fn end_poll<'a>(
        &mut self,
        targets: impl Iterator<Item = &'a mut Target>,
        subscriber: &mut dyn Subscriber,
    ) {
        if !self.may_rest {
            self.pace.stay_alert();
        }
        self.pace.adjust(take(&mut self.met_something_new), take(&mut self.fullest));
        if !self.settings.interrupter {
            return;
        }
        self.rounds.run_if_due(|now_ns| {
            for target in targets.filter(|target| !target.is_closed) {
                target.interrupter.round(now_ns, &mut |update| subscriber.accept(target.id, &update));
            }
        });
    }

    /// How long to wait before the next poll.
    pub fn wait(&self) -> Duration {
        if self.settings.interrupter { self.pace.wait().min(self.rounds.wait()) } else { self.pace.wait() }
    }
}

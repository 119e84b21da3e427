//! One process while it runs one program, and the walk of one of its threads.

use std::cell::RefCell;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use tickscope_guests::{
    Capture, GlibcKeys, Holder, Interpreter, Language, NativeFrame, Output, Placed, Prefetching, RawFrame,
    Target,
};
use tickscope_os::outside::{Task, TaskMemory};
use tickscope_probe::sys;
use tickscope_unwind::{FramePlace, Host, ProcessMemory, Processor, RuleCache, Walk};
use tickscope_wire::Wait;
use tickscope_wire::event::{Frame, Tags, ThreadKey, WalkEnd};

use crate::images::Images;
use crate::lane::{Lane, ReaderMemory};
use crate::memory::{LiveMemory, Moment, SampledThread};
use crate::modules::ModuleMap;
use crate::walk::walk_native;
use crate::{frame_pointer, link_register};

/// Reading a process's mappings holds up its own `mmap`, so that takes at most this part of the time.
const MAPPINGS_SHARE: u64 = 100;

/// What all walks share.
pub struct Walker {
    pub images: Images,
    pub reads_interpreters: bool,
    /// The last walk's, leaf first.
    pub frames: Vec<u64>,
    rules: Box<RuleCache>,
    stack: Vec<u8>,
    native: Vec<NativeFrame>,
    raw: Vec<(RawFrame, usize)>,
    placed: Vec<Placed>,
}

impl Walker {
    pub fn new(depth: usize, reads_interpreters: bool) -> Self {
        Self {
            images: Images::default(),
            reads_interpreters,
            frames: vec![0; depth],
            rules: Box::default(),
            stack: Vec::new(),
            native: vec![NativeFrame::default(); depth],
            raw: vec![(RawFrame::default(), 0); depth],
            placed: vec![Placed::default(); depth],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Walked {
    pub walk: Walk,
    pub tags: Tags,
    /// A reader's chain of frames broke off.
    pub is_broken: bool,
    last: Option<FramePlace>,
}

impl Walked {
    /// A whole stack of no frames.
    pub fn nothing() -> Self {
        Self {
            walk: Walk { depth: 0, end: WalkEnd::Root, rule_misses: 0 },
            tags: Tags::default(),
            is_broken: false,
            last: None,
        }
    }
}

/// The probe that samples a process's running threads.
#[derive(Clone, Copy)]
pub struct Probe {
    pub began_ns: u64,
    /// The distance from a thread's pointer to its context.
    pub context_offset: u64,
}

#[derive(Default)]
pub struct Process {
    /// When it began this program, or when we began to follow it.
    pub began_ns: u64,
    pub earlier_cpu_ns: u64,
    /// Its CPU time when its threads were last listed.
    pub scanned_cpu_ns: Option<u64>,
    pub name: Vec<u8>,
    pub thread_count: usize,
    /// It tells this process from a later one with the same id. It is known once the process has been scanned.
    pub start_time: Option<u64>,
    /// Perf reports its threads, mappings and switches. Otherwise we have to look for those.
    pub has_perf: bool,
    /// No agent samples it, whether or not it has loaded one.
    pub is_unhosted: bool,
    /// No sample has been in its program yet, so its registers may still be those of the one before.
    pub is_in_exec: bool,
    /// Its program has been searched for Go, on behalf of the reading of heaps.
    pub is_introduced: bool,
    pub modules: ModuleMap,
    /// It is made for the first sample, so that the recording has no process that we never sampled.
    pub lane: Option<Lane>,
    /// No thread is held for the sake of another before this time.
    pub sibling_retry_ns: u64,
    pub probe: Option<Probe>,
    /// The threads that have been found to hold locks.
    pub holders: FxHashMap<Holder, u32>,
    pub last_holders: FxHashMap<Wait, u32>,
    pub tasks: TaskRounds,
    traces_itself: Option<bool>,
    has_own_ids: Option<bool>,
    facts: Option<Facts>,
    readers: Option<Box<ReaderMemory>>,
    next_refresh_ns: u64,
}

#[derive(Default)]
pub struct TaskRounds {
    /// Its tasks' time has been accounted for up to here. It is zero before the first round.
    pub seen_ns: u64,
    /// The thread that last led to the tasks.
    pub guide: u32,
    /// What reading one task took in the last round.
    pub cost_ns: u64,
    pub has_had_list: bool,
    pub is_named: bool,
}

/// What is asked of `/proc` once, at the first walk.
struct Facts {
    first_sp: u64,
    can_read: bool,
    folder: Option<PathBuf>,
    keys: Option<GlibcKeys>,
}

/// Whether a copy of the stack holds this runtime's frames, so that only their names are read late.
fn can_read_from_copy(interpreter: &Interpreter, can_read_memory: bool) -> bool {
    match interpreter.language {
        Language::Go => true,
        Language::V8 | Language::HotSpot => can_read_memory,
        _ => interpreter.layout.is_err(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    /// Each is of its own moment, so a second one can check the first.
    Live,
    /// Each block is read once for the question, which takes far fewer system calls.
    Cached,
}

impl Process {
    pub fn new(began_ns: u64, name: Vec<u8>, has_perf: bool) -> Self {
        Self { began_ns, name, has_perf, ..Self::default() }
    }

    /// It is known from the first walk on, and changes at an `exec`.
    pub fn first_sp(&self) -> Option<u64> {
        self.facts.as_ref().map(|facts| facts.first_sp).filter(|&sp| sp != 0)
    }

    /// Whether it has a sanitizer that traces its threads at exit, which only one tracer can.
    pub fn traces_itself(&mut self) -> bool {
        *self.traces_itself.get_or_insert_with(|| self.modules.has_symbol(c"__lsan_do_leak_check"))
    }

    /// Whether it is in another namespace of ids than we are.
    pub fn has_own_ids(&mut self, pid: u32) -> bool {
        *self.has_own_ids.get_or_insert_with(|| Task::main_of(pid).own_pid() != pid)
    }

    /// The first runtime whose frames can be read.
    pub fn runtime(&self) -> Option<Language> {
        let mut interpreters = self.modules.interpreters.iter().flatten();
        Some(interpreters.find(|interpreter| interpreter.layout.is_ok())?.language)
    }

    /// The first runtime whose frames can be read, but not from a copy of the stack.
    pub fn unseen_in_copies(&self) -> Option<Language> {
        let can_read = self.facts.as_ref().is_some_and(|facts| facts.can_read);
        let mut interpreters = self.modules.interpreters.iter().flatten();
        Some(
            interpreters.find(|found| found.layout.is_ok() && !can_read_from_copy(found, can_read))?.language,
        )
    }

    /// Reads the mappings again, unless that was done a moment ago.
    pub fn refresh_modules(&mut self, task: Task, images: &mut Images) -> bool {
        let began_ns = sys::now_ns();
        if began_ns < self.next_refresh_ns {
            return false;
        }
        // The sample that calls for this was taken a moment ago.
        let changed_ns =
            if self.next_refresh_ns == 0 { self.began_ns } else { began_ns.saturating_sub(1_000_000) };
        self.modules.refresh(task, changed_ns, images);
        self.next_refresh_ns = began_ns + MAPPINGS_SHARE * (sys::now_ns() - began_ns).min(1_000_000);
        true
    }

    /// Fills the walker's frames. It returns `None` if the lane had no room for their names.
    pub fn walk(&mut self, walker: &mut Walker, mut moment: Moment<'_>, thread: ThreadKey) -> Option<Walked> {
        let task = moment.task;
        let mut walked = self.walk_once(walker, moment, thread)?;
        let is_suspect = |walked: &Walked, frames: &[u64]| {
            let is_generated =
                |&frame: &u64| !Frame(frame).in_module() && Frame(frame).as_interpreted().is_none();
            walked.walk.end.is_failure() || frames[..walked.walk.depth].iter().any(is_generated)
        };
        if !self.has_perf
            && is_suspect(&walked, &walker.frames)
            && self.refresh_modules(task, &mut walker.images)
        {
            walked = self.walk_once(walker, moment, thread)?;
        }
        if walker.reads_interpreters && self.search(task, is_suspect(&walked, &walker.frames)) {
            walked = self.walk_once(walker, moment, thread)?;
        }
        if let Some(link) = Host::LINK
            && moment.registers.get(link).is_none()
            && walked.walk.end.is_failure()
            && let Some(leaf @ FramePlace { depth: 0, .. }) = walked.last
            && let ReaderMemory { blocks, .. } =
                ReaderMemory::current(&mut self.readers, self.modules.generation)
            && let Some(caller) = link_register::find(moment, &self.modules, blocks, leaf)
        {
            moment.registers.set(link, caller.link);
            moment.registers.set(Host::FP, caller.frame_pointer);
            walked = self.walk_once(walker, moment, thread)?;
            link_register::withhold_guessed_line(caller, &mut walker.frames[..walked.walk.depth]);
        }
        if moment.registers.get(Host::FP).is_none()
            && walked.walk.end.is_failure()
            && let Some(last @ FramePlace { fp: 0, .. }) = walked.last
            && let Some(fp) = self.frame_pointer(walker, moment, last)
        {
            moment.registers.set(Host::FP, fp);
            walked = self.walk_once(walker, moment, thread)?;
        }
        Some(walked)
    }

    /// Looks for interpreters in the modules that walks have met, or in all. Returns whether it found a new one.
    pub fn search(&mut self, task: Task, in_all: bool) -> bool {
        self.modules.search(in_all, || Some(task.path("exe").metadata().ok()?.ino()))
    }

    pub fn is_readable(&self) -> bool {
        self.facts.as_ref().is_none_or(|facts| facts.can_read)
    }

    /// The first answer of a reader about a thread.
    pub fn ask<T>(
        &mut self,
        moment: Moment<'_>,
        reads: Reads,
        mut question: impl FnMut(Language, &mut Target<'_>) -> Option<T>,
    ) -> Option<T> {
        self.runtime()?;
        self.learn_facts(moment.task);
        let (keys, mut stack) = (self.facts.as_ref()?.keys.as_ref(), Vec::new());
        let ReaderMemory { workspace, blocks, .. } =
            ReaderMemory::current(&mut self.readers, self.modules.generation);
        let live = TaskMemory(moment.task.tid);
        let prefetching = Prefetching::new(LiveMemory(live), blocks);
        let rest: &dyn ProcessMemory = if reads == Reads::Cached { &prefetching } else { &live };
        let thread = SampledThread { moment, rest, stack: RefCell::new(&mut stack), first_sp: 0, keys };
        self.modules.interpreters.iter().enumerate().find_map(|(index, interpreter)| {
            let interpreter = interpreter.as_ref()?;
            question(interpreter.language, &mut workspace.target(index, interpreter, &thread)?)
        })
    }

    /// Makes it as if the collector had heard nothing of the process.
    pub fn forget_lane(&mut self) {
        (self.lane, self.readers, self.modules) = (None, None, self.modules.inherited());
    }

    fn learn_facts(&mut self, task: Task) {
        if self.facts.as_ref().is_none_or(|facts| facts.first_sp == 0) {
            // The thread of a copy may have ended since.
            let task = if task.has_memory() { task } else { Task::main_of(task.pid) };
            self.facts = Some(Facts {
                can_read: TaskMemory(task.tid).check_allowed().is_ok(),
                folder: task.path("cwd").read_link().ok(),
                first_sp: task.first_sp().unwrap_or(0),
                keys: (!self.modules.has_one_named("ld-musl")).then(GlibcKeys::new),
            });
        }
    }

    fn frame_pointer(&self, walker: &mut Walker, moment: Moment<'_>, frame: FramePlace) -> Option<u64> {
        let (rest, stack) = (&TaskMemory(moment.task.tid), RefCell::new(&mut walker.stack));
        let thread = SampledThread { moment, rest, stack, first_sp: 0, keys: None };
        frame_pointer::find(&thread, &self.modules, frame)
    }

    fn walk_once(&mut self, walker: &mut Walker, moment: Moment<'_>, key: ThreadKey) -> Option<Walked> {
        let Walker { frames, rules, stack, native, raw, placed, .. } = walker;
        self.learn_facts(moment.task);
        let (task, modules) = (moment.task, &self.modules);
        let facts = self.facts.as_ref()?;
        stack.clear();
        let live = TaskMemory(task.tid);
        let rest: &dyn ProcessMemory = if facts.can_read { &live } else { modules };
        let (stack, first_sp, keys) = (RefCell::new(stack), facts.first_sp, facts.keys.as_ref());
        let thread = SampledThread { moment, rest, stack, first_sp, keys };
        let mut interpreters = modules.interpreters.clone();
        for slot in &mut interpreters {
            slot.take_if(|interpreter| {
                moment.copy.is_some() && !can_read_from_copy(interpreter, facts.can_read)
            });
        }
        let mut tags = moment.context.map(|context| context.tags).unwrap_or_default();
        let names_own_frames = moment.context.is_some_and(|context| !context.shadow.is_empty());
        if names_own_frames || interpreters.iter().all(Option::is_none) {
            let (walk, last) = walk_native(&thread, modules, rules, None, frames);
            return Some(Walked { walk, tags, is_broken: false, last });
        }

        let ReaderMemory { workspace, announced, blocks, .. } =
            ReaderMemory::current(&mut self.readers, modules.generation);
        let prefetching = Prefetching::new(LiveMemory(live), blocks);
        let thread = SampledThread { rest: if facts.can_read { &prefetching } else { rest }, ..thread };
        let mut capture = Capture::new(&interpreters, &thread, workspace, native, raw, placed);
        let (walk, last) = match moment.registers.get(Host::PC) {
            Some(_) => walk_native(&thread, modules, rules, Some(&mut capture), frames),
            // A task of an interpreter has no native frames.
            None => (Walked::nothing().walk, None),
        };
        let (writer, ring) = self.lane.as_mut()?.parts();
        let start_folder = facts.folder.as_ref().map(|folder| folder.as_os_str().as_bytes());
        let mut output = Output { ring, writer, announced, depth: frames.len(), start_folder };
        let walk = capture.finish(walk, frames, &mut output)?;
        output.describe_thread(key, &mut capture, &mut tags)?;
        Some(Walked { walk, tags, is_broken: capture.is_broken(), last })
    }
}

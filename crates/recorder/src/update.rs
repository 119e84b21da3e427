//! Updates: all that an engine can say about the processes that it samples.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashSet;
use tickscope_format::records::{Process, Resident};
use tickscope_symbols::ModuleFile;
use tickscope_wire::event::{Free, IsolateSwitch, Load, Mark, Source, Tags, ThreadKey, Unload, WalkEnd};
use tickscope_wire::{Counter, Obstacle, Wait};

use crate::allocation::Allocation;
use crate::catalog::Reference;

/// Names one process while it runs one program. Unlike a pid it is never used again, and unlike a process's number in
/// a recording it stays the same from one recording to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId(pub(crate) u64);

impl ProcessId {
    /// For an update that is about the whole run, such as a count of lost samples.
    pub const NONE: Self = Self(0);

    pub fn unused() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// A sample, apart from its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleHeader {
    pub thread: ThreadKey,
    pub time_ns: u64,
    /// Zero for the recording's own event, or the place of one of its `other_events`, from 1.
    pub event: u32,
    /// The CPU time that the sample stands for, or else its count of the event.
    pub weight_ns: u64,
    /// The wall time that the sample stands for, if wall time is sampled. If the thread was only `Holding` a lock, this is
    /// the time that others waited for it.
    pub wall_ns: u64,
    pub wait: Wait,
    /// The sample stands for this many more, of a thread that slept through them.
    pub repeats: u32,
    pub tags: Tags,
    pub source: Source,
    pub end: WalkEnd,
    /// The time that the signal handler took.
    pub cost_ns: u32,
    /// How many frames' unwind rules were not in the cache.
    pub rule_misses: u32,
}

/// An interpreter that was found in a process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InterpreterInfo {
    /// An address in the code of the module that holds the interpreter. That module's load may come before, after or
    /// never.
    pub address: u64,
    /// "CPython", "Ruby", "PHP", "Perl", "Lua" or "LuaJIT".
    pub name: String,
    pub version: String,
    /// Empty if its frames are read. Otherwise the reason as a clause, such as "this version's layout is not known".
    pub refusal: String,
}

/// What a process says only once, and its samples need in order to have names.
#[derive(Clone)]
pub enum Metadata {
    Thread {
        key: ThreadKey,
        name: String,
    },
    /// What the process now calls itself.
    Title(String),
    /// A module was loaded. Its file comes with it, if that was found.
    Load(Load<Vec<u8>>, Option<ModuleFile>),
    Unload(Unload),
    Interpreter(InterpreterInfo),
    /// Whether a runtime's heap is sampled. The refusal is empty if so, and otherwise the reason as a clause.
    ManagedHeap {
        runtime: String,
        refusal: String,
    },
}

/// One thing that happened in a process. Stacks are root first, and come with the generated code and the names that
/// they refer to.
pub enum Update<'a> {
    /// The process was started or forked, or began another program. This comes before its other updates.
    ProcessStarted(Process),
    /// Nothing more will come of the process. The time is when it was last known to be there, or `None` if it lasted
    /// to the end of the recording.
    ProcessEnded(Option<u64>),
    Metadata(Metadata),
    /// These threads have ended, and their last samples have been handed over.
    ThreadsEnded(&'a [ThreadKey]),
    Sample(SampleHeader, &'a [u64], &'a [Reference]),
    /// A thread entered or left an isolate.
    Switch(IsolateSwitch, &'a [Reference]),
    Mark(Mark, &'a [Reference]),
    Allocation(Allocation, &'a [u64], &'a [Reference]),
    Free(Free),
    /// Every block of the probe's whose id is not among these counts as freed at this time. It makes up for frees that were lost.
    StillLive(&'a FxHashSet<u64>, u64),
    /// A reading of the resident set. Its `process` is filled in when it is written.
    Resident(Resident),
    /// Code that earlier samples turn out to have been in.
    LateCode(&'a [Reference]),
    /// A program of this name ran without being sampled.
    Unsampled(String, Obstacle),
    Count(Counter, u64),
}

impl Update<'_> {
    /// The thread that it is about, if it is about one.
    pub fn thread_mut(&mut self) -> Option<&mut ThreadKey> {
        match self {
            Self::Metadata(Metadata::Thread { key: thread, .. })
            | Self::Sample(SampleHeader { thread, .. }, ..)
            | Self::Switch(IsolateSwitch { thread, .. }, _)
            | Self::Mark(Mark { thread, .. }, _)
            | Self::Allocation(Allocation { thread, .. }, ..) => Some(thread),
            _ => None,
        }
    }
}

/// Whoever takes an engine's updates: a [`crate::Pipeline`], or something in front of one or more.
pub trait Subscriber {
    fn accept(&mut self, process: ProcessId, update: &Update<'_>);

    /// Called after each batch of updates, for work that is due from time to time. `cpu_ns` asks the engine for the
    /// CPU time that the processes have used so far.
    fn maintain(&mut self, cpu_ns: &dyn Fn() -> u64);
}

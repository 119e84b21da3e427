//! A profile shows its contents to the program as [`Sample`]s and [`Allocation`]s.

use std::fmt;
use std::time::Duration;

use tickscope_analysis::model;
use tickscope_format::{AllocationAt, SampleAt};
use tickscope_wire::event::WalkEnd;

use crate::ids::{IsolateId, ThreadId};
use crate::symbol::Symbol;
use crate::time::Timestamp;

/// One stack of one thread at one moment.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub(crate) model: &'a model::Profile<'a>,
    pub(crate) at: &'a SampleAt,
    pub(crate) node: u32,
}

/// A sampled allocation. Its thread, tags and frames are those of the [`Sample`] that comes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation<'a> {
    /// The number of bytes that the program asked for.
    pub size: u64,
    /// The number of bytes that this sample stands for, including its own.
    pub bytes: u64,
    /// The number of objects that this sample stands for, including itself.
    pub objects: u64,
    /// The name of the object's class, if the object was reported to a [`Heap`](crate::Heap).
    pub class: Option<&'a str>,
    /// The time when the object was freed, or `None` if it was still live at the profile's end.
    pub freed: Option<Timestamp>,
}

/// Makes the sample that comes with an allocation. It stands for no time.
pub(crate) fn sample_of(&AllocationAt { thread, stack, time_ns, end, tags, .. }: &AllocationAt) -> SampleAt {
    SampleAt {
        thread,
        stack,
        time_ns,
        cpu_ns: 0,
        wall_ns: 0,
        blame_ns: 0,
        count: 1,
        source: Default::default(),
        end,
        tags,
    }
}

impl<'a> Sample<'a> {
    /// Returns the time when the sample was taken.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.at.time_ns)
    }

    /// Returns the CPU time that the sample stands for.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.at.cpu_ns)
    }

    /// Returns the wall time that the sample stands for, which is zero unless the session sampled wall time.
    pub fn wall_time(&self) -> Duration {
        Duration::from_nanos(self.at.wall_ns)
    }

    /// Returns the number of samples that this one stands for. The number is one, except for a thread that slept
    /// through several.
    pub fn count(&self) -> u64 {
        self.at.count
    }

    /// Returns the thread that was sampled.
    pub fn thread(&self) -> ThreadId {
        ThreadId::from_raw(self.model.contents.threads[self.at.thread as usize].tid.into())
    }

    /// Returns the last name that the thread had.
    pub fn thread_name(&self) -> &'a str {
        &self.model.contents.threads[self.at.thread as usize].name
    }

    /// Returns the isolate that the thread was in.
    pub fn isolate(&self) -> Option<IsolateId> {
        IsolateId::from_raw(self.model.contents.tags[self.at.tags as usize].isolate)
    }

    /// Returns the name of the isolate that the thread was in.
    pub fn isolate_name(&self) -> Option<&'a str> {
        self.model.contents.isolate_of(self.at.tags)
    }

    /// Returns the name of the thread's state.
    pub fn state(&self) -> Option<&'a str> {
        self.model.contents.state_of(self.at.tags)
    }

    /// Returns the thread's labels as keys and values, in order of key.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.model.contents.labels_of(self.at.tags)
    }

    /// Returns whether the stack reaches the thread's first frame.
    pub fn is_whole(&self) -> bool {
        self.at.end == WalkEnd::Root
    }

    /// Returns the stack's frames, leaf first, including those of inlined functions.
    pub fn frames(&self) -> impl Iterator<Item = Symbol> + use<'a> {
        let model = self.model;
        model.stack(self.node).flat_map(move |node| Symbol::all_at(model, node))
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frames: Vec<String> = self.frames().map(|frame| frame.name).collect();
        out.debug_struct("Sample")
            .field("time", &self.time())
            .field("frames", &frames)
            .finish_non_exhaustive()
    }
}

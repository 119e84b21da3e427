//! What a profile is made of.

use std::fmt;
use std::time::Duration;

use tickscope_analysis::model;
use tickscope_format::{AllocationAt, SampleAt};
use tickscope_wire::event::WalkEnd;

use crate::{IsolateId, Symbol, ThreadId, Timestamp};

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
    /// The bytes that were asked for.
    pub size: u64,
    /// The bytes that it stands for, its own among them.
    pub bytes: u64,
    /// The objects that it stands for, itself among them.
    pub objects: u64,
    /// The name of its class, if it was reported to a [`Heap`](crate::Heap).
    pub class: Option<&'a str>,
    /// When it was freed, unless it was still live at the profile's end.
    pub freed: Option<Timestamp>,
}

/// The sample that comes with an allocation, which stands for no time.
pub(crate) fn sample_of(&AllocationAt { thread, stack, time_ns, end, tags, .. }: &AllocationAt) -> SampleAt {
    SampleAt {
        thread,
        stack,
        time_ns,
        cpu_ns: 0,
        wall_ns: 0,
        count: 1,
        source: Default::default(),
        end,
        tags,
    }
}

impl<'a> Sample<'a> {
    /// When it was taken.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.at.time_ns)
    }

    /// The CPU time that it stands for.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.at.cpu_ns)
    }

    /// The wall time that it stands for, which is zero unless that was sampled.
    pub fn wall_time(&self) -> Duration {
        Duration::from_nanos(self.at.wall_ns)
    }

    /// How many samples it stands for. That is one, except for a thread that slept through several.
    pub fn count(&self) -> u64 {
        self.at.count
    }

    /// Its thread.
    pub fn thread(&self) -> ThreadId {
        ThreadId::from_raw(self.model.contents.threads[self.at.thread as usize].tid.into())
    }

    /// The last name that its thread had.
    pub fn thread_name(&self) -> &'a str {
        &self.model.contents.threads[self.at.thread as usize].name
    }

    /// The isolate that the thread was in.
    pub fn isolate(&self) -> Option<IsolateId> {
        IsolateId::from_raw(self.model.contents.tags[self.at.tags as usize].isolate)
    }

    /// That isolate's name.
    pub fn isolate_name(&self) -> Option<&'a str> {
        self.model.contents.isolate_of(self.at.tags)
    }

    /// The name of the thread's state.
    pub fn state(&self) -> Option<&'a str> {
        self.model.contents.state_of(self.at.tags)
    }

    /// Keys and values, in order of key.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.model.contents.labels_of(self.at.tags)
    }

    /// Whether the stack reaches the thread's first frame.
    pub fn is_whole(&self) -> bool {
        self.at.end == WalkEnd::Root
    }

    /// Its frames, leaf first, with those of inlined functions among them.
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

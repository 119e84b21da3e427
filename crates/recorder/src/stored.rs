//! A sample, switch, mark or allocation that is kept, to be written into a recording later.

use std::sync::Arc;

use tickscope_wire::event::{IsolateSwitch, Mark, ThreadKey};

use crate::allocation::Allocation;
use crate::catalog::Reference;
use crate::history::History;
use crate::update::{Metadata, SampleHeader, Update};

pub enum Event {
    Sample(SampleHeader),
    Switch(IsolateSwitch),
    Mark(Mark),
    Allocation(Allocation),
}

/// An update that owns its stack, and holds on to the code and names that it refers to, however long ago they went.
pub struct StoredUpdate {
    pub event: Event,
    pub frames: Box<[u64]>,
    pub references: Box<[Reference]>,
    thread_name: Option<Arc<str>>,
}

impl Event {
    fn thread(&self) -> ThreadKey {
        match self {
            Self::Sample(sample) => sample.thread,
            Self::Switch(switch) => switch.thread,
            Self::Mark(mark) => mark.thread,
            Self::Allocation(allocation) => allocation.thread,
        }
    }
}

impl StoredUpdate {
    /// `None` for any other kind of update.
    pub fn new(update: &Update<'_>, history: &History) -> Option<Arc<Self>> {
        let (event, frames, references) = match *update {
            Update::Sample(sample, frames, references) => (Event::Sample(sample), frames, references),
            Update::Switch(switch, references) => (Event::Switch(switch), &[][..], references),
            Update::Mark(mark, references) => (Event::Mark(mark), &[][..], references),
            Update::Allocation(block, frames, references) => (Event::Allocation(block), frames, references),
            _ => return None,
        };
        let thread_name = history.thread_name(&event.thread()).cloned();
        Some(Arc::new(Self { event, frames: frames.into(), references: references.into(), thread_name }))
    }

    pub fn time_ns(&self) -> u64 {
        match &self.event {
            Event::Sample(sample) => sample.time_ns,
            Event::Switch(switch) => switch.time_ns,
            Event::Mark(mark) => mark.time_ns,
            Event::Allocation(allocation) => allocation.time_ns,
        }
    }

    pub fn isolate(&self) -> u64 {
        match &self.event {
            Event::Sample(sample) => sample.tags.isolate,
            Event::Switch(switch) => switch.isolate,
            Event::Mark(mark) => mark.isolate,
            Event::Allocation(allocation) => allocation.tags.isolate,
        }
    }

    /// Gives the name that the thread had then, and the update itself.
    pub fn replay(&self, mut accept: impl FnMut(&Update<'_>)) {
        if let Some(name) = &self.thread_name {
            accept(&Update::Metadata(Metadata::Thread { key: self.event.thread(), name: name.to_string() }));
        }
        accept(&match self.event {
            Event::Sample(sample) => Update::Sample(sample, &self.frames, &self.references),
            Event::Switch(switch) => Update::Switch(switch, &self.references),
            Event::Mark(mark) => Update::Mark(mark, &self.references),
            Event::Allocation(allocation) => Update::Allocation(allocation, &self.frames, &self.references),
        });
    }
}

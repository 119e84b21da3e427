//! An update that is kept, to be written into a recording later.

use std::sync::Arc;

use tickscope_wire::event::{Switch, ThreadKey};

use super::{Allocation, Fact, History, SampleHeader, Update};
use crate::catalog::Use;

pub enum Event {
    Sample(SampleHeader, Box<[u64]>),
    Switch(Switch),
    Allocation(Allocation, Box<[u64]>),
}

/// It holds on to everything that it refers to, however long ago that went.
pub struct Kept {
    pub event: Event,
    pub(super) uses: Box<[Use]>,
    thread_name: Option<Arc<str>>,
}

impl Kept {
    pub fn new(update: &Update<'_>, history: &History) -> Option<Arc<Self>> {
        let (event, uses, thread) = match *update {
            Update::Sample(tick, frames, uses) => (Event::Sample(tick, frames.into()), uses, tick.thread),
            Update::Switch(switch, uses) => (Event::Switch(switch), uses, switch.thread),
            Update::Allocation(allocation, frames, uses) => {
                (Event::Allocation(allocation, frames.into()), uses, allocation.thread)
            }
            _ => return None,
        };
        Some(Arc::new(Self { event, uses: uses.into(), thread_name: history.thread_name(&thread).cloned() }))
    }

    /// With its isolate.
    fn origin(&self) -> (ThreadKey, u64, u64) {
        match &self.event {
            Event::Sample(SampleHeader { thread, time_ns, tags, .. }, _)
            | Event::Allocation(Allocation { thread, time_ns, tags, .. }, _) => {
                (*thread, *time_ns, tags.isolate)
            }
            Event::Switch(switch) => (switch.thread, switch.time_ns, switch.isolate),
        }
    }

    pub fn time_ns(&self) -> u64 {
        self.origin().1
    }

    pub fn isolate(&self) -> u64 {
        self.origin().2
    }

    /// What it was made from, after its thread's name.
    pub fn updates(&self) -> impl Iterator<Item = Update<'_>> {
        let name = self.thread_name.as_ref().map(|name| {
            Update::Fact(Fact::Thread { key: self.origin().0, name: name.to_string(), wants_timer: false })
        });
        name.into_iter().chain([match &self.event {
            Event::Sample(tick, frames) => Update::Sample(*tick, frames, &self.uses),
            Event::Switch(switch) => Update::Switch(*switch, &self.uses),
            Event::Allocation(allocation, frames) => Update::Allocation(*allocation, frames, &self.uses),
        }])
    }
}

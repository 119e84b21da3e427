//! Keeping only the newest samples, for a session that is always on.

use std::collections::VecDeque;
use std::sync::Arc;

use tickscope_wire::event::Free;

use crate::stored::{Event, StoredUpdate};

#[derive(Clone)]
pub(super) struct WindowItem {
    pub update: Arc<StoredUpdate>,
    /// An allocation enters a window only once it has been freed. Until then the feed has it.
    pub free: Option<Free>,
}

/// Samples, switches, marks and freed blocks each have a queue, so that one kind never pushes out another.
#[derive(Default)]
pub(super) struct Window {
    capacity: usize,
    samples: VecDeque<WindowItem>,
    switches: VecDeque<WindowItem>,
    marks: VecDeque<WindowItem>,
    freed_blocks: VecDeque<WindowItem>,
    /// How many samples have been pushed out.
    pub overwritten: u64,
    /// Blocks that were freed before this time may have been pushed out.
    pub heap_since_ns: u64,
}

impl Window {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn add(&mut self, item: WindowItem) {
        let queue = match item.update.event {
            Event::Sample(_) => &mut self.samples,
            Event::Switch(_) => &mut self.switches,
            Event::Mark(_) => &mut self.marks,
            Event::Allocation(_) => &mut self.freed_blocks,
        };
        if queue.len() == self.capacity
            && let Some(oldest) = queue.pop_front()
        {
            if let Event::Sample(sample) = &oldest.update.event {
                self.overwritten += u64::from(sample.repeats) + 1;
            }
            if let Some(free) = oldest.free {
                self.heap_since_ns = self.heap_since_ns.max(free.time_ns + 1);
            }
        }
        queue.push_back(item);
    }

    pub fn items(&self) -> impl Iterator<Item = WindowItem> {
        self.samples.iter().chain(&self.switches).chain(&self.marks).chain(&self.freed_blocks).cloned()
    }
}

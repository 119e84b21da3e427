//! Checking the blocks that a process's events left live against its table, so that a lost free is never a leak.

use std::time::Instant;

use tickscope_probe::sys;
use tickscope_recorder::{Allocation, Update};
use tickscope_wire::Counter;
use tickscope_wire::blocks::Blocks;
use tickscope_wire::event::{Block, Free};

/// Reading tables takes no more than one part in this many of the collector's time.
const REST_FACTOR: u32 = 10;

#[derive(Default)]
pub(crate) struct Audit {
    /// The allocations less the frees that have come through the lanes.
    balance: u64,
    /// Some free may have been lost.
    is_needed: bool,
    rest_until: Option<Instant>,
}

impl Audit {
    /// Call it before the rings are emptied, so that the allocation behind each late free is read before the audit.
    pub fn take_counts(&mut self, blocks: Blocks<'_>, accept: &mut impl FnMut(Update<'_>)) {
        for counter in Counter::OF_HEAP {
            let update = Update::Count(counter, blocks.take_count(counter));
            if !matches!(update, Update::Count(_, 0)) {
                self.note(&update);
                accept(update);
            }
        }
    }

    #[inline]
    pub fn note(&mut self, update: &Update<'_>) {
        match update {
            Update::Allocation(Allocation { block: Block { id, .. }, .. }, ..)
            | Update::Free(Free { id, .. })
                if *id >= Block::FIRST_UNLISTED => {}
            Update::Allocation(..) => self.balance = self.balance.wrapping_add(1),
            Update::Free(free) if !free.is_pool_chunk => self.balance = self.balance.wrapping_sub(1),
            Update::Count(Counter::LateFrees | Counter::LostCorrupt, _) => self.is_needed = true,
            _ => {}
        }
    }

    /// Makes the next audit run at once, if there is reason for one.
    pub fn hurry(&mut self) {
        self.rest_until = None;
    }

    /// `is_last` says that no more events will be read. The process may have been killed in the middle of a free.
    pub fn run_if_due(&mut self, blocks: Blocks<'_>, is_last: bool, accept: &mut impl FnMut(Update<'_>)) {
        let is_due = if is_last {
            self.is_needed || self.balance != blocks.outstanding()
        } else {
            self.is_needed && self.rest_until.is_none_or(|time| time <= Instant::now())
        };
        if !is_due {
            return;
        }
        let began = Instant::now();
        // Dating all lost frees like the first keeps the figures from ever being too high.
        let freed_ns = blocks.take_first_late_free().unwrap_or(u64::MAX);
        // One reading can miss a block that is moving.
        let live = blocks.iter().chain(blocks.iter()).map(|(tag, _)| tag.id()).collect();
        accept(Update::StillLive(&live, freed_ns.min(sys::now_ns())));
        self.is_needed = false;
        self.balance = live.len() as u64;
        self.rest_until = Some(began + began.elapsed() * REST_FACTOR);
    }
}

//! A profile that has been taken from a store. Its slow parts are done later, with no lock held.

use tickscope_format::records::Start;
use tickscope_wire::Counter;

use super::log::Log;
use super::window::WindowItem;
use crate::encoding::Unsymbolized;
use crate::stored::Event;
use crate::update::{Metadata, Update};

pub enum Pending {
    Encoded(Box<Unsymbolized>),
    Unencoded(Box<Unencoded>),
}

/// What was in some windows, and the blocks that were live.
pub struct Unencoded {
    pub(super) start: Start,
    pub(super) modules: Vec<Metadata>,
    pub(super) items: Vec<WindowItem>,
    pub(super) counters: Vec<(Counter, u64)>,
    pub(super) end_ns: u64,
}

impl Pending {
    pub fn into_unsymbolized(self) -> Unsymbolized {
        match self {
            Self::Encoded(recording) => *recording,
            Self::Unencoded(unencoded) => unencoded.encode(),
        }
    }
}

impl Unencoded {
    fn encode(mut self) -> Unsymbolized {
        // Once a window has turned over, the profile begins with its oldest sample or switch.
        if self.counters.iter().any(|&(counter, total)| counter == Counter::Overwritten && total > 0) {
            let of_time = self
                .items
                .iter()
                .filter(|item| matches!(item.update.event, Event::Sample(_) | Event::Switch(_)));
            if let Some(oldest_ns) = of_time.map(|item| item.update.time_ns()).min() {
                self.start = self.start.moved_to(oldest_ns);
            }
        }
        // Each item comes at its own time, and a freed block once more, with its free.
        let mut timeline = Vec::new();
        for WindowItem { update, free } in &self.items {
            let is_stale_mark =
                matches!(update.event, Event::Mark(mark) if mark.time_ns < self.start.time_ns);
            if !is_stale_mark && free.is_none_or(|free| free.time_ns >= self.start.heap_since_ns) {
                timeline.push((update.time_ns(), update, None));
                timeline.extend(free.map(|free| (free.time_ns, update, Some(free))));
            }
        }
        timeline.sort_by_key(|&(time_ns, ..)| time_ns);
        let mut log = Log::new(&self.start, self.modules);
        for (_, update, free) in timeline {
            match free {
                Some(free) => log.accept(&Update::Free(free)),
                None => update.replay(|update| log.accept(update)),
            }
        }
        log.snapshot(&self.counters, self.end_ns)
    }
}

//! The generated code that a process has now, and had lately.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::can_drop;
use crate::recording::records::CodeInfo;

/// Of code that is gone, no more than this many bytes are kept unless a collector needs them.
const KEPT_BYTES: usize = 16 << 20;

/// A piece of code at one address. Moving it makes another.
#[derive(Debug)]
pub struct Placed {
    /// No other has the same.
    pub serial: u64,
    id: u64,
    pub addresses: Range<u64>,
    pub from_ns: u64,
    /// When it left the address, and whether it was collected rather than moved.
    pub ended: OnceLock<(u64, bool)>,
    pub info: Arc<CodeInfo>,
}

impl Placed {
    fn until_ns(&self) -> u64 {
        self.ended.get().map_or(u64::MAX, |&(time_ns, _)| time_ns)
    }

    fn was_there(&self, time_ns: u64) -> bool {
        (self.from_ns..self.until_ns()).contains(&time_ns)
    }
}

#[derive(Default)]
pub(super) struct CodeMap {
    /// By start. They do not overlap.
    live: BTreeMap<u64, Arc<Placed>>,
    /// Oldest first.
    gone: VecDeque<Arc<Placed>>,
    gone_bytes: usize,
    /// Covers all that has ever been placed, which rules out most native frames at once.
    extent: Range<u64>,
}

impl CodeMap {
    pub fn as_of(&self, time_ns: u64) -> Self {
        let mut copy = Self::default();
        for placed in self.live.values().chain(&self.gone).filter(|placed| placed.was_there(time_ns)) {
            copy.place(placed.id, placed.addresses.clone(), placed.from_ns, Arc::clone(&placed.info));
        }
        copy
    }

    pub fn place(&mut self, id: u64, addresses: Range<u64>, from_ns: u64, info: Arc<CodeInfo>) {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        if addresses.is_empty() {
            return;
        }
        while let Some((&start, old)) = self.live.range(..addresses.end).next_back()
            && old.addresses.end > addresses.start
        {
            self.remove(old.id, start, from_ns, true);
        }
        let start =
            if self.extent.is_empty() { addresses.start } else { self.extent.start.min(addresses.start) };
        self.extent = start..self.extent.end.max(addresses.end);
        let placed = Placed {
            serial: SERIALS.fetch_add(1, Relaxed),
            id,
            addresses,
            from_ns,
            ended: OnceLock::new(),
            info,
        };
        self.live.insert(placed.addresses.start, Arc::new(placed));
    }

    pub fn remove(&mut self, id: u64, start: u64, time_ns: u64, collected: bool) -> Option<Arc<Placed>> {
        let std::collections::btree_map::Entry::Occupied(entry) = self.live.entry(start) else { return None };
        let placed = (entry.get().id == id).then(|| entry.remove())?;
        placed.ended.get_or_init(|| (time_ns, collected));
        self.gone_bytes += placed.info.bytes.len();
        self.gone.push_back(Arc::clone(&placed));
        Some(placed)
    }

    pub fn prune(&mut self, needed_from: Option<u64>) {
        while let Some(oldest) = self.gone.front() {
            let limit = if needed_from.is_some_and(|needed| oldest.until_ns() >= needed) {
                8 * KEPT_BYTES
            } else {
                KEPT_BYTES
            };
            if self.gone_bytes <= limit && !can_drop(self.gone.len(), oldest.until_ns(), needed_from) {
                return;
            }
            self.gone_bytes -= oldest.info.bytes.len();
            self.gone.pop_front();
        }
    }

    pub fn find(&self, address: u64, time_ns: u64) -> Option<&Arc<Placed>> {
        if !self.extent.contains(&address) {
            return None;
        }
        let live = self.live.range(..=address).next_back().map(|(_, placed)| placed);
        let gone_since =
            || self.gone.range(self.gone.partition_point(|placed| placed.until_ns() <= time_ns)..);
        let holds = |placed: &&Arc<Placed>| placed.addresses.contains(&address) && placed.was_there(time_ns);
        live.filter(holds).or_else(|| gone_since().find(holds))
    }
}

//! Telling garbage from live objects, in a heap that frees only at a collection.
//!
//! A collection has looked at every object up to the youngest that it freed. Of those that are younger, each is taken to live
//! with the chance with which its site's older objects did.

use rustc_hash::FxHashMap;

use super::row::Row;
use crate::totals::Amount;

/// Frees that are closer together than this are of one collection.
const COLLECTION_GAP_NS: u64 = 1_000_000;

/// What the frees of one process say of its collections.
#[derive(Clone, Copy, Default)]
pub(super) struct Collections {
    /// When the youngest object that has been freed was allocated.
    judged_until_ns: u64,
    last_free_ns: u64,
    /// When the collection before the one of the last free ended.
    previous_end_ns: u64,
}

impl Collections {
    /// Returns whether the object was freed by the first collection that it met.
    pub fn note_free(&mut self, allocated_ns: u64, freed_ns: u64) -> bool {
        if freed_ns > self.last_free_ns.saturating_add(COLLECTION_GAP_NS) {
            self.previous_end_ns = self.last_free_ns;
        }
        self.last_free_ns = freed_ns;
        self.judged_until_ns = self.judged_until_ns.max(allocated_ns);
        allocated_ns >= self.previous_end_ns
    }

    pub fn has_judged(&self, allocated_ns: u64) -> bool {
        allocated_ns <= self.judged_until_ns
    }
}

/// The sets of objects that a young one can be compared with, from the most alike to the least.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Peers {
    Site { node: u32, tags: u32 },
    Class { tags: u32 },
    Process(u32),
}

fn peers(row: &Row, process: u32) -> [Peers; 3] {
    [Peers::Site { node: row.node, tags: row.tags }, Peers::Class { tags: row.tags }, Peers::Process(process)]
}

/// The bytes that collections have freed, and those that they have kept.
#[derive(Default)]
pub(super) struct Survival(FxHashMap<(u32, Peers), (f64, f64)>);

impl Survival {
    pub fn add(&mut self, row: &Row, process: u32, freed_bytes: u64, kept_bytes: u64) {
        for peers in peers(row, process).into_iter().filter(|_| freed_bytes > 0 || kept_bytes > 0) {
            let (freed, kept) = self.0.entry((process, peers)).or_default();
            (*freed, *kept) = (*freed + freed_bytes as f64, *kept + kept_bytes as f64);
        }
    }

    /// The part of a young block that is expected to be garbage.
    pub fn garbage_in(&self, row: &Row, process: u32, amount: Amount) -> Amount {
        match peers(row, process).into_iter().find_map(|peers| self.0.get(&(process, peers))) {
            None => Amount::default(),
            Some((_, 0.0)) => amount,
            Some((freed, kept)) => {
                let part = |whole: u64| (whole as f64 * freed / (freed + kept)) as u64;
                Amount { bytes: part(amount.bytes), objects: part(amount.objects), blocks: 0 }
            }
        }
    }
}

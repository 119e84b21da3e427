//! The generated code that a process has now, and had lately. Each piece of code holds a range of addresses for a range
//! of time, and a lookup gives both an address and a time.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use tickscope_format::records::CodeInfo;

/// So many things that are gone are always kept, for naming samples on demand afterwards.
const KEPT_FOR_NAMING: usize = 8192;
/// So many are kept at most, for a collector that has fallen behind.
const KEPT_FOR_COLLECTOR: usize = 1 << 18;
/// Of code that is gone, no more than this many bytes are kept unless a collector needs them.
const KEPT_BYTES: usize = 16 << 20;
/// Bounds the searches through what is gone, so that a log that is out of order cannot take quadratic time.
const MAX_LOOKED_AT: usize = 4096;
const CACHE_BITS: u32 = 13;

/// Whether the oldest of `count` things that are gone, which went at `time_ns`, can be dropped.
pub(super) fn can_drop(count: usize, time_ns: u64, needed_from: Option<u64>) -> bool {
    count > KEPT_FOR_COLLECTOR
        || (count > KEPT_FOR_NAMING && needed_from.is_none_or(|needed| time_ns < needed))
}

/// A piece of code at one address. Moving it makes another.
#[derive(Debug)]
pub struct PlacedCode {
    /// No other piece of code, in any catalog, has the same serial.
    pub serial: u64,
    /// The id that the runtime gave to the code. It stays the same when the code moves.
    pub id: u64,
    pub addresses: Range<u64>,
    pub from_ns: u64,
    /// When it left the address, and whether it was freed rather than moved.
    pub ended: OnceLock<(u64, bool)>,
    pub info: Arc<CodeInfo>,
    /// The names of the code that it calls, as of its first use.
    pub targets: OnceLock<Vec<(u64, String)>>,
    /// The serial of the recorded process that this code was last written for.
    pub written_by: AtomicU64,
}

impl PlacedCode {
    pub(super) fn until_ns(&self) -> u64 {
        self.ended.get().map_or(u64::MAX, |&(time_ns, _)| time_ns)
    }

    fn was_there(&self, time_ns: u64) -> bool {
        (self.from_ns..self.until_ns()).contains(&time_ns)
    }
}

/// Why code left its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gone {
    Moved,
    Freed,
}

#[derive(Default)]
pub(super) struct CodeMap {
    /// By start address. Live pieces do not overlap.
    live: BTreeMap<u64, Arc<PlacedCode>>,
    /// In the order in which they went.
    gone: VecDeque<Arc<PlacedCode>>,
    gone_bytes: usize,
    live_bytes: usize,
    /// What has been placed since [`Self::take_fresh`], if that is kept.
    fresh: Option<Vec<Arc<PlacedCode>>>,
    /// Covers all that has ever been placed, which rules out most native frames at once.
    extent: Range<u64>,
    /// The latest time at which any code came.
    newest_ns: u64,
    /// How many pieces have ever been placed.
    placements: u64,
    /// Earlier lookups, by a hash of the address. It is empty until the first.
    cache: Vec<CachedLookup>,
}

#[derive(Clone)]
enum CachedLookup {
    Found(Weak<PlacedCode>),
    /// Nothing is at the address from that time on, as of so many placements.
    Nothing {
        address: u64,
        since_ns: u64,
        placements: u64,
    },
}

impl CodeMap {
    pub fn as_of(&self, time_ns: u64) -> Self {
        let mut copy = Self::default();
        for code in self.live.values().chain(&self.gone).filter(|code| code.was_there(time_ns)) {
            copy.place(code.id, code.addresses.clone(), code.from_ns, Arc::clone(&code.info));
        }
        copy
    }

    pub fn place(&mut self, id: u64, addresses: Range<u64>, from_ns: u64, info: Arc<CodeInfo>) {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        if addresses.is_empty() {
            return;
        }
        // Logs can be out of order. Code that came later stays, and this was gone by then.
        let (mut replaced_ns, mut older) = (None, Vec::new());
        for old in self.overlapping(addresses.clone()) {
            if old.from_ns > from_ns {
                replaced_ns = Some(old.from_ns.min(replaced_ns.unwrap_or(u64::MAX)));
            } else {
                older.push((old.id, old.addresses.start));
            }
        }
        for (id, start) in older {
            self.remove(id, start, from_ns, Gone::Freed);
        }
        let start =
            if self.extent.is_empty() { addresses.start } else { self.extent.start.min(addresses.start) };
        self.extent = start..self.extent.end.max(addresses.end);
        self.newest_ns = self.newest_ns.max(from_ns);
        self.placements += 1;
        let code = Arc::new(PlacedCode {
            serial: SERIALS.fetch_add(1, Relaxed),
            id,
            addresses,
            from_ns,
            ended: OnceLock::new(),
            info,
            targets: OnceLock::new(),
            written_by: AtomicU64::new(u64::MAX),
        });
        if let Some(fresh) = &mut self.fresh {
            fresh.push(Arc::clone(&code));
        }
        match replaced_ns {
            Some(time_ns) => self.add_gone(code, time_ns, Gone::Freed),
            None => {
                self.live_bytes += code.info.bytes.len();
                self.live.insert(code.addresses.start, code);
            }
        }
    }

    fn add_gone(&mut self, code: Arc<PlacedCode>, time_ns: u64, gone: Gone) {
        code.ended.get_or_init(|| (time_ns, gone == Gone::Freed));
        // It was never there.
        if time_ns <= code.from_ns {
            return;
        }
        self.gone_bytes += code.info.bytes.len();
        let later =
            self.gone.iter().rev().take(MAX_LOOKED_AT).take_while(|other| other.until_ns() > time_ns).count();
        self.gone.insert(self.gone.len() - later, code);
    }

    /// The live code that has any of these addresses, highest first.
    pub fn overlapping(&self, addresses: Range<u64>) -> impl Iterator<Item = &Arc<PlacedCode>> {
        self.live
            .range(..addresses.end)
            .rev()
            .map(|(_, code)| code)
            .take_while(move |code| code.addresses.end > addresses.start)
    }

    pub fn starting_at(&self, start: u64) -> Option<&Arc<PlacedCode>> {
        self.live.get(&start)
    }

    /// When the last code left these addresses, or `earliest_ns` if none has since then.
    pub fn vacant_since(&self, addresses: &Range<u64>, earliest_ns: u64) -> u64 {
        let mut lately =
            self.gone.iter().rev().take(MAX_LOOKED_AT).take_while(|old| old.until_ns() > earliest_ns);
        lately
            .find(|old| old.addresses.start < addresses.end && addresses.start < old.addresses.end)
            .map_or(earliest_ns, |old| old.until_ns())
    }

    pub fn live_count(&self) -> usize {
        self.live.len()
    }

    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    /// From now on all code is kept until [`Self::take_fresh`] is called, so someone has to go on calling it.
    pub fn keep_fresh(&mut self) {
        self.fresh.get_or_insert_default();
    }

    /// What has been placed since the last call, if that is kept.
    pub fn take_fresh(&mut self) -> Vec<Arc<PlacedCode>> {
        self.fresh.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn remove(&mut self, id: u64, start: u64, time_ns: u64, gone: Gone) -> Option<Arc<PlacedCode>> {
        let code = match self.live.entry(start) {
            Entry::Occupied(entry) if entry.get().id == id => entry.remove(),
            _ => return None,
        };
        self.live_bytes -= code.info.bytes.len();
        self.add_gone(Arc::clone(&code), time_ns, gone);
        Some(code)
    }

    /// Drops the code that went longest ago, as far as nothing needs it.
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

    #[inline]
    pub fn could_hold(&self, address: u64) -> bool {
        self.extent.contains(&address)
    }

    /// [`Self::find`] with a cache, for the frames of samples, which keep coming back.
    #[inline]
    pub fn find_cached(&mut self, address: u64, time_ns: u64) -> Option<Arc<PlacedCode>> {
        if !self.could_hold(address) {
            return None;
        }
        self.cache.resize(1 << CACHE_BITS, CachedLookup::Found(Weak::new()));
        let slot = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize;
        match self.cache[slot] {
            CachedLookup::Found(ref code) => {
                // Only live code is sure to overlap no other.
                let holds = |code: &Arc<PlacedCode>| {
                    code.addresses.contains(&address) && code.from_ns <= time_ns && code.ended.get().is_none()
                };
                if let Some(code) = code.upgrade().filter(holds) {
                    return Some(code);
                }
            }
            CachedLookup::Nothing { address: other, since_ns, placements } => {
                if (other, placements) == (address, self.placements) && since_ns <= time_ns {
                    return None;
                }
            }
        }
        let found = self.find(address, time_ns).cloned();
        match &found {
            Some(code) => self.cache[slot] = CachedLookup::Found(Arc::downgrade(code)),
            None if time_ns >= self.newest_ns => {
                self.cache[slot] =
                    CachedLookup::Nothing { address, since_ns: time_ns, placements: self.placements }
            }
            None => {}
        }
        found
    }

    pub fn find(&self, address: u64, time_ns: u64) -> Option<&Arc<PlacedCode>> {
        if !self.could_hold(address) {
            return None;
        }
        let live = self.live.range(..=address).next_back().map(|(_, code)| code);
        let gone_since = || self.gone.range(self.gone.partition_point(|code| code.until_ns() <= time_ns)..);
        let holds = |code: &&Arc<PlacedCode>| code.addresses.contains(&address) && code.was_there(time_ns);
        live.filter(holds).or_else(|| gone_since().find(holds))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn remembered_answers_are_those_of_a_search(steps in proptest::collection::vec((0..6_u8, 0..24_u64, 1..8_u64, 0..40_u64), 0..200)) {
            let mut map = CodeMap::default();
            for (now, (what, address, length, lag)) in (40..).zip(steps) {
                match what {
                    0 => map.place(1, address..address + length, now - lag, Arc::default()),
                    1 => _ = map.remove(1, address, now, Gone::Freed),
                    _ => prop_assert_eq!(
                        map.find_cached(address, now - lag).map(|code| code.serial),
                        map.find(address, now - lag).map(|code| code.serial)
                    ),
                }
            }
        }
    }
}

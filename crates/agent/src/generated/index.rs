//! A lock-free index from ranges of code to the places that describe them. It has a fixed size: when a set is full, a new
//! range takes the place of an old one.
//!
//! Ranges are sorted by size into *levels*. Each level cuts the address space into cells, four times as long as those of
//! the level before, and no shorter than its ranges. A range is kept in the set for the cell in which it starts. So a
//! lookup reads two sets for each level in use, and neighbouring code shares pages of the index.
//!
//! A reader can see a node half written. So what a lookup gives is only a candidate, which the caller checks.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const SETS: usize = 1 << 15;
const NODES_IN_SET: usize = 8;
/// The shortest cells have 64 bytes, and the longest 4 GiB.
const LEVELS: u32 = 14;

/// What describes a range of code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// An FDE in a registered table.
    Fde(u64),
    /// An entry in one of gdb's lists.
    ListEntry(u64),
}

impl Place {
    const IS_LIST_ENTRY: u64 = 1 << 63;

    fn to_word(self) -> u64 {
        match self {
            Self::Fde(address) => address,
            Self::ListEntry(address) => address | Self::IS_LIST_ENTRY,
        }
    }

    fn from_word(word: u64) -> Self {
        if word & Self::IS_LIST_ENTRY == 0 {
            Self::Fde(word)
        } else {
            Self::ListEntry(word ^ Self::IS_LIST_ENTRY)
        }
    }
}

/// It is free while `place` is zero.
struct Node {
    place: AtomicU64,
    start: AtomicU64,
    end: AtomicU64,
}

impl Node {
    fn code(&self) -> Range<u64> {
        self.start.load(Acquire)..self.end.load(Relaxed)
    }
}

#[repr(C)]
pub struct Index {
    /// A bit for each level that has ever had a range.
    levels_used: AtomicU64,
    evictions: AtomicU64,
    sets: [[Node; NODES_IN_SET]; SETS],
}

fn cell_bits(level: u32) -> u32 {
    level.wrapping_mul(2).wrapping_add(6)
}

fn level_of(code: &Range<u64>) -> Option<u32> {
    let last_offset = code.end.checked_sub(code.start)?.checked_sub(1)?;
    (0..LEVELS).find(|&level| last_offset >> cell_bits(level) == 0)
}

impl Index {
    fn set(&self, level: u32, cell: u64) -> &[Node] {
        let place = cell.wrapping_add(u64::from(level).wrapping_mul(0x9e37)) as usize % SETS;
        self.sets.get(place).map_or(&[], |set| set)
    }

    /// Returns whether the index lacked it.
    pub fn insert(&self, code: &Range<u64>, place: Place) -> bool {
        let Some(level) = level_of(code) else { return false };
        let (set, word) = (self.set(level, code.start >> cell_bits(level)), place.to_word());
        // A compiler may use an address again without having withdrawn what it said of it.
        let same_start = set.iter().find(|node| {
            let other = node.place.load(Relaxed);
            other != 0 && (other ^ word) & Place::IS_LIST_ENTRY == 0 && node.code().start == code.start
        });
        if same_start.is_some_and(|node| node.place.load(Relaxed) == word && node.code() == *code) {
            return false;
        }
        let claim_free =
            || set.iter().find(|node| node.place.compare_exchange(0, word, Relaxed, Relaxed).is_ok());
        let evict = || set.get(self.evictions.fetch_add(1, Relaxed) as usize % NODES_IN_SET);
        let Some(node) = same_start.or_else(claim_free).or_else(evict) else { return false };
        node.place.store(word, Relaxed);
        node.end.store(code.end, Relaxed);
        node.start.store(code.start, Release);
        self.levels_used.fetch_or(1 << level, Release);
        true
    }

    pub fn remove(&self, code: &Range<u64>, place: Place) {
        let Some(level) = level_of(code) else { return };
        for node in self.set(level, code.start >> cell_bits(level)) {
            if node.code() == *code {
                _ = node.place.compare_exchange(place.to_word(), 0, Relaxed, Relaxed);
            }
        }
    }

    /// The ranges that hold `address`, short ones first.
    pub fn holding(&self, address: u64) -> impl Iterator<Item = (Range<u64>, Place)> {
        let levels_used = self.levels_used.load(Acquire);
        let levels = (0..LEVELS).filter(move |level| levels_used >> level & 1 == 1);
        let nodes = levels.flat_map(move |level| {
            let cell = address >> cell_bits(level);
            self.set(level, cell).iter().chain(self.set(level, cell.wrapping_sub(1)))
        });
        nodes.filter_map(move |node| {
            let (code, word) = (node.code(), node.place.load(Relaxed));
            (word != 0 && code.contains(&address)).then_some((code, Place::from_word(word)))
        })
    }
}

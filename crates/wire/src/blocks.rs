//! The table of sampled blocks that are still allocated. It is the authority: an event can be lost, a slot cannot.
//!
//! # Protocol
//!
//! A slot is a key word and a tag word. The key is `EMPTY`, `HELD`, or stands for an address. Whoever changes it
//! to `HELD` owns the slot, and only the owner writes the tag or changes the key again. Nobody ever waits.
//!
//! A block that is being freed, resized or moved is *taken*: its slot is held and keeps its tag, so that the
//! address can be used again at once while the block still counts as alive.
//!
//! Slots come in buckets, and buckets in levels that double in size. An address has one bucket in each level. A level
//! is opened only when an address finds all its buckets full, so the memory in use follows the number of blocks.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU64;
use crate::counter::Counter;

const EMPTY: u64 = 0;
const HELD: u64 = 1;
/// An address's key is the address plus this.
const FIRST_KEY: u64 = 2;

// Word offsets.
const OUTSTANDING: usize = 0;
const LAST_ID: usize = 1;
const FIRST_LATE_FREE: usize = 2;
/// The largest level that has been opened.
const TOP_LEVEL: usize = 8;
const COUNTERS: usize = 16;
const HEADER_WORDS: usize = 512;

/// A bucket is a cache line of keys and then a line of tags.
const BUCKET_SLOTS: usize = 8;
const BUCKET_WORDS: usize = 2 * BUCKET_SLOTS;
const FIRST_LEVEL_BITS: u32 = 8;
const ID_BITS: u32 = 40;

/// Which sampled block, of which heap. Heaps can use the same addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u64);

impl Tag {
    pub const HEAPS: u32 = 1 << (64 - ID_BITS);

    pub fn id(self) -> u64 {
        self.0 & ((1 << ID_BITS) - 1)
    }

    pub fn heap(self) -> u32 {
        (self.0 >> ID_BITS) as u32
    }
}

/// A block that has been taken, by the offset of its slot's key. It has to be put back or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taken(pub usize);

/// A view of a table. All zeros is a valid, empty one.
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    words: &'a [AtomicU64],
    capacity: u32,
}

/// The offset of a level's first word.
#[inline]
fn level_at(level: u32) -> usize {
    let buckets = 1_usize.wrapping_shl(level).wrapping_sub(1) << FIRST_LEVEL_BITS;
    buckets.wrapping_mul(BUCKET_WORDS).wrapping_add(HEADER_WORDS)
}

/// The largest level that may be opened. It gives about four slots for each block, and at least four buckets for an
/// address to choose from, so that the count runs out before the buckets do.
#[inline]
fn last_level(capacity: u32) -> u32 {
    let first_levels = (capacity.saturating_sub(1) as usize / BUCKET_SLOTS) >> FIRST_LEVEL_BITS;
    first_levels.checked_ilog2().unwrap_or(0).wrapping_add(2).max(3)
}

impl<'a> Blocks<'a> {
    pub fn words_for(capacity: u32) -> usize {
        if capacity == 0 { 0 } else { level_at(last_level(capacity).wrapping_add(1)) }
    }

    pub fn new(words: &'a [AtomicU64], capacity: u32) -> Option<Self> {
        (capacity > 0 && words.len() >= Self::words_for(capacity)).then_some(Self { words, capacity })
    }

    pub fn words(&self) -> &'a [AtomicU64] {
        self.words
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// The number of blocks in the table, taken ones included.
    pub fn outstanding(&self) -> u64 {
        self.words.get(OUTSTANDING).map_or(0, |word| word.load(Relaxed))
    }

    #[inline]
    fn top_level(&self) -> u32 {
        self.words.get(TOP_LEVEL).map_or(0, |word| word.load(Acquire) as u32).min(last_level(self.capacity))
    }

    /// The keys that could stand for an address, with their offsets. The largest level holds the most, and comes first.
    #[inline]
    fn keys_for(&self, address: u64, top_level: u32) -> impl Iterator<Item = (usize, &'a AtomicU64)> {
        let words = self.words;
        let mixed = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (0..=top_level).rev().flat_map(move |level| {
            let level_hash = hash.rotate_left(level.wrapping_mul(23)).wrapping_mul(0x94d0_49bb_1331_11eb);
            let bucket = level_hash.wrapping_shr((64 - FIRST_LEVEL_BITS).wrapping_sub(level)) as usize;
            let at = level_at(level).wrapping_add(bucket.wrapping_mul(BUCKET_WORDS));
            (at..).zip(words.get(at..).unwrap_or_default().iter().take(BUCKET_SLOTS))
        })
    }

    #[inline]
    fn tag_of(&self, key_at: usize) -> Option<&'a AtomicU64> {
        self.words.get(key_at.wrapping_add(BUCKET_SLOTS))
    }

    /// Fills a free slot, and opens more levels until there is one.
    fn place(&self, address: u64, tag: Tag) -> Option<()> {
        let key = address.checked_add(FIRST_KEY)?;
        for top_level in self.top_level()..=last_level(self.capacity) {
            for (at, word) in self.keys_for(address, top_level) {
                if word.load(Relaxed) != EMPTY
                    || word.compare_exchange(EMPTY, HELD, Acquire, Relaxed).is_err()
                {
                    continue;
                }
                if top_level > self.top_level() {
                    self.words.get(TOP_LEVEL)?.fetch_max(top_level.into(), Release);
                }
                self.tag_of(at)?.store(tag.0, Relaxed);
                word.store(key, Release);
                return Some(());
            }
        }
        None
    }

    /// Adds a block. Returns its id, or `None` if the table is full.
    pub fn insert(&self, heap: u32, address: u64) -> Option<u64> {
        let outstanding = self.words.get(OUTSTANDING)?;
        let has_room = |count: u64| count.checked_add(1).filter(|&count| count <= self.capacity.into());
        outstanding.fetch_update(Relaxed, Relaxed, has_room).ok()?;
        let id = Tag(self.words.get(LAST_ID)?.fetch_add(1, Relaxed).wrapping_add(1)).id();
        if self.place(address, Tag(u64::from(heap) << ID_BITS | id)).is_none() {
            outstanding.fetch_sub(1, Relaxed);
            return None;
        }
        Some(id)
    }

    /// Takes the block at this address of this heap, if it was sampled.
    #[inline]
    pub fn take(&self, heap: u32, address: u64) -> Option<Taken> {
        let key = address.checked_add(FIRST_KEY)?;
        let try_to_hold = |&(at, word): &(usize, &AtomicU64)| {
            word.load(Acquire) == key
                && self.tag_of(at).is_some_and(|tag| Tag(tag.load(Relaxed)).heap() == heap)
                && word.compare_exchange(key, HELD, Acquire, Relaxed).is_ok()
        };
        self.keys_for(address, self.top_level()).find(try_to_hold).map(|(at, _)| Taken(at))
    }

    /// Whether the block with this id is at this address, and has not been taken.
    pub fn has(&self, id: u64, address: u64) -> bool {
        self.keys_for(address, self.top_level()).any(|(at, word)| {
            word.load(Acquire) == address.wrapping_add(FIRST_KEY)
                && self.tag_of(at).is_some_and(|tag| Tag(tag.load(Relaxed)).id() == id)
        })
    }

    /// The id of the block at this address of this heap, if it was sampled and has not been taken.
    pub fn id_at(&self, heap: u32, address: u64) -> Option<u64> {
        let key = address.checked_add(FIRST_KEY)?;
        self.keys_for(address, self.top_level()).find_map(|(at, word)| {
            let is_here = word.load(Acquire) == key;
            let tag = Tag(self.tag_of(at)?.load(Relaxed));
            (is_here && tag.heap() == heap).then(|| tag.id())
        })
    }

    /// The tag of a taken block, or `None` if no such slot is held.
    fn held(&self, Taken(at): Taken) -> Option<Tag> {
        if at < HEADER_WORDS || self.words.get(at)?.load(Relaxed) != HELD {
            return None;
        }
        Some(Tag(self.tag_of(at)?.load(Relaxed)))
    }

    fn vacate(&self, Taken(at): Taken) -> Option<()> {
        self.tag_of(at)?.store(0, Relaxed);
        self.words.get(at)?.store(EMPTY, Release);
        Some(())
    }

    /// Gives the block an address again. If that fails, it is still taken.
    pub fn put_back(&self, taken: Taken, address: u64) -> Option<()> {
        self.place(address, self.held(taken)?)?;
        self.vacate(taken)
    }

    /// Removes a taken block, and returns its id.
    pub fn remove(&self, taken: Taken) -> Option<u64> {
        let tag = self.held(taken)?;
        self.vacate(taken)?;
        self.words.get(OUTSTANDING)?.fetch_sub(1, Relaxed);
        Some(tag.id())
    }

    /// Every block, with its address unless it is taken. One that moves meanwhile can be missed or come twice.
    pub fn iter(&self) -> impl Iterator<Item = (Tag, Option<u64>)> + use<'a> {
        let in_use =
            self.words.get(HEADER_WORDS..level_at(self.top_level().wrapping_add(1))).unwrap_or_default();
        let slots = in_use
            .chunks_exact(BUCKET_WORDS)
            .flat_map(|bucket| bucket.iter().zip(bucket.iter().skip(BUCKET_SLOTS)));
        slots.filter_map(|(key, tag)| match key.load(Acquire) {
            EMPTY => None,
            key => Some((Tag(tag.load(Relaxed)), key.checked_sub(FIRST_KEY))),
        })
    }

    /// The table has counters of its own, because in a program that profiles itself it outlives any one arena.
    pub fn count(&self, counter: Counter, amount: u64) {
        if let Some(word) = self.words.get(COUNTERS.wrapping_add(counter as usize)) {
            word.fetch_add(amount, Relaxed);
        }
    }

    /// Notes the time of a free whose event was lost, unless an earlier one is still noted.
    pub fn note_late_free(&self, time_ns: u64) {
        if let Some(word) = self.words.get(FIRST_LATE_FREE) {
            let _ = word.compare_exchange(0, time_ns, Relaxed, Relaxed);
        }
    }

    /// The time of the first late free since the last call.
    pub fn take_first_late_free(&self) -> Option<u64> {
        let time_ns = self.words.get(FIRST_LATE_FREE)?.swap(0, Relaxed);
        (time_ns != 0).then_some(time_ns)
    }

    /// What has been counted since the last call.
    pub fn take_count(&self, counter: Counter) -> u64 {
        match self.words.get(COUNTERS.wrapping_add(counter as usize)) {
            Some(word) if word.load(Relaxed) != 0 => word.swap(0, Relaxed),
            _ => 0,
        }
    }
}

//! A lock-free cache from code address to unwind rule.
//!
//! An entry is one word, so it cannot tear. Keys name a module by its cache id and not by its address:
//! a library loaded where another was gets a new id, so nothing ever needs to be invalidated.
//!
//! A signal finds the processor's caches cold, so a stack's cost is in the lines and pages that it touches.
//! The near table therefore keeps neighbouring code together. What dense code pushes out of it goes to the
//! far table, which scatters its keys.
//!
//! The cache also holds each module's [`Landmarks`], under addresses past the end of its code.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::modules::Module;
use crate::rule::Rule;

/// A key's 48 bits are split between the choice of set and the tag kept in the entry.
const SET_BITS: u32 = 14;
const TAG_BITS: u32 = 48 - SET_BITS;
const _: () = assert!(TAG_BITS + Rule::BITS == 64);

/// 256 KiB: two entries in each set.
#[repr(align(64))]
struct Table([[AtomicU64; 2]; 1 << SET_BITS]);

pub struct RuleCache {
    near: Table,
    far: Table,
    /// How often the cache has been cleared.
    generation: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    set: usize,
    tag: u64,
}

impl Key {
    /// Addresses in the same 256 bytes of code share a cache line, and those in 16 KiB mostly share a page.
    #[inline]
    pub fn new(module: &Module, address: u64) -> Option<Self> {
        if module.cache_id == 0 {
            return None;
        }
        let offset = u64::from(u32::try_from(address.wrapping_sub(module.start)).ok()?);
        // The tag holds every bit but 6..20 of the offset, and given the tag the set determines those.
        let high = u64::from(module.cache_id) << 12 | offset >> 20;
        let set = (offset >> 6).wrapping_add(high.wrapping_mul(0x9e4));
        Some(Self { set: set as usize & ((1 << SET_BITS) - 1), tag: high << 6 | offset & 63 })
    }

    /// The key in the far table. Multiplying by an odd number maps different keys to different keys.
    #[inline]
    fn scattered(self) -> Self {
        let mixed = (self.tag << SET_BITS | self.set as u64).wrapping_mul(0x9e37_79b9_7f4b) << 16 >> 16;
        Self { set: (mixed >> TAG_BITS) as usize, tag: mixed & ((1 << TAG_BITS) - 1) }
    }
}

/// Zero marks an empty entry.
#[inline]
fn value_in(entry: u64) -> Option<u32> {
    Some(entry as u32 & ((1 << Rule::BITS) - 1)).filter(|&value| value != 0)
}

impl Table {
    const fn new() -> Self {
        Self([const { [AtomicU64::new(0), AtomicU64::new(0)] }; 1 << SET_BITS])
    }

    #[inline]
    fn get(&self, key: Key) -> Option<u32> {
        let mut entries = self.0.get(key.set)?.iter().map(|entry| entry.load(Relaxed));
        value_in(entries.find(|entry| entry >> Rule::BITS == key.tag)?)
    }

    /// The newest value goes first, and the oldest is returned. A race can only lose an entry.
    fn insert(&self, key: Key, value: u32) -> Option<(Key, u32)> {
        let [first, second] = self.0.get(key.set)?;
        let oldest = second.swap(first.swap(key.tag << Rule::BITS | u64::from(value), Relaxed), Relaxed);
        Some((Key { set: key.set, tag: oldest >> Rule::BITS }, value_in(oldest)?))
    }
}

impl RuleCache {
    pub const fn new() -> Self {
        Self { near: Table::new(), far: Table::new(), generation: AtomicU64::new(0) }
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<Rule> {
        Rule::from_bits(self.value(key)?)
    }

    pub(crate) fn insert(&self, key: Key, rule: Rule) {
        self.insert_value(key, rule.0);
    }

    #[inline]
    fn value(&self, key: Key) -> Option<u32> {
        self.near.get(key).or_else(|| self.far.get(key.scattered()))
    }

    fn insert_value(&self, key: Key, value: u32) {
        if let Some((key, value)) = self.near.insert(key, value) {
            self.far.insert(key.scattered(), value);
        }
    }

    /// A cache id means the same for as long as this does not change.
    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Call this before cache ids are used a second time.
    pub fn clear(&self) {
        self.generation.fetch_add(1, Relaxed);
        for entry in self.near.0.iter().chain(&self.far.0).flatten() {
            entry.store(0, Relaxed);
        }
    }
}

/// The addresses of the functions that every search of a module's index begins by looking at. They lie in different pages,
/// and reading a page takes a system call.
#[derive(Clone, Copy)]
pub struct Landmarks<'a> {
    pub(crate) cache: &'a RuleCache,
    pub(crate) module: &'a Module,
}

impl Landmarks<'_> {
    /// `step` numbers the places in the tree of searches, from 1 at its root. Two steps share a set.
    fn key(self, step: u64) -> Option<Key> {
        Key::new(self.module, step.checked_mul(32)?.checked_add(self.module.end)?)
    }

    #[inline]
    pub(crate) fn get(self, step: u64) -> Option<u64> {
        self.module.start.checked_add(u64::from(self.cache.value(self.key(step)?)?).wrapping_sub(1))
    }

    pub(crate) fn put(self, step: u64, address: u64) -> Option<()> {
        let value = address
            .checked_sub(self.module.start)?
            .checked_add(1)
            .filter(|value| value >> Rule::BITS == 0)?;
        self.cache.insert_value(self.key(step)?, value as u32);
        Some(())
    }
}

impl Default for RuleCache {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;
    use crate::rule::Kind;

    fn key(cache_id: u16, offset: u32) -> Key {
        Key::new(&Module { start: 4096, end: u64::MAX, cache_id }, 4096 + u64::from(offset)).unwrap()
    }

    proptest! {
        #[test]
        fn different_addresses_never_share_a_key(id in 1..=u16::MAX, offset: u32, flipped in 0..32_u32, other_id in 1..=u16::MAX) {
            prop_assert_ne!(key(id, offset), key(id, offset ^ 1 << flipped));
            prop_assert_eq!(key(id, offset) == key(other_id, offset), id == other_id);
            prop_assert!(key(id, offset).tag < 1 << TAG_BITS);
        }
    }

    #[test]
    fn keys_are_distinct_over_two_megabytes_of_code() {
        let keys: HashSet<_> = (0..2 << 20).map(|offset| key(1, offset).scattered()).collect();
        assert_eq!(keys.len(), 2 << 20);
    }

    #[test]
    fn every_instruction_of_dense_code_stays_cached() {
        static CACHE: RuleCache = RuleCache::new();
        let rule = |offset: u32| Rule(Kind::FromSp as u32 | offset << 3);
        let offsets = (0..8192).step_by(4);
        for offset in offsets.clone() {
            CACHE.insert(key(1, offset), rule(offset));
        }
        assert_eq!(offsets.filter(|&offset| CACHE.get(key(1, offset)) != Some(rule(offset))).count(), 0);
    }
}

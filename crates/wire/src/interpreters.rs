//! The table of interpreters that the collector has found in a process's files, and offers to its agent.
//!
//! # Protocol
//!
//! The first word is a generation. The collector writes the whole table, and then raises the generation with release.
//! The agent copies the table whenever the generation differs from that of its last copy. A copy that was torn by a
//! write therefore serves one sample at most, and readers trust no address anyway.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU64;

/// The most interpreters that are read in one process at one time.
pub const MAX_INTERPRETERS: usize = 4;

const SLOT_WORDS: usize = 60;

/// An interpreter, as `tickscope-guests` encodes it. All zeros stands for none.
pub type InterpreterWords = [u64; SLOT_WORDS];

#[derive(Clone, Copy)]
pub struct Offers<'a> {
    generation: &'a AtomicU64,
    slots: &'a [[AtomicU64; SLOT_WORDS]],
}

impl<'a> Offers<'a> {
    pub(crate) const WORDS: usize = 1 + MAX_INTERPRETERS * SLOT_WORDS;

    pub(crate) fn new(words: &'a [AtomicU64]) -> Option<Self> {
        let (generation, slots) = words.get(..Self::WORDS)?.split_first()?;
        Some(Self { generation, slots: slots.as_chunks().0 })
    }

    /// Zero until something has been offered.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    pub fn slots(&self) -> impl Iterator<Item = InterpreterWords> {
        self.slots.iter().map(|slot| slot.each_ref().map(|word| word.load(Relaxed)))
    }

    /// Replaces the table. Those that do not fit are left out.
    pub fn set(&self, mut interpreters: impl Iterator<Item = InterpreterWords>) {
        for slot in self.slots {
            for (word, value) in slot.iter().zip(interpreters.next().unwrap_or([0; SLOT_WORDS])) {
                word.store(value, Relaxed);
            }
        }
        self.generation.fetch_add(1, Release);
    }
}

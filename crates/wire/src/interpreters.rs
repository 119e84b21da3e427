//! The table of interpreters that the collector has found in a process's files, and offers to its agent.
//!
//! # Protocol
//!
//! The first word counts the offers. Offer number `n` lies in slot `n % SLOTS`. The collector writes a slot, and then
//! raises the count with release. An agent that falls a whole round behind may read a slot that is torn. That does no
//! more harm than a program that scribbles on the table, because readers trust no address.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU64;

/// The most interpreters that are read in one process at one time.
pub const MAX_INTERPRETERS: usize = 4;

const SLOTS: usize = 8;
const SLOT_WORDS: usize = 60;

/// An interpreter, as `tickscope-guests` encodes it.
pub type InterpreterWords = [u64; SLOT_WORDS];

#[derive(Clone, Copy)]
pub struct Offers<'a> {
    count: &'a AtomicU64,
    slots: &'a [[AtomicU64; SLOT_WORDS]],
}

impl<'a> Offers<'a> {
    pub(crate) const WORDS: usize = 1 + SLOTS * SLOT_WORDS;

    pub(crate) fn new(words: &'a [AtomicU64]) -> Option<Self> {
        let (count, slots) = words.get(..Self::WORDS)?.split_first()?;
        Some(Self { count, slots: slots.as_chunks().0 })
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(Acquire)
    }

    /// The numbers from `first` on of the offers that are still in the table.
    pub fn numbers_from(&self, first: u64) -> core::ops::Range<u64> {
        let count = self.count();
        first.max(count.saturating_sub(SLOTS as u64))..count
    }

    pub fn get(&self, number: u64) -> Option<InterpreterWords> {
        Some(self.slots.get(number as usize % SLOTS)?.each_ref().map(|word| word.load(Relaxed)))
    }

    pub fn add(&self, interpreter: &InterpreterWords) {
        let number = self.count.load(Relaxed);
        for (word, &value) in self.slots.get(number as usize % SLOTS).into_iter().flatten().zip(interpreter) {
            word.store(value, Relaxed);
        }
        self.count.store(number.wrapping_add(1), Release);
    }
}

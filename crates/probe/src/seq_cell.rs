//! A sequence lock: a few words that are read and written as one, by code that must never wait.
//!
//! The sequence number is odd during a write. A reader that meets a write gets nothing, and so does
//! a second writer: the first may be the very code that the signal interrupted.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

#[repr(C)]
pub struct SeqCell<const N: usize> {
    sequence: AtomicU64,
    words: [AtomicU64; N],
}

impl<const N: usize> SeqCell<N> {
    pub(crate) const fn new() -> Self {
        Self { sequence: AtomicU64::new(0), words: [const { AtomicU64::new(0) }; N] }
    }

    /// The first word alone, to rule a cell out cheaply.
    #[inline]
    pub fn peek(&self) -> u64 {
        self.words.first().map_or(0, |word| word.load(Relaxed))
    }

    #[inline]
    pub fn load(&self) -> Option<[u64; N]> {
        let before = self.sequence.load(Acquire);
        let words = self.words.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        (before & 1 == 0 && self.sequence.load(Relaxed) == before).then_some(words)
    }

    /// Returns whether it wrote.
    pub fn store(&self, words: [u64; N]) -> bool {
        let before = self.sequence.fetch_or(1, Acquire);
        if before & 1 == 1 {
            return false;
        }
        fence(Release);
        for (cell, word) in self.words.iter().zip(words) {
            cell.store(word, Relaxed);
        }
        self.sequence.store(before.wrapping_add(2), Release);
        true
    }
}

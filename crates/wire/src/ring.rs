//! A ring of variable-length records with one writer and one reader at a time.
//!
//! # Protocol
//!
//! `head` and `tail` count words for ever; a word's place is its count modulo the capacity.
//! A record is a header word (kind, then length in the upper half) and that many words, and may wrap.
//!
//! - Only the writer stores `head`, with release, after the last word of a record. So a writer that
//!   is killed at any point leaves only whole records below `head`.
//! - Only the reader stores `tail`, with release, after it has copied a record out.
//! - `head - tail` never exceeds the capacity. The writer never waits: a full ring refuses the record.
//!
//! The profiled program can overwrite any of this. So each side keeps its own position in private
//! memory, and checks what it loads from the other.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU64;

/// The shared part of a ring.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    head: &'a AtomicU64,
    tail: &'a AtomicU64,
    words: &'a [AtomicU64],
}

impl<'a> Ring<'a> {
    /// Returns `None` unless the number of words is a power of two.
    pub fn new(head: &'a AtomicU64, tail: &'a AtomicU64, words: &'a [AtomicU64]) -> Option<Self> {
        words.len().is_power_of_two().then_some(Self { head, tail, words })
    }

    #[inline]
    pub fn capacity(&self) -> u64 {
        self.words.len() as u64
    }

    #[inline]
    fn word(&self, position: u64) -> Option<&'a AtomicU64> {
        self.words.get(position as usize & self.words.len().wrapping_sub(1))
    }
}

/// The writer's private state.
#[derive(Default)]
pub struct Writer {
    head: u64,
    /// The last `tail` seen, so that most writes leave the reader's cache line alone.
    tail: u64,
}

impl Writer {
    /// Whether `words` more words, headers included, would fit.
    #[inline]
    pub fn has_room(&mut self, ring: Ring<'_>, words: usize) -> bool {
        let fits = |tail: u64| self.head.wrapping_sub(tail).saturating_add(words as u64) <= ring.capacity();
        if fits(self.tail) {
            return true;
        }
        let tail = ring.tail.load(Acquire);
        let room = fits(tail);
        self.tail = tail;
        room
    }

    /// A word that will soon be written, for prefetching.
    #[inline]
    pub fn ahead<'a>(&self, ring: Ring<'a>, words: u64) -> Option<&'a AtomicU64> {
        ring.word(self.head.wrapping_add(words))
    }

    /// Starts a record of `length` words, or returns `None` if it does not fit.
    #[inline]
    pub fn begin<'a>(&'a mut self, ring: Ring<'a>, kind: u32, length: usize) -> Option<Draft<'a>> {
        let length = u32::try_from(length).ok()?;
        let size = (length as usize).checked_add(1)?;
        if !self.has_room(ring, size) {
            return None;
        }
        let mut draft =
            Draft { ring, next: self.head, end: self.head.wrapping_add(size as u64), writer: self };
        draft.put(u64::from(kind) | u64::from(length) << 32);
        Some(draft)
    }
}

/// A record that the reader cannot see yet. Dropping it discards it.
pub struct Draft<'a> {
    ring: Ring<'a>,
    writer: &'a mut Writer,
    next: u64,
    end: u64,
}

impl Draft<'_> {
    /// Appends a word. Words past the length given to [`Writer::begin`] are ignored.
    #[inline]
    pub fn put(&mut self, value: u64) {
        if self.next != self.end
            && let Some(word) = self.ring.word(self.next)
        {
            word.store(value, Relaxed);
            self.next = self.next.wrapping_add(1);
        }
    }

    #[inline]
    pub fn put_all(&mut self, values: &[u64]) {
        for &value in values {
            self.put(value);
        }
    }

    /// Appends bytes in little-endian order, padded with zeros to a whole word.
    pub fn put_bytes(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        for &word in words {
            self.put(u64::from_le_bytes(word));
        }
        if !rest.is_empty() {
            self.put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    #[inline]
    pub fn publish(self) {
        self.writer.head = self.end;
        self.ring.head.store(self.end, Release);
    }
}

/// The ring held something that no writer wrote. The reader has skipped to the newest position.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// The reader's private state.
#[derive(Default, Clone)]
pub struct Reader {
    tail: u64,
    head: u64,
}

impl Reader {
    /// Makes everything published so far available to [`Reader::next`], and nothing later.
    /// A fast writer therefore cannot keep the reader on one ring.
    pub fn catch_up(&mut self, ring: Ring<'_>) {
        self.head = ring.head.load(Acquire);
    }

    /// Copies the next record into `buffer` and returns its kind and words.
    pub fn next<'b>(
        &mut self,
        ring: Ring<'_>,
        buffer: &'b mut [u64],
    ) -> Result<Option<(u32, &'b [u64])>, Corrupt> {
        if self.head == self.tail {
            return Ok(None);
        }
        let record = self.copy_out(ring, buffer);
        self.tail = match record {
            Some((_, words)) => self.tail.wrapping_add(words.len() as u64).wrapping_add(1),
            None => self.head,
        };
        ring.tail.store(self.tail, Release);
        record.map(Some).ok_or(Corrupt)
    }

    fn copy_out<'b>(&self, ring: Ring<'_>, buffer: &'b mut [u64]) -> Option<(u32, &'b [u64])> {
        let available = self.head.wrapping_sub(self.tail);
        let header = ring.word(self.tail)?.load(Relaxed);
        let length = header >> 32;
        if available > ring.capacity() || length >= available {
            return None;
        }
        let words = buffer.get_mut(..length as usize)?;
        let mut position = self.tail;
        for word in words.iter_mut() {
            position = position.wrapping_add(1);
            *word = ring.word(position)?.load(Relaxed);
        }
        Some((header as u32, words))
    }
}

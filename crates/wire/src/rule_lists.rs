//! The unwind rules that the collector has read from files' `.debug_frame`, which is not loaded into memory.
//!
//! A *list* has a row for each change of rule in one file's code, in order of address.
//!
//! # Protocol
//!
//! The first word counts the lists, and a directory follows. The collector appends a list's rows and its entry, and then
//! raises the count with release. Nothing is ever changed or removed.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::atomic::AtomicU64;
use crate::fingerprint;

const MAX_LISTS: usize = 127;
/// The length of the file's code, its key, and where its rows begin and end.
const ENTRY_WORDS: usize = 4;

/// From this offset in the code on, this rule holds. A rule of zero stands for none.
pub fn row(offset: u32, rule: u32) -> u64 {
    u64::from(offset) << 32 | u64::from(rule)
}

/// The rule that a list has at an offset, or zero.
pub fn rule_at<T>(rows: &[T], offset: u64, read: impl Fn(&T) -> u64) -> u32 {
    let after = rows.partition_point(|row| read(row) >> 32 <= offset);
    after.checked_sub(1).and_then(|last| rows.get(last)).map_or(0, |row| read(row) as u32)
}

/// What tells a file from others, given the fingerprint of its program headers.
pub fn key(headers: u64, build_id: &[u8]) -> u64 {
    headers ^ fingerprint(build_id)
}

#[derive(Clone, Copy)]
pub struct RuleLists<'a> {
    count: &'a AtomicU64,
    directory: &'a [[AtomicU64; ENTRY_WORDS]],
    rows: &'a [AtomicU64],
}

impl<'a> RuleLists<'a> {
    /// 1 MiB, which is enough for about 20,000 functions.
    pub(crate) const WORDS: usize = 1 << 17;

    #[inline]
    pub(crate) fn new(words: &'a [AtomicU64]) -> Option<Self> {
        let (count, rest) = words.get(..Self::WORDS)?.split_first()?;
        let (directory, rows) = rest.split_at_checked(const { MAX_LISTS * ENTRY_WORDS })?;
        Some(Self { count, directory: directory.as_chunks().0, rows })
    }

    #[inline]
    fn entries(&self) -> impl Iterator<Item = [u64; ENTRY_WORDS]> {
        let entries = self.directory.iter().take(self.count.load(Acquire) as usize);
        entries.map(|entry| entry.each_ref().map(|word| word.load(Relaxed)))
    }

    /// The rule at an offset in a file's code. Its [`key`] is asked for only if some list's code is as long.
    pub fn rule(&self, code_bytes: u64, key: impl Fn() -> Option<u64>, offset: u64) -> Option<u32> {
        let [.., start, end] =
            self.entries().find(|&[bytes, listed, ..]| bytes == code_bytes && Some(listed) == key())?;
        Some(rule_at(self.rows.get(start as usize..end as usize)?, offset, |row| row.load(Relaxed)))
    }

    /// Does nothing if the file has a list already, or there is no room.
    pub fn add(&self, code_bytes: u64, key: u64, rows: &[u64]) -> Option<()> {
        if self.entries().any(|[bytes, listed, ..]| (bytes, listed) == (code_bytes, key)) {
            return None;
        }
        let (count, start) = (self.entries().count(), self.entries().last().map_or(0, |[.., end]| end));
        let end = start.checked_add(rows.len() as u64)?;
        let (entry, room) = (self.directory.get(count)?, self.rows.get(start as usize..end as usize)?);
        for (word, &value) in room.iter().zip(rows).chain(entry.iter().zip(&[code_bytes, key, start, end])) {
            word.store(value, Relaxed);
        }
        self.count.store((count as u64).wrapping_add(1), Release);
        Some(())
    }
}

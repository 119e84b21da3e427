//! The ring into which the kernel writes one processor's perf records.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tickscope_probe::Mapping;

// Word offsets in `perf_event_mmap_page`.
const HEAD: usize = 128;
const TAIL: usize = 129;

pub(super) struct PerfRing {
    /// The event that the ring belongs to. Other events are told to write here too.
    pub owner: OwnedFd,
    mapping: Mapping,
    header_words: usize,
    /// The position of the next record, in bytes.
    tail: u64,
}

impl PerfRing {
    /// `bytes` is a power of two.
    pub fn map(owner: OwnedFd, bytes: usize) -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let mapping = Mapping::shared(owner.as_raw_fd() as usize, page + bytes)
            .map_err(|errno| io::Error::from_raw_os_error(errno.0))?;
        Ok(Self { owner, mapping, header_words: page / 8, tail: 0 })
    }

    /// The next record, if there is one.
    pub fn peek(&self) -> Option<RawRecord<'_>> {
        let has_record = self.mapping.words()[HEAD].load(Acquire) != self.tail;
        has_record.then_some(RawRecord(self))
    }

    /// Gives the next record's room back to the kernel.
    pub fn skip(&mut self) {
        self.tail += RawRecord(self).words() as u64 * 8;
        self.mapping.words()[TAIL].store(self.tail, Release);
    }
}

/// A record where it lies in its ring, which it may wrap around the end of. It is a whole number of words.
#[derive(Clone, Copy)]
pub(super) struct RawRecord<'a>(&'a PerfRing);

impl RawRecord<'_> {
    /// Word 0 is the header.
    pub fn word(self, index: usize) -> u64 {
        let data = &self.0.mapping.words()[self.0.header_words..];
        data[(self.0.tail as usize / 8 + index) & (data.len() - 1)].load(Relaxed)
    }

    pub fn kind(self) -> u32 {
        self.word(0) as u32
    }

    pub fn flags(self) -> u16 {
        (self.word(0) >> 32) as u16
    }

    pub fn words(self) -> usize {
        ((self.word(0) >> 48) as usize / 8).max(1)
    }

    /// Appends the bytes of some of its words.
    pub fn append_bytes(self, words: std::ops::Range<usize>, bytes: &mut Vec<u8>) {
        bytes.reserve(words.len() * 8);
        for index in words {
            bytes.extend_from_slice(&self.word(index).to_le_bytes());
        }
    }
}

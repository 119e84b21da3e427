//! The heaps behind handles. Entries are used again but never freed, so that looking one up takes no lock.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use library::Heap;

/// Part `n` has `2^n` entries.
static PARTS: [OnceLock<Box<[Entry]>>; 24] = [const { OnceLock::new() }; 24];
static MADE: AtomicU32 = AtomicU32::new(0);

const FREE: u64 = 0;
const BUSY: u64 = u64::MAX;

struct Entry {
    /// The handle that it answers to.
    id: AtomicU64,
    heap: Heap,
}

pub fn add() -> Option<u64> {
    let make =
        |part: usize| (0..1 << part).map(|_| Entry { id: AtomicU64::new(FREE), heap: Heap::new() }).collect();
    let entries =
        PARTS.iter().enumerate().flat_map(|(part, entries)| entries.get_or_init(|| make(part)).iter());
    let serial = u64::from(MADE.fetch_add(1, Relaxed)) << 32;
    (1..).map(|number| serial | number).zip(entries).find_map(|(id, entry)| {
        (entry.id.load(Relaxed) == FREE && entry.id.compare_exchange(FREE, id, Acquire, Relaxed).is_ok())
            .then_some(id)
    })
}

#[inline(always)]
fn entry(id: u64) -> Option<&'static Entry> {
    let part = (id as u32).checked_ilog2()?;
    PARTS
        .get(part as usize)?
        .get()?
        .get((id as u32 - (1 << part)) as usize)
        .filter(|entry| entry.id.load(Relaxed) == id)
}

#[inline(always)]
pub fn get(id: u64) -> Option<&'static Heap> {
    entry(id).map(|entry| &entry.heap)
}

pub fn remove(id: u64) -> Option<()> {
    let entry = entry(id).filter(|entry| entry.id.compare_exchange(id, BUSY, Acquire, Relaxed).is_ok())?;
    entry.heap.freed_range(0..u64::MAX);
    entry.id.store(FREE, Release);
    Some(())
}

//! A counting filter of the sampled blocks' addresses, so that most frees look at nothing else.
//!
//! Neighbouring addresses share a cache line, and pages with no count are never written, so they cost no memory.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

const CELLS: usize = 1 << 18;
/// A count that gets here stays here.
const SATURATED: u8 = u8::MAX;

static COUNTS: [AtomicU8; CELLS] = [const { AtomicU8::new(0) }; CELLS];

#[inline(always)]
fn cell(address: u64) -> Option<&'static AtomicU8> {
    COUNTS.get((address >> 6) as usize % CELLS)
}

/// False only if no sampled block is at this address.
#[inline(always)]
pub fn may_be_sampled(address: u64) -> bool {
    cell(address).is_some_and(|count| count.load(Relaxed) != 0)
}

pub(super) fn add(address: u64) {
    if let Some(cell) = cell(address) {
        let _ = cell.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
    }
}

pub(super) fn remove(address: u64) {
    let decrement = |count: u8| if count == SATURATED { None } else { count.checked_sub(1) };
    if let Some(cell) = cell(address) {
        let _ = cell.fetch_update(Relaxed, Relaxed, decrement);
    }
}

/// Only counts that are set are written, which spares a forked child copying the pages.
pub(super) fn clear() {
    for count in &COUNTS {
        if count.load(Relaxed) != 0 {
            count.store(0, Relaxed);
        }
    }
}

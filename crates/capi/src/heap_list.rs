//! Keeps the heaps that C holds handles to. Slots are reused but never freed, so looking a heap up takes no lock.
//!
//! The low 32 bits of a handle are the number of its slot, counted from 1. The high bits are a serial number, which
//! tells the handle from those that had the slot before.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use library::Heap;

/// Part `n` has the `2^n` slots whose numbers begin at `2^n`.
static PARTS: [OnceLock<Box<[Slot]>>; 24] = [const { OnceLock::new() }; 24];
static NEXT_SERIAL: AtomicU32 = AtomicU32::new(0);

const FREE: u64 = 0;
const BEING_FREED: u64 = u64::MAX;

struct Slot {
    /// The handle that owns the slot, or one of the two constants above.
    id: AtomicU64,
    heap: Heap,
}

/// Claims the first free slot, and returns its handle.
pub fn add() -> Option<u64> {
    let new_part =
        |part: usize| (0..1 << part).map(|_| Slot { id: AtomicU64::new(FREE), heap: Heap::new() }).collect();
    let slots =
        PARTS.iter().enumerate().flat_map(|(part, slots)| slots.get_or_init(|| new_part(part)).iter());
    let serial = u64::from(NEXT_SERIAL.fetch_add(1, Relaxed)) << 32;
    for (number, slot) in (1..).zip(slots) {
        let id = serial | number;
        if slot.id.load(Relaxed) == FREE && slot.id.compare_exchange(FREE, id, Acquire, Relaxed).is_ok() {
            return Some(id);
        }
    }
    None
}

#[inline(always)]
fn slot(id: u64) -> Option<&'static Slot> {
    let number = id as u32;
    let part = number.checked_ilog2()?;
    let slots = PARTS.get(part as usize)?.get()?;
    slots.get((number - (1 << part)) as usize).filter(|slot| slot.id.load(Relaxed) == id)
}

#[inline(always)]
pub fn get(id: u64) -> Option<&'static Heap> {
    slot(id).map(|slot| &slot.heap)
}

/// Frees a heap's objects and its slot. A stale handle gives `None`.
pub fn remove(id: u64) -> Option<()> {
    let slot = slot(id)?;
    slot.id.compare_exchange(id, BEING_FREED, Acquire, Relaxed).ok()?;
    slot.heap.freed_range(0..u64::MAX);
    slot.id.store(FREE, Release);
    Some(())
}

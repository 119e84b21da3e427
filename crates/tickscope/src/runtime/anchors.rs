//! An anchor is an instruction at which an interpreter takes its position on the stack.
//!
//! A position says which machine frame runs a guest frame. Only the anchor says which of the functions that are inlined
//! there does, and so which of the others the guest has called.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::registry;

const SLOTS: usize = 1024;
/// An interpreter has a handful. Where so many slots in a row are taken, further anchors are left out.
const MAX_PROBES: usize = 16;

/// The anchors that the catalog has, in a hash table that only fills.
static KNOWN: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];

/// Makes an address in the code an anchor. After the first time, this is one load.
#[inline(always)]
pub fn note(address: usize) {
    if KNOWN[address % SLOTS].load(Relaxed) != address {
        note_new(address);
    }
}

#[cold]
#[inline(never)]
fn note_new(address: usize) {
    let slots = (0..MAX_PROBES).map(|step| &KNOWN[address.wrapping_add(step) % SLOTS]);
    let mut usable = slots.filter(|slot| [0, address].contains(&slot.load(Relaxed)));
    if let Some(slot) = usable.next()
        && slot.load(Relaxed) == 0
        && registry::add_anchor(address as u64)
    {
        slot.store(address, Relaxed);
    }
}

//! A bitmap with one bit for each byte of generated code, which says whether its function has no frame there.
//!
//! It is a three-level table whose parts are mapped when first needed and never unmapped, so a handler can read
//! it at any time. It takes an eighth of the address space that code with such places has ever been in.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use crate::mapping::Mapping;

const LEAF_SHIFT: u32 = 20;
const MIDDLE_SHIFT: u32 = 33;
const ADDRESS_BITS: u32 = 48;

type Leaf = [AtomicU64; 1 << (LEAF_SHIFT - 6)];
type Middle = [AtomicPtr<Leaf>; 1 << (MIDDLE_SHIFT - LEAF_SHIFT)];
type Top = [AtomicPtr<Middle>; 1 << (ADDRESS_BITS - MIDDLE_SHIFT)];

static TOP: AtomicPtr<Top> = AtomicPtr::new(core::ptr::null_mut());

/// The part of the table that `slot` points to, which with `make` is mapped if need be. `T` is an array of atomics.
fn part<T>(slot: &AtomicPtr<T>, make: bool) -> Option<&'static T> {
    if make {
        Mapping::leak_once(slot, size_of::<T>()).ok()?;
    }
    // SAFETY: a published part is valid as zeros, and stays for good.
    unsafe { slot.load(Acquire).as_ref() }
}

/// The word of the bitmap that has the bit for `address`.
fn word(address: u64, make: bool) -> Option<&'static AtomicU64> {
    let middle = part(part(&TOP, make)?.get((address >> MIDDLE_SHIFT) as usize)?, make)?;
    let leaf = part(middle.get(((address & ((1 << MIDDLE_SHIFT) - 1)) >> LEAF_SHIFT) as usize)?, make)?;
    leaf.get(((address & ((1 << LEAF_SHIFT) - 1)) >> 6) as usize)
}

pub(crate) extern "C" fn is_frameless(pc: u64) -> bool {
    word(pc, false).is_some_and(|word| word.load(Relaxed).wrapping_shr(pc as u32) & 1 == 1)
}

pub(crate) extern "C" fn mark(mut start: u64, end: u64, frameless: bool) {
    let end = end.min(1 << ADDRESS_BITS);
    while start < end && (frameless || !TOP.load(Relaxed).is_null()) {
        let Some(word) = word(start, frameless) else {
            start = (start | ((1 << LEAF_SHIFT) - 1)).saturating_add(1);
            continue;
        };
        let stop = (start | 63).saturating_add(1).min(end);
        let bits = u64::MAX.wrapping_shl(start as u32) & u64::MAX.wrapping_shr(stop.wrapping_neg() as u32);
        if frameless {
            word.fetch_or(bits, Relaxed);
        } else if word.load(Relaxed) & bits != 0 {
            word.fetch_and(!bits, Relaxed);
        }
        start = stop;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_marked_bytes_are_frameless() {
        let base = (1 << MIDDLE_SHIFT) - 100;
        mark(base + 3, base + 300, true);
        mark(base + 36, base + 164, false);
        mark(base + 200, base + 201, false);
        mark(u64::MAX - 5, u64::MAX, true);
        let marked: Vec<u64> = (0..400).filter(|offset| is_frameless(base + offset)).collect();
        assert_eq!(marked, (3..36).chain(164..200).chain(201..300).collect::<Vec<_>>());
        assert!(!is_frameless(u64::MAX - 1));
    }
}

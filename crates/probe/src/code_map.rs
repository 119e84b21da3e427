//! A table with cells for the addresses of generated code, which a signal handler can read at any time.
//!
//! It has three levels, whose parts are mapped when first needed and never unmapped.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::mapping::Mapping;

/// A leaf covers two to the power of this many addresses.
pub(crate) const LEAF_SHIFT: u32 = 20;
pub(crate) const MIDDLE_SHIFT: u32 = 33;
const ADDRESS_BITS: u32 = 48;

type Middle<Leaf> = [AtomicPtr<Leaf>; 1 << (MIDDLE_SHIFT - LEAF_SHIFT)];
type Top<Leaf> = [AtomicPtr<Middle<Leaf>>; 1 << (ADDRESS_BITS - MIDDLE_SHIFT)];

/// `Leaf` is an array of atomics.
pub(crate) struct CodeMap<Leaf>(AtomicPtr<Top<Leaf>>);

/// The part of a table that `slot` points to, which with `make` is mapped if need be. `T` is an array of atomics.
pub(crate) fn part<T>(slot: &AtomicPtr<T>, make: bool) -> Option<&T> {
    if make {
        Mapping::leak_once(slot, size_of::<T>()).ok()?;
    }
    // SAFETY: a published part is valid as zeros, and stays for good.
    unsafe { slot.load(Acquire).as_ref() }
}

impl<Leaf> CodeMap<Leaf> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    /// The leaf that covers `address`, and how many addresses it covers before that one.
    #[inline]
    pub fn leaf(&self, address: u64, make: bool) -> Option<(&Leaf, usize)> {
        let middle = part(part(&self.0, make)?.get((address >> MIDDLE_SHIFT) as usize)?, make)?;
        let leaf = part(middle.get(((address & ((1 << MIDDLE_SHIFT) - 1)) >> LEAF_SHIFT) as usize)?, make)?;
        Some((leaf, (address & ((1 << LEAF_SHIFT) - 1)) as usize))
    }

    /// Visits the leaves of a range of addresses, each with its part of the range.
    pub fn for_each_leaf(
        &self,
        mut start: u64,
        end: u64,
        make: bool,
        mut visit: impl FnMut(&Leaf, usize, usize),
    ) {
        let end = end.min(1 << ADDRESS_BITS);
        while start < end && (make || !self.0.load(Relaxed).is_null()) {
            let stop = (start | ((1 << LEAF_SHIFT) - 1)).saturating_add(1).min(end);
            if let Some((leaf, first)) = self.leaf(start, make) {
                visit(leaf, first, first.wrapping_add(stop.wrapping_sub(start) as usize));
            }
            start = stop;
        }
    }
}

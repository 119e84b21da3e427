//! The memory in which generated code is kept track of. It has a fixed size, and is mapped when the program first announces
//! some code.

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicPtr, AtomicU16, AtomicU64};

use tickscope_probe::{Mapping, SeqCell};

use super::index::Index;

/// The most pieces of code from gdb's lists that the collector knows of at one time.
pub const MAX_PIECES: usize = 2048;
const CACHE_BITS: u32 = 12;

static STATE: AtomicPtr<State> = AtomicPtr::new(core::ptr::null_mut());

/// All zeros is an empty one.
#[repr(C)]
pub struct State {
    /// An address, the version of the tables, and the rule there.
    rules: [SeqCell<3>; 1 << CACHE_BITS],
    /// The place in `pieces` at which an address was last found.
    piece_hints: [AtomicU16; 1 << CACHE_BITS],
    /// The start and the end of each piece's code, apart from the rest so that a search reads little.
    pub piece_bounds: [[AtomicU64; 2]; MAX_PIECES],
    pub pieces: [PieceSlot; MAX_PIECES],
    pub index: Index,
}

pub struct PieceSlot {
    pub words: SeqCell<7>,
    /// When the last sample began that found its image unchanged.
    pub checked_ns: AtomicU64,
    /// What `registered::changed_ns` gave then, if a registered table describes the code too. Otherwise zero.
    pub registered_ns: AtomicU64,
}

fn cache_place(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize
}

impl State {
    pub fn rule_cell(&self, address: u64) -> Option<&SeqCell<3>> {
        self.rules.get(cache_place(address))
    }

    pub fn piece_hint(&self, address: u64) -> Option<&AtomicU16> {
        self.piece_hints.get(cache_place(address >> 6))
    }
}

#[inline]
pub fn get() -> Option<&'static State> {
    // SAFETY: it is null, or a mapping of that size that stays for good. Its fields are atomics, for which zero is valid.
    unsafe { STATE.load(Acquire).as_ref() }
}

/// A signal handler may call it: the memory comes straight from the kernel.
pub fn get_or_map() -> Option<&'static State> {
    if get().is_none() {
        let mapping = Mapping::private(size_of::<State>()).ok()?;
        if STATE.compare_exchange(core::ptr::null_mut(), mapping.at(0).cast(), AcqRel, Acquire).is_ok() {
            core::mem::forget(mapping);
        }
    }
    get()
}

/// Empty until it is mapped.
pub fn addresses() -> Range<u64> {
    let start = STATE.load(Acquire) as u64;
    let length = if start == 0 { 0 } else { size_of::<State>().next_multiple_of(4096) };
    start..start.saturating_add(length as u64)
}

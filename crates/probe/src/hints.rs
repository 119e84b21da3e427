//! What a walk knows of an unmodified runtime, and the words of its frames that a collector needs to tell what they are.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use tickscope_unwind::Hint;

use crate::arch::HOTSPOT_SLOTS;

static ARE_WANTED: AtomicBool = AtomicBool::new(false);
static HAS_TRAMPOLINES: AtomicBool = AtomicBool::new(false);
static INTERPRETER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// It is only for a copy of the probe that takes no samples on demand.
pub fn want() {
    ARE_WANTED.store(true, Relaxed);
}

/// This process is CPython.
pub fn expect_trampolines() {
    HAS_TRAMPOLINES.store(true, Relaxed);
}

#[inline]
pub(crate) fn has_trampolines() -> bool {
    HAS_TRAMPOLINES.load(Relaxed)
}

pub fn set_hotspot_interpreter(addresses: Range<u64>) {
    INTERPRETER
        .iter()
        .zip([addresses.start, addresses.end])
        .for_each(|(word, value)| word.store(value, Relaxed));
}

/// Other code's leaf may have no frame, which hides its caller.
#[inline]
pub(crate) fn places(pc: u64, fp: u64, is_leaf: bool) -> [Option<Hint>; 2] {
    let [start, end] = INTERPRETER.each_ref().map(|word| word.load(Relaxed));
    match (start..end).contains(&pc) {
        true => HOTSPOT_SLOTS.map(|below| Some(Hint::At(fp.wrapping_sub(below)))),
        false => [(is_leaf && ARE_WANTED.load(Relaxed)).then_some(Hint::WayBack), None],
    }
}

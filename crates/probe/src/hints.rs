//! What a walk knows of an unmodified runtime. A *hint* is a word from a frame that the walk adds to the stack, because
//! the collector needs it to tell what that frame is.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use tickscope_unwind::Hint;

use crate::arch::HOTSPOT_SLOTS;

static ARE_WANTED: AtomicBool = AtomicBool::new(false);
/// The start and the end of HotSpot's interpreter.
static INTERPRETER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Turns on the hint for leaf frames. Only a copy of the probe that takes no samples on demand may do so.
pub fn want() {
    ARE_WANTED.store(true, Relaxed);
}

pub fn set_hotspot_interpreter(addresses: Range<u64>) {
    let [start, end] = &INTERPRETER;
    start.store(addresses.start, Relaxed);
    end.store(addresses.end, Relaxed);
}

/// The hints to add for the generated frame at `pc`.
#[inline]
pub(crate) fn for_frame(pc: u64, fp: u64, is_leaf: bool) -> [Option<Hint>; 2] {
    let [start, end] = INTERPRETER.each_ref().map(|word| word.load(Relaxed));
    if (start..end).contains(&pc) {
        return HOTSPOT_SLOTS.map(|below| Some(Hint::At(fp.wrapping_sub(below))));
    }
    // A leaf outside the interpreter may have no frame, which hides its caller.
    [(is_leaf && ARE_WANTED.load(Relaxed)).then_some(Hint::FramelessReturnAddress), None]
}

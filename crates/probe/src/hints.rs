//! The words of a runtime's frames that a collector in another process needs, to tell what the frames are.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

static ARE_WANTED: AtomicBool = AtomicBool::new(false);
static INTERPRETER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// How far below the frame pointer HotSpot's interpreter keeps the bytecode's address, and the method's.
const HOTSPOT_SLOTS: [u64; 2] = [64, 24];

/// It is only for a copy of the probe that takes no samples on demand.
pub fn want() {
    ARE_WANTED.store(true, Relaxed);
}

pub fn set_hotspot_interpreter(addresses: Range<u64>) {
    INTERPRETER
        .iter()
        .zip([addresses.start, addresses.end])
        .for_each(|(word, value)| word.store(value, Relaxed));
}

/// Other code's leaf may have no frame, and its caller is then at the top of the stack.
#[inline]
pub(crate) fn places(pc: u64, sp: u64, fp: u64, is_leaf: bool) -> [Option<u64>; 2] {
    let [start, end] = INTERPRETER.each_ref().map(|word| word.load(Relaxed));
    match (start..end).contains(&pc) {
        true => HOTSPOT_SLOTS.map(|below| Some(fp.wrapping_sub(below))),
        false => [(is_leaf && ARE_WANTED.load(Relaxed)).then_some(sp), None],
    }
}

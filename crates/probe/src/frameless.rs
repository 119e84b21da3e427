//! A bitmap with one bit for each byte of generated code, which says whether its function has no frame there.
//!
//! It takes an eighth of the address space that code with such places has ever been in.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::code_map::{CodeMap, LEAF_SHIFT};

static BITS: CodeMap<[AtomicU64; 1 << (LEAF_SHIFT - 6)]> = CodeMap::new();

pub(crate) extern "C" fn is_frameless(pc: u64) -> bool {
    let word = BITS.leaf(pc, false).and_then(|(words, offset)| words.get(offset / 64));
    word.is_some_and(|word| word.load(Relaxed).wrapping_shr(pc as u32) & 1 == 1)
}

pub(crate) extern "C" fn mark(start: u64, end: u64, frameless: bool) {
    BITS.for_each_leaf(start, end, frameless, |words, mut start, end| {
        while let Some(word) = words.get(start / 64).filter(|_| start < end) {
            let stop = (start | 63).saturating_add(1).min(end);
            let bits =
                u64::MAX.wrapping_shl(start as u32) & u64::MAX.wrapping_shr(stop.wrapping_neg() as u32);
            if frameless {
                word.fetch_or(bits, Relaxed);
            } else if word.load(Relaxed) & bits != 0 {
                word.fetch_and(!bits, Relaxed);
            }
            start = stop;
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code_map::MIDDLE_SHIFT;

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

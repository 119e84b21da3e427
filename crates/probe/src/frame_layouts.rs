//! The layout of the frame at each byte of the generated code that keeps no frame pointer.
//!
//! Few layouts differ, so each byte has only the number of one. That takes twice the address space that such code has
//! ever been in, and nothing has to be freed under a handler that is reading it.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU16, AtomicU64};

use crate::code_map::{CodeMap, LEAF_SHIFT, part};

/// Layouts as words, in a hash table that only fills. Place 0 stays empty, and stands for none.
static LAYOUTS: AtomicPtr<[AtomicU64; 1 << 16]> = AtomicPtr::new(core::ptr::null_mut());
static NUMBERS: CodeMap<[AtomicU16; 1 << LEAF_SHIFT]> = CodeMap::new();

/// Zero if the address has none.
pub(crate) extern "C" fn frame_layout(address: u64) -> u64 {
    let number = NUMBERS.leaf(address, false).and_then(|(numbers, offset)| numbers.get(offset));
    let layout = number.and_then(|number| part(&LAYOUTS, false)?.get(usize::from(number.load(Acquire))));
    layout.map_or(0, |layout| layout.load(Acquire))
}

fn number_of(layout: u64) -> Option<u16> {
    let layouts = part(&LAYOUTS, true)?;
    let first = (layout.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16;
    (first.max(1)..=u16::MAX).chain(1..first).find(|&number| {
        let claimed =
            layouts.get(usize::from(number)).map(|place| place.compare_exchange(0, layout, AcqRel, Acquire));
        claimed == Some(Ok(0)) || claimed == Some(Err(layout))
    })
}

/// Gives these addresses a layout, or with zero takes theirs away.
pub(crate) extern "C" fn set(start: u64, end: u64, layout: u64) {
    let number = if layout == 0 { 0 } else { number_of(layout).unwrap_or(0) };
    NUMBERS.for_each_leaf(start, end, number != 0, |numbers, start, end| {
        for cell in numbers.get(start..end).unwrap_or_default() {
            // A page that is only read takes no memory.
            if cell.load(Relaxed) != number {
                cell.store(number, Release);
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_has_the_layout_that_it_was_given_last() {
        let base = (7 << LEAF_SHIFT) - 3;
        set(base + 1, base + 6, 9);
        set(base + 2, base + 4, 17);
        set(base + 4, base + 5, 0);
        assert_eq!([0, 1, 2, 3, 4, 5, 6].map(|offset| frame_layout(base + offset)), [0, 9, 17, 17, 0, 9, 0]);
    }
}

//! Remembering which functions, code and sites have been defined, and which lines have been found.
//!
//! They are numbered in the order in which they were met. When the table is half full it is emptied between two
//! samples, and the numbers begin again. So the memory is bounded however much code a program makes and frees.

use core::ops::Range;

use tickscope_wire::event::{Frame, MAX_CODE_BYTES, MAX_LANE_FUNCTIONS};

const NUMBER_SLOTS: usize = MAX_LANE_FUNCTIONS as usize + MAX_LANE_FUNCTIONS as usize / 3;
/// The bits of a key that choose its slot. In the slot, they hold its number plus one instead.
const SLOT_BITS: u64 = NUMBER_SLOTS as u64 - 1;
const FRAME_SLOTS: usize = 8192;

const _: () = assert!(NUMBER_SLOTS.is_power_of_two());

/// Keys are digests, and zero marks an empty slot. All zeros is an empty cache.
pub struct NameCache {
    /// A key that finds its slot taken goes in the next free one.
    numbers: [u64; NUMBER_SLOTS],
    /// By number, the addresses of machine code whose bytes are still to be copied.
    uncopied: [Range<u64>; MAX_LANE_FUNCTIONS as usize],
    count: u32,
    is_in_sample: bool,
    /// The finished frame for a function and a position. A key that finds its slot taken replaces what is there.
    frames: [(u64, Frame); FRAME_SLOTS],
}

impl NameCache {
    /// After a sample that was given up, what it defined is kept if it can be, so that the next try gets further.
    pub fn begin_sample(&mut self) {
        let most = if self.is_in_sample { MAX_LANE_FUNCTIONS - 1 } else { MAX_LANE_FUNCTIONS / 2 };
        if self.count > most {
            self.clear();
        }
        self.is_in_sample = true;
    }

    pub fn end_sample(&mut self) {
        self.is_in_sample = false;
    }

    pub fn clear(&mut self) {
        // A cache that has never been used takes no memory, as long as it is not written.
        if self.count > 0 {
            self.numbers.fill(0);
            self.count = 0;
            self.frames.fill((0, Frame(0)));
        }
    }

    #[inline]
    pub fn frame(&self, key: u64) -> Option<Frame> {
        let &(found, frame) = self.frames.get(key as usize % FRAME_SLOTS)?;
        if found == key && key != 0 { Some(frame) } else { None }
    }

    /// Returns the frame.
    pub fn add_frame(&mut self, key: u64, frame: Frame) -> Frame {
        if let Some(slot) = self.frames.get_mut(key as usize % FRAME_SLOTS) {
            *slot = (key, frame);
        }
        frame
    }

    /// The slot that has the key, or else the one that it would take. The table is never full.
    fn slot_of(&mut self, key: u64) -> Option<&mut u64> {
        let mut index = (key & SLOT_BITS) as usize;
        while self.numbers.get(index).is_some_and(|&slot| slot != 0 && (slot ^ key) & !SLOT_BITS != 0) {
            index = index.wrapping_add(1) % NUMBER_SLOTS;
        }
        self.numbers.get_mut(index)
    }

    pub fn number(&mut self, key: u64) -> Option<u32> {
        ((*self.slot_of(key)? & SLOT_BITS) as u32).checked_sub(1)
    }

    /// The number that the next key will get, unless one sample has used them all up.
    pub fn next_number(&self) -> Option<u32> {
        Some(self.count).filter(|&number| number < MAX_LANE_FUNCTIONS)
    }

    /// `code` is empty unless the number is for machine code.
    pub fn add_number(&mut self, key: u64, code: Range<u64>) -> Option<()> {
        let number = self.next_number()?;
        self.count = number.wrapping_add(1);
        *self.slot_of(key)? = key & !SLOT_BITS | u64::from(self.count);
        let is_copied = code.end.saturating_sub(code.start) <= MAX_CODE_BYTES;
        *self.uncopied(number)? = if is_copied { code } else { 0..0 };
        Some(())
    }

    pub fn uncopied(&mut self, number: u32) -> Option<&mut Range<u64>> {
        self.uncopied.get_mut(number as usize)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;

    impl Default for NameCache {
        fn default() -> Self {
            Self {
                numbers: [0; _],
                uncopied: [const { 0..0 }; _],
                count: 0,
                is_in_sample: false,
                frames: [(0, Frame(0)); _],
            }
        }
    }

    /// Many of these keys want the same slot, and the last slot is among those, so the search wraps around.
    fn key(number: u32) -> u64 {
        u64::from(number + 1) << 32 | (NUMBER_SLOTS as u64 - 1 - u64::from(number % 4096) * 16)
    }

    fn cache_with(count: u32) -> std::boxed::Box<NameCache> {
        let mut cache = std::boxed::Box::<NameCache>::default();
        for number in 0..count {
            assert_eq!((cache.number(key(number)), cache.next_number()), (None, Some(number)));
            cache.add_number(key(number), 0..0);
        }
        cache
    }

    #[test]
    fn it_is_emptied_between_samples_once_it_is_over_half_full() {
        let half = MAX_LANE_FUNCTIONS / 2;
        let mut cache = cache_with(half);
        cache.add_frame(7, Frame(70));
        cache.begin_sample();
        cache.add_number(key(half), 0..0);
        assert!((0..=half).all(|number| cache.number(key(number)) == Some(number)));
        assert_eq!(cache.frame(7), Some(Frame(70)));

        // That sample was given up, so the next goes on from it.
        cache.begin_sample();
        assert_eq!(cache.next_number(), Some(half + 1));
        cache.end_sample();

        cache.begin_sample();
        assert!((0..=half).all(|number| cache.number(key(number)).is_none()));
        assert_eq!((cache.frame(7), cache.next_number()), (None, Some(0)));
    }

    #[test]
    fn one_sample_cannot_use_a_number_twice() {
        let mut cache = cache_with(MAX_LANE_FUNCTIONS);
        cache.add_number(key(MAX_LANE_FUNCTIONS), 0..0);
        assert_eq!((cache.next_number(), cache.number(key(MAX_LANE_FUNCTIONS))), (None, None));
        assert!((0..MAX_LANE_FUNCTIONS).all(|number| cache.number(key(number)) == Some(number)));
    }

    #[test]
    fn a_frame_is_found_only_by_its_own_key() {
        let mut cache = std::boxed::Box::<NameCache>::default();
        assert_eq!((cache.frame(0), cache.number(0)), (None, None));
        let rival = 7 + FRAME_SLOTS as u64;
        cache.add_frame(7, Frame(70));
        assert_eq!(cache.frame(rival), None);
        cache.add_frame(rival, Frame(71));
        assert_eq!((cache.frame(7), cache.frame(rival)), (None, Some(Frame(71))));
    }
}

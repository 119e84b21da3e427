//! Remembering which functions have been described, and which lines have been found.
//!
//! Functions are numbered in the order in which they were met. When the table is half full it is emptied between two
//! samples, and the numbers begin again. So the memory is bounded however much code a program makes and frees.

use tickscope_wire::event::{Frame, MAX_LANE_FUNCTIONS};

const FUNCTION_SLOTS: usize = MAX_LANE_FUNCTIONS as usize + MAX_LANE_FUNCTIONS as usize / 3;
const FRAME_SLOTS: usize = 4096;

const _: () = assert!(FUNCTION_SLOTS.is_power_of_two());

/// Keys are digests, and a key of zero marks an empty slot. All zeros is an empty cache.
pub struct NameCache {
    /// The number of each function. A key that finds its slot taken goes in the next free one.
    functions: [(u64, u32); FUNCTION_SLOTS],
    function_count: u32,
    is_in_sample: bool,
    /// The finished frame for a function and a position. A key that finds its slot taken replaces what is there.
    frames: [(u64, Frame); FRAME_SLOTS],
}

impl Default for NameCache {
    fn default() -> Self {
        Self {
            functions: [(0, 0); FUNCTION_SLOTS],
            function_count: 0,
            is_in_sample: false,
            frames: [(0, Frame(0)); FRAME_SLOTS],
        }
    }
}

impl NameCache {
    /// After a sample that was given up, what it defined is kept if it can be, so that the next try gets further.
    pub fn begin_sample(&mut self) {
        let most = if self.is_in_sample { MAX_LANE_FUNCTIONS - 1 } else { MAX_LANE_FUNCTIONS / 2 };
        if self.function_count > most {
            self.clear();
        }
        self.is_in_sample = true;
    }

    pub fn end_sample(&mut self) {
        self.is_in_sample = false;
    }

    pub fn clear(&mut self) {
        // A cache that has never been used takes no memory, as long as it is not written.
        if self.function_count > 0 {
            self.functions.fill((0, 0));
            self.function_count = 0;
            self.frames.fill((0, Frame(0)));
        }
    }

    #[inline]
    pub fn frame(&self, key: u64) -> Option<Frame> {
        let &(found, frame) = self.frames.get(key as usize % FRAME_SLOTS)?;
        if found == key && key != 0 { Some(frame) } else { None }
    }

    pub fn add_frame(&mut self, key: u64, frame: Frame) {
        if let Some(slot) = self.frames.get_mut(key as usize % FRAME_SLOTS) {
            *slot = (key, frame);
        }
    }

    /// The slot that has the key, or else the one that it would take. The table is never full.
    fn slot_of(&mut self, key: u64) -> Option<&mut (u64, u32)> {
        let mut index = key as usize % FUNCTION_SLOTS;
        while ![0, key].contains(&self.functions.get(index)?.0) {
            index = index.wrapping_add(1) % FUNCTION_SLOTS;
        }
        self.functions.get_mut(index)
    }

    pub fn function(&mut self, key: u64) -> Option<u32> {
        let &mut (found, number) = self.slot_of(key)?;
        if found == 0 { None } else { Some(number) }
    }

    /// The number that the next function will get, unless one sample has used them all up.
    pub fn next_number(&self) -> Option<u32> {
        Some(self.function_count).filter(|&number| number < MAX_LANE_FUNCTIONS)
    }

    pub fn add_function(&mut self, key: u64) {
        if let Some(number) = self.next_number()
            && let Some(slot) = self.slot_of(key)
        {
            *slot = (key, number);
            self.function_count = number.wrapping_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Many of these keys want the same slot, and the last slot is among those, so the search wraps around.
    fn key(number: u32) -> u64 {
        u64::from(number + 1) << 32 | (FUNCTION_SLOTS as u64 - 1 - u64::from(number % 64) * 100)
    }

    fn cache_with(count: u32) -> NameCache {
        let mut cache = NameCache::default();
        for number in 0..count {
            assert_eq!((cache.function(key(number)), cache.next_number()), (None, Some(number)));
            cache.add_function(key(number));
        }
        cache
    }

    #[test]
    fn it_is_emptied_between_samples_once_it_is_over_half_full() {
        let half = MAX_LANE_FUNCTIONS / 2;
        let mut cache = cache_with(half);
        cache.add_frame(7, Frame(70));
        cache.begin_sample();
        cache.add_function(key(half));
        assert!((0..=half).all(|number| cache.function(key(number)) == Some(number)));
        assert_eq!(cache.frame(7), Some(Frame(70)));

        // That sample was given up, so the next goes on from it.
        cache.begin_sample();
        assert_eq!(cache.next_number(), Some(half + 1));
        cache.end_sample();

        cache.begin_sample();
        assert!((0..=half).all(|number| cache.function(key(number)).is_none()));
        assert_eq!((cache.frame(7), cache.next_number()), (None, Some(0)));
    }

    #[test]
    fn one_sample_cannot_use_a_number_twice() {
        let mut cache = cache_with(MAX_LANE_FUNCTIONS);
        cache.add_function(key(MAX_LANE_FUNCTIONS));
        assert_eq!((cache.next_number(), cache.function(key(MAX_LANE_FUNCTIONS))), (None, None));
        assert!((0..MAX_LANE_FUNCTIONS).all(|number| cache.function(key(number)) == Some(number)));
    }

    #[test]
    fn a_frame_is_found_only_by_its_own_key() {
        let mut cache = NameCache::default();
        assert_eq!((cache.frame(0), cache.function(0)), (None, None));
        let rival = 7 + FRAME_SLOTS as u64;
        cache.add_frame(7, Frame(70));
        assert_eq!(cache.frame(rival), None);
        cache.add_frame(rival, Frame(71));
        assert_eq!((cache.frame(7), cache.frame(rival)), (None, Some(Frame(71))));
    }
}

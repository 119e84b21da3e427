//! The managed heap: a bump allocator, and a collector that copies what the lists reach into a new space.

use tickscope::{Class, Countdown, Heap, State};

const WORD: usize = size_of::<u64>();
const LEAST_WORDS: usize = 1 << 20;
pub const LISTS: usize = 8;

// An object is its number of words, the index of the next in its list, and its fields. Index 0 is no object.
const LENGTH: usize = 0;
const NEXT: usize = 1;
const HEADER_WORDS: usize = 2;
/// In place of the length, in an object that has been copied. `NEXT` then says where to.
const FORWARDED: usize = 0;

pub struct Objects {
    space: Vec<usize>,
    top: usize,
    /// The end of the space, or the place of the profiler's next sample if that comes first.
    limit: usize,
    /// The profiler has been told of everything below this.
    counted: usize,
    pub lists: [usize; LISTS],
    countdown: Countdown,
    profiled: Heap,
}

impl Objects {
    pub fn new() -> Self {
        Self {
            space: Vec::new(),
            top: 1,
            limit: 0,
            counted: 1,
            lists: [0; LISTS],
            countdown: Countdown::new(),
            profiled: Heap::new(),
        }
    }

    /// Puts a new object at the front of a list. The fast path is the one comparison that it would need anyway.
    #[inline]
    pub fn push(&mut self, list: usize, class: Class, fields: usize) {
        let words = HEADER_WORDS + fields;
        self.top += words;
        if self.top > self.limit {
            self.slow_path(class, words);
        }
        let object = self.top - words;
        (self.space[object + LENGTH], self.space[object + NEXT]) = (words, self.lists[list]);
        self.lists[list] = object;
    }

    #[cold]
    #[inline(never)]
    fn slow_path(&mut self, class: Class, words: usize) {
        self.top -= words;
        self.countdown.passed(WORD * (self.top - self.counted));
        if self.top + words > self.space.len() {
            self.collect(words);
        }
        // Addresses are only names to the profiler, so an offset will do.
        self.countdown.allocated(&self.profiled, (WORD * self.top) as u64, WORD * words, class, 1);
        self.top += words;
        self.counted = self.top;
        self.set_limit();
    }

    /// Call it also when tracing changes.
    pub fn set_limit(&mut self) {
        self.countdown.passed(WORD * (self.top - self.counted));
        self.counted = self.top;
        self.limit = self.space.len().min(self.top + self.countdown.room() / WORD);
    }

    pub fn collect(&mut self, words_wanted: usize) {
        let _state = State::COLLECTING_GARBAGE.enter();
        let (mut old, mut new) = (std::mem::take(&mut self.space), vec![0]);
        for list in &mut self.lists {
            let mut object = std::mem::replace(list, if *list == 0 { 0 } else { new.len() });
            while object != 0 {
                let (copy, next) = (new.len(), old[object + NEXT]);
                new.extend_from_slice(&old[object..][..old[object + LENGTH]]);
                new[copy + NEXT] = if next == 0 { 0 } else { new.len() };
                (old[object + LENGTH], old[object + NEXT]) = (FORWARDED, copy);
                object = next;
            }
        }
        // The dead are never visited, so the profiler asks about the few objects that it has sampled.
        self.profiled.sweep(|address| {
            let object = address as usize / WORD;
            (old[object + LENGTH] == FORWARDED).then(|| (WORD * old[object + NEXT]) as u64)
        });
        (self.top, self.counted, self.limit) = (new.len(), new.len(), 0);
        new.resize((2 * (new.len() + words_wanted)).max(LEAST_WORDS), 0);
        self.space = new;
    }

    pub fn length(&self, list: usize) -> usize {
        std::iter::successors(Some(self.lists[list]), |&object| self.space.get(object + NEXT).copied())
            .take_while(|&object| object != 0)
            .count()
    }
}

//! The rules that the last walk followed, in order.
//!
//! Looking a rule up has to wait for the return address, which has to wait for the rule before. Most of a stack is as it
//! was, so a walk takes the last one's rules and only checks each return address. Those loads wait for nothing, and a
//! trail touches fewer cache lines than the same rules do in the cache.

use crate::RuleCache;
use crate::rule::Rule;

/// Of a deeper stack, the leaf end is kept.
const MAX_STEPS: usize = 512;

/// This return address, in the module of this id, has this rule. That holds whatever the stack.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub pc: u64,
    pub rule: Rule,
    pub cache_id: u16,
    /// Some bits of the stack pointer, only for finding one's place.
    pub height: u16,
}

impl Step {
    #[inline]
    pub fn height_of(sp: u64) -> u16 {
        (sp >> 4) as u16
    }
}

/// All zeros is a valid, empty one.
#[repr(C)]
pub struct Trail {
    length: usize,
    last_is_second: bool,
    /// Of the cache, when the steps were made.
    clearings: u64,
    steps: [[Step; MAX_STEPS]; 2],
}

impl Default for Trail {
    fn default() -> Self {
        let step = Step { pc: 0, rule: Rule::GUESS, cache_id: 0, height: 0 };
        Self { length: 0, last_is_second: false, clearings: 0, steps: [[step; MAX_STEPS]; 2] }
    }
}

impl Trail {
    /// Lends the last walk's steps to `walk`, and keeps those that it makes.
    #[inline]
    pub(crate) fn follow<T>(
        trail: Option<&mut Self>,
        cache: &RuleCache,
        walk: impl FnOnce(&mut Tracks<'_>) -> T,
    ) -> T {
        let (mut tracks, length) = match trail {
            Some(trail) => trail.turn_over(cache.clearings()),
            None => (Tracks::default(), &mut 0),
        };
        let result = walk(&mut tracks);
        *length = MAX_STEPS.wrapping_sub(tracks.room.len());
        result
    }

    /// Returns the place for the number of new steps too.
    #[inline]
    fn turn_over(&mut self, clearings: u64) -> (Tracks<'_>, &mut usize) {
        let kept =
            if core::mem::replace(&mut self.clearings, clearings) == clearings { self.length } else { 0 };
        let [first, second] = &mut self.steps;
        let (old, new) = if self.last_is_second { (second, first) } else { (first, second) };
        self.last_is_second = !self.last_is_second;
        (Tracks { ahead: old.get(..kept).unwrap_or_default(), room: new }, &mut self.length)
    }
}

#[derive(Default)]
pub(crate) struct Tracks<'a> {
    /// The old steps that have not been passed yet.
    pub ahead: &'a [Step],
    room: &'a mut [Step],
}

impl Tracks<'_> {
    /// Passes the steps that lie below a frame.
    #[inline]
    pub fn pass_below(&mut self, height: u16) {
        while let [step, rest @ ..] = self.ahead
            && (step.height.wrapping_sub(height) as i16) < 0
        {
            self.ahead = rest;
        }
    }

    #[inline]
    pub fn add(&mut self, step: Step) {
        if let Some(place) = self.room.split_off_first_mut() {
            *place = step;
        }
    }

    /// Passes so many old steps, which have been taken again.
    #[inline]
    pub fn keep(&mut self, count: usize) {
        let kept = self.ahead.split_off(..count).unwrap_or_default();
        let room = self.room.split_off_mut(..count.min(self.room.len())).unwrap_or_default();
        room.iter_mut().zip(kept).for_each(|(place, &step)| *place = step);
    }
}

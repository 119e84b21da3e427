//! A trail holds the rules that the last walk followed, in order.
//!
//! Looking a rule up has to wait for the return address, which has to wait for the rule before. Most of a stack is as it
//! was, so a walk takes the last one's rules and only checks each return address. Those loads wait for nothing, and a
//! trail touches fewer cache lines than the same rules do in the cache.

use super::cursor::Cursor;
use crate::cache::RuleCache;
use crate::rule::Rule;

/// A deeper stack keeps only the steps at its leaf end.
const MAX_STEPS: usize = 512;

/// This return address, in the module of this id, has this rule. That holds whatever the stack.
#[derive(Clone, Copy)]
pub struct TrailStep {
    pub pc: u64,
    pub rule: Rule,
    pub cache_id: u16,
    /// Some bits of the stack pointer. They only help the next walk to find where it joins the trail.
    sp_bits: u16,
}

impl TrailStep {
    #[inline]
    pub fn new(cursor: Cursor, rule: Rule, cache_id: u16) -> Self {
        Self { pc: cursor.pc, rule, cache_id, sp_bits: sp_bits(cursor.sp) }
    }
}

#[inline]
fn sp_bits(sp: u64) -> u16 {
    (sp >> 4) as u16
}

/// All zeros is a valid, empty trail.
#[repr(C)]
pub struct Trail {
    /// The number of steps that the last walk made.
    length: usize,
    last_is_second: bool,
    /// The cache's generation when the steps were made. In another, their cache ids mean other modules.
    generation: u64,
    /// Each walk reads one of these and writes the other.
    steps: [[TrailStep; MAX_STEPS]; 2],
}

impl Default for Trail {
    fn default() -> Self {
        let step = TrailStep { pc: 0, rule: Rule::GUESS, cache_id: 0, sp_bits: 0 };
        Self { length: 0, last_is_second: false, generation: 0, steps: [[step; MAX_STEPS]; 2] }
    }
}

impl Trail {
    /// Lends the last walk's steps to `walk`, and keeps those that it makes.
    #[inline]
    pub(crate) fn update<T>(
        trail: Option<&mut Self>,
        cache: &RuleCache,
        walk: impl FnOnce(&mut TrailUpdate<'_>) -> T,
    ) -> T {
        // `walk` is called in one place, so that it is inlined only once.
        let (mut update, length) = match trail {
            Some(trail) => trail.swap_buffers(cache.generation()),
            None => (TrailUpdate::default(), &mut 0),
        };
        let result = walk(&mut update);
        *length = MAX_STEPS.wrapping_sub(update.free.len());
        result
    }

    /// Returns the place for the number of new steps too.
    #[inline]
    fn swap_buffers(&mut self, generation: u64) -> (TrailUpdate<'_>, &mut usize) {
        let valid = if self.generation == generation { self.length } else { 0 };
        self.generation = generation;
        let [first, second] = &mut self.steps;
        let (old, new) = if self.last_is_second { (second, first) } else { (first, second) };
        self.last_is_second = !self.last_is_second;
        (TrailUpdate { old: old.get(..valid).unwrap_or_default(), free: new }, &mut self.length)
    }
}

/// A walk's place in the old trail and in the new one.
#[derive(Default)]
pub struct TrailUpdate<'a> {
    /// The last walk's steps that this one has not passed yet.
    pub old: &'a [TrailStep],
    /// The places for new steps.
    free: &'a mut [TrailStep],
}

impl TrailUpdate<'_> {
    /// Passes the old steps whose frames lay below `sp`, and so have returned.
    #[inline]
    pub fn drop_below(&mut self, sp: u64) {
        while let [step, rest @ ..] = self.old
            && (step.sp_bits.wrapping_sub(sp_bits(sp)) as i16) < 0
        {
            self.old = rest;
        }
    }

    #[inline]
    pub fn push(&mut self, step: TrailStep) {
        if let Some(place) = self.free.split_off_first_mut() {
            *place = step;
        }
    }

    /// Moves `count` old steps, which have been taken again, to the new trail.
    #[inline]
    pub fn keep(&mut self, count: usize) {
        let kept = self.old.split_off(..count).unwrap_or_default();
        let places = self.free.split_off_mut(..count.min(self.free.len())).unwrap_or_default();
        for (place, &step) in places.iter_mut().zip(kept) {
            *place = step;
        }
    }
}

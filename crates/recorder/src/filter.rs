//! Choosing what one recording takes of an engine's updates.
//!
//! The library's sessions share one engine, which runs at the highest rate and depth that any of them asks for. Each
//! session's filter brings the samples down to its own.

use rustc_hash::FxHashMap;
use tickscope_format::records::Start;
use tickscope_wire::Counter;
use tickscope_wire::event::{ThreadKey, WalkEnd};

use crate::update::{SampleHeader, Update};

pub struct Filter {
    start: Start,
    isolates_only: bool,
    pub is_paused: bool,
    /// The sampling period of an engine that other recordings share, or `None` if the engine has this one's settings.
    pub shared_engine_period_ns: Option<u64>,
    /// For each thread, the time that has gathered toward its next sample.
    credit_ns: FxHashMap<ThreadKey, u64>,
}

#[allow(clippy::large_enum_variant, reason = "it is only ever returned, and a box would cost an allocation")]
pub(crate) enum Verdict<'a> {
    Keep,
    Replace(Update<'a>),
    Drop,
}

impl Filter {
    pub fn new(start: &Start, isolates_only: bool) -> Self {
        Self {
            start: start.clone(),
            isolates_only,
            is_paused: false,
            shared_engine_period_ns: None,
            credit_ns: FxHashMap::default(),
        }
    }

    pub(crate) fn judge<'a>(&mut self, update: &Update<'a>) -> Verdict<'a> {
        match *update {
            Update::Sample(..)
            | Update::Allocation(..)
            | Update::Switch(..)
            | Update::Mark(..)
            | Update::Count(..)
                if self.is_paused =>
            {
                Verdict::Drop
            }
            Update::Count(counter, _) if counter.is_of_heap() && !self.start.samples_heap() => Verdict::Drop,
            Update::Allocation(mut allocation, frames, references) => {
                if !self.start.samples_heap() || (self.isolates_only && allocation.tags.isolate == 0) {
                    return Verdict::Drop;
                }
                let frames = self.cut_to_depth(frames, &mut allocation.end);
                Verdict::Replace(Update::Allocation(allocation, frames, references))
            }
            Update::Sample(..) if !self.start.samples_time() => Verdict::Drop,
            Update::Sample(sample, ..) if self.isolates_only && sample.tags.isolate == 0 => {
                Verdict::Replace(Update::Count(Counter::OutsideIsolatesNs, sample.weight_ns))
            }
            Update::Sample(sample, frames, references) => {
                let Some(mut sample) = self.downsample(sample) else { return Verdict::Drop };
                let frames = self.cut_to_depth(frames, &mut sample.end);
                Verdict::Replace(Update::Sample(sample, frames, references))
            }
            Update::ThreadsEnded(threads) => {
                for thread in threads {
                    self.credit_ns.remove(thread);
                }
                Verdict::Keep
            }
            _ => Verdict::Keep,
        }
    }

    /// Keeps the leaf end of a stack that is too deep, and marks it.
    fn cut_to_depth<'a>(&self, frames: &'a [u64], end: &mut WalkEnd) -> &'a [u64] {
        let depth = self.start.depth as usize;
        if self.shared_engine_period_ns.is_none() || frames.len() <= depth {
            return frames;
        }
        *end = WalkEnd::Depth;
        &frames[frames.len() - depth..]
    }

    /// Brings a sample down to this recording's rate and clock. `None` if its time goes to a later sample.
    fn downsample(&mut self, mut sample: SampleHeader) -> Option<SampleHeader> {
        let Some(engine_period_ns) = self.shared_engine_period_ns else { return Some(sample) };
        if !self.start.wall_clock {
            sample.wall_ns = 0;
            sample.repeats = 0;
        }
        let period_ns = self.start.period_ns;
        let weight_ns = if self.start.wall_clock { sample.wall_ns } else { sample.weight_ns };
        if weight_ns == 0 {
            return None;
        }
        if period_ns <= engine_period_ns {
            return Some(sample);
        }
        // Starting anywhere in the period is fair to brief threads.
        let random_start = || (sample.time_ns.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16) % period_ns;
        let credit_ns = self.credit_ns.entry(sample.thread).or_insert_with(random_start);
        let periods = (*credit_ns + weight_ns) / period_ns;
        *credit_ns = (*credit_ns + weight_ns) % period_ns;
        if periods == 0 {
            return None;
        }
        let scale =
            |ns: u64| (u128::from(ns) * u128::from(periods * period_ns) / u128::from(weight_ns)) as u64;
        Some(SampleHeader {
            weight_ns: scale(sample.weight_ns),
            wall_ns: scale(sample.wall_ns),
            repeats: sample.repeats.min((periods - 1) as u32),
            ..sample
        })
    }
}

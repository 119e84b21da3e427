//! The sampling settings that probe and collector agree on.

use core::ops::RangeInclusive;

use crate::arena::ArenaLayout;
use crate::event::MAX_OVERHEAD_WORDS;

/// 64 KiB: a tenth of a second of typical samples at 10 kHz, before a thread spills into the next lane.
const MIN_LANE_WORDS: usize = 8192;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Whether time is sampled at all.
    pub samples_time: bool,
    /// CPU time between samples.
    pub period_ns: u64,
    /// The most frames in one sample.
    pub depth: u32,
    /// How many rings the process's threads share.
    pub lanes: u32,
    /// The sampling signal. Zero lets each process choose one that it does not use.
    pub signal: i32,
    /// Threads are given perf events.
    pub perf: bool,
    /// The `si_fd` of signals from our perf events.
    pub perf_fd: i32,
    /// Samples come from the interrupter's signals, and threads get no timers.
    pub interrupter: bool,
    /// Outside isolates, samples have no stack.
    pub isolates_only: bool,
    /// The mean number of allocated bytes between samples. At 1 every allocation is sampled, and at 0 none.
    pub heap_interval: u64,
    /// Each process begins at [`Self::FIRST_HEAP_INTERVAL`], and works up to `heap_interval`.
    pub heap_interval_grows: bool,
    /// The capacity of the arena's table of blocks.
    pub heap_blocks: u32,
}

impl Settings {
    /// Above 10 kHz, delivering the signals takes more than an eighth of a thread's time.
    pub const RATES: RangeInclusive<u32> = 1..=10_000;
    /// Lanes grow with the depth, and the deepest makes each take 1 MiB of address space.
    pub const DEPTHS: RangeInclusive<u32> = 1..=65_536;
    pub const DEFAULT_RATE: u32 = 1000;
    pub const DEFAULT_DEPTH: u32 = 1024;
    pub const MAX_LANES: u32 = 256;
    pub const HEAP_INTERVALS: RangeInclusive<u64> = 1..=1 << 40;
    /// The largest table takes 8 GiB of address space.
    pub const HEAP_BLOCKS: RangeInclusive<u32> = 1..=1 << 28;
    pub const DEFAULT_HEAP_INTERVAL: u64 = 512 << 10;
    pub const FIRST_HEAP_INTERVAL: u64 = 1 << 10;

    /// The table's capacity: enough for a live heap of 128 GiB at the default interval, or for 16 million blocks at the finest.
    pub fn heap_blocks_for(interval: u64) -> u32 {
        (1_u64 << 37).checked_div(interval).map_or(0, |blocks| blocks.clamp(1 << 18, 1 << 24) as u32)
    }

    pub fn first_heap_interval(&self) -> u64 {
        if self.heap_interval_grows { Self::FIRST_HEAP_INTERVAL } else { self.heap_interval }
    }

    /// The period for a rate. It is 1.6% short of round, by a fraction that no small whole numbers
    /// approximate, so that samples drift through a loop whose length is a round number.
    pub fn period_for(rate_hz: u32) -> u64 {
        983_771_000_u64.checked_div(u64::from(rate_hz)).unwrap_or(u64::MAX)
    }

    /// The number of lanes. One is held only while a handler runs, so a few for each core serve any number of threads.
    /// The rest are room for the time in which the collector is kept off a core.
    pub fn lanes_for(cores: usize) -> u32 {
        cores.saturating_mul(4).clamp(64, Self::MAX_LANES as usize) as u32
    }

    /// The free words that a lane needs before a walk starts in it.
    pub fn sample_words(&self) -> usize {
        (self.depth as usize).saturating_add(MAX_OVERHEAD_WORDS)
    }

    pub fn layout(&self) -> ArenaLayout {
        let words = self.sample_words().saturating_add(self.depth as usize / 2).max(MIN_LANE_WORDS);
        ArenaLayout {
            lanes: self.lanes as usize,
            lane_words: words.checked_next_power_of_two().unwrap_or(0),
            blocks: self.heap_blocks,
        }
    }

    /// The engine's name in a recording.
    pub fn engine_name(&self) -> &'static str {
        if !self.samples_time {
            "none"
        } else if self.interrupter {
            "interrupter"
        } else if self.perf {
            "perf"
        } else {
            "cpu-timer"
        }
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.period_ns > 0
            && Self::DEPTHS.contains(&self.depth)
            && (1..=Self::MAX_LANES).contains(&self.lanes)
            && self.heap_interval <= *Self::HEAP_INTERVALS.end()
            && self.heap_blocks <= *Self::HEAP_BLOCKS.end()
    }
}

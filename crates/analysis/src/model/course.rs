//! A `Course` is how a site's memory went over time: how long its blocks lived, and whether what it holds keeps rising.

use std::ops::AddAssign;

use crate::totals::Amount;

/// A block that is freed at once is temporary if it lived for less than this.
pub(super) const TEMPORARY_NS: u64 = 1_000_000;
/// The other blocks that were freed are told apart at these lifetimes.
pub const LIFETIME_BOUNDS_NS: [u64; 2] = [100_000_000, 10_000_000_000];
/// Growth is judged over the second half of the run, in this many equal steps.
pub(super) const GROWTH_STEPS: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Course {
    /// The bytes that were freed and not temporary: below each bound, and then the rest.
    pub freed_bytes: [u64; 3],
    /// The live bytes at the start of each step of growth, and at the end of the last.
    pub(super) live_bytes: [u64; GROWTH_STEPS + 1],
    /// The sampled blocks that were live at the first of those moments and at the last, and at both.
    pub(super) first_blocks: u64,
    pub(super) last_blocks: u64,
    pub(super) lasting_blocks: u64,
    /// What was allocated after the moment at which live amounts are taken.
    pub allocated_later: Amount,
}

impl AddAssign for Course {
    fn add_assign(&mut self, other: Self) {
        let sums = self.freed_bytes.iter_mut().chain(&mut self.live_bytes);
        for (sum, more) in sums.zip(other.freed_bytes.into_iter().chain(other.live_bytes)) {
            *sum = sum.saturating_add(more);
        }
        self.first_blocks += other.first_blocks;
        self.last_blocks += other.last_blocks;
        self.lasting_blocks += other.lasting_blocks;
        self.allocated_later += other.allocated_later;
    }
}

impl Course {
    pub(super) fn add_freed(&mut self, lifetime_ns: u64, bytes: u64) {
        let sum = &mut self.freed_bytes[LIFETIME_BOUNDS_NS.partition_point(|&bound| bound <= lifetime_ns)];
        *sum = sum.saturating_add(bytes);
    }

    /// The bytes gained in the second half of the run, or zero unless they kept rising. A cache that has filled gains nothing
    /// in the last step. One that turns over gains by chance, within the noise of the blocks that came and went.
    pub fn growth(&self) -> u64 {
        let [first, .., last] = self.live_bytes;
        let gained = last.saturating_sub(first);
        let rises_throughout =
            self.live_bytes.windows(2).all(|step| step[1] > step[0].saturating_add(gained / 20));
        let more_blocks = self.last_blocks.saturating_sub(self.first_blocks) as f64;
        let changed_blocks =
            (self.first_blocks + self.last_blocks).saturating_sub(2 * self.lasting_blocks) as f64;
        if rises_throughout && more_blocks >= 2.0 * changed_blocks.sqrt() { gained } else { 0 }
    }
}

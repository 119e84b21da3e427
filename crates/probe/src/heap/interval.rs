//! The mean number of bytes between samples. It can begin small and grow, so that a small program gets enough samples
//! and a large one few more than it would at a fixed interval.
//!
//! A sample is weighted by the interval with which its gap was drawn. That depends only on earlier samples, so sums stay
//! unbiased, and a gap that was drawn before a change need not be drawn again.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// With this many, the error of a total stays near 5% however far the interval has got.
const SAMPLES_PER_DOUBLING: u64 = 128;

pub(super) struct Interval {
    first: AtomicU64,
    /// It is zero while nothing is sampled.
    last: AtomicU64,
    samples: AtomicU64,
}

impl Interval {
    pub const fn off() -> Self {
        Self { first: AtomicU64::new(0), last: AtomicU64::new(0), samples: AtomicU64::new(0) }
    }

    pub fn set(&self, first: u64, last: u64) {
        self.first.store(first, Relaxed);
        self.samples.store(0, Relaxed);
        self.last.store(last, Release);
    }

    pub fn stop(&self) {
        self.last.store(0, Relaxed);
    }

    pub fn get(&self) -> u64 {
        let last = self.last.load(Acquire);
        let doublings = (self.samples.load(Relaxed) / SAMPLES_PER_DOUBLING).min(63) as u32;
        self.first.load(Relaxed).saturating_mul(1_u64.wrapping_shl(doublings)).min(last)
    }

    pub fn count_sample(&self) {
        // Once it has grown, threads share no line that they write.
        if self.get() < self.last.load(Relaxed) {
            self.samples.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_the_last_and_stays_there() {
        let interval = Interval::off();
        interval.set(1000, 5000);
        let mut seen = Vec::new();
        for _ in 0..6 {
            seen.push(interval.get());
            for _ in 0..SAMPLES_PER_DOUBLING {
                interval.count_sample();
            }
        }
        assert_eq!(seen, [1000, 2000, 4000, 5000, 5000, 5000]);
        interval.stop();
        assert_eq!(interval.get(), 0);
    }
}

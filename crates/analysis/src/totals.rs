//! These are the sums that a profile keeps for each stack. Every metric is read from them.

use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

use tickscope_format::SampleAt;

/// An estimate of some memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub objects: u64,
    /// The sampled allocations that the bytes and objects are estimated from.
    pub blocks: u64,
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            bytes: self.bytes.saturating_add(other.bytes),
            objects: self.objects.saturating_add(other.objects),
            blocks: self.blocks + other.blocks,
        };
    }
}

impl SubAssign for Amount {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            objects: self.objects.saturating_sub(other.objects),
            blocks: self.blocks.saturating_sub(other.blocks),
        };
    }
}

/// What a set of samples and sampled allocations add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub samples: u64,
    /// A profile of another event keeps that event's amount here.
    pub cpu_ns: u64,
    pub wall_ns: u64,
    /// How many allocations were sampled, whatever became of them.
    pub blocks: u64,
    pub allocated: Amount,
    pub live: Amount,
    pub at_peak: Amount,
}

impl Totals {
    #[inline]
    pub fn of(sample: &SampleAt) -> Self {
        let mut times = Times::default();
        times.add(sample);
        times.into()
    }

    /// How many stacks were taken, for samples of time and for allocations.
    pub fn stacks(&self) -> u64 {
        self.samples + self.blocks
    }
}

impl AddAssign for Totals {
    #[inline]
    fn add_assign(&mut self, Self { samples, cpu_ns, wall_ns, blocks, allocated, live, at_peak }: Self) {
        self.samples += samples;
        self.cpu_ns = self.cpu_ns.saturating_add(cpu_ns);
        self.wall_ns = self.wall_ns.saturating_add(wall_ns);
        self.blocks += blocks;
        self.allocated += allocated;
        self.live += live;
        self.at_peak += at_peak;
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum += part;
        }
        sum
    }
}

/// The part of [`Totals`] that samples of time have. Samples are summed in these, because far more of them fit a cache.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    samples: u64,
    cpu_ns: u64,
    wall_ns: u64,
}

impl Times {
    #[inline]
    pub fn add(&mut self, sample: &SampleAt) {
        self.samples = self.samples.saturating_add(sample.count);
        self.cpu_ns = self.cpu_ns.saturating_add(sample.cpu_ns);
        self.wall_ns = self.wall_ns.saturating_add(sample.wall_ns);
    }
}

impl From<Times> for Totals {
    #[inline]
    fn from(Times { samples, cpu_ns, wall_ns }: Times) -> Self {
        Self { samples, cpu_ns, wall_ns, ..Self::default() }
    }
}

//! What is measured.

use std::iter::Sum;
use std::ops::AddAssign;

use crate::recording::SampleAt;
use crate::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub samples: u64,
    pub cpu_ns: u64,
}

impl Totals {
    pub(super) fn of(sample: &SampleAt) -> Self {
        Self { samples: 1, cpu_ns: sample.weight_ns }
    }
}

impl AddAssign for Totals {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Cpu,
    Samples,
}

impl Metric {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Samples];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Samples => "samples",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Cpu => "CPU time",
            Self::Samples => "Samples",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Cpu => "nanoseconds",
            Self::Samples => "count",
        }
    }

    #[inline]
    pub fn of(self, totals: &Totals) -> u64 {
        match self {
            Self::Cpu => totals.cpu_ns,
            Self::Samples => totals.samples,
        }
    }

    pub fn show(self, value: u64) -> String {
        match self {
            Self::Cpu => text::duration(value),
            Self::Samples => text::count(value),
        }
    }
}

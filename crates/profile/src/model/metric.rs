//! What is measured.

use std::iter::Sum;
use std::ops::AddAssign;

use crate::recording::{Contents, SampleAt};
use crate::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub samples: u64,
    pub cpu_ns: u64,
    pub wall_ns: u64,
}

impl Totals {
    pub fn of(sample: &SampleAt) -> Self {
        Self { samples: sample.count, cpu_ns: sample.cpu_ns, wall_ns: sample.wall_ns }
    }
}

impl AddAssign for Totals {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.wall_ns = self.wall_ns.saturating_add(other.wall_ns);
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
    Wall,
    OffCpu,
    Samples,
}

impl Metric {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Wall, Self::OffCpu, Self::Samples];

    /// The one that a recording was made for.
    pub fn natural(contents: &Contents) -> Self {
        if contents.start.wall_clock { Self::Wall } else { Self::Cpu }
    }

    pub fn is_in(self, contents: &Contents) -> bool {
        contents.start.wall_clock || matches!(self, Self::Cpu | Self::Samples)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::OffCpu => "off-cpu",
            Self::Samples => "samples",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Cpu => "CPU time",
            Self::Wall => "Wall time",
            Self::OffCpu => "Time off the CPU",
            Self::Samples => "Samples",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Cpu | Self::Wall | Self::OffCpu => "nanoseconds",
            Self::Samples => "count",
        }
    }

    #[inline]
    pub fn of(self, totals: &Totals) -> u64 {
        match self {
            Self::Cpu => totals.cpu_ns,
            Self::Wall => totals.wall_ns,
            Self::OffCpu => totals.wall_ns.saturating_sub(totals.cpu_ns),
            Self::Samples => totals.samples,
        }
    }

    pub fn show(self, value: u64) -> String {
        match self {
            Self::Cpu | Self::Wall | Self::OffCpu => text::duration(value),
            Self::Samples => text::count(value),
        }
    }
}

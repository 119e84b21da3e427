//! What is measured.

use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

use tickscope_format::records::Start;
use tickscope_format::{Contents, SampleAt};
use tickscope_text as text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub objects: u64,
    /// The sampled allocations that those are estimated from.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub samples: u64,
    pub cpu_ns: u64,
    pub wall_ns: u64,
    /// How many allocations were sampled, whatever became of them.
    pub blocks: u64,
    pub allocated: Amount,
    pub live: Amount,
    pub at_peak: Amount,
}

impl Totals {
    pub fn of(sample: &SampleAt) -> Self {
        Self { samples: sample.count, cpu_ns: sample.cpu_ns, wall_ns: sample.wall_ns, ..Self::default() }
    }

    /// How many stacks were taken, of either kind.
    pub fn stacks(&self) -> u64 {
        self.samples + self.blocks
    }
}

/// The part of [`Totals`] that samples of time have. Far more of these fit a cache.
#[derive(Clone, Copy, Default)]
pub(super) struct Times([u64; 3]);

impl Times {
    #[inline]
    pub fn add(&mut self, sample: &SampleAt) {
        self.0
            .iter_mut()
            .zip([sample.count, sample.cpu_ns, sample.wall_ns])
            .for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }
}

impl From<Times> for Totals {
    #[inline]
    fn from(Times([samples, cpu_ns, wall_ns]): Times) -> Self {
        Self { samples, cpu_ns, wall_ns, ..Self::default() }
    }
}

impl AddAssign for Totals {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.wall_ns = self.wall_ns.saturating_add(other.wall_ns);
        self.blocks += other.blocks;
        self.allocated += other.allocated;
        self.live += other.live;
        self.at_peak += other.at_peak;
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
    /// Of an import. They are kept in place of CPU time.
    Events,
    AllocBytes,
    AllocObjects,
    LiveBytes,
    LiveObjects,
    PeakBytes,
    PeakObjects,
}

impl Metric {
    pub const ALL: [Self; 11] = [
        Self::Cpu,
        Self::Wall,
        Self::OffCpu,
        Self::Samples,
        Self::Events,
        Self::AllocBytes,
        Self::AllocObjects,
        Self::LiveBytes,
        Self::LiveObjects,
        Self::PeakBytes,
        Self::PeakObjects,
    ];

    /// The one that a recording was made for.
    pub fn natural(contents: &Contents) -> Self {
        match &contents.start {
            start if start.samples_time() => Self::clock(contents),
            // A snapshot of the live heap covers no time.
            start if start.heap_since_ns >= contents.end_ns => Self::LiveBytes,
            _ => Self::AllocBytes,
        }
    }

    /// The time that was sampled.
    pub fn clock(contents: &Contents) -> Self {
        match &contents.start {
            start if !start.event.is_empty() => Self::Events,
            start if start.wall_clock => Self::Wall,
            _ => Self::Cpu,
        }
    }

    pub fn is_of_heap(self) -> bool {
        !matches!(self, Self::Cpu | Self::Wall | Self::OffCpu | Self::Samples | Self::Events)
    }

    pub fn is_time(self) -> bool {
        self.unit() == "nanoseconds"
    }

    pub fn is_in(self, contents: &Contents) -> bool {
        self.is_sampled_by(&contents.start)
    }

    pub fn is_sampled_by(self, start: &Start) -> bool {
        match self {
            Self::Samples => start.samples_time(),
            Self::Cpu => start.samples_time() && start.event.is_empty(),
            Self::Events => !start.event.is_empty(),
            Self::Wall | Self::OffCpu => start.wall_clock,
            _ => start.samples_heap(),
        }
    }

    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Cpu => ["cpu", "CPU time", "nanoseconds"],
            Self::Wall => ["wall", "Wall time", "nanoseconds"],
            Self::OffCpu => ["off-cpu", "Time off the CPU", "nanoseconds"],
            Self::Samples => ["samples", "Samples", "count"],
            Self::Events => ["events", "Events", "count"],
            Self::AllocBytes => ["alloc-bytes", "Bytes allocated", "bytes"],
            Self::AllocObjects => ["alloc-objects", "Objects allocated", "count"],
            Self::LiveBytes => ["live-bytes", "Live bytes", "bytes"],
            Self::LiveObjects => ["live-objects", "Live objects", "count"],
            Self::PeakBytes => ["peak-bytes", "Live bytes at the peak", "bytes"],
            Self::PeakObjects => ["peak-objects", "Live objects at the peak", "count"],
        }
    }

    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    pub fn title(self) -> &'static str {
        self.names()[1]
    }

    pub fn unit(self) -> &'static str {
        self.names()[2]
    }

    #[inline]
    pub fn of(self, totals: &Totals) -> u64 {
        match self {
            Self::Cpu | Self::Events => totals.cpu_ns,
            Self::Wall => totals.wall_ns,
            Self::OffCpu => totals.wall_ns.saturating_sub(totals.cpu_ns),
            Self::Samples => totals.samples,
            Self::AllocBytes => totals.allocated.bytes,
            Self::AllocObjects => totals.allocated.objects,
            Self::LiveBytes => totals.live.bytes,
            Self::LiveObjects => totals.live.objects,
            Self::PeakBytes => totals.at_peak.bytes,
            Self::PeakObjects => totals.at_peak.objects,
        }
    }

    /// How many samples its amount rests on.
    pub fn samples(self, totals: &Totals) -> u64 {
        match self {
            Self::AllocBytes | Self::AllocObjects => totals.allocated.blocks,
            Self::LiveBytes | Self::LiveObjects => totals.live.blocks,
            Self::PeakBytes | Self::PeakObjects => totals.at_peak.blocks,
            _ => totals.samples,
        }
    }

    /// Also those that add nothing to it, as a freed block does to what is live.
    pub fn samples_of_kind(self, totals: &Totals) -> u64 {
        if self.is_of_heap() { totals.blocks } else { totals.samples }
    }

    pub fn show(self, value: u64) -> String {
        match self.unit() {
            "nanoseconds" => text::duration(value),
            "bytes" => text::size(value),
            _ => text::count(value),
        }
    }
}

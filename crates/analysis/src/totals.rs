//! These are the sums that a profile keeps for each stack. Every metric is read from them.

use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

use tickscope_format::{AllocationAt, SampleAt};
use tickscope_wire::WaitState;

/// Time of one kind, and the number of samples that it rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waited {
    pub ns: u64,
    pub samples: u64,
}

impl AddAssign for Waited {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            ns: self.ns.saturating_add(other.ns),
            samples: self.samples.saturating_add(other.samples),
        };
    }
}

/// An estimate of some memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub objects: u64,
    /// The sampled allocations that the bytes and objects are estimated from.
    pub blocks: u64,
    /// The variance of `bytes`, in units of [`Self::VARIANCE_UNIT`].
    pub variance: u64,
}

impl Amount {
    /// In square bytes, large heaps would overflow.
    pub const VARIANCE_UNIT: u64 = 256;

    /// A block was sampled with the chance `size / bytes`, from which its variance follows whatever the interval was.
    pub fn of(&AllocationAt { size, bytes, objects, .. }: &AllocationAt) -> Self {
        let variance = u128::from(bytes) * u128::from(bytes.saturating_sub(size));
        let variance = variance.div_ceil(Self::VARIANCE_UNIT.into()).try_into().unwrap_or(u64::MAX);
        Self { bytes, objects, blocks: 1, variance }
    }
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            bytes: self.bytes.saturating_add(other.bytes),
            objects: self.objects.saturating_add(other.objects),
            blocks: self.blocks + other.blocks,
            variance: self.variance.saturating_add(other.variance),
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
            variance: self.variance.saturating_sub(other.variance),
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
    /// The parts of the wall time that were spent in the run queue, and waiting for locks.
    pub queued: Waited,
    pub at_locks: Waited,
    /// The time that others waited for locks which these stacks held.
    pub blame: Waited,
    /// How many allocations were sampled, whatever became of them.
    pub blocks: u64,
    pub allocated: Amount,
    pub live: Amount,
    pub at_peak: Amount,
    /// What was freed within a moment, or by the first garbage collection.
    pub temporary: Amount,
    /// How many mappings were recorded, and what of them is still mapped. They are in none of the heap's sums.
    pub mappings: u64,
    pub mapped_bytes: u64,
}

impl Totals {
    #[inline]
    pub fn of(sample: &SampleAt, state: WaitState) -> Self {
        let mut times = Times::default();
        times.add(sample);
        times.in_state(state)
    }

    /// How many stacks were taken, for time, blame, allocations and mappings.
    pub fn stacks(&self) -> u64 {
        self.samples + self.blame.samples + self.blocks + self.mappings
    }
}

impl AddAssign for Totals {
    #[inline]
    fn add_assign(
        &mut self,
        Self {
            samples,
            cpu_ns,
            wall_ns,
            queued,
            at_locks,
            blame,
            blocks,
            allocated,
            live,
            at_peak,
            temporary,
            mappings,
            mapped_bytes,
        }: Self,
    ) {
        self.samples += samples;
        self.cpu_ns = self.cpu_ns.saturating_add(cpu_ns);
        self.wall_ns = self.wall_ns.saturating_add(wall_ns);
        self.queued += queued;
        self.at_locks += at_locks;
        self.blame += blame;
        self.blocks += blocks;
        self.allocated += allocated;
        self.live += live;
        self.at_peak += at_peak;
        self.temporary += temporary;
        self.mappings += mappings;
        self.mapped_bytes = self.mapped_bytes.saturating_add(mapped_bytes);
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

/// The part of [`Totals`] that a row's samples of time have. Samples are summed in these, because far more of them fit a cache.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    samples: u64,
    cpu_ns: u64,
    /// Or in a row of blame, that.
    wall_ns: u64,
}

impl Times {
    #[inline]
    pub fn add(&mut self, sample: &SampleAt) {
        self.samples = self.samples.saturating_add(sample.count.max(1));
        self.cpu_ns = self.cpu_ns.saturating_add(sample.cpu_ns);
        self.wall_ns = self.wall_ns.saturating_add(sample.wall_ns).saturating_add(sample.blame_ns);
    }

    #[inline]
    pub fn in_state(self, state: WaitState) -> Totals {
        let Self { samples, cpu_ns, wall_ns } = self;
        let (all, waited) =
            (Totals { samples, cpu_ns, wall_ns, ..Totals::default() }, Waited { ns: wall_ns, samples });
        match state {
            WaitState::RunQueue => Totals { queued: waited, ..all },
            WaitState::Lock => Totals { at_locks: waited, ..all },
            WaitState::Holding => Totals { blame: waited, ..Totals::default() },
            _ => all,
        }
    }
}

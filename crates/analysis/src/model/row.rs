//! A row is the key by which a profile sums samples and allocations.

use tickscope_format::{AllocationAt, SampleAt};
use tickscope_wire::event::{Source, WalkEnd};

/// What a set of samples have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Row {
    pub thread: u32,
    /// The leaf of the stack.
    pub node: u32,
    pub end: WalkEnd,
    pub tags: u32,
    pub in_kernel: bool,
    /// For allocations, the number of bits in their size.
    pub size_bits: Option<u8>,
}

impl Row {
    #[inline]
    pub(super) fn of_sample(&SampleAt { thread, end, tags, source, .. }: &SampleAt, node: u32) -> Self {
        Self { thread, node, end, tags, in_kernel: source == Source::KernelTick, size_bits: None }
    }

    pub(super) fn of_allocation(
        &AllocationAt { thread, end, tags, size, .. }: &AllocationAt,
        node: u32,
    ) -> Self {
        let size_bits = Some((u64::BITS - size.leading_zeros()) as u8);
        Self { thread, node, end, tags, in_kernel: false, size_bits }
    }
}

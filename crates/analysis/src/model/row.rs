//! A row is the key by which a profile sums samples and allocations.

use tickscope_format::{AllocationAt, Contents, SampleAt};
use tickscope_wire::WaitState;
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
    /// In a profile it is never `Futex`.
    pub wait: WaitState,
    /// For allocations, the number of bits in their size.
    pub size_bits: Option<u8>,
}

impl Row {
    #[inline]
    pub(super) fn of_sample(sample: &SampleAt, node: u32, contents: &Contents) -> Self {
        let &SampleAt { thread, end, tags, source, blame_ns, .. } = sample;
        let wait = match WaitState::from_number(contents.tags[tags as usize].wait) {
            _ if blame_ns > 0 => WaitState::Holding,
            // Some recordings do not say what a sleeper waited in.
            Some(WaitState::Running) if source == Source::Asleep => WaitState::Other,
            Some(WaitState::Holding) | None => WaitState::Other,
            Some(state) => state,
        };
        Self { thread, node, end, tags, in_kernel: source == Source::KernelTick, wait, size_bits: None }
    }

    pub(super) fn of_allocation(
        &AllocationAt { thread, end, tags, size, .. }: &AllocationAt,
        node: u32,
    ) -> Self {
        let size_bits = Some((u64::BITS - size.leading_zeros()) as u8);
        Self { thread, node, end, tags, in_kernel: false, wait: WaitState::Running, size_bits }
    }
}

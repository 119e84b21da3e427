//! Keeping the profiler's own allocations out of the profile.

use core::marker::PhantomData;

use crate::block::Block;

/// While a thread holds this guard, its allocations are not sampled and its frees never wait. That is for the profiler's
/// own work, and for code that the collector may be waiting for.
pub struct NoSampling(PhantomData<*const ()>);

impl NoSampling {
    #[inline]
    pub fn begin() -> Self {
        let count = &Block::current().heap.no_sampling;
        count.set(count.get().wrapping_add(1));
        Self(PhantomData)
    }

    pub fn is_held() -> bool {
        Block::current().heap.no_sampling.get() != 0
    }
}

impl Drop for NoSampling {
    #[inline]
    fn drop(&mut self) {
        let count = &Block::current().heap.no_sampling;
        count.set(count.get().wrapping_sub(1));
    }
}

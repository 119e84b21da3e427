//! The countdown of bytes to the next sampled allocation, and its fast paths. The slow ones are in `hooks.rs`.

use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// Counts changes of interval, after which every gap has to be drawn again.
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// The bytes until the next sample. All zeros is valid.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Countdown {
    pub(super) left: Cell<u64>,
    /// The value of `EPOCH`, and the mean sampling interval, when this countdown was set.
    pub(super) epoch: Cell<u64>,
    pub(super) interval: Cell<u64>,
    /// The state of the generator that draws the gaps.
    pub(super) random: Cell<u64>,
}

#[inline(always)]
pub(super) fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

/// Makes every countdown draw a new gap.
pub(crate) fn redraw_gaps() {
    EPOCH.fetch_add(1, Relaxed);
}

impl Countdown {
    /// Counts an allocation that is not to be sampled. If it returns false, it has counted nothing.
    #[inline(always)]
    pub fn passes(&self, size: u64) -> bool {
        self.epoch.get() == epoch() && self.passes_at_fixed_interval(size)
    }

    /// [`Self::passes`], without looking for a change of interval.
    #[inline(always)]
    pub fn passes_at_fixed_interval(&self, size: u64) -> bool {
        let left = self.left.get();
        if size < left {
            self.left.set(left.wrapping_sub(size));
        }
        size < left
    }

    /// Whether allocations were being sampled when the gap was drawn.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.interval.get() != 0
    }

    /// Counts bytes that were within [`Self::room`].
    pub fn skip(&self, bytes: u64) {
        self.left.set(self.left.get().saturating_sub(bytes).max(self.left.get().min(1)));
    }

    /// Runs `work` with nothing counted, and also returns whether it allocated.
    #[inline(always)]
    pub fn leaving_out<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        let left = self.left.replace(u64::MAX);
        let result = work();
        (result, self.left.replace(left) != u64::MAX)
    }

    /// Makes the next allocation fail even [`Self::passes_at_fixed_interval`], after a change of interval.
    pub fn expire(&self) {
        self.left.set(0);
    }
}

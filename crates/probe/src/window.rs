//! A window makes the only plain loads from a stack. Each of its two constructors requires proof that its memory is
//! readable.

use core::mem::MaybeUninit;
use core::ops::Range;

/// Memory of the profiled thread's whose words can be loaded without a fault.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    /// The address of the first word, as the thread sees it.
    start: u64,
    /// Words that begin within this many bytes of `start` are whole.
    span: u64,
    /// Where the first word is: at `start`, or in a copy.
    bytes: *const u8,
}

impl Window {
    pub const EMPTY: Self = Self { start: 0, span: 0, bytes: core::ptr::null() };

    /// # Safety
    ///
    /// The addresses have been found readable, and stay so while the window is used.
    #[inline]
    pub unsafe fn in_place(addresses: Range<u64>) -> Self {
        let span = addresses.end.saturating_sub(addresses.start).saturating_sub(7);
        Self { start: addresses.start, span, bytes: addresses.start as *const u8 }
    }

    /// # Safety
    ///
    /// All of `copy` has been written, and it stays as it is while the window is used.
    #[inline]
    pub unsafe fn over_copy(start: u64, copy: &[MaybeUninit<u8>]) -> Self {
        Self { start, span: (copy.len() as u64).saturating_sub(7), bytes: copy.as_ptr().cast() }
    }

    #[inline(always)]
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        // SAFETY: the word lies in the memory that the window's maker answers for.
        (offset < self.span)
            .then(|| unsafe { self.bytes.add(offset as usize).cast::<u64>().read_unaligned() })
    }
}

//! Owning memory that comes straight from the kernel: the probe never uses the program's allocator.

use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use crate::errno::Errno;
use crate::os::pages;

/// Writable memory that is unmapped when this is dropped.
pub struct Mapping {
    address: usize,
    length: usize,
}

impl Mapping {
    /// Maps zeros, which cost nothing until they are touched.
    pub fn private(length: usize) -> Result<Self, Errno> {
        Ok(Self { address: pages::map(length)?, length })
    }

    /// Maps a file, which must keep at least `length` bytes, or a later access faults.
    pub fn shared(descriptor: usize, length: usize) -> Result<Self, Errno> {
        Ok(Self { address: pages::map_shared(descriptor, length)?, length })
    }

    /// Points `slot` to that many zeros for good, unless it is set or another thread sets it first.
    pub(crate) fn leak_once<T>(slot: &AtomicPtr<T>, bytes: usize) -> Result<(), Errno> {
        if slot.load(Acquire).is_null() {
            let memory = Self::private(bytes)?;
            if slot.compare_exchange(core::ptr::null_mut(), memory.at(0).cast(), AcqRel, Acquire).is_ok() {
                memory.leak();
            }
        }
        Ok(())
    }

    /// Maps a stack for good, with a guard below it, and returns its lowest address.
    pub(crate) fn leak_stack(bytes: usize) -> Result<usize, Errno> {
        let stack = Self::private(bytes.wrapping_add(pages::GUARD_BYTES))?;
        // SAFETY: the mapping is new.
        unsafe { stack.guard(0) };
        Ok(stack.leak().wrapping_add(pages::GUARD_BYTES) as usize)
    }

    /// Keeps the memory out of children and core dumps.
    pub(crate) fn not_inherited(self) -> Self {
        pages::keep_from_children(self.address, self.length);
        self
    }

    /// Lets children have the first page after all, as zeros, if the kernel can do that.
    pub(crate) fn first_page_wiped_in_children(self) -> Self {
        pages::wipe_in_children(self.address);
        self
    }

    /// Makes the `GUARD_BYTES` at `offset` fault, so that a stack above them cannot overflow unseen.
    ///
    /// # Safety
    ///
    /// They lie in this mapping, at a multiple of their size, and nothing refers to them.
    pub(crate) unsafe fn guard(&self, offset: usize) {
        // SAFETY: passed on to the caller.
        unsafe { pages::guard(self.address.wrapping_add(offset)) };
    }

    #[inline]
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.address.wrapping_add(offset) as *mut u8
    }

    pub(crate) fn addresses(&self) -> core::ops::Range<u64> {
        self.address as u64..self.address.saturating_add(self.length) as u64
    }

    /// The memory as atomic words. A mapping that is used in this way must be used in no other.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned and lives as long as `self`, and atomics may change at any time.
        unsafe { core::slice::from_raw_parts(self.at(0).cast(), self.length / 8) }
    }

    /// Keeps the memory for the life of the process.
    pub(crate) fn leak(self) -> *mut u8 {
        core::mem::ManuallyDrop::new(self).at(0)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and everything borrowed from it is gone.
        unsafe { pages::unmap(self.address, self.length) };
    }
}

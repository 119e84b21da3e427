//! Memory straight from the kernel: the probe never uses the program's allocator.

use core::sync::atomic::AtomicU64;

use super::arch::PAGE;
use super::sys::{self, Errno};

pub(crate) struct Mapping {
    address: usize,
    length: usize,
}

impl Mapping {
    fn new(length: usize, flags: i32, descriptor: usize) -> Result<Self, Errno> {
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        // SAFETY: the kernel picks the address, so nothing is overwritten.
        let address =
            unsafe { sys::call(libc::SYS_mmap, [0, length, protection, flags as usize, descriptor, 0]) }?;
        Ok(Self { address, length })
    }

    /// Zeros, which cost nothing until they are touched.
    pub fn private(length: usize) -> Result<Self, Errno> {
        let mapping =
            Self::new(length, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, usize::MAX)?;
        // One touched byte must not make two megabytes resident.
        mapping.advise(libc::MADV_NOHUGEPAGE);
        Ok(mapping)
    }

    /// The file must keep at least `length` bytes, or a later access faults.
    pub fn shared(descriptor: usize, length: usize) -> Result<Self, Errno> {
        Self::new(length, libc::MAP_SHARED, descriptor)
    }

    fn advise(&self, advice: i32) {
        // SAFETY: none of the advice given in this file changes the contents.
        let _ = unsafe { sys::call(libc::SYS_madvise, [self.address, self.length, advice as usize]) };
    }

    /// Keeps the memory out of children and core dumps.
    pub fn not_inherited(self) -> Self {
        self.advise(libc::MADV_DONTFORK);
        self.advise(libc::MADV_DONTDUMP);
        self
    }

    /// Lets children have the first page after all, as zeros, if the kernel can do that.
    pub fn first_page_wiped_in_children(self) -> Self {
        // SAFETY: neither piece of advice changes what this process sees.
        let advise = |advice: i32| unsafe {
            sys::call(libc::SYS_madvise, [self.address, PAGE as usize, advice as usize])
        };
        let _ = advise(libc::MADV_WIPEONFORK).and_then(|_| advise(libc::MADV_DOFORK));
        self
    }

    /// Makes the page at `offset` fault, so that a stack above it cannot overflow unseen.
    ///
    /// # Safety
    ///
    /// The page lies in this mapping, and nothing refers to it.
    pub unsafe fn guard(&self, offset: usize) {
        let arguments = [self.address.wrapping_add(offset), PAGE as usize, libc::PROT_NONE as usize];
        // SAFETY: passed on to the caller.
        let _ = unsafe { sys::call(libc::SYS_mprotect, arguments) };
    }

    #[inline]
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.address.wrapping_add(offset) as *mut u8
    }

    /// For mappings that are only ever used through this method.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned and lives as long as `self`, and atomics may change at any time.
        unsafe { core::slice::from_raw_parts(self.at(0).cast(), self.length / 8) }
    }

    /// Keeps the memory for the life of the process.
    pub fn leak(self) -> *mut u8 {
        core::mem::ManuallyDrop::new(self).at(0)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and everything borrowed from it is gone.
        let _ = unsafe { sys::call(libc::SYS_munmap, [self.address, self.length]) };
    }
}

//! Stand-ins for the operating system's clocks, pages and checked copies.

/// Some targets have no clock and no process, and the standard library panics when asked.
pub mod sys {
    pub(crate) use crate::absent::with_signals_blocked;

    pub fn pid() -> u32 {
        0
    }

    pub fn tid() -> u32 {
        0
    }

    pub fn now_ns() -> u64 {
        0
    }

    pub fn kernel_tick_ns() -> u64 {
        0
    }

    pub(crate) fn nap() {}

    pub(crate) fn thread_name() -> [u8; 16] {
        [0; 16]
    }

    pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}

pub(crate) mod pages {
    pub use crate::absent::pages::*;
    use crate::errno::Errno;

    pub fn map(_length: usize) -> Result<usize, Errno> {
        Err(Errno(0))
    }

    /// # Safety
    ///
    /// It has no requirements here.
    pub unsafe fn unmap(_address: usize, _length: usize) {}
}

pub(crate) mod memory {
    use core::mem::MaybeUninit;

    use tickscope_unwind::ProcessMemory;

    use crate::address_space::CopyRefused;

    /// This process's memory, none of which can be read here.
    pub struct OwnMemory;

    impl ProcessMemory for OwnMemory {
        fn read(&self, _address: u64, _: &mut [u8]) -> usize {
            0
        }
    }

    /// # Safety
    ///
    /// It has no requirements here.
    pub unsafe fn checked_copy(_address: u64, _: &mut [u8]) -> Option<()> {
        None
    }

    pub(crate) fn copy_data(_address: u64, _: &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused> {
        Err(CopyRefused)
    }

    pub(crate) use copy_data as copy_code;
}

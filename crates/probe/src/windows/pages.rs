//! Mapping memory. It counts toward the system's commit limit at once, and takes room only when it is touched.

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};

use super::sys;
pub use crate::absent::pages::*;
use crate::errno::Errno;

pub fn map(length: usize) -> Result<usize, Errno> {
    // SAFETY: the system picks the address, so nothing is overwritten.
    let address =
        unsafe { VirtualAlloc(core::ptr::null(), length, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) };
    if address.is_null() { Err(sys::last_error()) } else { Ok(address as usize) }
}

/// # Safety
///
/// The mapping is the caller's, and nothing refers to it.
pub unsafe fn unmap(address: usize, _length: usize) {
    // SAFETY: passed on to the caller.
    unsafe { VirtualFree(address as *mut _, 0, MEM_RELEASE) };
}

//! Reading memory without ever faulting.

use core::mem::MaybeUninit;

use windows_sys::Win32::Foundation::ERROR_ACCESS_DENIED;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE, PAGE_GUARD, PAGE_NOACCESS, VirtualQuery,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::sys;
use crate::Errno;
use crate::memory::{CopyRefused, PAGE};

/// Where the readable memory that holds `address` ends, or at least a run of it.
pub(super) fn readable_until(address: u64) -> Option<u64> {
    let mut region = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: it takes any address, and `region` is given with its size.
    sys::keeping_errno(|| unsafe { VirtualQuery(address as *const _, &mut region, size_of_val(&region)) });
    (region.State == MEM_COMMIT && region.Protect & (PAGE_NOACCESS | PAGE_EXECUTE | PAGE_GUARD) == 0)
        .then(|| (region.BaseAddress as u64).saturating_add(region.RegionSize as u64))
}

fn copy_by_kernel(address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
    sys::keeping_errno(|| {
        // SAFETY: only `buffer` is written, and it is given with its length.
        let copied = unsafe {
            ReadProcessMemory(
                GetCurrentProcess(),
                address as *const _,
                buffer.as_mut_ptr().cast(),
                buffer.len(),
                core::ptr::null_mut(),
            )
        };
        if copied == 0 { Err(sys::last_error()) } else { Ok(()) }
    })
}

/// [`copy_exactly`], as it is declared on every platform.
///
/// # Safety
///
/// It has no requirements here.
pub unsafe fn checked_copy(address: u64, buffer: &mut [u8]) -> Option<()> {
    copy_exactly(address, buffer)
}

/// Fills `buffer` from `address`, unless that would fault.
pub(super) fn copy_exactly(address: u64, buffer: &mut [u8]) -> Option<()> {
    // Even the kernel's read would use up the guard page by which a thread's stack grows.
    let (mut checked, end) = (address, address.checked_add(buffer.len() as u64)?);
    while checked < end {
        checked = readable_until(checked).filter(|&until| until > checked)?;
    }
    match copy_by_kernel(address, buffer) {
        // SAFETY: every page was readable a moment ago. Only another thread unmapping one since could make this fault.
        // Wine refuses the copy where it may not trace the process, and there is no closer check.
        Err(Errno(code)) if code as u32 == ERROR_ACCESS_DENIED => unsafe {
            core::ptr::copy(address as *const u8, buffer.as_mut_ptr(), buffer.len());
        },
        outcome => outcome.ok()?,
    }
    Some(())
}

fn zeroed(buffer: &mut [MaybeUninit<u8>]) -> &mut [u8] {
    buffer.fill(MaybeUninit::new(0));
    // SAFETY: every byte has just been written.
    unsafe { core::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), buffer.len()) }
}

/// Fills the start of `buffer` from `address`, and returns how many bytes could be read.
pub(crate) fn copy_data(address: u64, buffer: &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused> {
    let bytes = zeroed(buffer);
    let in_first_page = PAGE.wrapping_sub(address % PAGE) as usize;
    for length in [bytes.len(), in_first_page] {
        if bytes.get_mut(..length).and_then(|part| copy_exactly(address, part)).is_some() {
            return Ok(length);
        }
    }
    Ok(0)
}

/// The same for code. Asking about a large heap of code is slow, and no stack's guard page lies there.
pub(crate) fn copy_code(address: u64, buffer: &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused> {
    if buffer.len() as u64 <= PAGE && copy_by_kernel(address, zeroed(buffer)).is_ok() {
        return Ok(buffer.len());
    }
    copy_data(address, buffer)
}

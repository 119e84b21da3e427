//! Reading this process's memory without ever faulting.

use core::mem::MaybeUninit;

use tickscope_unwind::ProcessMemory;
use windows_sys::Win32::Foundation::ERROR_ACCESS_DENIED;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE, PAGE_GUARD, PAGE_NOACCESS, VirtualQuery,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::sys;
use crate::address_space::{CopyRefused, PAGE};
use crate::errno::Errno;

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

/// This process's memory. Reading it takes no lock and allocates nothing.
pub struct OwnMemory;

impl ProcessMemory for OwnMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = readable_length(address, buffer.len());
        let part = buffer.get_mut(..length).unwrap_or_default();
        match copy_by_kernel(address, part) {
            Ok(()) => length,
            Err(Errno(code)) if code as u32 == ERROR_ACCESS_DENIED && length > 0 => {
                // SAFETY: every page was readable a moment ago. Only another thread unmapping one since could make this
                // fault. Wine refuses the copy where it may not trace the process, and there is no closer check.
                unsafe { core::ptr::copy(address as *const u8, part.as_mut_ptr(), length) };
                length
            }
            // A later page may have changed since it was checked, which must not cost us the first.
            Err(_) => {
                let in_first_page = length.min(PAGE.wrapping_sub(address % PAGE) as usize);
                let first = part.get_mut(..in_first_page).unwrap_or_default();
                if copy_by_kernel(address, first).is_ok() { in_first_page } else { 0 }
            }
        }
    }
}

/// Fills `buffer` from `address`, unless that would fault.
pub(super) fn copy_exactly(address: u64, buffer: &mut [u8]) -> Option<()> {
    (OwnMemory.read(address, buffer) == buffer.len()).then_some(())
}

/// How many of the `wanted` bytes from `address` can be read. This has to be asked first, because even the kernel's
/// read would use up the guard page by which a thread's stack grows.
fn readable_length(address: u64, wanted: usize) -> usize {
    let end = address.saturating_add(wanted as u64);
    let mut checked = address;
    while checked < end
        && let Some(until) = readable_until(checked)
        && until > checked
    {
        checked = until;
    }
    checked.min(end).wrapping_sub(address) as usize
}

fn zeroed(buffer: &mut [MaybeUninit<u8>]) -> &mut [u8] {
    buffer.fill(MaybeUninit::new(0));
    // SAFETY: every byte has just been written.
    unsafe { core::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), buffer.len()) }
}

/// Fills the start of `buffer` from `address`, and returns how many bytes could be read.
pub(crate) fn copy_data(address: u64, buffer: &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused> {
    Ok(OwnMemory.read(address, zeroed(buffer)))
}

/// [`copy_data`] for code. Asking about a large heap of code is slow, and no stack's guard page lies there.
pub(crate) fn copy_code(address: u64, buffer: &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused> {
    if buffer.len() as u64 <= PAGE && copy_by_kernel(address, zeroed(buffer)).is_ok() {
        return Ok(buffer.len());
    }
    copy_data(address, buffer)
}

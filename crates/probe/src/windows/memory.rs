//! Reading memory without ever faulting.

use windows_sys::Win32::Foundation::ERROR_ACCESS_DENIED;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE, PAGE_GUARD, PAGE_NOACCESS, VirtualQuery,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::sys;
use crate::Errno;
use crate::memory::{PAGE, read_at_edge};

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

/// Fills `buffer` from `address`, unless that would fault.
pub fn checked_copy(address: u64, buffer: &mut [u8]) -> Option<()> {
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

/// The eight bytes at an instruction that a thread was about to run. Asking about a large heap of code is slow.
pub(crate) fn read_code(pc: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    let is_copied = pc % PAGE <= PAGE - 8 && copy_by_kernel(pc, &mut bytes).is_ok();
    if is_copied { Some(u64::from_le_bytes(bytes)) } else { read_at_edge(pc) }
}

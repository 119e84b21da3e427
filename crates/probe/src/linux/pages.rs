//! Mapping memory, and saying what becomes of it in forks and core dumps.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

pub(crate) use super::abi::GUARD_BYTES;
use super::sys;
use crate::errno::Errno;

const WRITABLE: usize = (libc::PROT_READ | libc::PROT_WRITE) as usize;

static NEW_MAPPINGS_ARE_LOCKED: AtomicBool = AtomicBool::new(false);

/// The program is about to have the kernel lock whatever is mapped from now on.
pub fn expect_locked_mappings() {
    NEW_MAPPINGS_ARE_LOCKED.store(true, Relaxed);
}

fn new(length: usize, protection: usize, flags: i32, descriptor: usize) -> Result<usize, Errno> {
    // SAFETY: the kernel picks the address, so nothing is overwritten.
    unsafe { sys::call(libc::SYS_mmap, [0, length, protection, flags as usize, descriptor, 0]) }
}

fn advise(address: usize, length: usize, advice: i32) -> bool {
    // SAFETY: none of the advice given in this file changes what this process sees.
    unsafe { sys::call(libc::SYS_madvise, [address, length, advice as usize]) }.is_ok()
}

/// Maps memory that stays unlocked. The kernel makes a locked mapping resident only once it can be accessed.
#[cold]
fn map_unlocked(length: usize, flags: i32) -> Result<usize, Errno> {
    let address = new(length, libc::PROT_NONE as usize, flags, usize::MAX)?;
    // SAFETY: the mapping is new, and ours alone.
    unsafe {
        let _ = sys::call(libc::SYS_munlock, [address, length]);
        if let Err(error) = sys::call(libc::SYS_mprotect, [address, length, WRITABLE]) {
            unmap(address, length);
            return Err(error);
        }
    }
    Ok(address)
}

pub(crate) fn map(length: usize) -> Result<usize, Errno> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let address = if NEW_MAPPINGS_ARE_LOCKED.load(Relaxed) {
        map_unlocked(length, flags)?
    } else {
        new(length, WRITABLE, flags, usize::MAX)?
    };
    // One touched byte must not make two megabytes resident.
    advise(address, length, libc::MADV_NOHUGEPAGE);
    Ok(address)
}

/// Maps address space that cannot be accessed, and that children do not get. It stays for the life of the process.
pub fn reserve(length: usize) -> Result<usize, Errno> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let address = new(length, libc::PROT_NONE as usize, flags, usize::MAX)?;
    advise(address, length, libc::MADV_DONTFORK);
    Ok(address)
}

/// Turns a part of what [`reserve`] gave into zeros that can be written. A signal handler may call it.
///
/// # Safety
///
/// The part is the caller's, and both numbers are multiples of the page size.
pub unsafe fn commit(address: usize, length: usize) -> Result<(), Errno> {
    advise(address, length, libc::MADV_NOHUGEPAGE);
    advise(address, length, libc::MADV_DONTDUMP);
    // SAFETY: passed on to the caller.
    unsafe { sys::call(libc::SYS_mprotect, [address, length, WRITABLE]) }.map(drop)
}

pub(crate) fn map_shared(descriptor: usize, length: usize) -> Result<usize, Errno> {
    new(length, WRITABLE, libc::MAP_SHARED, descriptor)
}

pub(crate) fn keep_from_children(address: usize, length: usize) {
    advise(address, length, libc::MADV_DONTFORK);
    advise(address, length, libc::MADV_DONTDUMP);
}

/// Gives children one page as zeros, where the kernel can. It rounds the length up to a page.
pub(crate) fn wipe_in_children(page: usize) {
    if advise(page, 1, libc::MADV_WIPEONFORK) {
        advise(page, 1, libc::MADV_DOFORK);
    }
}

/// # Safety
///
/// The [`GUARD_BYTES`] at `address` are aligned and the caller's, and nothing refers to them.
pub(crate) unsafe fn guard(address: usize) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { sys::call(libc::SYS_mprotect, [address, GUARD_BYTES, libc::PROT_NONE as usize]) };
}

/// # Safety
///
/// The mapping is the caller's, and nothing refers to it.
pub(crate) unsafe fn unmap(address: usize, length: usize) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { sys::call(libc::SYS_munmap, [address, length]) };
}

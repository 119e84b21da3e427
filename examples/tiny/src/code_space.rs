//! Executable memory in equal slots. The lowest free one is used first, so addresses are soon used again.

use std::collections::BTreeSet;

use tickscope::CodeHeap;

const SLOT_BYTES: usize = 4096;
const SLOTS: usize = 64;

pub struct CodeSpace {
    base: *mut u8,
    free: BTreeSet<usize>,
    declared: Option<CodeHeap>,
}

impl CodeSpace {
    pub fn new() -> Result<Self, String> {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel picks the address, so nothing is overwritten.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), SLOTS * SLOT_BYTES, protection, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(format!("cannot map executable memory: {}", std::io::Error::last_os_error()));
        }
        let declared = CodeHeap::declare(base as u64, SLOTS * SLOT_BYTES).ok();
        Ok(Self { base: base.cast(), free: (0..SLOTS).collect(), declared })
    }

    /// Returns where the code now is, if it fits.
    pub fn install(&mut self, code: &[u8]) -> Option<u64> {
        let slot = (code.len() <= SLOT_BYTES).then(|| self.free.pop_first())??;
        let place = self.base.wrapping_add(slot * SLOT_BYTES);
        // SAFETY: the slot is ours, free and large enough.
        unsafe { place.copy_from_nonoverlapping(code.as_ptr(), code.len()) };
        Some(place as u64)
    }

    pub fn free(&mut self, address: u64) {
        self.free.insert((address as usize - self.base as usize) / SLOT_BYTES);
    }
}

impl Drop for CodeSpace {
    fn drop(&mut self) {
        self.declared = None;
        // SAFETY: the mapping is ours, and none of its code is running.
        unsafe { libc::munmap(self.base.cast(), SLOTS * SLOT_BYTES) };
    }
}

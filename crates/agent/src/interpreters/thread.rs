//! The calling thread, as readers see it.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_guests::{Architecture, Fields, Prefetching, Thread};
use tickscope_probe as probe;
use tickscope_unwind::{ProcessMemory, Registers};

use super::memory::CheckedMemory;

// glibc keeps a thread's values in blocks. Each entry is a sequence number and then the value.
const KEYS_IN_BLOCK: u64 = 32;
const BLOCKS: u64 = 32;
const ENTRY_BYTES: u64 = 16;
const MAX_DESCRIPTOR_BYTES: u64 = 4096;

/// Where the pointers to those blocks are in a thread's descriptor, or zero until that has been found.
static BLOCKS_OFFSET: AtomicU64 = AtomicU64::new(0);

pub struct OwnThread<'a> {
    pub memory: Prefetching<'a, CheckedMemory>,
    pub registers: &'a Registers,
}

impl OwnThread<'_> {
    /// The descriptor holds the first block itself, just before the pointer to it.
    fn blocks_offset(&self, descriptor: u64) -> Option<u64> {
        if BLOCKS_OFFSET.load(Relaxed) == 0 {
            let block_bytes = KEYS_IN_BLOCK * ENTRY_BYTES;
            let offset = (block_bytes..MAX_DESCRIPTOR_BYTES).step_by(8).find(|&offset| {
                self.u64_at(descriptor, offset)
                    == Some(descriptor.wrapping_add(offset).wrapping_sub(block_bytes))
            })?;
            BLOCKS_OFFSET.store(offset, Relaxed);
        }
        Some(BLOCKS_OFFSET.load(Relaxed))
    }
}

impl ProcessMemory for OwnThread<'_> {
    #[inline]
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read(address, buffer)
    }
}

impl Thread for OwnThread<'_> {
    fn architecture(&self) -> Architecture {
        Architecture::HOST
    }

    fn register(&self, number: u16) -> Option<u64> {
        self.registers.get(number)
    }

    fn thread_pointer(&self) -> u64 {
        probe::thread_pointer() as u64
    }

    /// `pthread_getspecific` is not called, because it clears a value that it takes for stale, and the thread may be in the
    /// middle of setting that value or of freeing its block.
    fn specific(&self, key: u32) -> Option<u64> {
        let (block, entry) = (u64::from(key) / KEYS_IN_BLOCK, u64::from(key) % KEYS_IN_BLOCK);
        if block >= BLOCKS {
            return None;
        }
        // SAFETY: `pthread_self` only reads the thread pointer.
        let descriptor = unsafe { libc::pthread_self() };
        let blocks = descriptor.checked_add(self.blocks_offset(descriptor)?)?;
        let entries = self.pointer_at(blocks, block.wrapping_mul(8))?;
        self.u64_at(entries, entry.wrapping_mul(ENTRY_BYTES).wrapping_add(8)).filter(|&value| value != 0)
    }
}

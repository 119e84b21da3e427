//! Reading a thread's value for a key from glibc's descriptor of the thread.
//!
//! `pthread_getspecific` cannot be called for another thread. On the caller's own it clears a value that it takes for stale,
//! and the thread may be in the middle of setting that value or of freeing its block.

use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_reader::{Architecture, Fields, Thread};

// glibc keeps a thread's values in blocks. Each entry is a sequence number and then the value.
const KEYS_IN_BLOCK: u64 = 32;
const BLOCKS: u64 = 32;
const ENTRY_BYTES: u64 = 16;
const BLOCK_BYTES: u64 = KEYS_IN_BLOCK * ENTRY_BYTES;

/// Serves the threads of one process.
#[derive(Default)]
pub struct GlibcKeys {
    /// How far from the thread pointer the pointers to the blocks are, or zero until that has been found.
    blocks_offset: AtomicI64,
}

impl GlibcKeys {
    pub const fn new() -> Self {
        Self { blocks_offset: AtomicI64::new(0) }
    }

    /// The descriptor holds the first block itself, just before the pointer to it.
    fn blocks(&self, thread: &impl Thread) -> Option<u64> {
        let place = |offset: i64| thread.thread_pointer().wrapping_add_signed(offset);
        if self.blocks_offset.load(Relaxed) == 0 {
            let descriptor = if thread.architecture() == Architecture::X86_64 { 0..4096 } else { -2560..0 };
            let offset = descriptor.step_by(8).find(|&offset| {
                thread.read_u64(place(offset)) == Some(place(offset).wrapping_sub(BLOCK_BYTES))
            })?;
            self.blocks_offset.store(offset, Relaxed);
        }
        Some(place(self.blocks_offset.load(Relaxed)))
    }

    /// See [`Thread::specific`].
    pub fn value(&self, thread: &impl Thread, key: u32) -> Option<u64> {
        let (block, entry) = (u64::from(key) / KEYS_IN_BLOCK, u64::from(key) % KEYS_IN_BLOCK);
        if block >= BLOCKS {
            return None;
        }
        let entries = thread.pointer_at(self.blocks(thread)?, block.wrapping_mul(8))?;
        thread.u64_at(entries, entry.wrapping_mul(ENTRY_BYTES).wrapping_add(8)).filter(|&value| value != 0)
    }
}

//! This module decides which allocations are sampled, and records them.

use core::ffi::c_void;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_probe::heap::{self, NATIVE, Sampled, TakenBlock};

pub type Block = *mut c_void;

/// Whether the allocator's functions call each other through our hooks. Every hook but `malloc` then has to see whether
/// one inside it counted the block.
pub static HOOKS_NEST: AtomicBool = AtomicBool::new(false);
/// Whether our constructor has run. Another library's can run, and allocate, before it.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Call it at the end of start-up, when it is settled whether allocations are sampled.
pub fn note_started() {
    HAS_STARTED.store(true, Relaxed);
}

/// Whether an allocation can take the fast path. If so, it has been counted.
#[inline(always)]
pub fn passes(size: usize) -> bool {
    !HOOKS_NEST.load(Relaxed) && counts_down(size)
}

/// Takes `size` off the thread's countdown. Returns true if no sample is due.
#[inline(always)]
pub fn counts_down(size: usize) -> bool {
    heap::countdown().passes_at_fixed_interval(size as u64)
}

/// The slow path of an allocation. An exception can leave through here, so it holds nothing.
/// If a hook inside the call has counted the block, that hook answers for it.
#[inline(always)]
pub fn sampling(size: usize, allocate: impl FnOnce() -> Block) -> Block {
    sampling_unsized(allocate, |_| size)
}

/// Like [`sampling`], where only the new block tells its size.
#[inline(always)]
pub fn sampling_unsized(allocate: impl FnOnce() -> Block, size_of: impl FnOnce(Block) -> usize) -> Block {
    let before = heap::activity();
    let block = allocate();
    if block.is_null() || heap::activity() != before {
        return block;
    }
    let size = size_of(block);
    if counts_down(size) || !(HAS_STARTED.load(Relaxed) || heap::blocks().is_some()) {
        return block;
    }
    if let Some(interval) = heap::countdown().decide(size as u64) {
        let (address, size) = (block as u64, size as u64);
        heap::record(Sampled { heap: NATIVE, class: 0, address, size, interval, came_from_malloc: false }, 0);
    }
    block
}

/// The slow path of a resize, which counts as a free and an allocation of the whole new size. If it fails, the old
/// block lives on.
#[inline(always)]
pub fn resizing(old: Block, size: usize, resize: impl FnOnce() -> Block) -> Block {
    let pending = TakenBlock::take(NATIVE, old as u64);
    sampling(size, || {
        let block = resize();
        // Asked for no bytes, glibc and jemalloc free the block and return null.
        let has_failed = block.is_null() && size != 0;
        if let Some(pending) = pending {
            pending.settle(has_failed.then_some(old as u64));
        }
        block
    })
}

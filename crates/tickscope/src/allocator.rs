//! The [`Allocator`] wrapper samples what Rust code allocates. Nothing here may lock, allocate or panic.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

use tickscope_probe::heap::{self, RUST, Sampled, TakenBlock};
use tickscope_probe::link;

/// Wraps any allocator, so that a session with [`Options::heap_interval`](crate::Options::heap_interval), or
/// `tickscope record --heap`, sees what goes through it. While neither is sampling, the wrapper only counts bytes.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: tickscope::Allocator = tickscope::Allocator::new(std::alloc::System);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocator<A = System>(A);

// An allocator must not take the loader's lock, so the agent is looked for beforehand.
tickscope_probe::at_load!(find_agent);

extern "C" fn find_agent() {
    link::get();
}

impl<A> Allocator<A> {
    /// Wraps `inner`, which does the allocating.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }

    /// Returns the allocator that is wrapped.
    pub const fn inner(&self) -> &A {
        &self.0
    }
}

/// The slow path, for an allocation that may be sampled. `allocate` gets the other arguments back, and so captures
/// nothing: a closure that did would be built in memory on the fast path too.
#[cold]
#[inline(never)]
fn sampling<A>(
    inner: &A,
    old: *mut u8,
    layout: Layout,
    size: usize,
    allocate: impl FnOnce(&A, *mut u8, Layout, usize) -> *mut u8,
) -> *mut u8 {
    let allocate = || allocate(inner, old, layout, size);
    let Some(interval) = heap::countdown().decide(size as u64) else { return allocate() };
    let mallocs = heap::agent_activity();
    let block = allocate();
    if !block.is_null() {
        let came_from_malloc = heap::agent_activity() != mallocs;
        let (address, size) = (block as u64, size as u64);
        heap::record(Sampled { heap: RUST, class: 0, address, size, interval, came_from_malloc }, 1);
    }
    block
}

/// Allocates a new block, and counts its bytes toward the next sample.
#[inline(always)]
fn counting<A>(
    inner: &A,
    layout: Layout,
    allocate: impl FnOnce(&A, *mut u8, Layout, usize) -> *mut u8,
) -> *mut u8 {
    if heap::countdown().passes(layout.size() as u64) {
        allocate(inner, null_mut(), layout, layout.size())
    } else {
        sampling(inner, null_mut(), layout, layout.size(), allocate)
    }
}

// SAFETY: each call goes to the inner allocator unchanged, once. The sampling around it neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract, which is also the inner allocator's.
        let allocate = |inner: &A, _, layout, _| unsafe { inner.alloc(layout) };
        counting(&self.0, layout, allocate)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract, which is also the inner allocator's.
        let allocate = |inner: &A, _, layout, _| unsafe { inner.alloc_zeroed(layout) };
        counting(&self.0, layout, allocate)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        heap::freed(RUST, block as u64);
        // SAFETY: the caller keeps this method's contract, which is also the inner allocator's.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract, which is also the inner allocator's.
        let resize = |inner: &A, old, layout, size| unsafe { inner.realloc(old, layout, size) };
        if !heap::may_be_sampled(old as u64) && heap::countdown().passes(size as u64) {
            return resize(&self.0, old, layout, size);
        }
        sampling(&self.0, old, layout, size, move |inner, old, layout, size| {
            let pending = TakenBlock::take(RUST, old as u64);
            let block = resize(inner, old, layout, size);
            if let Some(pending) = pending {
                // The old block stays live only if resizing failed.
                pending.settle(block.is_null().then_some(old as u64));
            }
            block
        })
    }
}

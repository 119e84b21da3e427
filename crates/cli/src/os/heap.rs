//! This is the command's own allocator. A large profile is a few big tables that are read at random, so its time goes
//! to page faults and to misses of the TLB. Huge pages save both.

use std::alloc::{GlobalAlloc, Layout, System};

const HUGE_PAGE: usize = 2 << 20;

struct HugePages;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

/// glibc otherwise grows its heaps a few pages at a time, and maps each large table anew.
pub fn grow_in_strides() {
    for setting in [libc::M_TOP_PAD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: `mallopt` takes no pointer, and only changes a setting.
        unsafe { libc::mallopt(setting, 16 << 20) };
    }
}

/// Asks for huge pages behind a large block, and returns the block.
#[inline]
fn advised(block: *mut u8, size: usize) -> *mut u8 {
    if size >= 2 * HUGE_PAGE && !block.is_null() {
        // SAFETY: the block is `malloc`'s, and the advice changes no contents.
        unsafe {
            // The advice covers all of its pages, because the kernel cannot grow a mapping that has been split.
            let before = block as usize % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(
                block.wrapping_sub(before).cast(),
                before + libc::malloc_usable_size(block.cast()),
                libc::MADV_HUGEPAGE,
            );
        }
    }
    block
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        advised(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.dealloc(block, layout) }
    }
}

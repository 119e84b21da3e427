//! Each thread's block, in an ordinary thread-local.

use core::cell::UnsafeCell;
use core::ffi::c_void;

use crate::block_symbol::BLOCK_BYTES;

pub(crate) struct PlatformState;

/// Tags and shadow stacks are still kept, so that a program reads back what it has set.
#[inline]
pub(crate) fn thread_block() -> *const c_void {
    thread_local! {
        static BLOCK: UnsafeCell<[u64; BLOCK_BYTES / 8]> = const { UnsafeCell::new([0; _]) };
    }
    BLOCK.with(UnsafeCell::get).cast()
}

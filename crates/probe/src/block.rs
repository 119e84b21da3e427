//! What each thread keeps in its own storage.

use crate::context::Context;
use crate::{heap, os};

/// Room for a [`Block`]. A shared library gets it from a small reserve of the loader's.
pub(crate) const BLOCK_BYTES: usize = 192;

/// All zeros is valid.
#[repr(C)]
pub(crate) struct Block {
    pub heap: heap::OfThread,
    #[allow(dead_code, reason = "a platform may keep nothing here")]
    pub os: os::OfThread,
    pub context: Context,
}

const _: () = assert!(size_of::<Block>() <= BLOCK_BYTES);

impl Block {
    /// The reference must not leave the thread.
    #[inline(always)]
    pub fn current<'a>() -> &'a Self {
        // SAFETY: the block is aligned, large enough and valid as zeros, and lives as long as the thread.
        unsafe { &*os::thread_block().cast() }
    }
}

/// The name of the thread-local symbol. The version keeps two copies of this crate in one program apart.
#[allow(unused_macros, reason = "a platform may need no symbol")]
macro_rules! block_symbol {
    () => {
        concat!(
            "tickscope_thread_block_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR")
        )
    };
}

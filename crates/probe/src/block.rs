//! The block of thread-local storage in which the probe keeps all its state for a thread.

use core::cell::Cell;

use tickscope_wire::event::ThreadKey;

use crate::block_symbol::BLOCK_BYTES;
use crate::context::Context;
use crate::heap::countdown::Countdown;
use crate::heap::managed::ObjectState;
use crate::os::tls::{self, PlatformState};

/// All zeros is valid.
#[repr(C)]
pub(crate) struct Block {
    pub heap: HeapState,
    #[allow(dead_code, reason = "a platform may keep nothing here")]
    pub os: PlatformState,
    pub context: Context,
}

const _: () = assert!(size_of::<Block>() <= BLOCK_BYTES);

impl Block {
    /// The calling thread's block. The reference must not leave the thread.
    #[inline(always)]
    pub fn current<'a>() -> &'a Self {
        // SAFETY: the block is aligned, large enough and valid as zeros, and lives as long as the thread.
        unsafe { &*tls::thread_block().cast() }
    }
}

/// What a thread keeps for sampling allocations. All zeros is valid.
#[repr(C)]
pub(crate) struct HeapState {
    pub countdown: Countdown,
    /// How many `NoSampling` guards the thread holds.
    pub no_sampling: Cell<u16>,
    pub has_allocated: Cell<bool>,
    /// The lane that its last event went to, or zero for none.
    pub lane_plus_one: Cell<u8>,
    pub samples: Cell<u32>,
    /// The sink that has been told of the thread.
    pub announced_to: Cell<u32>,
    /// The thread's key, if it has needed one while it had no record.
    pub key: Cell<ThreadKey>,
    pub objects: ObjectState,
}

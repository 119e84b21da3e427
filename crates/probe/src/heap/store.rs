//! The interface of a store, which keeps the sampled blocks that are live and tells one collector of them.
//!
//! The other copy of the probe can be of another release, so these layouts never change.

use core::ffi::c_void;

use tickscope_wire::blocks::Tag;

use crate::arch::RegisterValues;

/// The heap of `malloc`.
pub const NATIVE: u32 = 0;
/// The heap of Rust's global allocator.
pub const RUST: u32 = 1;
/// The heaps of unmodified runtimes: objects that are freed at once, and those that wait for a garbage collection. The
/// library numbers its own heaps upwards.
pub const MANAGED: u32 = Tag::HEAPS - 1;
pub const COLLECTED: u32 = Tag::HEAPS - 2;

#[repr(C)]
pub struct Store {
    /// The mean number of bytes between samples that the store wants, or zero for none.
    pub(super) interval: extern "C" fn() -> u64,
    /// A number that changes whenever this thread's countdown in that copy has counted something.
    pub(super) activity: extern "C" fn() -> u64,
    /// Counts the calling thread among those that allocate.
    pub(super) note_allocating: extern "C" fn(),
    /// Records a sampled allocation, and returns whether it could.
    pub(super) add: unsafe extern "C" fn(&Allocation<'_>) -> bool,
    /// Detaches the block at an address, if there is one. Either `put` or `end` must follow.
    pub(super) take: extern "C" fn(heap: u32, address: u64) -> BlockHandle,
    /// Puts a taken block back at an address, and returns whether it could.
    pub(super) put: extern "C" fn(BlockHandle, address: u64) -> bool,
    /// Records that a taken block was freed. A time of zero stands for now.
    pub(super) end: extern "C" fn(BlockHandle, time_ns: u64, must_not_wait: bool),
    /// Calls the function with the address of each of a heap's blocks.
    pub(super) list: unsafe extern "C" fn(heap: u32, unsafe extern "C" fn(*mut c_void, u64), *mut c_void),
}

#[repr(C)]
pub(super) struct Allocation<'a> {
    pub heap: u32,
    pub class: u32,
    pub address: u64,
    pub size: u64,
    pub interval: u64,
    pub registers: &'a RegisterValues,
    pub skip: usize,
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    assert!(size_of::<Store>() == 64 && size_of::<Allocation<'_>>() == 48);
    assert!(matches!(size_of::<RegisterValues>() / 8, 17 | 33));
};

/// Stands for a block that has been taken.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct BlockHandle(pub usize);

impl BlockHandle {
    pub const NONE: Self = Self(0);
}

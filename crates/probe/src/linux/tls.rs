//! Reserving each thread's block in thread-local storage.

use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

pub(crate) use super::abi::thread_block;
use crate::block_symbol::BLOCK_BYTES;

// `thread_local!` in a shared library goes through `__tls_get_addr`, which can allocate.
core::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".p2align 3",
    concat!(".globl ", block_symbol!()),
    concat!(".hidden ", block_symbol!()),
    concat!(".type ", block_symbol!(), ",@object"),
    concat!(block_symbol!(), ": .zero {bytes}"),
    ".popsection",
    bytes = const BLOCK_BYTES,
);

/// The part of a thread's block that only Linux has. All zeros is valid.
pub(crate) struct PlatformState {
    /// The `Thread` that this thread is attached to, or null.
    pub record: AtomicPtr<c_void>,
    /// The program believes that this thread blocks our signal.
    pub program_blocks: AtomicBool,
    /// A signal of ours has ended a wait that unblocked it, and no handler of the program's ran.
    pub woke_spuriously: AtomicBool,
    /// The fields of `StackBounds`.
    pub stack: [AtomicU64; 3],
}

//! Reserving each thread's block, and hearing of threads as they begin and end.
//!
//! The block is in the module's static thread-local storage, which the loader gives to every thread and which costs no call.

use core::arch::{asm, global_asm};
use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::{new_threads, sys};
use crate::block_symbol::BLOCK_BYTES;

/// The part of a thread's block that only Windows has. All zeros is valid.
pub(crate) struct PlatformState {
    /// Zero until a session has been told of the thread.
    pub serial: AtomicU32,
    /// The sink that has been told of the thread along with an entry to an isolate.
    pub switches_announced_to: AtomicU32,
}

// Offsets in a thread's environment block.
pub(super) const STACK_TOP_AT: u64 = 0x08;
pub(super) const STORAGE_AT: u64 = 0x58;

/// The word after a block, plus its thread's id if the thread began after this module was loaded. A thread that is ending
/// sets it to zero, because the loader is about to free the block.
pub(super) const IN_USE: u64 = 0x746b_7321 << 32;

global_asm!(
    ".section .tls$,\"dw\"",
    ".p2align 3",
    concat!(".globl ", block_symbol!()),
    concat!(block_symbol!(), ": .zero {bytes}"),
    ".quad {in_use}",
    // Beside the block, it is linked whenever that is.
    ".section .CRT$XLT,\"dr\"",
    ".p2align 3",
    ".quad {on_thread_event}",
    ".text",
    bytes = const BLOCK_BYTES,
    in_use = const IN_USE,
    on_thread_event = sym on_thread_event,
);

unsafe extern "C" {
    /// This module's place in each thread's list of storage. The loader sets it before any code runs.
    pub(super) safe static _tls_index: u32;
}

extern "system" fn on_thread_event(_module: *mut c_void, reason: u32, _: *mut c_void) {
    const BEGINS: u32 = 2;
    const ENDS: u32 = 3;
    // SAFETY: that word follows the block.
    let in_use_word = unsafe { &*thread_block().byte_add(BLOCK_BYTES).cast::<AtomicU64>() };
    match reason {
        BEGINS => {
            in_use_word.store(IN_USE | u64::from(sys::tid()), Relaxed);
            new_threads::note(sys::tid());
        }
        ENDS => in_use_word.store(0, Relaxed),
        _ => {}
    }
}

/// The block's offset from the start of this module's storage.
#[inline]
pub(super) fn block_offset() -> u64 {
    let offset: u64;
    // SAFETY: it only makes a constant.
    unsafe {
        asm!(concat!("movl $", block_symbol!(), "@SECREL32, {:e}"), out(reg) offset, options(att_syntax, nostack, pure, nomem, preserves_flags))
    };
    offset
}

/// A word of the calling thread's environment block.
#[inline]
pub(super) fn environment_word<const AT: u64>() -> u64 {
    let word: u64;
    // SAFETY: the segment is the thread's environment block.
    unsafe {
        asm!("mov {}, gs:[{at}]", out(reg) word, at = const AT, options(nostack, readonly, preserves_flags))
    };
    word
}

/// The calling thread's block, which is zeros at first.
#[inline]
pub(crate) fn thread_block() -> *const c_void {
    // SAFETY: a thread that runs this module's code has storage for it.
    let storage = unsafe { (environment_word::<STORAGE_AT>() as *const u64).add(_tls_index as usize).read() };
    storage.wrapping_add(block_offset()) as *const c_void
}

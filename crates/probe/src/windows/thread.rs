//! Each thread's block, and finding it and the stack from another thread.
//!
//! The block is in the module's static thread-local storage, which the loader gives to every thread and which costs no call.

use core::arch::{asm, global_asm};
use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use tickscope_wire::event::ThreadKey;

use super::memory::{copy_exactly, readable_until};
use super::{clocks, new_threads, sys};
use crate::block::{BLOCK_BYTES, Block};
use crate::context::Context;
use crate::memory::OwnStack;
use crate::sink;

// Offsets in a thread's environment block.
const STACK_TOP_AT: u64 = 0x08;
const STORAGE_AT: u64 = 0x58;

/// The word after a block, plus its thread's id if the thread began after this module was loaded. A thread that is ending
/// sets it to zero, because the loader is about to free the block.
const IN_USE: u64 = 0x746b_7321 << 32;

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
    safe static _tls_index: u32;
}

extern "system" fn on_thread_event(_module: *mut c_void, reason: u32, _: *mut c_void) {
    const BEGINS: u32 = 2;
    const ENDS: u32 = 3;
    // SAFETY: that word follows the block.
    let mark = unsafe { &*thread_block().byte_add(BLOCK_BYTES).cast::<AtomicU64>() };
    match reason {
        BEGINS => {
            mark.store(IN_USE | u64::from(sys::tid()), Relaxed);
            new_threads::note(sys::tid());
        }
        ENDS => mark.store(0, Relaxed),
        _ => {}
    }
}

/// From the start of this module's storage.
#[inline]
fn block_offset() -> u64 {
    let offset: u64;
    // SAFETY: it only makes a constant.
    unsafe {
        asm!(concat!("movl $", block_symbol!(), "@SECREL32, {:e}"), out(reg) offset, options(att_syntax, nostack, pure, nomem, preserves_flags))
    };
    offset
}

#[inline]
fn own_word<const AT: u64>() -> u64 {
    let word: u64;
    // SAFETY: the segment is the thread's environment block.
    unsafe {
        asm!("mov {}, gs:[{at}]", out(reg) word, at = const AT, options(nostack, readonly, preserves_flags))
    };
    word
}

/// Zeros at first.
#[inline]
pub(crate) fn thread_block() -> *const c_void {
    // SAFETY: a thread that runs this module's code has storage for it.
    let storage = unsafe { (own_word::<STORAGE_AT>() as *const u64).add(_tls_index as usize).read() };
    storage.wrapping_add(block_offset()) as *const c_void
}

fn checked_word(address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    copy_exactly(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
}

/// The thread whose stack is walked.
pub(crate) struct Walked {
    context: *const Context,
    top: u64,
}

impl Walked {
    #[inline]
    pub fn this_thread() -> Self {
        Self { context: &Block::current().context, top: own_word::<STACK_TOP_AT>() }
    }

    /// A thread that is starting or ending may have no block, and then has no tags.
    ///
    /// # Safety
    ///
    /// `environment` is the environment block of thread `tid`, which stays suspended for as long as this is used.
    pub(super) unsafe fn suspended(tid: u32, environment: u64, known_block: &mut u64) -> Self {
        // SAFETY: all zeros is a valid context.
        static NONE: Context = unsafe { core::mem::zeroed() };
        // SAFETY: passed on to the caller.
        let [top, list] = [STACK_TOP_AT, STORAGE_AT]
            .map(|at| unsafe { (environment.wrapping_add(at) as *const u64).read() });
        if *known_block == 0 && list != 0 {
            let storage =
                checked_word(list.wrapping_add(u64::from(_tls_index) << 3)).filter(|&storage| storage != 0);
            *known_block = storage.map_or(0, |storage| storage.wrapping_add(block_offset()));
        }
        let mark = (*known_block != 0 && list != 0)
            .then(|| checked_word(known_block.wrapping_add(BLOCK_BYTES as u64)))
            .flatten();
        if mark != Some(IN_USE) && mark != Some(IN_USE | u64::from(tid)) {
            *known_block = 0;
            return Self { context: &NONE, top };
        }
        // SAFETY: it is the thread's block, and the thread cannot free it while it is suspended.
        Self { context: unsafe { &raw const (*(*known_block as *const Block)).context }, top }
    }

    #[inline]
    pub fn context(&self) -> &Context {
        // SAFETY: it is the caller's own, a static one, or that of a thread that is still suspended.
        unsafe { &*self.context }
    }

    /// It is asked only of the live stack, all of which [`Self::stack`] has found readable.
    #[inline]
    pub fn is_readable(_address: u64) -> bool {
        true
    }

    /// Without `sp`, only the top is wanted. A runtime that switches stacks sets the top when it likes, or not at all.
    #[inline]
    pub fn stack(&self, sp: Option<u64>) -> OwnStack {
        let is_on_it =
            sp.is_some_and(|sp| sp < self.top && readable_until(sp).is_some_and(|end| end >= self.top));
        OwnStack { words_end: if is_on_it { self.top.saturating_sub(7) } else { 0 }, top: self.top }
    }
}

/// A thread that a session has been told of. All zeros is valid.
pub(crate) struct Thread {
    serial: AtomicU32,
    /// The sink that has been told of the thread along with an entry to an isolate.
    pub switches_known_to: AtomicU32,
}

pub(crate) type OfThread = Thread;

impl Thread {
    /// The reference must not leave the thread.
    #[inline]
    pub fn current<'a>() -> Option<&'a Self> {
        Some(&Block::current().os).filter(|thread| thread.serial.load(Relaxed) != 0)
    }

    /// For the calling thread. Another that samples it finds the same.
    pub fn key_without_record() -> ThreadKey {
        ThreadKey { tid: sys::tid(), serial: clocks::serial_of(sys::this_thread()) }
    }

    #[inline]
    pub fn key(&self) -> ThreadKey {
        ThreadKey { tid: sys::tid(), serial: self.serial.load(Relaxed) }
    }

    /// Ids are multiples of four.
    #[inline]
    pub fn home_lane(&self) -> u32 {
        sink::home_lane_for(sys::tid() / 4)
    }
}

/// Gives the calling thread its [`Thread`], so that its isolate events are recorded.
pub fn attach_this_thread() {
    Block::current().os.serial.store(Thread::key_without_record().serial, Relaxed);
}

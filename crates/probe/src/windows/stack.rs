//! Finding the stack and the context of the thread that is sampled, which may be another than the caller.

use tickscope_unwind::ProcessMemory;

use super::memory::{OwnMemory, readable_until};
use super::tls::{_tls_index, IN_USE, STACK_TOP_AT, STORAGE_AT, block_offset, environment_word};
use crate::address_space::OwnStack;
use crate::block::Block;
use crate::block_symbol::BLOCK_BYTES;
use crate::context::Context;

/// The thread whose stack is walked.
pub(crate) struct TargetThread {
    context: *const Context,
    top: u64,
}

impl TargetThread {
    /// A frame with no unwind table is the outermost if it is this near the top.
    pub const TOP_SLACK: u64 = 16;

    #[inline]
    pub fn this_thread() -> Self {
        Self { context: &Block::current().context, top: environment_word::<STACK_TOP_AT>() }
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
            let slot = list.wrapping_add(u64::from(_tls_index) << 3);
            let storage = OwnMemory.read_u64(slot).filter(|&storage| storage != 0);
            *known_block = storage.map_or(0, |storage| storage.wrapping_add(block_offset()));
        }
        let mut in_use_word = None;
        if *known_block != 0 && list != 0 {
            in_use_word = OwnMemory.read_u64(known_block.wrapping_add(BLOCK_BYTES as u64));
        }
        if in_use_word != Some(IN_USE) && in_use_word != Some(IN_USE | u64::from(tid)) {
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

    /// Only the live stack is asked about, which [`Self::stack`] has found readable, or which the runtime has declared
    /// and so promised to keep mapped.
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

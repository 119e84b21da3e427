//! Reading a stack without ever faulting.
//!
//! The live part of a thread's own stack is read directly. Everything else, such as a fiber's stack
//! or an address from a garbage register, is copied by the kernel.

use core::mem::MaybeUninit;

use tickscope_unwind::Memory;
use tickscope_unwind::arch::RED_ZONE;

use crate::arch;
use crate::os::{self, Walked, checked_copy};

/// The smallest page: a part of memory that is all readable or not at all.
pub(crate) const PAGE: u64 = 4096;

/// On a stack whose bounds are unknown, a frame larger than this is taken for garbage.
const MAX_FOREIGN_FRAME: u64 = 1 << 20;

/// The loader's entry point has no table. It runs constructors with the stack pointer aligned down from the top.
const THREAD_TOP_SLACK: u64 = 16;

/// Whatever starts a fiber leaves a few words of its own at the top.
const FIBER_TOP_SLACK: u64 = 64;

/// The stack that the operating system gave a thread.
pub(crate) struct OwnStack {
    /// Words that start from the stack pointer up to here are readable. Zero if the thread is on another stack.
    pub words_end: u64,
    pub top: u64,
}

/// The eight bytes at `pc`, or as many as lie in its page: a short instruction is to be recognised whatever lies in the next.
pub(crate) fn read_at_edge(pc: u64) -> Option<u64> {
    let (mut bytes, in_this_page) = ([0; 8], PAGE.wrapping_sub(pc % PAGE) as usize);
    checked_copy(pc, &mut bytes).or_else(|| checked_copy(pc, bytes.get_mut(..in_this_page)?))?;
    Some(u64::from_le_bytes(bytes))
}

pub(crate) type PageBuffer = [u8; PAGE as usize];

pub(crate) struct StackMemory<'a> {
    /// Words that start in `direct_low..direct_low + direct_span` are read directly.
    direct_low: u64,
    direct_span: u64,
    top: u64,
    top_slack: u64,
    /// Of the thread's own stack, also while it is on another.
    thread_top: u64,
    /// It holds an instruction that the thread was about to run, and is readable.
    running_page: Option<u64>,
    copied_page: Option<u64>,
    page: &'a mut MaybeUninit<PageBuffer>,
}

impl<'a> StackMemory<'a> {
    /// `sp` is where the thread was interrupted. It has to stay there for as long as this is used.
    #[inline]
    pub fn new(thread: &Walked, sp: u64, page: &'a mut MaybeUninit<PageBuffer>) -> Self {
        let declared = thread.context().stack();
        let own = thread.stack(Some(sp).filter(|sp| !declared.contains(sp)));
        // The page below the stack pointer's may be a guard.
        let direct_low = sp.saturating_sub(RED_ZONE).max(sp & !(PAGE - 1));
        let (direct_end, top, top_slack) = match declared.contains(&sp) {
            true => (declared.end.saturating_sub(7), declared.end, FIBER_TOP_SLACK),
            false => (own.words_end, own.top, THREAD_TOP_SLACK),
        };
        let direct_span = direct_end.saturating_sub(direct_low);
        Self {
            direct_low,
            direct_span,
            top,
            top_slack,
            thread_top: own.top,
            running_page: None,
            copied_page: None,
            page,
        }
    }

    #[inline]
    fn is_direct(&self, address: u64) -> bool {
        address.wrapping_sub(self.direct_low) < self.direct_span
    }

    #[cold]
    fn read_checked(&mut self, address: u64) -> Option<u64> {
        let (page, offset) = (address & !(PAGE - 1), (address & (PAGE - 1)) as usize);
        if self.running_page == Some(page) && offset <= const { PAGE as usize - 8 } {
            // SAFETY: the word is in that page, which stays mapped because the thread is running it.
            return Some(unsafe { (address as *const u64).read_unaligned() });
        }
        if self.copied_page != Some(page) {
            self.copied_page = checked_copy(page, self.page.write([0; PAGE as usize])).map(|()| page);
        }
        self.copied_page?;
        // SAFETY: a page has been copied into it.
        if let Some(word) = unsafe { self.page.assume_init_ref() }.get(offset..)?.first_chunk() {
            return Some(u64::from_le_bytes(*word));
        }
        let mut straddling = [0; 8];
        checked_copy(address, &mut straddling).map(|()| u64::from_le_bytes(straddling))
    }
}

impl Memory for StackMemory<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        self.read_directly(address).or_else(|| self.read_checked(address))
    }

    #[inline]
    fn read_directly(&self, address: u64) -> Option<u64> {
        // SAFETY: the address is in the live part of the thread's stack.
        self.is_direct(address).then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    fn read_code(&mut self, pc: u64) -> Option<u64> {
        os::read_code(pc).inspect(|_| self.running_page = Some(pc & !(PAGE - 1)))
    }

    #[inline]
    fn could_be_frame(&self, sp: u64, address: u64) -> bool {
        if self.is_direct(sp) && (self.is_direct(address) || self.top == self.thread_top) {
            return self.is_direct(address);
        }
        // Or the thread's own stack, which a chain that began on a fiber or a signal stack leads back to.
        let is_close_above = !self.is_direct(sp) && address.wrapping_sub(sp) < MAX_FOREIGN_FRAME;
        is_close_above || self.thread_top.wrapping_sub(address) < MAX_FOREIGN_FRAME
    }

    #[inline]
    fn is_stack_top(&self, sp: u64) -> bool {
        sp.abs_diff(self.top) <= self.top_slack
    }

    fn fixed_register(&self, number: u16) -> Option<u64> {
        arch::fixed_register(number)
    }

    #[inline]
    fn unsigned(&self, return_address: u64) -> u64 {
        arch::unsigned(return_address)
    }
}

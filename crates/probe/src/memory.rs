//! Reading a stack without ever faulting.
//!
//! A word is loaded in place only if unwind tables alone led to it, it lies in the live part of the thread's stack, and its
//! page has been found readable in this very walk. The kernel copies all else: another stack, code, and whatever follows
//! from a guess.
//!
//! Where a sandbox refuses that copy, a page that is found readable is read in place if no other thread can unmap it: one
//! of the thread's stack, or one that no guess led to. Anything else counts as unreadable.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tickscope_unwind::arch::RED_ZONE;
use tickscope_unwind::{Memory, Trust};

use crate::arch;
use crate::os::{self, Walked};
use crate::window::Window;

/// The smallest page: a part of memory that is all readable or not at all.
pub(crate) const PAGE: u64 = 4096;

/// On a stack whose bounds are unknown, a frame larger than this is taken for garbage.
const MAX_FOREIGN_FRAME: u64 = 1 << 20;

/// The loader's entry point has no table. It runs constructors with the stack pointer aligned down from the top.
const THREAD_TOP_SLACK: u64 = 16;

/// Whatever starts a fiber leaves a few words of its own at the top.
const FIBER_TOP_SLACK: u64 = 64;

/// A live stack has been seen with a protected page. A program that does that can protect another between our check and our
/// load, and a wrong unwind table could lead there. So from then on the kernel copies every stack.
static STACKS_HAVE_GUARDS: AtomicBool = AtomicBool::new(false);

/// The stack that the operating system gave a thread.
pub(crate) struct OwnStack {
    /// Words that start from the stack pointer up to here are on it. Zero if the thread is on another stack.
    pub words_end: u64,
    pub top: u64,
}

/// The kernel will not copy this process's memory for it.
pub(crate) struct CopyRefused;

/// Has the kernel fill the start of a buffer from an address, and returns how many bytes could be read.
type Copier = fn(u64, &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused>;

#[inline]
pub(crate) fn page_of(address: u64) -> u64 {
    address & !(PAGE - 1)
}

pub(crate) struct StackMemory<'a> {
    /// Where words of the live stack start.
    live: Range<u64>,
    top: u64,
    top_slack: u64,
    /// Of the thread's own stack, also while it is on another.
    thread_top: u64,
    trust: Trust,
    /// What was read last, and so is tried first, and what was read before that.
    windows: [Window; 2],
    /// At least a page.
    buffer: &'a mut [MaybeUninit<u8>],
}

impl<'a> StackMemory<'a> {
    /// `sp` is where the thread was interrupted. It has to stay there for as long as this is used.
    #[inline]
    pub fn new(thread: &Walked, sp: u64, buffer: &'a mut [MaybeUninit<u8>]) -> Self {
        let declared = thread.context().stack();
        let own = thread.stack(Some(sp).filter(|sp| !declared.contains(sp)));
        let (words_end, top, top_slack) = match declared.contains(&sp) {
            true => (declared.end.saturating_sub(7), declared.end, FIBER_TOP_SLACK),
            false => (own.words_end, own.top, THREAD_TOP_SLACK),
        };
        Self {
            live: sp.saturating_sub(RED_ZONE).max(page_of(sp))..words_end,
            top,
            top_slack,
            thread_top: own.top,
            trust: Trust::Certain,
            windows: [Window::EMPTY; 2],
            buffer,
        }
    }

    #[inline(never)]
    fn read_elsewhere(&mut self, address: u64) -> Option<u64> {
        let may_load =
            self.trust == Trust::Certain && self.live.contains(&address) && !STACKS_HAVE_GUARDS.load(Relaxed);
        if !may_load || self.open_stack_in_place(address).is_none() {
            self.open_copy(address, os::copy_data)?;
        }
        self.read_directly(address)
    }

    /// One check serves two pages, because it can straddle them.
    fn open_stack_in_place(&mut self, address: u64) -> Option<()> {
        let next_page = page_of(address).checked_add(PAGE)?;
        let stack_end = self.live.end.saturating_add(7);
        let (checked, end) = match next_page < stack_end {
            true => (next_page.wrapping_sub(4), next_page.saturating_add(PAGE)),
            false => (address, next_page),
        };
        if !Walked::is_readable(checked) {
            STACKS_HAVE_GUARDS.store(true, Relaxed);
            return None;
        }
        let addresses = page_of(address).max(self.live.start)..end.min(stack_end);
        // SAFETY: the pages were readable just now. They are of this thread's live stack, which no other can unmap, and
        // unwind tables put a frame's saved words there.
        self.windows = [unsafe { Window::in_place(addresses) }, self.windows[0]];
        Some(())
    }

    #[cold]
    fn open_copy(&mut self, address: u64, copy: Copier) -> Option<()> {
        let (word_end, room) = (address.checked_add(8)?, self.buffer.len() as u64);
        let start = page_of(address).max(word_end.saturating_sub(room));
        let pages_end = word_end.checked_next_multiple_of(PAGE)?;
        // The frames to come lie above, and more pages cost little beside the call.
        let is_on_stack = self.live.contains(&address);
        let end = if is_on_stack { self.live.end.saturating_add(7) } else { pages_end };
        let buffer = self.buffer.get_mut(..end.wrapping_sub(start).min(room) as usize)?;
        self.windows = [Window::EMPTY; 2];
        self.windows[0] = match copy(start, buffer) {
            // SAFETY: that much has been written, and both windows are emptied before the buffer is written again.
            Ok(length) => unsafe { Window::over_copy(start, buffer.get(..length)?) },
            Err(CopyRefused)
                if (is_on_stack || self.trust == Trust::Certain) && Walked::is_readable(address) =>
            {
                // SAFETY: the word's pages were readable just now, and the thread is using them.
                unsafe { Window::in_place(page_of(address)..pages_end) }
            }
            Err(CopyRefused) => return None,
        };
        Some(())
    }

    fn read_code_word(&mut self, address: u64) -> Option<u64> {
        self.open_copy(address, os::copy_code)?;
        self.read_directly(address)
    }
}

impl Memory for StackMemory<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        self.read_directly(address).or_else(|| self.read_elsewhere(address))
    }

    #[inline(always)]
    fn read_directly(&self, address: u64) -> Option<u64> {
        let [last, earlier] = &self.windows;
        last.word(address).or_else(|| earlier.word(address))
    }

    fn read_code(&mut self, pc: u64) -> Option<u64> {
        if let Some(word) = self.read_directly(pc).or_else(|| self.read_code_word(pc)) {
            return Some(word);
        }
        // A short instruction at the end of a page is to be recognised, whatever lies in the next.
        let last_word = page_of(pc) | (PAGE - 8);
        let bytes_before = pc.checked_sub(last_word)?;
        Some(self.read_code_word(last_word)?.wrapping_shr((bytes_before as u32) << 3))
    }

    #[inline]
    fn distrust(&mut self) {
        if core::mem::replace(&mut self.trust, Trust::Guessed) == Trust::Certain {
            self.windows = [Window::EMPTY; 2];
        }
    }

    #[inline]
    fn trust(&self) -> Trust {
        self.trust
    }

    #[inline]
    fn could_be_frame(&self, sp: u64, address: u64) -> bool {
        let (sp_is_live, is_live) = (self.live.contains(&sp), self.live.contains(&address));
        if sp_is_live && (is_live || self.top == self.thread_top) {
            return is_live;
        }
        // Or the thread's own stack, which a chain that began on a fiber or a signal stack leads back to.
        let is_close_above = !sp_is_live && address.wrapping_sub(sp) < MAX_FOREIGN_FRAME;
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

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

use tickscope_unwind::{Host, MAX_FOREIGN_FRAME, Memory, Processor, Trust};

use crate::address_space::{CopyRefused, PAGE, page_of};
use crate::arch;
use crate::os::memory::{copy_code, copy_data};
use crate::os::stack::TargetThread;
use crate::window::Window;

/// Whatever starts a fiber leaves a few words of its own at the top.
const FIBER_TOP_SLACK: u64 = 64;

/// A live stack has been seen with a protected page. A program that does that can protect another between our check and our
/// load, and a wrong unwind table could lead there. So from then on the kernel copies every stack.
static STACKS_HAVE_GUARDS: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn stacks_have_guards() -> bool {
    STACKS_HAVE_GUARDS.load(Relaxed)
}

/// Has the kernel fill the start of a buffer from an address, and returns how many bytes could be read.
type Copier = fn(u64, &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused>;

/// The memory that one walk reads.
pub(crate) struct StackMemory<'a> {
    /// Where words of the live stack start.
    live: Range<u64>,
    top: u64,
    top_slack: u64,
    /// The top of the thread's own stack, also while the thread is on another.
    thread_top: u64,
    trust: Trust,
    /// What was read last, and so is tried first, and what was read before that.
    windows: [Window; 2],
    /// Where the kernel's copies go. It holds at least a page.
    buffer: &'a mut [MaybeUninit<u8>],
}

impl<'a> StackMemory<'a> {
    /// `sp` is where the thread was interrupted. The thread has to stay there for as long as this is used.
    #[inline]
    pub fn new(thread: &TargetThread, sp: u64, buffer: &'a mut [MaybeUninit<u8>]) -> Self {
        let declared = thread.context().stack();
        let is_on_declared = declared.contains(&sp);
        let own = thread.stack(if is_on_declared { None } else { Some(sp) });
        let (words_end, top, top_slack) = if is_on_declared {
            (declared.end.saturating_sub(7), declared.end, FIBER_TOP_SLACK)
        } else {
            (own.words_end, own.top, TargetThread::TOP_SLACK)
        };
        Self {
            live: sp.saturating_sub(Host::RED_ZONE).max(page_of(sp))..words_end,
            top,
            top_slack,
            thread_top: own.top,
            trust: Trust::Certain,
            windows: [Window::EMPTY; 2],
            buffer,
        }
    }

    /// Reads a word that neither window has.
    #[inline(never)]
    fn read_elsewhere(&mut self, address: u64) -> Option<u64> {
        let may_load = self.trust == Trust::Certain && self.live.contains(&address) && !stacks_have_guards();
        if !may_load || self.open_stack_in_place(address).is_none() {
            self.open_copy(address, copy_data)?;
        }
        self.read_directly(address)
    }

    /// Opens a window on the live stack. One check serves two pages, because it can straddle them.
    fn open_stack_in_place(&mut self, address: u64) -> Option<()> {
        let next_page = page_of(address).checked_add(PAGE)?;
        let stack_end = self.live.end.saturating_add(7);
        let (checked, end) = if next_page < stack_end {
            (next_page.wrapping_sub(4), next_page.saturating_add(PAGE))
        } else {
            (address, next_page)
        };
        if !TargetThread::is_readable(checked) {
            STACKS_HAVE_GUARDS.store(true, Relaxed);
            return None;
        }
        let addresses = page_of(address).max(self.live.start)..end.min(stack_end);
        // SAFETY: the pages were readable just now. They are of this thread's live stack, which no other can unmap, and
        // unwind tables put a frame's saved words there.
        self.windows = [unsafe { Window::in_place(addresses) }, self.windows[0]];
        Some(())
    }

    /// Opens a window on a copy of the memory around `address`.
    #[cold]
    fn open_copy(&mut self, address: u64, copy: Copier) -> Option<()> {
        let word_end = address.checked_add(8)?;
        let room = self.buffer.len() as u64;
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
                if (is_on_stack || self.trust == Trust::Certain) && TargetThread::is_readable(address) =>
            {
                // SAFETY: the word's pages were readable just now, and the thread is using them.
                unsafe { Window::in_place(page_of(address)..pages_end) }
            }
            Err(CopyRefused) => return None,
        };
        Some(())
    }

    fn read_code_word(&mut self, address: u64) -> Option<u64> {
        self.open_copy(address, copy_code)?;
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
    fn strip_signature(&self, return_address: u64) -> u64 {
        arch::strip_signature(return_address)
    }
}

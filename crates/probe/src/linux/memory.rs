//! Reading a stack without ever faulting.
//!
//! The live part of a thread's own stack is read directly. Everything else, such as a fiber's stack
//! or an address from a garbage register, is copied by the kernel.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use tickscope_unwind::Memory;
use tickscope_unwind::arch::RED_ZONE;

use super::arch::{self, PAGE};
use super::sys::{self, Errno};
use super::thread::Block;
use crate::context::signal_fence;

/// The kernel keeps at least this much address space free below the main stack.
const MAIN_STACK_GAP: u64 = 128 << 20;
/// A stack pointer further than this below a thread's top is taken to be on another stack.
const MAX_PROBED: u64 = 256 << 20;
/// On a stack whose bounds are unknown, a frame larger than this is taken for garbage.
const MAX_FOREIGN_FRAME: u64 = 1 << 20;
/// More than glibc's thread descriptor, which counts toward a stack's size and lies above the thread pointer.
const DESCRIPTOR_BYTES: u64 = 2 * PAGE;
/// The loader's entry point has no table. It runs constructors with the stack pointer aligned down from the top.
const THREAD_TOP_SLACK: u64 = 16;
/// Whatever starts a fiber leaves a few words of its own at the top.
const FIBER_TOP_SLACK: u64 = 64;

static MAIN_TOP: AtomicU64 = AtomicU64::new(0);
static MAIN_SIZE: AtomicU64 = AtomicU64::new(0);
static COPY_REFUSED: AtomicBool = AtomicBool::new(false);

pub(crate) fn learn_main_stack() {
    unsafe extern "C" {
        static __libc_stack_end: u64;
    }
    // SAFETY: the loader sets it before any other code runs.
    MAIN_TOP.store(unsafe { __libc_stack_end }, Relaxed);
    MAIN_SIZE.store(sys::soft_limit(libc::RLIMIT_STACK).unwrap_or(0).min(MAIN_STACK_GAP), Relaxed);
}

/// What is known of a thread's own stack. All zeros means nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct StackBounds {
    /// A stack pointer in `low..top` is on this stack, and all from there to `top` is readable.
    low: u64,
    top: u64,
    /// The stack does not reach below this.
    floor: u64,
}

impl StackBounds {
    /// The bounds of the calling thread. `size` is what its creator asked for, or zero if that is unknown.
    pub fn of_this_thread(is_main: bool, size: u64) -> Self {
        if is_main {
            let top = MAIN_TOP.load(Relaxed);
            let low = top.saturating_sub(MAIN_SIZE.load(Relaxed));
            return Self { low, top, floor: low };
        }
        let top = arch::thread_pointer() as u64;
        let low = top.saturating_sub(size.saturating_sub(DESCRIPTOR_BYTES));
        let reach = if size == 0 { MAX_PROBED } else { size };
        Self { low, top, floor: top.saturating_sub(reach) }
    }

    /// Keeps them in the calling thread's block. A signal in the middle finds nothing, or bounds that are all true.
    pub fn remember(self) {
        let [low, top, floor] = &Block::current().stack;
        for (word, value) in [(top, 0), (low, self.low), (floor, self.floor), (top, self.top)] {
            word.store(value, Relaxed);
            signal_fence();
        }
    }

    #[inline]
    fn remembered() -> Self {
        let [low, top, floor] = Block::current().stack.each_ref();
        let top = top.load(Relaxed);
        signal_fence();
        if top != 0 {
            return Self { low: low.load(Relaxed), top, floor: floor.load(Relaxed) };
        }
        let bounds = Self::of_this_thread(sys::tid() == sys::pid(), 0);
        bounds.remember();
        bounds
    }

    #[inline]
    fn holds(&mut self, sp: u64) -> bool {
        if (self.floor..self.low).contains(&sp) {
            self.probe_from(sp);
            self.remember();
        }
        (self.low..=self.top).contains(&sp)
    }

    /// A guard page lies between any other stack and this one.
    #[cold]
    fn probe_from(&mut self, sp: u64) {
        let first = sp & !(PAGE - 1);
        match (first..self.low).step_by(PAGE as usize).find(|&page| !sys::is_readable(page)) {
            Some(hole) => self.floor = hole.saturating_add(PAGE),
            None => self.low = first,
        }
    }
}

/// Fills `buffer` from `address`, unless that would fault.
pub fn checked_copy(address: u64, buffer: &mut [u8]) -> Option<()> {
    if !COPY_REFUSED.load(Relaxed) {
        match sys::copy_from(address, buffer) {
            Ok(()) => return Some(()),
            Err(Errno(libc::EFAULT | libc::ENOMEM | libc::EINVAL)) => return None,
            Err(_) => COPY_REFUSED.store(true, Relaxed),
        }
    }
    let end = address.checked_add(buffer.len() as u64)?;
    if !(address & !(PAGE - 1)..end).step_by(PAGE as usize).all(sys::is_readable) {
        return None;
    }
    // SAFETY: every page was readable a moment ago. Only another thread unmapping one since could
    // make this fault; where a sandbox refuses the kernel's copy, there is no closer check.
    unsafe { core::ptr::copy(address as *const u8, buffer.as_mut_ptr(), buffer.len()) };
    Some(())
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
    copied_page: Option<u64>,
    page: &'a mut MaybeUninit<PageBuffer>,
}

impl<'a> StackMemory<'a> {
    /// `sp` is where the calling thread was interrupted, and `declared` is the stack that its runtime has switched to.
    #[inline]
    pub fn of_this_thread(sp: u64, declared: Range<u64>, page: &'a mut MaybeUninit<PageBuffer>) -> Self {
        let mut bounds = StackBounds::remembered();
        // The page below the stack pointer's may be a guard.
        let direct_low = sp.saturating_sub(RED_ZONE).max(sp & !(PAGE - 1));
        let (direct_end, top, top_slack) = match declared.contains(&sp) {
            true => (declared.end.saturating_sub(7), declared.end, FIBER_TOP_SLACK),
            false => (if bounds.holds(sp) { bounds.top } else { 0 }, bounds.top, THREAD_TOP_SLACK),
        };
        let direct_span = direct_end.saturating_sub(direct_low);
        Self { direct_low, direct_span, top, top_slack, thread_top: bounds.top, copied_page: None, page }
    }

    #[inline]
    fn is_direct(&self, address: u64) -> bool {
        address.wrapping_sub(self.direct_low) < self.direct_span
    }

    #[cold]
    fn read_checked(&mut self, address: u64) -> Option<u64> {
        let (page, offset) = (address & !(PAGE - 1), (address & (PAGE - 1)) as usize);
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
        // SAFETY: the address is in the live part of this thread's stack. The word can overhang `top`,
        // where the thread's descriptor or the program's arguments lie.
        self.is_direct(address).then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    fn read_code(&mut self, pc: u64) -> Option<u64> {
        if pc % PAGE > PAGE - 8 {
            // Whatever lies in the next page, a short instruction is still to be recognised.
            let mut bytes = [0; 8];
            let in_this_page = PAGE.wrapping_sub(pc % PAGE) as usize;
            checked_copy(pc, &mut bytes).or_else(|| checked_copy(pc, bytes.get_mut(..in_this_page)?))?;
            return Some(u64::from_le_bytes(bytes));
        }
        // SAFETY: the page is readable, which code need not be, and it stays mapped because this thread is running it.
        sys::is_readable(pc).then(|| unsafe { (pc as *const u64).read_unaligned() })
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
}

#[cfg(test)]
mod tests {
    use super::super::mapping::Mapping;
    use super::*;

    #[test]
    fn wild_addresses_read_as_nothing_by_either_method() {
        let mapping = Mapping::private(2 * PAGE as usize).unwrap();
        // SAFETY: the mapping is this test's own, and its first page is writable.
        unsafe {
            mapping.at(4088).cast::<u64>().write(42);
            mapping.guard(PAGE as usize);
        }
        let last_word = mapping.at(4088) as u64;
        for refused in [false, true] {
            COPY_REFUSED.store(refused, Relaxed);
            let mut page = MaybeUninit::uninit();
            let mut memory = StackMemory::of_this_thread(0, 0..0, &mut page);
            assert_eq!(memory.read(last_word), Some(42));
            for wild in [0, 1, last_word + 1, last_word + 8, 1 << 63, u64::MAX - 7, u64::MAX] {
                assert_eq!(memory.read(wild), None, "{wild:#x}");
            }
        }
    }

    #[test]
    fn probing_finds_a_threads_stack_and_stops_at_its_guard() {
        let on_thread = || {
            let local = [0_u8; 100_000];
            let sp = std::hint::black_box(&local).as_ptr() as u64;
            let mut bounds = StackBounds::of_this_thread(false, 0);
            assert!(bounds.holds(sp));
            assert!(!bounds.holds(bounds.top - (2 << 20)));
            assert!(bounds.holds(sp));
        };
        std::thread::Builder::new().stack_size(1 << 20).spawn(on_thread).unwrap().join().unwrap();
    }
}

//! Where a thread's stack is, and reading other memory without ever faulting.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::{abi, sys};
use crate::Errno;
use crate::block::Block;
use crate::context::{Context, signal_fence};
use crate::memory::{OwnStack, PAGE};

/// The kernel keeps at least this much address space free below the main stack.
const MAIN_STACK_GAP: u64 = 128 << 20;
/// A stack pointer further than this below a thread's top is taken to be on another stack.
const MAX_PROBED: u64 = 256 << 20;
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
        let top = abi::thread_pointer() as u64;
        let low = top.saturating_sub(size.saturating_sub(abi::ABOVE_THREAD_POINTER));
        let reach = if size == 0 { MAX_PROBED } else { size };
        Self { low, top, floor: top.saturating_sub(reach) }
    }

    /// Keeps them in the calling thread's block. A signal in the middle finds nothing, or bounds that are all true.
    pub fn remember(self) {
        let [low, top, floor] = &Block::current().os.stack;
        for (word, value) in [(top, 0), (low, self.low), (floor, self.floor), (top, self.top)] {
            word.store(value, Relaxed);
            signal_fence();
        }
    }

    #[inline]
    fn remembered() -> Self {
        let [low, top, floor] = Block::current().os.stack.each_ref();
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

/// The eight bytes at an instruction that this thread was about to run.
pub(crate) fn read_code(pc: u64) -> Option<u64> {
    if pc % PAGE > PAGE - 8 {
        return crate::memory::read_at_edge(pc);
    }
    // SAFETY: the page is readable, which code need not be, and it stays mapped because this thread is running it.
    sys::is_readable(pc).then(|| unsafe { (pc as *const u64).read_unaligned() })
}

/// The thread whose stack is walked. Here that is always the one that walks.
pub(crate) struct Walked;

impl Walked {
    #[inline]
    pub fn this_thread() -> Self {
        Self
    }

    #[inline]
    pub fn context(&self) -> &Context {
        crate::link::context()
    }

    /// Without `sp`, only the top is wanted.
    #[inline]
    pub fn stack(&self, sp: Option<u64>) -> OwnStack {
        let mut bounds = StackBounds::remembered();
        // A word can overhang the top, where the thread's descriptor or the program's arguments lie.
        OwnStack {
            words_end: if sp.is_some_and(|sp| bounds.holds(sp)) { bounds.top } else { 0 },
            top: bounds.top,
        }
    }
}

#[cfg(test)]
mod tests {
    use core::mem::MaybeUninit;

    use tickscope_unwind::Memory;

    use super::*;
    use crate::mapping::Mapping;
    use crate::memory::StackMemory;

    #[test]
    fn wild_addresses_read_as_nothing_by_either_method() {
        let mapping = Mapping::private(2 * abi::GUARD_BYTES).unwrap();
        // SAFETY: the mapping is this test's own, and its first page is writable.
        unsafe {
            mapping.at(abi::GUARD_BYTES - 8).cast::<u64>().write(42);
            mapping.guard(abi::GUARD_BYTES);
        }
        let last_word = mapping.at(abi::GUARD_BYTES - 8) as u64;
        for refused in [false, true] {
            COPY_REFUSED.store(refused, Relaxed);
            let mut page = MaybeUninit::uninit();
            let mut memory = StackMemory::new(&Walked, 0, &mut page);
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

//! Finding where a thread's stack is, without asking libc, which would take a lock.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::{abi, agent, stack_tops, sys};
use crate::address_space::{OwnStack, PAGE};
use crate::block::Block;
use crate::context::{Context, signal_fence};

/// The kernel keeps at least this much address space free below the main stack.
const MAIN_STACK_GAP: u64 = 128 << 20;
/// A stack pointer further than this below a thread's top is taken to be on another stack.
const MAX_PROBED: u64 = 256 << 20;

static MAIN_TOP: AtomicU64 = AtomicU64::new(0);
static MAIN_SIZE: AtomicU64 = AtomicU64::new(0);

pub(crate) fn learn_main_stack() {
    MAIN_TOP.store(stack_tops::learn(), Relaxed);
    MAIN_SIZE.store(sys::soft_limit(libc::RLIMIT_STACK).unwrap_or(0).min(MAIN_STACK_GAP), Relaxed);
}

/// What is known of a thread's own stack. All zeros means nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct StackBounds {
    /// A stack pointer in `low..top` is on this stack.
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
        let top = stack_tops::of_this_thread();
        let low = top.saturating_sub(size.saturating_sub(abi::ABOVE_THREAD_POINTER));
        let reach = if size == 0 { MAX_PROBED } else { size };
        Self { low, top, floor: top.saturating_sub(reach) }
    }

    /// Keeps the bounds in the calling thread's block. A signal in the middle finds nothing, or bounds that are all true.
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

    /// Whether `sp` is on this stack. Finding that out can tighten the bounds.
    #[inline]
    fn holds(&mut self, sp: u64) -> bool {
        if (self.floor..self.low).contains(&sp) {
            self.probe_from(sp);
            self.remember();
        }
        (self.low..=self.top).contains(&sp)
    }

    /// Checks each page from `sp` up to the known part. A guard page lies between any other stack and this one.
    #[cold]
    fn probe_from(&mut self, sp: u64) {
        let first = sp & !(PAGE - 1);
        match (first..self.low).step_by(PAGE as usize).find(|&page| !sys::is_readable(page)) {
            Some(hole) => self.floor = hole.saturating_add(PAGE),
            None => self.low = first,
        }
    }
}

/// The thread whose stack is walked. Here that is always the one that walks.
pub(crate) struct TargetThread;

impl TargetThread {
    /// A frame with no unwind table is the outermost if it is this near the top.
    pub const TOP_SLACK: u64 = stack_tops::SLACK;

    #[inline]
    pub fn this_thread() -> Self {
        Self
    }

    #[inline]
    pub fn context(&self) -> &Context {
        agent::context()
    }

    /// Whether the word at `address` could be read just now.
    #[inline]
    pub fn is_readable(address: u64) -> bool {
        sys::is_readable(address)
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
    use super::*;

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

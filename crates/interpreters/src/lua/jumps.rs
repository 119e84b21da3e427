//! Finding the native frames that hold a state's `lua_longjmp`s. It has one for each protected call or resume.
//!
//! Every frame of `luaV_execute` asks, and Lua nests 200 of them. So one sample follows a state's chain only once for
//! each kind of question, and finds a frame by bisection.

use core::cell::Cell;

use tickscope_reader::{Fields, NativeStack};

use super::calls::State;
use super::heap::Heap;

/// How far one state's chain has been followed.
#[derive(Clone, Copy, Default)]
struct Progress {
    state: u64,
    /// No jump before `jump` lies in a frame from this index on.
    from: usize,
    jump: u64,
    /// The last jump of the chain, or zero until it is asked for.
    outermost: u64,
}

pub struct Jumps<'a> {
    heap: Heap<'a>,
    native: NativeStack<'a>,
    /// False if the walk has passed to another stack at a lower address.
    is_ascending: bool,
    recent: [Cell<Progress>; 8],
    next: Cell<usize>,
}

impl<'a> Jumps<'a> {
    pub fn new(heap: Heap<'a>, native: NativeStack<'a>) -> Self {
        let is_ascending = native.0.is_sorted_by_key(|frame| frame.sp);
        Self { heap, native, is_ascending, recent: Default::default(), next: Cell::new(0) }
    }

    /// The frame from index `from` on that holds this jump.
    pub fn frame_of(&self, from: usize, jump: u64) -> Option<usize> {
        if !self.is_ascending {
            return self.native.holding(from, jump);
        }
        let caller = self.native.0.partition_point(|frame| frame.sp <= jump);
        NativeStack(self.native.0.get(..=caller)?).holding(caller.checked_sub(1)?.max(from), jump)
    }

    /// The frame of the state's first jump from index `from` on.
    pub fn nearest(&self, state: &State, from: usize) -> Option<usize> {
        let kept = self.progress(state)?;
        let progress = kept.get();
        let first = if progress.from <= from { progress.jump } else { state.error_jump };
        let found = self.chain(first).find_map(|jump| Some((jump, self.frame_of(from, jump)?)));
        kept.set(Progress { from, jump: found.map_or(0, |(jump, _)| jump), ..progress });
        Some(found?.1)
    }

    /// The frame of the state's outermost jump, if the native walk has reached it.
    pub fn outermost(&self, state: &State) -> Option<usize> {
        let kept = self.progress(state)?;
        if kept.get().outermost == 0 {
            kept.set(Progress { outermost: self.chain(state.error_jump).last()?, ..kept.get() });
        }
        self.frame_of(0, kept.get().outermost)
    }

    fn progress(&self, state: &State) -> Option<&Cell<Progress>> {
        if let Some(kept) = self.recent.iter().find(|kept| kept.get().state == state.address) {
            return Some(kept);
        }
        let oldest = self.recent.get(self.next.get())?;
        self.next.set(self.next.get().wrapping_add(1).checked_rem(self.recent.len())?);
        oldest.set(Progress { state: state.address, jump: state.error_jump, ..Progress::default() });
        Some(oldest)
    }

    /// The addresses of the jumps from `first` outwards.
    fn chain(&self, first: u64) -> impl Iterator<Item = u64> {
        // Lua allows 200 nested C calls.
        const MAX_JUMPS: usize = 256;
        let first = Some(first).filter(|&jump| jump != 0);
        core::iter::successors(first, |&jump| self.heap.thread.pointer_at(jump, 0)).take(MAX_JUMPS)
    }
}

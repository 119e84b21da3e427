//! Finding the state that a native frame of `luaV_execute` runs.
//!
//! Whoever calls `luaV_execute` needs the state afterwards. So it is in that caller's frame, or in a register that
//! `luaV_execute` has saved in its own. For each place of call, the same word always has it. Other words may hold a
//! state too: the coroutine's resumer, or one from long ago.
//!
//! The notes keep, for each place of call, which of the words have held a state every time. That soon leaves one or two.

use tickscope_reader::{Fields, NativeStack};

use super::calls::{Call, State};
use super::heap::Heap;
use super::jumps::Jumps;

/// Pairs of a place of call and a mask of words. Lua has five such places at most, unless they were inlined.
pub const SITE_WORDS: usize = 14;

/// How many of the mask's 64 words lie in the frame itself. The rest are its caller's.
const OWN_WORDS: u64 = 40;

/// The words around the top of a native frame.
struct Window {
    start: u64,
    /// Those that lie in the frame or in its caller.
    mask: u64,
}

impl Window {
    fn of(native: NativeStack<'_>, index: usize) -> Option<Self> {
        let own = native.extent(index)?;
        let callers_end = native.extent(index.checked_add(1)?).map_or(own.end, |extent| extent.end);
        let start = own.end.checked_sub(OWN_WORDS * 8)?;
        let mask_below = |address: u64| {
            let words = (address.saturating_sub(start) / 8).min(64) as u32;
            !u64::MAX.unbounded_shl(words)
        };
        Some(Self { start, mask: mask_below(callers_end) & !mask_below(own.start) })
    }

    /// Each of the words in `mask`, with its bit.
    fn words(&self, heap: Heap<'_>, mask: u64) -> impl Iterator<Item = (u64, u64)> {
        let mut left = mask & self.mask;
        core::iter::from_fn(move || {
            let bit = 1_u64.checked_shl(left.trailing_zeros())?;
            let word = heap.thread.u64_at(self.start, u64::from(left.trailing_zeros()).wrapping_mul(8))?;
            left &= !bit;
            Some((bit, word))
        })
    }
}

/// Whether the frame at `index` holds this value.
pub fn frame_holds(heap: Heap<'_>, native: NativeStack<'_>, index: usize, value: u64) -> bool {
    const OWN: u64 = (1 << OWN_WORDS) - 1;
    Window::of(native, index).is_some_and(|window| window.words(heap, OWN).any(|(_, word)| word == value))
}

/// The closure of the first Lua function from `call` outwards.
pub fn next_closure(heap: Heap<'_>, state: &State, mut call: u64) -> Option<u64> {
    const MAX_C_CALLS: usize = 4;
    for _ in 0..MAX_C_CALLS {
        if call == state.base_call {
            break;
        }
        let read = Call::read(heap, state, call)?;
        if read.proto.is_some() {
            return Some(read.closure);
        }
        call = read.caller;
    }
    None
}

/// The search for the owner of one frame.
pub struct Search<'a> {
    pub heap: Heap<'a>,
    pub native: NativeStack<'a>,
    pub jumps: &'a Jumps<'a>,
    pub index: usize,
    /// The frame may not have saved the state yet, so it proves nothing about any word.
    pub is_in_prologue: bool,
    /// The innermost call of a state that the frames on the leaf side of this one have not accounted for.
    pub next_call: &'a dyn Fn(&State) -> u64,
}

impl Search<'_> {
    pub fn owner(&self, sites: &mut [u64; SITE_WORDS]) -> Option<State> {
        let site = self.native.0.get(self.index.checked_add(1)?)?.pc;
        let (sites, _) = sites.as_chunks_mut::<2>();
        let place = sites.iter().position(|&[known, _]| known == site || known == 0);
        let [known_site, known_mask] = sites.get_mut(place.unwrap_or(site as usize % (SITE_WORDS / 2)))?;

        let window = Window::of(self.native, self.index)?;
        let mut found = None;
        if *known_site == site {
            found = self.best_among(&window, *known_mask);
        }
        let (state, mask) = found.or_else(|| self.best_among(&window, u64::MAX))?;
        if !self.is_in_prologue {
            (*known_site, *known_mask) = (site, mask);
        }
        Some(state)
    }

    /// The best of the states that these words hold, and which of the words hold any state.
    fn best_among(&self, window: &Window, mask: u64) -> Option<(State, u64)> {
        let mut best: Option<State> = None;
        let mut holding_states = 0;
        for (bit, word) in window.words(self.heap, mask) {
            if best.is_some_and(|best| best.address == word) {
                holding_states |= bit;
            } else if let Some(state) = State::read(self.heap, word) {
                holding_states |= bit;
                if self.is_running_here(&state) && best.is_none_or(|best| self.is_better(&state, &best)) {
                    best = Some(state);
                }
            }
        }
        Some((best?, holding_states))
    }

    /// A state that is suspended or finished has no `lua_longjmp`, and one that another thread runs has it on that
    /// thread's stack.
    fn is_running_here(&self, state: &State) -> bool {
        if state.error_jump == 0 {
            // It may be in a bare `lua_call`.
            return state.is_ok;
        }
        let is_beyond_the_walk = self.native.0.last().is_some_and(|last| state.error_jump > last.sp);
        self.jumps.frame_of(0, state.error_jump).is_some() || is_beyond_the_walk && state.is_ok
    }

    /// The state that was resumed or protected last is the owner, unless it has since used `lua_call` on another.
    fn is_better(&self, state: &State, other: &State) -> bool {
        // `luaD_rawrunprotected` calls `f_call`, `luaD_callnoyield` and `luaD_call`. A C function would add two more.
        const MAX_DIRECT_DISTANCE: usize = 4;
        let distances = (self.distance_to_protection(state), self.distance_to_protection(other));
        if distances.0.min(distances.1) > MAX_DIRECT_DISTANCE {
            let is_held = self.holds_closure_of(state);
            if is_held != self.holds_closure_of(other) {
                return is_held;
            }
        }
        distances.0 < distances.1
    }

    /// How many frames on the root side the state's nearest `lua_longjmp` is.
    fn distance_to_protection(&self, state: &State) -> usize {
        let frame = self.jumps.nearest(state, self.index);
        frame.map_or(usize::MAX, |frame| frame.saturating_sub(self.index))
    }

    /// Compilers keep the running closure in the frame, since it is seldom needed.
    fn holds_closure_of(&self, state: &State) -> bool {
        let closure = next_closure(self.heap, state, (self.next_call)(state));
        closure.is_some_and(|closure| frame_holds(self.heap, self.native, self.index, closure))
    }
}

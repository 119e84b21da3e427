//! What a thread is doing, in the runtime's terms.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::context::signal_fence;
use tickscope_probe::link;
use tickscope_wire::event::Tags;

use super::{OnThisThread, registry};

/// A tag that each of a thread's samples carries. Setting one is a single store, and a signal handler may do it
/// once any state has been set outside one.
///
/// ```
/// use tickscope::State;
///
/// const MOVING_OBJECTS: State = State::COLLECTING_GARBAGE.unsafe_to_walk();
/// let _state = MOVING_OBJECTS.enter();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct State(u32);

/// Goes back to the state before when dropped.
#[derive(Debug)]
#[must_use = "the state ends when the guard is dropped"]
pub struct StateGuard(State, OnThisThread);

impl State {
    /// That of a thread for which none has been set.
    pub const NONE: Self = Self(0);
    /// Running guest code.
    pub const RUNNING: Self = Self(1);
    /// Parsing or generating code.
    pub const COMPILING: Self = Self(2);
    /// In the garbage collector.
    pub const COLLECTING_GARBAGE: Self = Self(3);
    /// Waiting for work.
    pub const IDLE: Self = Self(4);

    /// A state of the runtime's own, which lasts for good. The same name gives the same state.
    pub fn new(name: &str) -> Self {
        let built_in = (1..).zip(Tags::BUILT_IN_STATES).find(|&(_, built_in)| built_in == name);
        Self(built_in.map_or_else(|| registry::intern(vec![name.into()], 0), |(id, _)| id))
    }

    /// The same state, in which guest frames cannot be trusted. Its samples keep their time, their tags and their
    /// native frames up to the first generated one. No shadow stack, walker or simulator is read.
    #[must_use]
    pub const fn unsafe_to_walk(self) -> Self {
        Self(self.0 | Tags::UNSAFE_TO_WALK)
    }

    /// This thread's.
    #[inline]
    pub fn current() -> Self {
        Self(link::context().state.load(Relaxed))
    }

    /// Makes it this thread's, and returns the one before.
    #[inline]
    pub fn set(self) -> Self {
        let state = &link::context().state;
        let before = state.load(Relaxed);
        signal_fence();
        state.store(self.0, Relaxed);
        signal_fence();
        Self(before)
    }

    /// Makes it this thread's until the guard is dropped.
    #[inline]
    pub fn enter(self) -> StateGuard {
        StateGuard(self.set(), PhantomData)
    }

    /// Undoes [`as_raw`](Self::as_raw). Any other number gives a state with no name.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// As a number, which is the C API's.
    pub const fn as_raw(self) -> u32 {
        self.0
    }
}

impl Drop for StateGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.set();
    }
}

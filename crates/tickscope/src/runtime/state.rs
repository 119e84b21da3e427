//! A [`State`] tags samples with what their thread is doing, in the runtime's terms.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::context::signal_fence;
use tickscope_probe::link;
use tickscope_wire::event::Tags;

use super::thread_context::OnThisThread;
use crate::registry;

/// A tag for what a thread is doing, which each of its samples carries. Setting a state is a single store. A signal
/// handler may set one once any state has been set outside a handler.
///
/// ```
/// use tickscope::State;
///
/// const MOVING_OBJECTS: State = State::COLLECTING_GARBAGE.unsafe_to_walk();
/// let _state = MOVING_OBJECTS.enter();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct State(u32);

/// Restores the thread's earlier state when dropped.
#[derive(Debug)]
#[must_use = "the state ends when the guard is dropped"]
pub struct StateGuard(State, OnThisThread);

impl State {
    /// The state of a thread that has not set one.
    pub const NONE: Self = Self(0);
    /// The thread is running guest code.
    pub const RUNNING: Self = Self(1);
    /// The thread is parsing or generating code.
    pub const COMPILING: Self = Self(2);
    /// The thread is in the garbage collector.
    pub const COLLECTING_GARBAGE: Self = Self(3);
    /// The thread is waiting for work.
    pub const IDLE: Self = Self(4);

    /// Makes a state of the runtime's own, which is never freed. The same name gives the same state.
    pub fn new(name: &str) -> Self {
        match Tags::BUILT_IN_STATES.iter().position(|&built_in| built_in == name) {
            Some(index) => Self(index as u32 + 1),
            None => Self(registry::intern(vec![name.into()], 0)),
        }
    }

    /// Returns this state, marked as one in which guest frames cannot be trusted. Its samples keep their time, their
    /// tags and their native frames up to the first generated one. No shadow stack, walker or simulator is read.
    #[must_use]
    pub const fn unsafe_to_walk(self) -> Self {
        Self(self.0 | Tags::UNSAFE_TO_WALK)
    }

    /// Returns the calling thread's state.
    #[inline]
    pub fn current() -> Self {
        Self(link::context().state.load(Relaxed))
    }

    /// Sets the calling thread's state, and returns its earlier state.
    #[inline]
    pub fn set(self) -> Self {
        let state = &link::context().state;
        let before = state.load(Relaxed);
        signal_fence();
        state.store(self.0, Relaxed);
        signal_fence();
        Self(before)
    }

    /// Sets the calling thread's state until the guard is dropped.
    #[inline]
    pub fn enter(self) -> StateGuard {
        StateGuard(self.set(), PhantomData)
    }

    /// Converts a number from [`as_raw`](Self::as_raw) back to a state. Any other number gives a state with no name.
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }

    /// Returns the state as a number. The C API uses the same number.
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

//! The runtime's record of a thread, which it calls an `m`, and the two stacks that the thread moves between.

use tickscope_reader::{Fields, Target, Thread};

use super::detect::GoLayout;

// The fields of a `g` that are the same in every version.
const STACK_LOW: u64 = 0;
pub(super) const STACK_HIGH: u64 = 8;
const MACHINE: u64 = 48;
pub(super) const SAVED_SP: u64 = 56;
pub(super) const SAVED_PC: u64 = 64;

const MAX_NESTED_CALLBACKS: usize = 128;

pub(super) struct Machine<'a> {
    thread: &'a dyn Thread,
    address: u64,
    layout: GoLayout,
}

impl<'a> Machine<'a> {
    /// A thread has none before the runtime has set it up, or if C made it and it is not in a callback.
    pub fn of(target: &Target<'a>) -> Option<Self> {
        let (thread, layout) = (target.thread, target.layout::<GoLayout>());
        let offset = if layout.g_offset_slot == 0 {
            layout.g_offset
        } else {
            thread.read_u64(layout.g_offset_slot)?
        };
        // This is the goroutine, the system stack or the signal stack, and all three lead to the same `m`.
        let g = thread.pointer_at(thread.thread_pointer().wrapping_add(offset), 0)?;
        Some(Self { thread, address: thread.pointer_at(g, MACHINE)?, layout })
    }

    /// The stack pointer with which a switch to the system stack begins.
    pub fn system_sp(&self) -> Option<u64> {
        self.thread.u64_at(self.thread.pointer_at(self.address, 0)?, SAVED_SP)
    }

    /// That stack pointer, and what it was before each of the callbacks from C that are under way. A callback moves it to
    /// its own frame, where it keeps the last.
    pub fn arrivals(&self) -> impl Iterator<Item = u64> {
        let outer = |&sp: &u64| self.thread.pointer_at(sp, 0).filter(|&outer| outer > sp);
        core::iter::successors(self.system_sp(), outer).take(MAX_NESTED_CALLBACKS)
    }

    /// The `g` of the goroutine that the thread is running, or is working for on its system stack.
    pub fn goroutine(&self) -> Option<u64> {
        let g = self.thread.pointer_at(self.address, self.layout.current_goroutine)?;
        (self.thread.u64_at(g, MACHINE)? == self.address).then_some(g)
    }

    /// The `sp` and `pc` at which the goroutine left its stack. When its stack is copied, this `sp` moves only once the copy
    /// is complete, and before the old stack is freed.
    pub fn saved_registers(&self) -> Option<(u64, u64)> {
        let g = self.goroutine()?;
        Some((self.thread.pointer_at(g, SAVED_SP)?, self.thread.u64_at(g, SAVED_PC)?))
    }

    pub fn is_on_goroutine_stack(&self, sp: u64) -> bool {
        let stack = |g| Some(self.thread.u64_at(g, STACK_LOW)?..self.thread.u64_at(g, STACK_HIGH)?);
        self.goroutine().and_then(stack).is_some_and(|stack| stack.contains(&sp))
    }
}

//! A runtime can declare stacks other than the thread's own: a fiber's, and a simulated processor's.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::{context, link};

use super::thread_context::point_at;

/// Declares the stack that this thread is about to switch to, or with `None` that it is going back to its own.
/// Returns the stack that was declared before.
///
/// Samples on a stack that is not declared are safe too, but cost a system call for each page of it, and cannot
/// tell where it ends.
///
/// # Safety
///
/// Whenever the stack pointer is in `bounds`, everything from there to its end is readable, until this is called again.
#[inline]
pub unsafe fn set_stack(bounds: Option<Range<usize>>) -> Option<Range<usize>> {
    let context = link::context();
    let before = context.stack();
    // SAFETY: the caller promises that the live part of this stack is readable.
    unsafe { context.set_stack(bounds.map_or(0..0, |bounds| bounds.start as u64..bounds.end as u64)) };
    (!before.is_empty()).then_some(before.start as usize..before.end as usize)
}

/// The registers of a simulated processor, which samples use in place of the host's.
///
/// Its words are 64 bits, and its frame pointer points at the caller's, with the return address after that.
/// A zero in either ends the stack. Register its code as [`Code`](crate::Code), at the simulated addresses.
#[derive(Debug)]
pub struct Simulator(context::Simulator);

impl Simulator {
    /// Makes a simulator. `stack` is in simulated addresses, and `memory` is the host's address of the start of that
    /// stack. Samples read only there, and only through the kernel, so a wrong address does no harm.
    pub fn new(stack: Range<u64>, memory: *const u8) -> Self {
        Self(context::Simulator {
            size: size_of::<context::Simulator>(),
            stack_start: stack.start,
            stack_end: stack.end,
            host_address: memory as u64,
            ..Default::default()
        })
    }

    /// Sets the program counter, stack pointer and frame pointer. Call this for each instruction, or at least at each
    /// call and return.
    #[inline]
    pub fn set(&self, pc: u64, sp: u64, fp: u64) {
        self.0.pc.store(pc, Relaxed);
        self.0.sp.store(sp, Relaxed);
        self.0.fp.store(fp, Relaxed);
    }

    /// Sets the link register, if the processor has one. It holds the return address in code that is
    /// [frameless](crate::CodeBuilder::frameless). While it is zero, the return address is taken from the top of the
    /// stack.
    #[inline]
    pub fn set_link(&self, return_address: u64) {
        self.0.link.store(return_address, Relaxed);
    }

    /// Runs `simulate` with this thread's samples taken from these registers. `simulate` must end on the thread that it
    /// began on.
    pub fn run<T>(&self, simulate: impl FnOnce() -> T) -> T {
        let _installed = point_at(&link::context().simulator, &self.0);
        simulate()
    }
}

//! Walking the calling thread's stack, for the handler and for samples on demand.

use core::mem::MaybeUninit;

use tickscope_unwind::{Registers, Trail, Unwinder, Walk, walk_simulated};
use tickscope_wire::event::{Tags, WalkEnd};

use super::memory::{PageBuffer, StackMemory};
use super::modules::{Finder, RULES};
use super::{arch, link, sys};
use crate::guest::ThisThread;

/// A sample on demand, apart from its frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct Captured {
    pub depth: usize,
    pub end: WalkEnd,
    pub tags: Tags,
    pub time_ns: u64,
}

/// # Safety
///
/// The registers are those of a frame of the calling thread that is still live.
#[inline]
pub(crate) unsafe fn walk(
    registers: &Registers,
    skip: usize,
    modules: &mut Finder<'_>,
    page: &mut MaybeUninit<PageBuffer>,
    trail: Option<&mut Trail>,
    frames: &mut [u64],
) -> Walk {
    let context = link::context();
    let sp = registers.get(tickscope_unwind::arch::SP).unwrap_or(0);
    let memory = &mut StackMemory::of_this_thread(sp, context.stack(), page);
    // SAFETY: the context is this thread's, and nothing else runs on the thread until the walk is over.
    let guest = &mut unsafe { ThisThread::new(context) };
    match guest.simulated_cpu() {
        Some(cpu) => walk_simulated(&cpu, memory, guest, frames),
        None => Unwinder { memory, modules, guest, cache: &RULES, trail }.walk(registers, skip, frames),
    }
}

/// # Safety
///
/// That of [`walk`].
#[inline(never)]
pub(crate) unsafe fn on_demand(registers: &Registers, skip: usize, frames: &mut [u64]) -> Captured {
    let (time_ns, tags) = (sys::now_ns(), link::context().tags());
    let mut modules = Finder::silent();
    // SAFETY: passed on to the caller.
    let walked = unsafe { walk(registers, skip, &mut modules, &mut MaybeUninit::uninit(), None, frames) };
    modules.finish();
    Captured { depth: walked.depth, end: walked.end, tags, time_ns }
}

/// Samples the calling thread from the function that this is inlined into, less `skip` machine frames.
/// [`super::prepare`] must have been called. A signal handler may call it.
#[inline(always)]
pub fn sample_here(skip: usize, frames: &mut [u64]) -> Captured {
    let registers = Registers::all(arch::register_values_here());
    // SAFETY: they are of this very frame, which the borrow keeps alive.
    unsafe { on_demand(&registers, skip, frames) }
}

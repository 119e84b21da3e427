//! Walking a thread's stack, for sessions and for samples on demand.

use core::mem::MaybeUninit;

use tickscope_unwind::{Registers, Trail, Unwinder, Walk, walk_simulated};
use tickscope_wire::event::{Tags, WalkEnd};

use crate::guest::Interpreter;
use crate::memory::{PAGE, StackMemory};
use crate::os::modules::{Finder, RULES};
use crate::os::{Walked, sys};
use crate::{Errno, arch};

/// By DWARF number.
pub(crate) type RegisterValues = [u64; tickscope_unwind::arch::REGISTER_COUNT];

/// Where a walk begins.
pub(crate) struct Origin<'a> {
    pub thread: &'a Walked,
    pub registers: &'a Registers,
    /// So many machine frames are left out.
    pub skip: usize,
}

/// Why another thread could not be sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestError {
    ThreadGone,
    SignalBlocked,
    TimedOut,
    Refused(Errno),
}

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
/// The registers are those of a live frame of the thread, which is the caller or is suspended.
#[inline]
pub(crate) unsafe fn walk(
    &Origin { thread, registers, skip }: &Origin<'_>,
    modules: &mut Finder<'_>,
    copy_buffer: &mut [MaybeUninit<u8>],
    trail: Option<&mut Trail>,
    frames: &mut [u64],
) -> Walk {
    let sp = registers.get(tickscope_unwind::arch::SP).unwrap_or(0);
    #[cfg(target_os = "linux")]
    modules.interrupted_at(registers.get(tickscope_unwind::arch::PC).unwrap_or(0));
    let memory = &mut StackMemory::new(thread, sp, copy_buffer);
    // SAFETY: nothing else runs on the thread until the walk is over.
    let guest = &mut unsafe { Interpreter::new(thread.context()) };
    match guest.simulated_cpu() {
        Some(cpu) => walk_simulated(&cpu, memory, guest, frames),
        None => Unwinder { memory, modules, guest, cache: &RULES, trail }.walk(registers, skip, frames),
    }
}

/// # Safety
///
/// That of [`walk`].
#[inline(never)]
pub(crate) unsafe fn on_demand(origin: &Origin<'_>, frames: &mut [u64]) -> Captured {
    let (time_ns, tags) = (sys::now_ns(), origin.thread.context().tags());
    let mut modules = Finder::silent();
    let mut copy_buffer = [MaybeUninit::uninit(); PAGE as usize];
    // SAFETY: passed on to the caller.
    let walked = unsafe { walk(origin, &mut modules, &mut copy_buffer, None, frames) };
    modules.finish();
    Captured { depth: walked.depth, end: walked.end, tags, time_ns }
}

/// Samples the calling thread from the function that this is inlined into, less `skip` machine frames.
/// The probe must have been prepared. A signal handler may call it.
#[inline(always)]
pub fn sample_here(skip: usize, frames: &mut [u64]) -> Captured {
    let registers = Registers::all(arch::register_values_here());
    // SAFETY: they are of this very frame, which the borrow keeps alive.
    unsafe { on_demand(&Origin { thread: &Walked::this_thread(), registers: &registers, skip }, frames) }
}

//! Walking a thread's stack, for sessions and for samples on demand.

use core::mem::MaybeUninit;

use tickscope_unwind::{Follower, Host, Processor, Registers, Trail, Unwinder, Walk, walk_simulated};
use tickscope_wire::event::{Tags, WalkEnd};

use crate::address_space::PAGE;
use crate::announce::ModuleAnnouncer;
use crate::arch;
use crate::errno::Errno;
use crate::guest::Interpreter;
use crate::memory::StackMemory;
use crate::os::modules::{ModuleFinder, RULES};
use crate::os::stack::TargetThread;
use crate::os::sys;

/// Where a walk begins.
pub(crate) struct WalkStart<'a> {
    pub thread: &'a TargetThread,
    pub registers: &'a Registers,
    /// How many of the innermost machine frames are left out.
    pub skip: usize,
}

impl WalkStart<'_> {
    #[inline]
    pub fn pc(&self) -> u64 {
        self.registers.get(Host::PC).unwrap_or(0)
    }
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

/// Fills `frames` with the thread's native and guest frames, innermost first.
///
/// # Safety
///
/// The registers are those of a live frame of the thread, which is the caller or is suspended.
#[inline]
pub(crate) unsafe fn walk(
    &WalkStart { thread, registers, skip }: &WalkStart<'_>,
    modules: &mut ModuleFinder<'_>,
    copy_buffer: &mut [MaybeUninit<u8>],
    trail: Option<&mut Trail>,
    follower: Option<&mut dyn Follower>,
    frames: &mut [u64],
) -> Walk {
    let sp = registers.get(Host::SP).unwrap_or(0);
    let memory = &mut StackMemory::new(thread, sp, copy_buffer);
    // SAFETY: nothing else runs on the thread until the walk is over.
    let guest = &mut unsafe { Interpreter::new(thread.context(), follower) };
    match guest.simulated_cpu() {
        Some(cpu) => walk_simulated(&cpu, memory, guest, frames),
        None => Unwinder { memory, modules, guest, cache: &RULES, trail }.walk(registers, skip, frames),
    }
}

/// Takes a sample that goes to the caller, and not to a sink.
///
/// # Safety
///
/// As for [`walk`].
#[inline(never)]
pub(crate) unsafe fn on_demand(walk_start: &WalkStart<'_>, frames: &mut [u64]) -> Captured {
    let (time_ns, tags) = (sys::now_ns(), walk_start.thread.context().tags());
    let mut modules = ModuleFinder::new(ModuleAnnouncer::default(), walk_start.pc());
    let mut copy_buffer = [MaybeUninit::uninit(); PAGE as usize];
    // SAFETY: passed on to the caller.
    let walked = unsafe { walk(walk_start, &mut modules, &mut copy_buffer, None, None, frames) };
    Captured { depth: walked.depth, end: walked.end, tags, time_ns }
}

/// Samples the calling thread from the function that this is inlined into, less `skip` machine frames.
/// The probe must have been prepared. A signal handler may call it.
#[inline(always)]
pub fn sample_here(skip: usize, frames: &mut [u64]) -> Captured {
    let registers = Registers::all(arch::register_values_here());
    // SAFETY: the registers are of this very frame, which the borrow keeps alive.
    unsafe {
        on_demand(&WalkStart { thread: &TargetThread::this_thread(), registers: &registers, skip }, frames)
    }
}

//! Perf events that copy a thread's registers and stack at each period, and report its mappings, forks, exits and switches.
//!
//! They send no signal, so the thread cannot notice them. Only an event that is tied to one processor can be inherited,
//! so a thread gets one for each, and all the events of a processor share a ring.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use tickscope_probe::{Errno, sys};

use super::access::setting;
use super::events::PerfEvent;
use super::records::{self, PerfRecord};
use super::registers::PERF_MASK;
use super::ring::PerfRing;
use crate::linux::descriptor::check;
use crate::linux::perf::{Attributes, EXCLUDE_HYPERVISOR, EXCLUDE_KERNEL, TASK_CLOCK, TYPE_SOFTWARE};

/// The software event that never counts.
const DUMMY: u64 = 9;

// Flags.
const DISABLED: u64 = 1;
const INHERIT: u64 = 1 << 1;
const MMAP: u64 = 1 << 8;
const COMM: u64 = 1 << 9;
const FREQUENCY: u64 = 1 << 10;
const ENABLE_ON_EXEC: u64 = 1 << 12;
const TASK: u64 = 1 << 13;
const WATERMARK: u64 = 1 << 14;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const EXCLUDE_KERNEL_CHAIN: u64 = 1 << 21;
const EXCLUDE_USER_CHAIN: u64 = 1 << 22;
const MMAP2: u64 = 1 << 23;
const COMM_EXEC: u64 = 1 << 24;
const USE_CLOCK_ID: u64 = 1 << 25;
const CONTEXT_SWITCH: u64 = 1 << 26;

// The fields of a sample.
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const CALL_CHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const PERIOD: u64 = 1 << 8;
const USER_REGISTERS: u64 = 1 << 12;
const USER_STACK: u64 = 1 << 13;

const ENABLE: libc::Ioctl = 0x2400;
const SET_OUTPUT: libc::Ioctl = 0x2405;

/// The kernel copies only as much as the stack has, but takes this much room in the ring.
const STACK_BYTES: u32 = 32 << 10;
const MAX_RING_BYTES: usize = 4 << 20;
const MIN_RING_BYTES: usize = 128 << 10;
/// Any user may lock 512 KiB for each processor, and by default this much more.
const SPARE_LOCKED_BYTES: usize = 8 << 20;

/// What makes the kernel take a sample.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// Nothing: only the other records are wanted.
    Never,
    /// So many nanoseconds of CPU time.
    Time(u64),
    /// So many of an event.
    Count(PerfEvent, u64),
    /// As many of an event as give about so many samples a second. The kernel adjusts that as it goes.
    Rate(PerfEvent, u64),
}

pub struct SamplingEvents {
    /// Each with its processor.
    rings: Vec<(usize, PerfRing)>,
    events: Vec<OwnedFd>,
    trigger: Trigger,
    /// Whether a thread is sampled only from its next `exec` on.
    waits_for_exec: bool,
    /// Whether samples are also taken while a thread is in the kernel.
    pub sees_kernel: bool,
}

fn as_io(Errno(number): Errno) -> io::Error {
    io::Error::from_raw_os_error(number)
}

fn attributes(config: u64, flags: u64) -> Attributes {
    Attributes {
        kind: TYPE_SOFTWARE,
        config,
        flags: flags | EXCLUDE_HYPERVISOR | USE_CLOCK_ID,
        clock: libc::CLOCK_MONOTONIC,
        ..Attributes::default()
    }
}

/// The kernel refuses a higher one, and lowers it when samples take long.
fn max_rate() -> u64 {
    setting("perf_event_max_sample_rate").map_or(u64::MAX, i64::unsigned_abs)
}

/// The kernel leaves out the samples of a clock that come faster, without adding their time to the others'.
pub fn shortest_period_ns() -> u64 {
    // Its allowance is for each kernel tick, and is used up by the last sample that fits.
    let per_tick = (max_rate().saturating_mul(sys::kernel_tick_ns()) / 1_000_000_000).saturating_sub(1);
    sys::kernel_tick_ns() / per_tick.max(1)
}

/// A ring for each processor that is online. They belong to events on the calling thread, and so outlast any other.
fn open_rings(processors: usize, bytes: usize) -> io::Result<Vec<(usize, PerfRing)>> {
    let owner = Attributes { wakeup: bytes as u32 / 8, ..attributes(DUMMY, EXCLUDE_KERNEL | WATERMARK) };
    let mut rings = Vec::new();
    for cpu in 0..processors {
        match owner.open(0, Some(cpu)) {
            Err(Errno(libc::ENODEV)) => {}
            opened => rings.push((cpu, PerfRing::map(opened.map_err(as_io)?, bytes)?)),
        }
    }
    Ok(rings)
}

impl SamplingEvents {
    pub fn new(trigger: Trigger, waits_for_exec: bool) -> io::Result<Self> {
        // SAFETY: it takes no pointer.
        let processors = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize;
        let mut bytes = (1 << (SPARE_LOCKED_BYTES / processors).ilog2()).clamp(512 << 10, MAX_RING_BYTES);
        let mut rings = open_rings(processors, bytes);
        while rings.is_err() && bytes > MIN_RING_BYTES {
            bytes /= 2;
            rings = open_rings(processors, bytes);
        }
        let sees_kernel = attributes(DUMMY, 0).open(0, None).is_ok();
        Ok(Self { rings: rings?, events: Vec::new(), trigger, waits_for_exec, sees_kernel })
    }

    /// Samples a thread from now on, with the threads and processes that it starts.
    pub fn attach(&mut self, tid: u32) -> io::Result<()> {
        let flags =
            DISABLED | INHERIT | MMAP | MMAP2 | COMM | COMM_EXEC | TASK | CONTEXT_SWITCH | SAMPLE_ID_ALL;
        // We walk the user's stack ourselves, so the chain has only the kernel's.
        let flags = flags | EXCLUDE_USER_CHAIN | if self.waits_for_exec { ENABLE_ON_EXEC } else { 0 };
        // Newer kernels refuse an ordinary user that chain, even for an event that leaves the kernel out.
        let flags = if self.sees_kernel { flags } else { flags | EXCLUDE_KERNEL | EXCLUDE_KERNEL_CHAIN };
        let common = Attributes {
            sample_type: TID | TIME | ID | CALL_CHAIN | USER_REGISTERS | USER_STACK,
            user_registers: PERF_MASK,
            user_stack_bytes: STACK_BYTES,
            ..attributes(TASK_CLOCK, flags)
        };
        let sampling = match self.trigger {
            Trigger::Never => Attributes { config: DUMMY, ..common },
            Trigger::Time(sample_period) => Attributes { sample_period, ..common },
            // With `PERIOD`, the kernel would sample a software event every time, whatever its period.
            Trigger::Count(event, sample_period) => event.apply_to(Attributes { sample_period, ..common }),
            Trigger::Rate(event, hertz) => event.apply_to(Attributes {
                sample_period: hertz.min(max_rate()),
                sample_type: common.sample_type | PERIOD,
                flags: common.flags | FREQUENCY,
                ..common
            }),
        };
        for (cpu, ring) in &self.rings {
            let event = sampling.open(tid, Some(*cpu)).map_err(as_io)?;
            // SAFETY: both descriptors are ours, and neither request takes a pointer.
            unsafe {
                check(libc::ioctl(event.as_raw_fd(), SET_OUTPUT, ring.owner.as_raw_fd()))?;
                if !self.waits_for_exec {
                    check(libc::ioctl(event.as_raw_fd(), ENABLE, 0))?;
                }
            }
            self.events.push(event);
        }
        Ok(())
    }

    /// Closes the events whose threads have ended, with all those that inherited them.
    pub fn close_ended(&mut self) {
        let mut polled = Vec::from_iter(self.events.iter().map(|event| libc::pollfd {
            fd: event.as_raw_fd(),
            events: 0,
            revents: 0,
        }));
        // SAFETY: the list is given with its length.
        unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as _, 0) };
        let mut answers = polled.iter();
        self.events.retain(|_| answers.next().is_none_or(|answer| answer.revents & libc::POLLHUP == 0));
    }

    /// One of these can be read when its ring is an eighth full.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.rings.iter().map(|(_, ring)| ring.owner.as_raw_fd())
    }

    /// Hands over the records up to a time, in order of time: a sample needs the mapping that another processor reported.
    pub fn drain(&mut self, until_ns: u64, mut accept: impl FnMut(PerfRecord<'_>)) {
        let fixed_weight = match self.trigger {
            Trigger::Time(period) | Trigger::Count(_, period) => Some(period),
            Trigger::Never | Trigger::Rate(..) => None,
        };
        loop {
            let waiting = self.rings.iter().enumerate();
            let times =
                waiting.filter_map(|(index, (_, ring))| Some((records::time_of(ring.peek()?), index)));
            let Some((_, index)) = times.min().filter(|&(time_ns, _)| time_ns <= until_ns) else { return };
            let (cpu, ring) = &mut self.rings[index];
            if let Some(record) = ring.peek().and_then(|raw| records::decode(raw, *cpu, fixed_weight)) {
                accept(record);
            }
            ring.skip();
        }
    }
}

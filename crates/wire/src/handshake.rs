//! How a process finds the collector, and what it says to it.
//!
//! `record` puts an [`Invitation`] in the environment. Each process makes its own arena, and sends
//! it with a [`Hello`] to the socket named there. Nothing comes back, so no process ever waits.

use core::fmt;

use crate::obstacle::Obstacle;
use crate::settings::Settings;

/// Raised when anything in this crate changes its layout.
const PROTOCOL: u64 = 6;

/// What `record` tells each process. In the environment it is decimal numbers between colons, of which the first is
/// the version of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invitation {
    /// Names the socket. Any user can list socket names, so this is no secret.
    pub socket: u64,
    /// Proves that a process inherited the environment.
    pub token: u64,
    pub collector_pid: u32,
    /// Whether to switch on the options that make known runtimes name their code.
    pub runtime_options: bool,
    /// Whether to read the frames of unmodified interpreters.
    pub reads_interpreters: bool,
    /// Whether a coroutine's stack goes through the tasks that await it.
    pub reads_tasks: bool,
    /// Whether the sampler reads the threads that sleep.
    pub wall_clock: bool,
    /// False under a seccomp filter that punishes `process_vm_readv`.
    pub kernel_may_copy: bool,
    /// How many seccomp filters `record` has, if they are known not to punish `process_vm_writev`. Otherwise zero.
    pub filters_that_allow_gathering: u32,
    pub settings: Settings,
}

impl Invitation {
    pub const VARIABLE: &core::ffi::CStr = c"TICKSCOPE_AGENT";

    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = core::str::from_utf8(text).ok()?.split(':');
        let mut next = || fields.next()?.parse::<u64>().ok();
        if next()? != PROTOCOL {
            return None;
        }
        let socket = next()?;
        let token = next()?;
        let collector_pid = next()?.try_into().ok()?;
        let settings = Settings {
            period_ns: next()?,
            depth: next()?.try_into().ok()?,
            lanes: next()?.try_into().ok()?,
            signal: next()?.try_into().ok()?,
            perf_fd: next()?.try_into().ok()?,
            perf: next()? != 0,
            interrupter: next()? != 0,
            isolates_only: next()? != 0,
            samples_time: next()? != 0,
            heap_interval_grows: next()? != 0,
            heap_interval: next()?,
            heap_blocks: next()?.try_into().ok()?,
        };
        let runtime_options = next()? != 0;
        let reads_interpreters = next()? != 0;
        let reads_tasks = next()? != 0;
        let wall_clock = next()? != 0;
        let kernel_may_copy = next()? != 0;
        let filters_that_allow_gathering = next()?.try_into().ok()?;
        if !settings.is_valid() {
            return None;
        }
        Some(Self {
            socket,
            token,
            collector_pid,
            runtime_options,
            reads_interpreters,
            reads_tasks,
            wall_clock,
            kernel_may_copy,
            filters_that_allow_gathering,
            settings,
        })
    }

    /// The name of the collector's two sockets: one in the abstract namespace, and one in the file system.
    pub fn socket_name(&self) -> [u8; 26] {
        let mut name = *b"tickscope-0000000000000000";
        let mut rest = self.socket;
        for digit in name.iter_mut().rev().take(16) {
            *digit = char::from_digit(rest as u32 & 15, 16).unwrap_or('0') as u8;
            rest >>= 4;
        }
        name
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            socket,
            token,
            collector_pid,
            runtime_options,
            reads_interpreters,
            reads_tasks,
            wall_clock,
            kernel_may_copy,
            filters_that_allow_gathering,
            settings,
        } = self;
        let Settings { period_ns, depth, lanes, signal, perf_fd, heap_interval, heap_blocks, .. } = settings;
        write!(
            out,
            "{PROTOCOL}:{socket}:{token}:{collector_pid}:{period_ns}:{depth}:{lanes}:{signal}:{perf_fd}"
        )?;
        let switches = [
            settings.perf,
            settings.interrupter,
            settings.isolates_only,
            settings.samples_time,
            settings.heap_interval_grows,
        ];
        for switch in switches {
            write!(out, ":{}", u8::from(switch))?;
        }
        write!(out, ":{heap_interval}:{heap_blocks}")?;
        for switch in [runtime_options, reads_interpreters, reads_tasks, wall_clock, kernel_may_copy] {
            write!(out, ":{}", u8::from(*switch))?;
        }
        write!(out, ":{filters_that_allow_gathering}")
    }
}

/// A process's one message. It comes without an arena if the process could not make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub token: u64,
    pub time_ns: u64,
    /// The process's id in its own namespace.
    pub pid: u32,
    /// The process that it was forked from and whose generated code it has, or zero after an `exec`.
    pub forked_from: u32,
    /// The process's name, padded with zeros.
    pub name: [u8; 16],
    /// The signal that its samples are taken in.
    pub signal: i32,
    /// The distance from a thread's thread pointer to what a runtime says of that thread.
    pub context_offset: u64,
    /// Go starts programs without libc, and so without the agent's knowledge.
    pub has_go: bool,
    /// With an obstacle, the message only says that the program called `name` goes unsampled.
    pub obstacle: Option<Obstacle>,
}

impl Hello {
    pub const WORDS: usize = 8;

    pub fn to_words(&self) -> [u64; Self::WORDS] {
        let name = u128::from_le_bytes(self.name);
        [
            self.token,
            self.time_ns,
            u64::from(self.pid) | u64::from(self.forked_from) << 32,
            name as u64,
            (name >> 64) as u64,
            u64::from(self.signal as u32) | self.obstacle.map_or(u64::MAX, |obstacle| obstacle as u64) << 32,
            self.context_offset,
            self.has_go.into(),
        ]
    }

    pub fn from_words(
        [token, time_ns, pids, low, high, signal_and_obstacle, context_offset, has_go]: [u64; Self::WORDS],
    ) -> Self {
        Self {
            token,
            time_ns,
            pid: pids as u32,
            forked_from: (pids >> 32) as u32,
            name: (u128::from(high) << 64 | u128::from(low)).to_le_bytes(),
            signal: signal_and_obstacle as i32,
            context_offset,
            has_go: has_go != 0,
            obstacle: Obstacle::ALL.get((signal_and_obstacle >> 32) as usize).copied(),
        }
    }
}

//! Stopping a thread with ptrace, and the timer that makes it stop where that does no harm.
//!
//! When the tracer ends, however it does, the kernel lets all its tracees go on.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, OwnedFd};

use tickscope_unwind::Registers;

use super::registers::{self, PTRACE_WORDS};
use crate::linux::descriptor::check;
use crate::linux::perf::{open_event, set_receiver};

#[cfg(target_env = "gnu")]
type Request = libc::c_uint;
#[cfg(target_env = "musl")]
type Request = libc::c_int;

/// The values of `si_code` for a descriptor that has become ready.
const POLL_CODES: std::ops::RangeInclusive<i32> = 1..=6;
const EVENT_STOP: i32 = 128;
const SYSTEM_CALL_TRAP: i32 = libc::SIGTRAP | 0x80;
const SET_PERIOD: libc::Ioctl = 0x4008_2404;

/// A thread that the calling thread traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracee(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceEvent {
    /// It is about to get this signal.
    Signal(i32),
    /// Its process has been stopped, as by `SIGSTOP`.
    GroupStop,
    /// It has been interrupted, is new, or has come out of a group stop.
    Trap,
    /// It is entering or leaving a system call.
    SystemCall,
    /// It has started a thread, which is a tracee too.
    Clone,
    Exec,
    Ended,
}

/// A system call, as the registers of a stopped thread show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
    /// An error is a negative number. It is `-ENOSYS` until the call has been made.
    pub result: i64,
    /// The address after the call's instruction.
    pub pc: u64,
}

/// Sends a thread a signal after each period that it runs, if it is then in user mode. So the signal never meets a system
/// call.
pub struct StopTimer {
    event: OwnedFd,
    signal: i32,
    period_ns: u64,
}

/// Returns the tracee, and the code and the status of its event.
fn wait(kind: libc::idtype_t, id: u32, flags: i32) -> Option<(Tracee, i32, i32)> {
    // SAFETY: zeros are a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        libc::waitid(
            kind,
            id,
            &mut info,
            libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::__WALL | flags,
        );
        (info.si_pid() > 0).then(|| (Tracee(info.si_pid() as u32), info.si_code, info.si_status()))
    }
}

impl StopTimer {
    pub fn start(tid: u32, period_ns: u64, signal: i32) -> io::Result<Self> {
        let event = open_event(tid, period_ns).map_err(|errno| io::Error::from_raw_os_error(errno.0))?;
        set_receiver(&event, tid, signal)?;
        // SAFETY: the descriptor is ours.
        check(unsafe { libc::fcntl(event.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC) })?;
        Ok(Self { event, signal, period_ns })
    }

    pub fn set_period(&mut self, period_ns: u64) {
        if std::mem::replace(&mut self.period_ns, period_ns) != period_ns {
            // SAFETY: the descriptor is ours, and the request reads one word.
            unsafe { libc::ioctl(self.event.as_raw_fd(), SET_PERIOD, &raw const period_ns) };
        }
    }

    /// What tells its signals from the program's, also after it has been dropped.
    pub fn mark(&self) -> (i32, i32) {
        (self.signal, self.event.as_raw_fd())
    }
}

impl Tracee {
    /// The thread runs on.
    pub fn seize(tid: u32) -> io::Result<Self> {
        let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC;
        Self(tid).order(libc::PTRACE_SEIZE, options).map(|()| Self(tid))
    }

    /// The next thing that has happened to any of this process's tracees. It does not wait.
    ///
    /// A stop at a signal is left as it is, so that the signal is still delivered if we are killed. It shows again until the
    /// tracee is resumed.
    pub fn next_event() -> Option<(Self, TraceEvent)> {
        let (tracee, code, status) = wait(libc::P_ALL, 0, libc::WNOWAIT)?;
        let event = match (code == libc::CLD_TRAPPED, status >> 8, status & 0xff) {
            (false, ..) => TraceEvent::Ended,
            (true, 0, SYSTEM_CALL_TRAP) => TraceEvent::SystemCall,
            (true, 0, signal) => return Some((tracee, TraceEvent::Signal(signal))),
            (true, libc::PTRACE_EVENT_CLONE, _) => TraceEvent::Clone,
            (true, libc::PTRACE_EVENT_EXEC, _) => TraceEvent::Exec,
            (true, EVENT_STOP, signal) if signal != libc::SIGTRAP => TraceEvent::GroupStop,
            _ => TraceEvent::Trap,
        };
        tracee.acknowledge();
        Some((tracee, event))
    }

    /// Takes its present event. That reaps one that has ended, and has a signal thrown away if we are killed.
    pub fn acknowledge(self) {
        wait(libc::P_PID, self.0, 0);
    }

    /// The first signal that is pending for its whole process. It has to be stopped.
    pub fn pending_for_process(self) -> Option<i32> {
        // The arguments are an offset of 64 bits, the flags and a count.
        let (arguments, mut info) = ([0_u32, 0, 1, 1], [0_i32; 32]);
        // SAFETY: one `siginfo_t` is asked for, and the buffer is as large.
        unsafe {
            self.request(libc::PTRACE_PEEKSIGINFO, &raw const arguments as usize, info.as_mut_ptr() as usize)
        }
        .ok()?;
        (info[0] != 0).then_some(info[0])
    }

    /// # Safety
    ///
    /// `address` and `data` are what the request takes.
    unsafe fn request(self, request: Request, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: passed on to the caller.
        check(unsafe { libc::ptrace(request, self.0 as libc::pid_t, address, data) } as i32).map(drop)
    }

    /// For the requests that take only a number. On a stopped tracee they fail only if it has been killed.
    fn order(self, request: Request, number: i32) -> io::Result<()> {
        // SAFETY: the kernel writes nothing for these requests.
        unsafe { self.request(request, 0, number as usize) }
    }

    /// Lets a stopped tracee go on, with the signal if it is not zero.
    pub fn resume(self, signal: i32, stops_at_calls: bool) {
        _ = self.order(if stops_at_calls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT }, signal);
    }

    /// Like [`Self::resume`], and it is then a tracee no more.
    pub fn detach(self, signal: i32) {
        _ = self.order(libc::PTRACE_DETACH, signal);
    }

    /// Leaves a tracee in its group stop, which `SIGCONT` then ends as usual.
    pub fn stay_stopped(self) {
        _ = self.order(libc::PTRACE_LISTEN, 0);
    }

    /// Has it stop. A system call takes that for a signal, so some fail with `EINTR` and some return a short count.
    pub fn interrupt(self) {
        _ = self.order(libc::PTRACE_INTERRUPT, 0);
    }

    /// The [`StopTimer::mark`] that the signal at which it has stopped has, if a descriptor sent that.
    pub fn signal_mark(self) -> Option<(i32, i32)> {
        // A `siginfo_t` as 32-bit words: the signal, errno, the code, padding, the band, and the descriptor.
        let mut info = [0_i32; 32];
        // SAFETY: the buffer is as large as a `siginfo_t`.
        unsafe { self.request(libc::PTRACE_GETSIGINFO, 0, info.as_mut_ptr() as usize) }.ok()?;
        POLL_CODES.contains(&info[2]).then_some((info[0], info[6]))
    }

    /// Reads or writes a set of registers.
    fn transfer<const N: usize>(self, request: Request, set: i32, words: &mut [u64; N]) -> Option<()> {
        // SAFETY: zeros are a valid `iovec`, which then gives the buffer with its length.
        unsafe {
            let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), ..zeroed() };
            buffer.iov_len = size_of_val(words);
            self.request(request, set as usize, &raw mut buffer as usize).ok()?;
            // A 32-bit thread has fewer.
            (buffer.iov_len == size_of_val(words)).then_some(())
        }
    }

    fn general_registers(self) -> Option<[u64; PTRACE_WORDS]> {
        let mut words = [0; PTRACE_WORDS];
        self.transfer(libc::PTRACE_GETREGSET, libc::NT_PRSTATUS, &mut words).map(|()| words)
    }
}

#[cfg(target_arch = "x86_64")]
impl Tracee {
    pub const CAN_REPEAT_CALLS: bool = true;

    // Indexes into `user_regs_struct`.
    const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];
    const RAX: usize = 10;
    const RCX: usize = 11;
    const SYSTEM_CALL: usize = 15;
    const RIP: usize = 16;
    const FS_BASE: usize = 21;

    /// Its registers and its thread pointer.
    pub fn registers(self) -> Option<(Registers, u64)> {
        let words = self.general_registers()?;
        Some((registers::from_ptrace(&words), words[Self::FS_BASE]))
    }

    /// The call that it is entering or leaving.
    pub fn system_call(self) -> Option<SystemCall> {
        let words = self.general_registers()?;
        let call = SystemCall {
            number: words[Self::SYSTEM_CALL] as i64,
            arguments: Self::ARGUMENTS.map(|index| words[index]),
            result: words[Self::RAX] as i64,
            pc: words[Self::RIP],
        };
        // The instruction leaves its own end in `rcx`. A thread can stop after the kernel has set it back to make the call
        // again, and then has the call's number in place of a result.
        (call.number >= 0 && call.pc == words[Self::RCX]).then_some(call)
    }

    /// Has it leave the kernel as from this call.
    pub fn return_from(self, call: SystemCall) -> Option<()> {
        let mut words = self.general_registers()?;
        for (index, argument) in Self::ARGUMENTS.into_iter().zip(call.arguments) {
            words[index] = argument;
        }
        (words[Self::SYSTEM_CALL], words[Self::RAX], words[Self::RIP]) =
            (call.number as u64, call.result as u64, call.pc);
        self.transfer(libc::PTRACE_SETREGSET, libc::NT_PRSTATUS, &mut words)
    }

    /// Has a thread that is leaving a call make this one next.
    pub fn make(self, call: SystemCall) -> Option<()> {
        const INSTRUCTION_BYTES: u64 = 2;
        self.return_from(SystemCall {
            number: -1,
            result: call.number,
            pc: call.pc - INSTRUCTION_BYTES,
            ..call
        })
    }
}

/// The kernel overwrites a call's first argument with its result, so no call can be made again.
#[cfg(target_arch = "aarch64")]
impl Tracee {
    pub const CAN_REPEAT_CALLS: bool = false;

    /// Its registers and its thread pointer.
    pub fn registers(self) -> Option<(Registers, u64)> {
        const NT_ARM_TLS: i32 = 0x401;
        let mut thread_pointer = [0];
        self.transfer(libc::PTRACE_GETREGSET, NT_ARM_TLS, &mut thread_pointer)?;
        Some((registers::from_ptrace(&self.general_registers()?), thread_pointer[0]))
    }

    pub fn system_call(self) -> Option<SystemCall> {
        None
    }

    pub fn return_from(self, _: SystemCall) -> Option<()> {
        None
    }

    pub fn make(self, _: SystemCall) -> Option<()> {
        None
    }
}

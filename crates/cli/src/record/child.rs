//! Starting the program as it would have started without us, and standing in for it until it ends.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use tickscope_wire::Invitation;

use super::{agent, inherited};
use crate::failure::{Failure, reason};

/// Whoever sends us one of these means the program.
const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
const ASKING_TO_STOP: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

pub struct Signals {
    queue: File,
    mask_before: libc::sigset_t,
    on_child_before: libc::sighandler_t,
}

impl Signals {
    /// Call it before any thread is started.
    pub fn catch() -> io::Result<Self> {
        // SAFETY: zeros are an empty signal set, every pointer is to a local, and the descriptor is new.
        unsafe {
            let (mut caught, mut mask_before) = std::mem::zeroed();
            // With SIGXFSZ blocked, a write past the limit is an error like any other.
            PASSED_ON
                .into_iter()
                .chain([SIGCHLD, SIGXFSZ])
                .for_each(|signal| _ = libc::sigaddset(&mut caught, signal));
            libc::sigprocmask(libc::SIG_BLOCK, &caught, &mut mask_before);
            // If it is ignored, the kernel throws exit statuses away.
            let on_child_before = libc::signal(SIGCHLD, libc::SIG_DFL);
            match libc::signalfd(-1, &caught, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                ..0 => Err(io::Error::last_os_error()),
                queue => Ok(Self { queue: File::from_raw_fd(queue), mask_before, on_child_before }),
            }
        }
    }

    fn wait(&self, timeout: Duration) -> bool {
        let mut watched = libc::pollfd { fd: self.queue.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let timeout =
            libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: both pointers are to locals, and there is one entry.
        unsafe { libc::ppoll(&mut watched, 1, &timeout, std::ptr::null()) > 0 }
    }

    fn next(&self) -> Option<libc::signalfd_siginfo> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.queue).read_exact(&mut bytes).ok()?;
        // SAFETY: the structure is all integers.
        Some(unsafe { bytes.as_ptr().cast::<libc::signalfd_siginfo>().read_unaligned() })
    }
}

/// That of the program and of the descendants that it waited for.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub pid: u32,
    pub cpu_ns: u64,
    pub peak_resident_bytes: u64,
}

pub struct Child {
    pid: libc::pid_t,
    /// From `wait4`.
    ended: Option<(i32, libc::rusage)>,
}

impl Child {
    /// Call it before any thread is started.
    pub fn spawn(
        program: &Path,
        words: &[OsString],
        variables: &[(&str, OsString)],
        agent: &Path,
        invitation: &Invitation,
        signals: &Signals,
    ) -> Result<Self, Failure> {
        let earlier = std::env::var_os("LD_PRELOAD").unwrap_or_default().into_vec();
        let others = earlier
            .split(|byte| b": ".contains(byte))
            .filter(|path| !path.is_empty() && !agent::is_agent(path));
        let preload =
            [agent.as_os_str().as_bytes()].into_iter().chain(others).collect::<Vec<_>>().join(&b':');
        let mut command = Command::new(program);
        command.arg0(&words[0]).args(&words[1..]);
        let (mask, on_child) = (signals.mask_before, signals.on_child_before);
        // SAFETY: there is no other thread to read the environment, and the closure makes only calls that
        // are safe after a fork. `Command::env` would sort the variables, which the program could see.
        unsafe {
            variables.iter().for_each(|(name, value)| std::env::set_var(name, value));
            std::env::set_var("LD_PRELOAD", OsStr::from_bytes(&preload));
            std::env::set_var(OsStr::from_bytes(Invitation::VARIABLE.to_bytes()), invitation.to_string());
            command.pre_exec(move || {
                inherited::restore();
                libc::signal(SIGCHLD, on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
                Ok(())
            });
        }
        let child = command.spawn().map_err(|error| {
            let message =
                format!("cannot run {}: {}; check that it runs by itself", program.display(), reason(&error));
            Failure::new(message).with_status(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        })?;
        raise_descriptor_limit();
        Ok(Self { pid: child.id() as libc::pid_t, ended: None })
    }

    /// Waits for a signal or the timeout. Returns whether we were asked to stop.
    pub fn wait(&mut self, signals: &Signals, timeout: Duration) -> bool {
        let mut asked_to_stop = false;
        if !signals.wait(timeout) {
            return false;
        }
        while let Some(signal) = signals.next() {
            let number = signal.ssi_signo as i32;
            asked_to_stop |= ASKING_TO_STOP.contains(&number);
            if self.ended.is_some() {
                continue;
            }
            // SAFETY: the pointers are to locals, and until the child is reaped its id is nobody else's.
            unsafe {
                let (mut status, mut usage) = std::mem::zeroed();
                // The terminal signals the whole group, except that a hang-up goes to the session's leader alone.
                let from_terminal = signal.ssi_code == libc::SI_KERNEL && number != SIGALRM;
                let reached_program = match number {
                    SIGHUP if libc::getsid(0) == libc::getpid() => false,
                    _ => from_terminal && libc::getpgid(self.pid) == libc::getpgrp(),
                };
                let has_news =
                    libc::wait4(self.pid, &mut status, libc::WNOHANG | libc::WUNTRACED, &mut usage)
                        == self.pid;
                if has_news
                    && libc::WIFSTOPPED(status)
                    && (0..3).any(|stream| libc::tcgetpgrp(stream) == libc::getpgrp())
                {
                    // The shell takes the terminal back only when we stop too.
                    libc::raise(libc::SIGSTOP);
                }
                if has_news && !libc::WIFSTOPPED(status) {
                    self.ended = Some((status, usage));
                } else if PASSED_ON.contains(&number) && !reached_program && signal.ssi_pid != self.pid as u32
                {
                    libc::kill(self.pid, number);
                }
            }
        }
        self.reap_others();
        asked_to_stop
    }

    /// As a container's first process we inherit every orphan, and each would stay a zombie.
    fn reap_others(&self) {
        // SAFETY: zeros are a valid `siginfo_t`, the pointers are to a local or null, and `waitid` fills in the id.
        unsafe {
            loop {
                let mut ended = std::mem::zeroed::<libc::siginfo_t>();
                libc::waitid(libc::P_ALL, 0, &mut ended, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
                let pid = ended.si_pid();
                let is_other = pid > 0 && (pid != self.pid || self.ended.is_some());
                if !is_other || libc::waitpid(pid, std::ptr::null_mut(), libc::WNOHANG) != pid {
                    return;
                }
            }
        }
    }

    pub fn ending_signal(&self) -> Option<i32> {
        self.ended.filter(|&(status, _)| libc::WIFSIGNALED(status)).map(|(status, _)| libc::WTERMSIG(status))
    }

    /// As a shell would give it, once the program has ended.
    pub fn status(&self) -> Option<u8> {
        self.ended.map(|(status, _)| {
            self.ending_signal().map_or(libc::WEXITSTATUS(status), |signal| 128 + signal) as u8
        })
    }

    pub fn usage(&self) -> Option<Usage> {
        let nanoseconds =
            |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
        self.ended.map(|(_, usage)| Usage {
            pid: self.pid as u32,
            cpu_ns: nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime),
            peak_resident_bytes: usage.ru_maxrss as u64 * 1024,
        })
    }
}

/// We hold a descriptor for each module, and for each perf event once locked memory runs out.
fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to a local.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
    }
}

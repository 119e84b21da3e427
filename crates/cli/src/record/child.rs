//! Starting the program as it would have started without us, and standing in for it until it ends.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tickscope_text::reason;
use tickscope_wire::Invitation;

use super::relay::Relay;
use super::{agent, inherited};
use crate::failure::Failure;

/// What the program used, with the descendants that it waited for.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub pid: u32,
    pub cpu_ns: u64,
    pub peak_resident_bytes: u64,
}

pub struct Child {
    pid: libc::pid_t,
    relay: Relay,
    /// The status and the usage from `wait4`.
    ended: Option<(i32, libc::rusage)>,
}

impl Child {
    /// Call it before any thread is started. Without an `agent`, the program gets no variable of ours.
    pub fn spawn(
        program: &Path,
        words: &[OsString],
        variables: &[(&str, OsString)],
        agent: Option<(&Path, &Invitation)>,
        before_exec: impl Fn() + Send + Sync + 'static,
        mut relay: Relay,
    ) -> Result<Self, Failure> {
        let mut command = Command::new(program);
        command.arg0(&words[0]).args(&words[1..]);
        let inheritance = relay.queue.inheritance;
        // SAFETY: there is no other thread to read the environment, and the closure makes only calls that
        // are safe after a fork. `Command::env` would sort the variables, which the program could see.
        unsafe {
            if let Some((agent, invitation)) = agent {
                for (name, value) in variables {
                    std::env::set_var(name, value);
                }
                std::env::set_var("LD_PRELOAD", preload_with(agent));
                std::env::set_var(OsStr::from_bytes(Invitation::VARIABLE.to_bytes()), invitation.to_string());
            }
            command.pre_exec(move || {
                inherited::restore();
                inheritance.restore();
                before_exec();
                Ok(())
            });
        }
        relay.begin();
        let child = command.spawn().map_err(|error| {
            let message =
                format!("cannot run {}: {}; check that it runs by itself", program.display(), reason(&error));
            Failure::new(message).with_status(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        })?;
        raise_descriptor_limit();
        Ok(Self { pid: child.id() as libc::pid_t, relay, ended: None })
    }

    pub fn pid(&self) -> u32 {
        self.pid as u32
    }

    /// Waits for a signal or the timeout. Returns whether we were asked to stop.
    pub fn wait(&mut self, timeout: Duration, wakers: &[BorrowedFd<'_>]) -> bool {
        if !self.relay.wait(timeout, wakers) {
            return false;
        }
        let asked_to_stop = self.relay.pass_on(self.ended.is_none().then_some(self.pid));
        if self.ended.is_none() {
            self.look_at_program();
        }
        self.reap_others();
        asked_to_stop
    }

    fn look_at_program(&mut self) {
        // SAFETY: the pointers are to locals, for which zeros are valid.
        unsafe {
            let (mut status, mut usage) = std::mem::zeroed();
            if libc::wait4(self.pid, &mut status, libc::WNOHANG | libc::WUNTRACED, &mut usage) != self.pid {
                return;
            }
            if !libc::WIFSTOPPED(status) {
                self.ended = Some((status, usage));
            } else if (0..3).any(|stream| libc::tcgetpgrp(stream) == libc::getpgrp()) {
                // The shell takes the terminal back only when we stop too.
                libc::raise(libc::SIGSTOP);
            }
        }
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

    /// The exit status as a shell would give it, once the program has ended.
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

/// The user's own preloads come after the agent. The agent of an outer `tickscope record` gives way.
fn preload_with(agent: &Path) -> OsString {
    let earlier = std::env::var_os("LD_PRELOAD").unwrap_or_default().into_vec();
    let others =
        earlier.split(|byte| b": ".contains(byte)).filter(|path| !path.is_empty() && !agent::is_agent(path));
    OsString::from_vec(
        [agent.as_os_str().as_bytes()].into_iter().chain(others).collect::<Vec<_>>().join(&b':'),
    )
}

/// We hold a descriptor for each module, and for each perf event once locked memory runs out.
pub fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to a local.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
    }
}

//! Taking things away from a process that a test starts.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

const NOBODY: u32 = 65534;

pub trait Sandbox {
    /// Makes these system calls fail, as a container does.
    fn refusing(&mut self, calls: &[libc::c_long]) -> &mut Self;

    /// Makes these system calls fatal, as systemd's `SystemCallFilter` does.
    fn killed_by(&mut self, calls: &[libc::c_long]) -> &mut Self;

    /// Raises its priority, where that is allowed. Call it before `unprivileged`.
    fn favoured(&mut self) -> &mut Self;

    /// Gives up root, if the test has it.
    fn unprivileged(&mut self) -> &mut Self;

    fn limited(&mut self, resource: u32, limit: u64) -> &mut Self;
}

fn check(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn filtered<'a>(command: &'a mut Command, calls: &[libc::c_long], action: u32) -> &'a mut Command {
    let step = |code: u32, jf: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32));
        filter.push(step(libc::BPF_RET, 0, action));
    }
    filter.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    // SAFETY: `prctl` is safe after a fork, and the filter is given with its length.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
            check(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program))
        })
    }
}

impl Sandbox for Command {
    fn refusing(&mut self, calls: &[libc::c_long]) -> &mut Self {
        filtered(self, calls, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32)
    }

    fn killed_by(&mut self, calls: &[libc::c_long]) -> &mut Self {
        filtered(self, calls, libc::SECCOMP_RET_KILL_PROCESS)
    }

    fn unprivileged(&mut self) -> &mut Self {
        // SAFETY: these calls are safe after a fork, and take no pointer but a null one.
        unsafe {
            self.pre_exec(|| match libc::geteuid() {
                0 => {
                    check(libc::setgroups(0, std::ptr::null()) | libc::setgid(NOBODY) | libc::setuid(NOBODY))
                }
                _ => Ok(()),
            })
        }
    }

    fn favoured(&mut self) -> &mut Self {
        // SAFETY: it is safe after a fork, and takes no pointer.
        unsafe { self.pre_exec(|| check(libc::setpriority(libc::PRIO_PROCESS, 0, -20)).or(Ok(()))) }
    }

    fn limited(&mut self, resource: u32, limit: u64) -> &mut Self {
        let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit };
        // SAFETY: `setrlimit` is safe after a fork, and only reads `limit`.
        unsafe { self.pre_exec(move || check(libc::setrlimit(resource, &limit))) }
    }
}

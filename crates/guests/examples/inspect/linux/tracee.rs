//! A child process under ptrace. One thread is stopped at a time and the others run on, as with a signal handler.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io, ptr};

use libc::{c_int, c_uint, pid_t, user_regs_struct};

pub struct Tracee {
    pub pid: pid_t,
    /// The status from `waitpid`, once the process has ended.
    pub end: Option<c_int>,
}

/// Makes a request whose data is a number. It fails only if the thread has been killed, which `waitpid` then reports.
fn request(request: c_uint, thread: pid_t, data: c_int) {
    // SAFETY: The requests that come here take no pointer.
    unsafe { libc::ptrace(request, thread, 0_usize, data as usize) };
}

/// The next thread that has stopped or ended, with its status.
fn wait(flags: c_int) -> Option<(pid_t, c_int)> {
    let mut status = 0;
    // SAFETY: `status` is there to be written.
    let thread = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | flags) };
    (thread > 0).then_some((thread, status))
}

impl Tracee {
    /// Starts a program, and leaves it stopped at its first instruction.
    pub fn start(program: &[String]) -> io::Result<Self> {
        let mut command = Command::new(&program[0]);
        // SAFETY: Between fork and exec, this makes one system call, which takes no pointer.
        unsafe {
            command.args(&program[1..]).pre_exec(|| {
                if libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) == 0 {
                    Ok(())
                } else {
                    Err(io::Error::last_os_error())
                }
            });
        }
        let pid = command.spawn()?.id() as pid_t;
        wait(0).ok_or_else(io::Error::last_os_error)?;
        let options = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL;
        request(libc::PTRACE_SETOPTIONS, pid, options);
        Ok(Self { pid, end: None })
    }

    /// The threads that are running or ready to run, and those that wait if `includes_waiting`.
    pub fn threads(&self, includes_waiting: bool) -> Vec<pid_t> {
        let mut threads = Vec::new();
        for entry in fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten() {
            if let Ok(stat) = fs::read(entry.path().join("stat"))
                && let Some((_, fields)) = String::from_utf8_lossy(&stat).rsplit_once(") ")
                && (fields.starts_with('R') || includes_waiting && fields.starts_with('S'))
                && let Ok(thread) = entry.file_name().to_string_lossy().parse()
            {
                threads.push(thread);
            }
        }
        threads
    }

    /// Lets every thread go on that has stopped by itself, as for a signal or a new thread.
    pub fn serve(&mut self) {
        while let Some((thread, status)) = wait(libc::WNOHANG) {
            self.pass_on(thread, status, libc::PTRACE_CONT);
        }
    }

    fn pass_on(&mut self, thread: pid_t, status: c_int, resumption: c_uint) {
        if libc::WIFSTOPPED(status) {
            // A new thread begins with a SIGSTOP, and an event of ptrace has its number above the signal.
            let is_ours = libc::WSTOPSIG(status) == libc::SIGSTOP || status >> 16 != 0;
            request(resumption, thread, if is_ours { 0 } else { libc::WSTOPSIG(status) });
        } else if thread == self.pid {
            self.end = Some(status);
        }
    }

    /// Serves all threads until `awaited` stops with `signal`. Returns its registers, or `None` if it has ended.
    fn await_stop(&mut self, awaited: pid_t, signal: c_int, resumption: c_uint) -> Option<user_regs_struct> {
        loop {
            let (thread, status) = wait(0)?;
            if thread == awaited && libc::WIFSTOPPED(status) && status >> 8 == signal {
                return registers(thread);
            }
            self.pass_on(thread, status, if thread == awaited { resumption } else { libc::PTRACE_CONT });
            if thread == awaited && !libc::WIFSTOPPED(status) {
                return None;
            }
        }
    }

    pub fn stop(&mut self, thread: pid_t) -> Option<user_regs_struct> {
        if self.end.is_some() {
            return None;
        }
        // SAFETY: The call takes no pointer, and signals only a thread of the child.
        if unsafe { libc::syscall(libc::SYS_tgkill, self.pid, thread, libc::SIGSTOP) } != 0 {
            return None;
        }
        self.await_stop(thread, libc::SIGSTOP, libc::PTRACE_CONT)
    }

    /// Has a stopped thread run one instruction.
    pub fn step(&mut self, thread: pid_t) -> Option<user_regs_struct> {
        request(libc::PTRACE_SINGLESTEP, thread, 0);
        self.await_stop(thread, libc::SIGTRAP, libc::PTRACE_SINGLESTEP)
    }

    pub fn resume(&self, thread: pid_t) {
        request(libc::PTRACE_CONT, thread, 0);
    }
}

/// The registers of a stopped thread.
pub fn registers(thread: pid_t) -> Option<user_regs_struct> {
    // SAFETY: The structure holds only integers, and is what this request writes.
    unsafe {
        let mut registers: user_regs_struct = std::mem::zeroed();
        let result = libc::ptrace(libc::PTRACE_GETREGS, thread, 0_usize, ptr::from_mut(&mut registers));
        (result == 0).then_some(registers)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        if self.end.is_none() {
            // SAFETY: The call takes no pointer. The child has not been reaped, so the id is still its own.
            unsafe { libc::kill(self.pid, libc::SIGKILL) };
            while wait(0).is_some() {}
        }
    }
}

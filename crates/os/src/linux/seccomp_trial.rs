//! Finding out whether an inherited seccomp filter kills the caller of one of our system calls, without being killed.
//!
//! A filter cannot be read back without privileges. So a child makes the call, and we see whether it lives.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;

use tickscope_probe::{Mapping, sys, timer};

use super::perf;

const CHILD_STACK_BYTES: usize = 64 << 10;

/// The calls of ours that filters for ordinary programs are likely to leave out.
#[derive(Clone, Copy)]
pub enum SeccompTrial {
    PerfEvent,
    KernelCopy,
    KernelGather,
    CpuTimer,
    SharedMemory,
    RobustList,
}

impl SeccompTrial {
    /// Fails if the call would kill or trap its caller. A call that merely fails passes.
    pub fn check(self) -> io::Result<()> {
        if self.is_fatal() { Err(io::Error::other("a seccomp filter kills its callers")) } else { Ok(()) }
    }

    /// Whether the call would kill or trap its caller.
    pub fn is_fatal(self) -> bool {
        may_have_filter() && self.kills_a_child() == Some(true)
    }

    /// `None` if no child could be run. The child shares our memory, because copying a large program's page tables would
    /// stall the program.
    fn kills_a_child(mut self) -> Option<bool> {
        extern "C" fn make_call(trial: *mut c_void) -> c_int {
            // SAFETY: the parent is suspended, with the trial on its stack. The last call is given a C string.
            unsafe {
                match trial.cast::<SeccompTrial>().read() {
                    SeccompTrial::PerfEvent => _ = perf::open_idle_event().map(std::mem::forget),
                    SeccompTrial::KernelCopy => {
                        _ = sys::copy_from(sys::Caller::now(), trial as u64, &mut [MaybeUninit::uninit()])
                    }
                    SeccompTrial::KernelGather => {
                        _ = sys::gather(sys::Caller::now(), &[[trial as usize, 1]], &mut [0])
                    }
                    SeccompTrial::CpuTimer => _ = timer::create(sys::tid(), libc::SIGURG, 0),
                    SeccompTrial::RobustList => _ = sys::call(libc::SYS_get_robust_list, [0, 0, 0]),
                    SeccompTrial::SharedMemory => {
                        _ = sys::call(libc::SYS_memfd_create, [c"".as_ptr() as usize])
                    }
                }
            }
            0
        }
        let stack = Mapping::private(CHILD_STACK_BYTES).ok()?;
        // No signal is sent as the child ends, so the program's own waits for children never see it.
        let flags = libc::CLONE_VM | libc::CLONE_VFORK;
        // SAFETY: the child has a stack of its own, runs no handler, and has ended by the time that `clone` returns.
        sys::with_signals_blocked(|| unsafe {
            // A core dump of the child would be one of us, and before Linux 5.16 would end all who share its memory.
            let was_dumpable = libc::prctl(libc::PR_GET_DUMPABLE) == 1;
            if was_dumpable {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
            }
            let child =
                libc::clone(make_call, stack.at(CHILD_STACK_BYTES).cast(), flags, (&raw mut self).cast());
            let mut status = 0;
            let has_ended = child > 0 && libc::waitpid(child, &mut status, libc::__WALL) == child;
            if was_dumpable {
                libc::prctl(libc::PR_SET_DUMPABLE, 1);
            }
            has_ended.then(|| libc::WIFSIGNALED(status))
        })
    }
}

/// False only if the kernel says that this thread has no filter.
fn may_have_filter() -> bool {
    // `fs::read` would also call `statx`, which a filter that allows only our documented calls could kill.
    let mut status = [0; 16 << 10];
    let length =
        File::open("/proc/thread-self/status").and_then(|mut file| file.read(&mut status)).unwrap_or(0);
    !status[..length].split(|&byte| byte == b'\n').any(|line| line == b"Seccomp:\t0")
}

//! The agent withdraws from a process that is about to install a seccomp filter that would punish it for a system call
//! of ours. These interposers see the filter on its way to the kernel. A filter that only makes calls fail is harmless.

mod filter;
pub mod gathering;
pub mod withdrawal;

use tickscope_probe::{self as probe, sys};

use crate::binding::real;
use crate::{arch, memory_locks};

arch::tail_call_interposer!(prctl, before_prctl);
arch::tail_call_interposer!(syscall, before_syscall);

/// # Safety
///
/// `program` is null, or points to a filter and its length.
unsafe fn before_filter(program: *const libc::sock_fprog) {
    // SAFETY: passed on to the caller.
    let Some(program) = (unsafe { program.as_ref() }) else { return };
    if program.filter.is_null() {
        return;
    }
    // SAFETY: passed on to the caller.
    let instructions = unsafe { core::slice::from_raw_parts(program.filter, program.len.into()) };
    if sys::CALLS.iter().any(|&(_, call)| filter::could_punish(instructions, call as u32)) {
        withdrawal::withdraw();
    } else if filter::could_punish(instructions, sys::GATHER_CALL.1 as u32) {
        gathering::forbid();
    }
}

/// Returns libc's `prctl`. Seccomp's strict mode allows hardly any call, so it is always harmful.
unsafe extern "C" fn before_prctl(option: i32, mode: usize, filter: usize) -> usize {
    // SAFETY: those are the arguments of that option.
    unsafe {
        match (option, mode as u32) {
            (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => withdrawal::withdraw(),
            (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => before_filter(filter as _),
            _ => {}
        }
    }
    real::prctl::address()
}

/// Returns libc's `syscall`, or what stands in for it.
unsafe extern "C" fn before_syscall(
    number: libc::c_long,
    first: usize,
    second: usize,
    third: usize,
) -> usize {
    // SAFETY: those are the arguments of those calls. Libraries ask for the strict mode with flags to see it refused.
    unsafe {
        match (number, first as u32, second as u32) {
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT, 0) => withdrawal::withdraw(),
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, _) => before_filter(third as _),
            (libc::SYS_prctl, ..) => _ = before_prctl(first as i32, second, third),
            (libc::SYS_mlockall, ..) if probe::is_sampling() => {
                return memory_locks::by_number as *const () as usize;
            }
            _ => {}
        }
    }
    real::syscall::address()
}

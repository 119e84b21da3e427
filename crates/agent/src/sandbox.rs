//! Leaving a process before it installs a seccomp filter that would punish it for a system call of ours.
//!
//! A filter that only makes calls fail is no reason to leave.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter,
};
use tickscope_probe::{self as probe, sys};
use tickscope_wire::Counter;

use crate::arch::AUDIT_ARCH;
use crate::strays::{self, Deed};
use crate::{environment, memory_locks, real};

const MAX_INSTRUCTIONS: usize = 4096;
const PATIENCE_NS: u64 = 2_000_000_000;
// What the accumulator can hold at an instruction.
const NUMBER: u8 = 1;
const ARCHITECTURE: u8 = 2;
const ANYTHING: u8 = 4;

static HAS_WITHDRAWN: AtomicBool = AtomicBool::new(false);

/// Threads that are in our code for their start or end. A filter can be for all threads at once.
static AT_WORK: AtomicU32 = AtomicU32::new(0);

pub fn has_withdrawn() -> bool {
    HAS_WITHDRAWN.load(SeqCst) || strays::has(Deed::InstalledHarmfulFilter)
}

/// If it returns true, no harmful filter is installed until [`end_work`].
pub fn begin_work() -> bool {
    AT_WORK.fetch_add(1, SeqCst);
    !HAS_WITHDRAWN.load(SeqCst) || (end_work(), false).1
}

pub fn end_work() {
    AT_WORK.fetch_sub(1, SeqCst);
}

/// A stray that forks has memory of its own.
pub extern "C" fn before_fork() {
    if strays::has(Deed::InstalledHarmfulFilter) {
        HAS_WITHDRAWN.store(true, SeqCst);
    }
}

pub fn forget_parent() {
    AT_WORK.store(0, SeqCst);
}

/// Whether any arguments of a call could lead to a verdict other than allowing, logging or failing it.
/// Jumps only go forward, so one pass sees every path.
fn could_punish(filter: &[sock_filter], call: u32) -> bool {
    let mut reached = [0_u8; MAX_INSTRUCTIONS];
    reached[0] = ANYTHING;
    for (index, &sock_filter { code, jt, jf, k }) in filter.iter().enumerate() {
        let (code, holds) = (u32::from(code), reached.get(index).copied().unwrap_or(0));
        let mut reach = |skipped: u32, holds: u8| {
            reached
                .iter_mut()
                .skip(index)
                .nth((skipped as usize).saturating_add(1))
                .into_iter()
                .for_each(|place| *place |= holds);
        };
        if holds == 0 {
            continue;
        } else if code & 7 == BPF_RET {
            let harmless = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_ERRNO];
            if code != BPF_RET || !harmless.contains(&(k & libc::SECCOMP_RET_ACTION_FULL)) {
                return true;
            }
        } else if code == BPF_JMP | BPF_JA {
            reach(k, holds);
        } else if code & 7 == BPF_JMP {
            for (kind, value) in [(NUMBER, Some(call)), (ARCHITECTURE, Some(AUDIT_ARCH)), (ANYTHING, None)] {
                let outcome = value.and_then(|value| match code & !7 {
                    BPF_JEQ => Some(value == k),
                    BPF_JGT => Some(value > k),
                    BPF_JGE => Some(value >= k),
                    BPF_JSET => Some(value & k != 0),
                    _ => None,
                });
                reach(jt.into(), if outcome == Some(false) { 0 } else { holds & kind });
                reach(jf.into(), if outcome == Some(true) { 0 } else { holds & kind });
            }
        } else {
            let loads = |offset: u32| code == BPF_LD | BPF_W | BPF_ABS && k == offset;
            reach(
                0,
                if loads(0) {
                    NUMBER
                } else if loads(4) {
                    ARCHITECTURE
                } else {
                    ANYTHING
                },
            );
        }
    }
    false
}

/// `filter` is `None` for the strict mode, which allows hardly anything.
unsafe fn before_installing(filter: Option<*const libc::sock_fprog>) {
    let is_harmful = filter.is_none_or(|filter| {
        // SAFETY: the program gives null, or a filter and its length.
        unsafe { filter.as_ref() }.filter(|program| !program.filter.is_null()).is_some_and(|program| {
            // SAFETY: as above.
            let filter = unsafe { core::slice::from_raw_parts(program.filter, program.len.into()) };
            sys::CALLS.iter().any(|&(_, call)| could_punish(filter, call as u32))
        })
    });
    if !is_harmful || crate::INVITATION.get().is_none() || has_withdrawn() {
        return;
    }
    if !probe::is_home() {
        strays::note(Deed::InstalledHarmfulFilter);
    } else if !HAS_WITHDRAWN.swap(true, SeqCst) {
        let began_ns = sys::now_ns();
        while AT_WORK.load(SeqCst) != 0 && sys::now_ns().saturating_sub(began_ns) < PATIENCE_NS {
            sys::nap();
        }
        probe::count(Counter::ProcessesSandboxed, 1);
        environment::spoil_invitation();
        // SAFETY: the agent never drops its sink.
        sys::keeping_errno(|| unsafe { probe::withdraw(real::sigaction) });
    }
}

/// Returns libc's `prctl`.
pub unsafe extern "C" fn before_prctl(option: i32, mode: usize, filter: usize) -> usize {
    // SAFETY: those are the arguments of that option.
    unsafe {
        match (option, mode as u32) {
            (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => before_installing(None),
            (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => before_installing(Some(filter as _)),
            _ => {}
        }
    }
    real::prctl::address()
}

/// Returns libc's `syscall`, or what stands in for it.
pub unsafe extern "C" fn before_syscall(
    number: libc::c_long,
    first: usize,
    second: usize,
    third: usize,
) -> usize {
    // SAFETY: those are the arguments of those calls. Libraries ask for the strict mode with flags to see it refused.
    unsafe {
        match (number, first as u32, second as u32) {
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT, 0) => before_installing(None),
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, _) => before_installing(Some(third as _)),
            (libc::SYS_prctl, ..) => _ = before_prctl(first as i32, second, third),
            (libc::SYS_mlockall, ..) if probe::is_sampling() => {
                return memory_locks::by_number as *const () as usize;
            }
            _ => {}
        }
    }
    real::syscall::address()
}

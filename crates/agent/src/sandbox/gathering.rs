//! Deciding whether `process_vm_writev` may be called. It only makes interpreters cheaper to read, so the agent does
//! without it under any seccomp filter that is not known to allow it.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use tickscope_probe::{Errno, sys};
use tickscope_wire::Invitation;

use super::withdrawal;

static IS_ALLOWED: AtomicBool = AtomicBool::new(false);

/// Filters are only ever added. So a process that has no more of them than `record` has exactly those that `record` tried.
pub fn prepare(invitation: &Invitation) {
    let count = sys::seccomp_filter_count();
    IS_ALLOWED.store(count == Some(0) || count == Some(invitation.filters_that_allow_gathering), SeqCst);
}

/// Call it just before a filter is installed that would punish the call. No thread is about to make it afterwards.
pub(super) fn forbid() {
    if IS_ALLOWED.swap(false, SeqCst) {
        withdrawal::wait_for_busy_threads();
    }
}

/// Like [`sys::gather`], but it copies nothing if the call is not allowed.
pub fn gather(caller: sys::Caller, pieces: &[[usize; 2]], buffer: &mut [u8]) -> usize {
    if !withdrawal::begin_work() {
        return 0;
    }
    let result = if IS_ALLOWED.load(SeqCst) { sys::gather(caller, pieces, buffer) } else { Ok(0) };
    withdrawal::end_work();
    if result.is_err_and(|Errno(error)| error != libc::EFAULT && error != libc::ENOMEM) {
        IS_ALLOWED.store(false, SeqCst);
    }
    result.unwrap_or(0)
}

//! Telling from a thread's address that it is in a system call that sleeps.
//!
//! Wine does not tell a thread's state, and on Windows that can change before the thread has stopped.

use std::ffi::CStr;
use std::sync::OnceLock;

const WAITS: [&CStr; 9] = [
    c"NtDelayExecution",
    c"NtRemoveIoCompletion",
    c"NtRemoveIoCompletionEx",
    c"NtSignalAndWaitForSingleObject",
    c"NtWaitForAlertByThreadId",
    c"NtWaitForKeyedEvent",
    c"NtWaitForMultipleObjects",
    c"NtWaitForSingleObject",
    c"NtWaitForWorkViaWorkerFactory",
];
const STUB_BYTES: u64 = 32;

static WAIT_STUBS: OnceLock<[u64; WAITS.len()]> = OnceLock::new();

pub(super) fn learn() {
    WAIT_STUBS.get_or_init(|| WAITS.map(|name| tickscope_probe::export(c"ntdll.dll", name)));
}

/// It takes no lock, so it may be called while a thread is suspended.
pub(super) fn is_in_a_wait(pc: u64) -> bool {
    WAIT_STUBS.get().is_some_and(|stubs| stubs.iter().any(|&stub| pc.wrapping_sub(stub) < STUB_BYTES))
}

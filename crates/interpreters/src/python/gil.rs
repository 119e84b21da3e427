//! Telling that a thread waits for the GIL, and who has it.
//!
//! A waiter sleeps on the condition variable in a `_gil_runtime_state`, so the futex's address leads back to that
//! structure. See `pycore_gil.h` and `Python/ceval_gil.c`.

use tickscope_reader::{Fields, Holder, LockKind, LockWait, Thread, Wait};

use super::layout::PythonLayout;
use super::thread_state::INTERPRETER;

// The fields, which begin with the switch interval in microseconds.
const LAST_HOLDER: u64 = 8;
const IS_LOCKED: u64 = 16;
const CONDITION: u64 = 32;
/// Where a `pthread_cond_t` has its pair of futexes, before glibc 2.41 and since.
const FUTEXES: [u64; 2] = [40, 32];

/// `state` is the waiter's own.
pub fn find(thread: &dyn Thread, layout: &PythonLayout, state: u64, futex: u64) -> Option<LockWait> {
    let interpreter = thread.pointer_at(state, INTERPRETER)?;
    FUTEXES.into_iter().find_map(|offset| {
        let gil = (futex & !7).checked_sub(offset)?.checked_sub(CONDITION)?;
        let (holder, is_locked) = (thread.pointer_at(gil, LAST_HOLDER)?, thread.u32_at(gil, IS_LOCKED)?);
        let has_interval = (1..1 << 40).contains(&thread.u64_at(gil, 0)?);
        if !has_interval || is_locked > 1 || thread.u64_at(holder, INTERPRETER)? != interpreter {
            return None;
        }
        let handle = thread.u64_at(holder, layout.state_thread)?;
        let holder = (is_locked == 1).then_some(Holder::Handle(handle));
        Some(LockWait { wait: Wait::for_lock(LockKind::Gil, gil), holder })
    })
}

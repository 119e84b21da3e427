//! Remembering which process the probe's state belongs to.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::sys;

/// Zero before the probe is prepared, and after it has withdrawn.
pub(super) static OWNER_PID: AtomicU32 = AtomicU32::new(0);

/// Whether the probe's state is this process's. False in the child of a `vfork` or a raw `clone`, which must leave
/// that state alone. A signal handler may call it.
pub fn is_owner_process() -> bool {
    let owner = OWNER_PID.load(Relaxed);
    owner != 0 && owner == sys::pid()
}

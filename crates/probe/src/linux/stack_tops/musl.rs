//! Where musl's stacks begin.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::{abi, modules, sys};

/// The functions that start a program or a thread have no unwind tables. Their frames, and what musl keeps just above
/// them, take at most this much.
pub(crate) const SLACK: u64 = 384;

/// The kernel passes fewer arguments and variables than this.
const MAX_WORDS_ABOVE: u64 = 1 << 20;

/// On x86-64 the thread-locals lie between a thread's stack and its thread pointer.
static BELOW_THREAD_POINTER: AtomicU64 = AtomicU64::new(0);

/// Returns the top of the main thread's stack, which musl does not export. The kernel put the list of arguments there,
/// some way below its random bytes.
pub(super) fn learn() -> u64 {
    unsafe extern "C" {
        static program_invocation_name: u64;
    }
    if cfg!(target_arch = "x86_64") {
        BELOW_THREAD_POINTER.store(modules::thread_local_bytes(), Relaxed);
    }
    // SAFETY: musl sets the name before any other code runs, and `getauxval` has no requirements.
    let (name, random) = unsafe { (program_invocation_name, libc::getauxval(libc::AT_RANDOM) & !7) };
    let slots = (0..MAX_WORDS_ABOVE).map(|word| random.saturating_sub(word.saturating_mul(8)));
    // SAFETY: the slot is aligned, and on the main stack, which never shrinks.
    let has_name = |&slot: &u64| unsafe { (slot as *const u64).read_volatile() } == name;
    slots.take_while(|&slot| sys::is_readable(slot)).find(has_name).unwrap_or(random)
}

/// For any thread but the main one.
#[inline]
pub(super) fn of_this_thread() -> u64 {
    (abi::thread_pointer() as u64).saturating_sub(BELOW_THREAD_POINTER.load(Relaxed))
}

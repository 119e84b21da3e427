//! Noting the threads that have begun since the thread list last looked. The other way to find them is to list the
//! whole system's threads.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

/// Each slot holds a thread's id, or zero.
static NEW_THREADS: [AtomicU32; 128] = [const { AtomicU32::new(0) }; 128];
static HAS_NEWS: AtomicBool = AtomicBool::new(false);
static HAS_MISSED_ANY: AtomicBool = AtomicBool::new(true);

/// Notes a new thread. It runs under the loader's lock, so it takes no other.
pub(super) fn note(tid: u32) {
    if !HAS_MISSED_ANY.load(Relaxed) {
        for slot in &NEW_THREADS {
            if slot.compare_exchange(0, tid, Relaxed, Relaxed).is_ok() {
                HAS_NEWS.store(true, Release);
                return;
            }
        }
    }
    HAS_MISSED_ANY.store(true, Release);
}

pub fn are_waiting() -> bool {
    HAS_NEWS.load(Relaxed)
}

/// Gives each new thread, and returns whether there may be others.
pub fn take(mut accept: impl FnMut(u32)) -> bool {
    HAS_NEWS.swap(false, Acquire);
    for slot in &NEW_THREADS {
        let tid = slot.swap(0, Relaxed);
        if tid != 0 {
            accept(tid);
        }
    }
    HAS_MISSED_ANY.swap(false, Acquire)
}

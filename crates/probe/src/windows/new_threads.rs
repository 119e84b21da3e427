//! The threads that have begun since the thread list last looked. Listing a process's threads means listing the whole system's.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

/// Each is a thread's id, or zero.
static BORN: [AtomicU32; 128] = [const { AtomicU32::new(0) }; 128];
static HAS_NEWS: AtomicBool = AtomicBool::new(false);
static HAS_MISSED_ANY: AtomicBool = AtomicBool::new(true);

/// It runs under the loader's lock, so it takes no other.
pub(super) fn note(tid: u32) {
    let is_taken = |slot: &AtomicU32| slot.compare_exchange(0, tid, Relaxed, Relaxed).is_ok();
    if HAS_MISSED_ANY.load(Relaxed) || !BORN.iter().any(is_taken) {
        HAS_MISSED_ANY.store(true, Release);
    } else {
        HAS_NEWS.store(true, Release);
    }
}

pub fn has_news() -> bool {
    HAS_NEWS.load(Relaxed)
}

/// Gives each new thread, and returns whether there may be others.
pub fn take(mut accept: impl FnMut(u32)) -> bool {
    HAS_NEWS.swap(false, Acquire);
    BORN.iter().map(|slot| slot.swap(0, Relaxed)).filter(|&tid| tid != 0).for_each(&mut accept);
    HAS_MISSED_ANY.swap(false, Acquire)
}

//! Guards for the locks that the collector needs, and a check for locks that will never be released.
//!
//! When a process exits on Windows, its other threads are killed before destructors run. A destructor must then not
//! wait for a lock that one of them held.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, TryLockError};

use tickscope_probe::heap::NoSampling;
use tickscope_recorder::lock;

/// A guard whose holder's allocations are not sampled, so that the holder never waits for a collector that is
/// waiting for it.
pub(crate) struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    _no_sampling: NoSampling,
}

impl<'a, T> Locked<'a, T> {
    #[inline]
    pub fn new(mutex: &'a Mutex<T>) -> Self {
        Self { _no_sampling: NoSampling::begin(), guard: lock(mutex) }
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

pub(crate) fn is_held<T>(mutex: &Mutex<T>) -> bool {
    matches!(mutex.try_lock(), Err(TryLockError::WouldBlock))
}

/// A lock that [`are_abandoned`] checks. This holds the function that tests the lock, or null until the lock exists.
/// It is not a `OnceLock`, which a forked child could find half set.
pub(crate) struct WatchedLock(AtomicPtr<()>);

pub(crate) static ENGINE_LOCK: WatchedLock = WatchedLock(AtomicPtr::new(std::ptr::null_mut()));
pub(crate) static CATALOG_LOCK: WatchedLock = WatchedLock(AtomicPtr::new(std::ptr::null_mut()));
pub(crate) static OBSERVERS_LOCK: WatchedLock = WatchedLock(AtomicPtr::new(std::ptr::null_mut()));

impl WatchedLock {
    /// The lock's owner calls this before the lock is first taken.
    pub fn watch(&self, is_held: fn() -> bool) {
        self.0.store(is_held as *mut (), Release);
    }

    fn is_held(&self) -> bool {
        // SAFETY: the pointer is null, which stands for `None`, or a function of this type that `watch` stored.
        let is_held: Option<fn() -> bool> = unsafe { std::mem::transmute(self.0.load(Acquire)) };
        is_held.is_some_and(|is_held| is_held())
    }
}

/// Whether the process is ending, and a thread was killed with one of our locks held. Destructors then do nothing.
#[inline]
pub(crate) fn are_abandoned() -> bool {
    tickscope_os::others_were_killed()
        && (ENGINE_LOCK.is_held() || CATALOG_LOCK.is_held() || OBSERVERS_LOCK.is_held())
}

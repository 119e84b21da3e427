//! Holding a lock that the collector needs.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use tickscope_probe::heap::Quiet;

/// The holder's allocations are not sampled, so it never waits for a collector that is waiting for it.
pub(crate) struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    _quiet: Quiet,
}

impl<'a, T> Locked<'a, T> {
    /// Nothing behind these locks is left half changed by a panic.
    #[inline]
    pub fn new(mutex: &'a Mutex<T>) -> Self {
        Self { _quiet: Quiet::begin(), guard: mutex.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

pub(crate) fn is_held<T>(mutex: &Mutex<T>) -> bool {
    matches!(mutex.try_lock(), Err(TryLockError::WouldBlock))
}

/// Whether the process is ending, and a thread was killed with one of our locks held. What is dropped then does nothing.
#[inline]
pub(crate) fn are_abandoned() -> bool {
    tickscope_os::others_were_killed()
        && (crate::engine::is_held()
            || is_held(&crate::runtime::registry::CATALOG)
            || crate::observers::are_held())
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

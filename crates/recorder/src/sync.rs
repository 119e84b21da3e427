//! Locking what the collector shares with other threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, because a panic leaves nothing behind our locks half changed in a way that matters.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

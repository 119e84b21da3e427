//! Threads of ours, in what may be someone else's process.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tickscope_probe::host::without_signals;

/// Demanglers and debug information recurse as deep as a name or a chain of inlined calls goes.
const STACK_BYTES: usize = 64 << 20;

/// Runs a piece of a thread's work, so that it is not taken for the program's.
pub type OwnWork = fn(&mut dyn FnMut());

/// Nothing behind these locks is left half changed in a way that matters.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `step` on a new thread for as long as it returns true. The thread takes none of the program's signals.
pub(crate) fn repeat(
    name: &str,
    own: OwnWork,
    mut step: impl FnMut() -> bool + Send + 'static,
) -> io::Result<()> {
    let run = move || {
        let mut goes_on = true;
        while goes_on {
            // A fault of ours costs one answer or one interval.
            own(&mut || goes_on = catch_unwind(AssertUnwindSafe(&mut step)).unwrap_or(true));
        }
    };
    without_signals(|| std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(run))
        .map(drop)
}

/// A value that threads wait on.
#[derive(Default)]
pub struct Latch<T>(Mutex<T>, Condvar);

impl<T> Latch<T> {
    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let outcome = change(&mut lock(&self.0));
        self.1.notify_all();
        outcome
    }

    /// Returns whether it came to hold in time.
    pub fn wait_for(&self, patience: Duration, holds: impl Fn(&T) -> bool) -> bool {
        let waited = self.1.wait_timeout_while(lock(&self.0), patience, |value| !holds(value));
        holds(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }
}

//! Our threads may run in someone else's process. This module starts them so that they do not disturb it, and lets them
//! wait for each other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use tickscope_os::without_signals;
use tickscope_recorder::lock;
use tickscope_symbols::SymbolReader;

/// Runs a piece of a thread's work, so that it is not taken for the program's.
pub type OwnWork = fn(&mut dyn FnMut());

/// Calls `step` on a new thread for as long as it returns true. The thread takes none of the program's signals.
pub fn repeat(
    name: &str,
    own_work: OwnWork,
    mut step: impl FnMut() -> bool + Send + 'static,
) -> std::io::Result<()> {
    let run = move || {
        let mut goes_on = true;
        while goes_on {
            // A fault of ours costs one answer or one interval.
            own_work(&mut || match catch_unwind(AssertUnwindSafe(&mut step)) {
                Ok(wants_more) => goes_on = wants_more,
                Err(_) => std::thread::sleep(Duration::from_secs(1)),
            });
        }
    };
    without_signals(|| builder(name).spawn(run)).map(drop)
}

fn builder(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into()).stack_size(SymbolReader::STACK_BYTES)
}

/// Runs `work` on a new thread, for a caller whose stack may be small. Returns `None` if no thread can be started.
#[cfg(feature = "serve")]
pub fn on_own_thread<T: Send>(own_work: OwnWork, work: impl Fn() -> T + Sync) -> Option<T> {
    let run = || {
        let mut outcome = None;
        own_work(&mut || outcome = Some(work()));
        outcome
    };
    std::thread::scope(|scope| {
        without_signals(|| builder("tickscope-http").spawn_scoped(scope, run)).ok()?.join().ok()?
    })
}

/// A value behind a lock, whose changes threads can wait for.
#[derive(Default)]
pub struct Monitor<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Monitor<T> {
    /// Calls `change` with the value, and then wakes all who wait.
    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let outcome = change(&mut lock(&self.value));
        self.changed.notify_all();
        outcome
    }

    /// Returns whether the condition came to hold in time.
    pub fn wait_for(&self, timeout: Duration, holds: impl Fn(&T) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.value), timeout, |value| !holds(value));
        holds(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }
}

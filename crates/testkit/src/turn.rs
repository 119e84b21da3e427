//! Which tests may run at the same time.
//!
//! When threads outnumber processors, one can run for a long time between the kernel's ticks, and so not be sampled. So
//! a test that runs a program has the machine to itself, unless it has called [`in_parallel`]. Building programs and
//! reading recordings need no such care.
//!
//! The lock is a file's, so that it also works when each test has a process of its own.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::sync::{Arc, Mutex, Weak};

use crate::pause::Pause;

thread_local! {
    static IS_PARALLEL: Cell<bool> = const { Cell::new(false) };
    static CURRENT: RefCell<Weak<Turn>> = const { RefCell::new(Weak::new()) };
}

/// Lets the calling test run its programs beside those of other tests that have called this.
///
/// It is for a test that measures no time, needs no samples from a run of a few tenths of a second, and provokes no race.
pub fn in_parallel() {
    IS_PARALLEL.set(true);
}

/// A test's hold on the lock, which all its scratch folders share.
pub(crate) struct Turn {
    lock: File,
    is_parallel: bool,
    pause: Mutex<Option<Pause>>,
}

impl Turn {
    /// The turn of the calling test. A new one waits until no test has the machine to itself.
    pub fn current() -> Arc<Self> {
        if let Some(turn) = CURRENT.with_borrow(Weak::upgrade) {
            return turn;
        }
        // A helper thread would wait for good for the test that started it.
        assert!(std::thread::current().name().is_some(), "make scratch folders on the test's own thread");
        let lock = File::open(env!("CARGO_MANIFEST_PATH")).expect("a file of this crate's");
        let turn = Arc::new(Self { lock, is_parallel: IS_PARALLEL.get(), pause: Mutex::default() });
        turn.share();
        CURRENT.set(Arc::downgrade(&turn));
        turn
    }

    pub fn before_running_a_program(&self) {
        if !self.is_parallel {
            retry(|| self.lock.lock());
        }
    }

    /// Keeps other tests waiting, and also stops the builds that CI runs beside them.
    pub fn alone(&self) {
        retry(|| self.lock.lock());
        self.pause.lock().expect("no panic under it").get_or_insert_with(Pause::begin);
    }

    pub fn share(&self) {
        self.pause.lock().expect("no panic under it").take();
        retry(|| self.lock.lock_shared());
    }
}

/// Another test's session may interrupt the wait with its signal.
fn retry(wait: impl Fn() -> std::io::Result<()>) {
    while let Err(error) = wait() {
        assert_eq!(error.kind(), std::io::ErrorKind::Interrupted);
    }
}

//! Waiting, for a bounded time, until the collector has made room for an event that should not be lost.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::os::sys;
use crate::sink::NoLane;

/// A collector that takes nothing for this long has been stopped or killed.
const PATIENCE_NS: u64 = 1_000_000_000;

/// Whether patience has run out. Nobody then waits until the collector shows signs of life.
pub(crate) struct Patience(AtomicBool);

impl Patience {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn renew(&self) {
        if self.0.load(Relaxed) {
            self.0.store(false, Relaxed);
        }
    }

    /// For events of which a write that succeeds is such a sign.
    pub fn try_until_written(&self, write: impl FnMut() -> Result<(), NoLane>) -> Result<(), NoLane> {
        self.retry(write).inspect(|()| self.renew())
    }

    pub fn retry(&self, mut write: impl FnMut() -> Result<(), NoLane>) -> Result<(), NoLane> {
        let mut since = None;
        loop {
            let why = match write() {
                Err(why @ (NoLane::Full | NoLane::Busy)) => why,
                outcome => return outcome,
            };
            let now = sys::now_ns();
            if self.0.load(Relaxed) || now.saturating_sub(*since.get_or_insert(now)) > PATIENCE_NS {
                self.0.store(true, Relaxed);
                return Err(why);
            }
            sys::nap();
        }
    }
}

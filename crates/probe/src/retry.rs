//! Waiting, for a bounded time, until the collector has made room for an event that should not be lost.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::os::sys;
use crate::sink::NoLane;

/// A collector that takes nothing for this long has been stopped or killed.
const TIMEOUT_NS: u64 = 1_000_000_000;

pub(crate) struct BoundedRetry {
    /// After one timeout nobody waits, until the collector shows signs of life.
    has_timed_out: AtomicBool,
}

impl BoundedRetry {
    pub const fn new() -> Self {
        Self { has_timed_out: AtomicBool::new(false) }
    }

    /// Lets writers wait again.
    pub fn reset(&self) {
        if self.has_timed_out.load(Relaxed) {
            self.has_timed_out.store(false, Relaxed);
        }
    }

    /// [`Self::run`], for events whose successful write shows that the collector is alive.
    pub fn run_and_reset(&self, write: impl FnMut() -> Result<(), NoLane>) -> Result<(), NoLane> {
        self.run(write)?;
        self.reset();
        Ok(())
    }

    /// Calls `write` until it finds room, sampling stops, or the time is up.
    pub fn run(&self, mut write: impl FnMut() -> Result<(), NoLane>) -> Result<(), NoLane> {
        let mut since = None;
        loop {
            let why = match write() {
                Err(why @ (NoLane::Full | NoLane::Busy)) => why,
                outcome => return outcome,
            };
            let now = sys::now_ns();
            if self.has_timed_out.load(Relaxed) || now.saturating_sub(*since.get_or_insert(now)) > TIMEOUT_NS
            {
                self.has_timed_out.store(true, Relaxed);
                return Err(why);
            }
            sys::nap();
        }
    }
}

//! Doing something at intervals, from a loop that runs more often.

use std::time::{Duration, Instant};

pub struct PeriodicTimer {
    interval: Duration,
    last: Instant,
}

impl PeriodicTimer {
    pub fn every_ms(interval: u64) -> Self {
        Self { interval: Duration::from_millis(interval), last: Instant::now() }
    }

    /// Returns true at most once in each interval.
    pub fn is_due(&mut self) -> bool {
        let due = self.last.elapsed() >= self.interval;
        if due {
            self.last = Instant::now();
        }
        due
    }
}

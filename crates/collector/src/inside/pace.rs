//! How often a collector polls the rings.

use std::time::Duration;

/// A new thread is sampled only at the kernel's tick until the collector has seen it twice.
/// This is no multiple of any kernel's tick, so that polls do not keep step with samples.
const SHORT: Duration = Duration::from_micros(2700);
/// Each poll costs a wake-up, so a steady program is polled no more than its rings need.
const LONGEST: Duration = Duration::from_micros(30_700);
const SHORTEST: Duration = Duration::from_millis(1);

pub struct Pace {
    interval: Duration,
    is_behind: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { interval: SHORT, is_behind: false }
    }
}

impl Pace {
    /// `fullest` is the largest share of a lane that the last poll found in use.
    pub fn adjust(&mut self, met_something_new: bool, fullest: f64) {
        self.interval = match (fullest, met_something_new) {
            (0.25.., _) => (self.interval / 2).max(SHORTEST),
            (_, true) => self.interval.min(SHORT),
            (..0.125, false) => (self.interval + self.interval / 4).min(LONGEST),
            _ => self.interval,
        };
        // Allocations wait when half of a lane is in use.
        self.is_behind = fullest > 0.45;
    }

    pub fn wait(&self) -> Duration {
        if self.is_behind { self.interval.min(SHORTEST / 5) } else { self.interval }
    }
}

//! How often a collector looks at the rings.

use std::time::{Duration, Instant};

/// A new thread is sampled only at the kernel's tick until the collector has seen it twice.
/// This is no multiple of any kernel's tick, so that looks do not keep step with samples.
const BRISK: Duration = Duration::from_micros(2700);
/// Each look costs a wake-up, so a steady program is looked at no more than its rings need.
const STEADY: Duration = Duration::from_micros(30_700);
const HURRIED: Duration = Duration::from_millis(1);

pub struct Pace {
    interval: Duration,
    is_behind: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { interval: BRISK, is_behind: false }
    }
}

impl Pace {
    /// `fullest` is the largest share of a lane that the last look found in use.
    pub fn adjust(&mut self, met_something_new: bool, fullest: f64) {
        self.interval = match (fullest, met_something_new) {
            (0.25.., _) => (self.interval / 2).max(HURRIED),
            (_, true) => self.interval.min(BRISK),
            (..0.125, false) => (self.interval + self.interval / 4).min(STEADY),
            _ => self.interval,
        };
        // Allocations wait when half of a lane is in use.
        self.is_behind = fullest > 0.45;
    }

    pub fn wait(&self) -> Duration {
        if self.is_behind { self.interval.min(HURRIED / 5) } else { self.interval }
    }
}

/// Something that is done every so often.
pub struct PeriodicTimer {
    interval: Duration,
    last: Instant,
}

impl PeriodicTimer {
    pub fn every_ms(interval: u64) -> Self {
        Self { interval: Duration::from_millis(interval), last: Instant::now() }
    }

    pub fn is_due(&mut self) -> bool {
        let due = self.last.elapsed() >= self.interval;
        if due {
            self.last = Instant::now();
        }
        due
    }
}

//! How often a collector polls the rings.

use std::time::Duration;

/// A new thread is sampled only at the kernel's tick until the collector has seen it twice.
/// This is no multiple of any kernel's tick, so that polls do not keep step with samples.
const SHORT: Duration = Duration::from_micros(2700);
/// Each poll costs a wake-up, so a steady program is polled no more than its rings need.
const LONGEST: Duration = Duration::from_micros(30_700);
/// Where nothing but the rings depends on it, the polls of a program that has long had nothing new are further apart.
const LONGEST_WITH_SAMPLES: Duration = Duration::from_micros(122_900);
const LONGEST_IDLE: Duration = Duration::from_micros(491_300);
/// Those intervals are at most one part in this many of the time without news.
const CALM_FACTOR: u32 = 8;
const SHORTEST: Duration = Duration::from_millis(1);

pub struct Pace {
    interval: Duration,
    is_behind: bool,
    /// The sum of the intervals since there was something new.
    calm: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self { interval: SHORT, is_behind: false, calm: Duration::ZERO }
    }
}

impl Pace {
    /// Says that the next polls must not be far apart.
    pub fn stay_alert(&mut self) {
        self.calm = Duration::ZERO;
    }

    /// Whether the wait is so long that a new process should end it.
    #[allow(dead_code, reason = "only the preloaded engine calls it, and other platforms have none")]
    pub fn is_resting(&self) -> bool {
        self.interval > LONGEST
    }

    /// `fullest` is the largest share of a lane that the last poll found in use.
    pub fn adjust(&mut self, met_something_new: bool, fullest: f64) {
        if met_something_new || fullest >= 0.25 {
            self.stay_alert();
        }
        let longest = (self.calm / CALM_FACTOR)
            .clamp(LONGEST, if fullest > 0.0 { LONGEST_WITH_SAMPLES } else { LONGEST_IDLE });
        self.interval = match (fullest, met_something_new) {
            (0.25.., _) => (self.interval / 2).max(SHORTEST),
            (_, true) => self.interval.min(SHORT),
            (..0.125, false) => self.interval + self.interval / 4,
            _ => self.interval,
        }
        .min(longest);
        self.calm += self.interval;
        // Allocations wait when half of a lane is in use.
        self.is_behind = fullest > 0.45;
    }

    pub fn wait(&self) -> Duration {
        if self.is_behind { self.interval.min(SHORTEST / 5) } else { self.interval }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_a_minute(mut poll: impl FnMut(&mut Pace)) -> Pace {
        let (mut pace, mut elapsed) = (Pace::default(), Duration::ZERO);
        while elapsed < Duration::from_secs(60) {
            poll(&mut pace);
            elapsed += pace.wait();
        }
        pace
    }

    #[test]
    fn only_a_calm_program_is_polled_seldom_and_any_news_ends_that_at_once() {
        assert_eq!(after_a_minute(|pace| pace.adjust(false, 0.01)).wait(), LONGEST_WITH_SAMPLES);
        let alert = after_a_minute(|pace| {
            pace.stay_alert();
            pace.adjust(false, 0.0);
        });
        assert_eq!((alert.wait(), alert.is_resting()), (LONGEST, false));
        for (is_new, fullest, next) in
            [(true, 0.0, SHORT), (false, 0.3, LONGEST), (false, 0.01, LONGEST_WITH_SAMPLES)]
        {
            let mut pace = after_a_minute(|pace| pace.adjust(false, 0.0));
            assert_eq!((pace.wait(), pace.is_resting()), (LONGEST_IDLE, true));
            pace.adjust(is_new, fullest);
            assert_eq!(pace.wait(), next);
        }
    }
}

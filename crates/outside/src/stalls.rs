//! Making up for the periods that perf's clock skips.
//!
//! When its interrupt comes late, as while a hypervisor fetches a page, the clock gives one sample for all the periods that
//! have passed. The thread was at that sample's place all along. But only its own CPU clock says whether the time was its.

#[derive(Default)]
pub struct Stalls {
    /// The time of the thread's last sample, unless it has left its processor since.
    pub last_sample_ns: Option<u64>,
    /// The CPU time that it had used before we began, plus the weights of its samples since.
    pub counted_ns: u64,
}

impl Stalls {
    /// The time that a sample stands for beyond its period.
    pub fn skipped_ns(&mut self, time_ns: u64, period_ns: u64, cpu_ns: impl FnOnce() -> Option<u64>) -> u64 {
        self.counted_ns += period_ns;
        let gap_ns =
            self.last_sample_ns.replace(time_ns).map_or(0, |last_ns| time_ns.saturating_sub(last_ns));
        if gap_ns < 2 * period_ns {
            return 0;
        }
        let uncounted_ns = cpu_ns().unwrap_or(0).saturating_sub(self.counted_ns);
        let skipped_ns = ((gap_ns / period_ns - 1) * period_ns).min(uncounted_ns);
        self.counted_ns += skipped_ns;
        skipped_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_sample_takes_the_periods_that_the_cpu_clock_confirms() {
        let mut stalls = Stalls::default();
        // After a stall of 35, the clock is back in its old step.
        let samples = [(10, 10), (20, 20), (65, 65), (70, 70), (120, 80), (130, 90)];
        let skipped = samples.map(|(time_ns, cpu_ns)| stalls.skipped_ns(time_ns, 10, || Some(cpu_ns)));
        assert_eq!(skipped, [0, 0, 30, 0, 0, 0]);
        stalls.last_sample_ns = None;
        assert_eq!(stalls.skipped_ns(900, 10, || Some(900)), 0);
    }
}

//! A thread's time asleep that has no stack yet. It comes from two places.
//!
//! *Failed reads.* A read fails near the end of a sleep, and so about as often for a brief sleep as for a long one. Its time
//! therefore goes to a later sleep that has ended by the time its sample is written.
//!
//! *The scheduler's totals.* A thread that switches very often mostly waits for another, whose processor the sampler may be
//! taking, or naps until a timer that the kernel joins with the sampler's. So how often a round finds it asleep says
//! little. What it spent neither on a processor nor waiting for one is exact, and rounds only draw on that *credit*.

use tickscope_os::SchedulerTotals;

/// A thread switches very often if it gets a turn in this long.
const MAX_NS_PER_TURN: u64 = 500_000;
/// Whether it does is judged over ever longer windows of its time, up to this.
const LONGEST_WINDOW_NS: u64 = 128_000_000;
/// After this many sleeps that went on, any sleep takes the time of failed reads bit by bit.
const MAX_SLEEPS_PASSED: u32 = 32;

/// Whether a thread switches very often, judged over windows of many visits. A running thread's totals lag by up to a
/// kernel tick, and a later visit makes up for that. So both visits must use the totals, or neither.
#[derive(Default)]
struct SwitchRate {
    is_high: bool,
    window_ns: u64,
    elapsed_ns: u64,
    turns: u64,
}

impl SwitchRate {
    fn add(&mut self, elapsed_ns: u64, turns: u64) {
        self.elapsed_ns += elapsed_ns;
        self.turns += turns;
        if self.elapsed_ns >= self.window_ns {
            let is_high = self.turns * MAX_NS_PER_TURN >= self.elapsed_ns;
            let window_ns = LONGEST_WINDOW_NS.min(2 * self.elapsed_ns);
            *self = Self { is_high, window_ns, ..Self::default() };
        }
    }
}

#[derive(Default)]
pub struct UnreadSleep {
    failed_ns: u64,
    /// The sleeps that have been read since a read failed, and have not taken all of its time.
    sleeps_passed: u32,
    /// The totals at the last visit, unless time since then is not to be counted.
    pub last_totals: Option<SchedulerTotals>,
    switch_rate: SwitchRate,
    /// Totals are read a little after their round's time, so it can be negative.
    credit_ns: i64,
}

impl UnreadSleep {
    /// `elapsed_ns` is the time that has not been accounted for. Returns what of it the thread is taken to have slept.
    pub fn visit(&mut self, elapsed_ns: u64, totals: SchedulerTotals, is_awake: bool) -> u64 {
        let seen_asleep_ns = if is_awake { 0 } else { elapsed_ns };
        let Some(last) = self.last_totals.replace(totals) else { return seen_asleep_ns };
        self.switch_rate.add(elapsed_ns, totals.timeslices.saturating_sub(last.timeslices));
        if !self.switch_rate.is_high {
            return seen_asleep_ns;
        }
        let busy_ns = (totals.cpu_ns + totals.queued_ns).saturating_sub(last.cpu_ns + last.queued_ns);
        self.credit_ns += elapsed_ns as i64 - busy_ns as i64;
        let taken_ns = self.credit_ns.clamp(0, seen_asleep_ns as i64);
        self.credit_ns -= taken_ns;
        taken_ns as u64
    }

    pub fn add_failed_read(&mut self, asleep_ns: u64) {
        self.failed_ns += asleep_ns;
    }

    pub fn has_failed_reads(&self) -> bool {
        self.failed_ns > 0
    }

    /// The time of failed reads that goes to a sleep which has just been read.
    pub fn take_for_sleep(&mut self, has_ended: bool, period_ns: u64) -> u64 {
        let taken_ns = if has_ended {
            self.failed_ns
        } else if self.sleeps_passed >= MAX_SLEEPS_PASSED {
            self.failed_ns.min(2 * period_ns)
        } else {
            0
        };
        self.failed_ns -= taken_ns;
        self.sleeps_passed = if self.failed_ns == 0 { 0 } else { self.sleeps_passed + 1 };
        taken_ns
    }

    /// Takes all that no sleep has taken, if that has come to `least_ns`.
    pub fn take_all(&mut self, least_ns: u64) -> Option<u64> {
        let surplus_ns = self.credit_ns.max(0);
        let all_ns = self.failed_ns + surplus_ns as u64;
        if all_ns < least_ns {
            return None;
        }
        self.credit_ns -= surplus_ns;
        (self.failed_ns, self.sleeps_passed) = (0, 0);
        Some(all_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The time asleep, and what is left, of ten rounds over a thread that sleeps for a quarter of each.
    fn slept(turns_in_round: u64, is_awake: bool) -> (u64, Option<u64>) {
        let mut unread = UnreadSleep::default();
        let totals = |round: u64| SchedulerTotals {
            cpu_ns: round * MS / 2,
            queued_ns: round * MS / 4,
            timeslices: round * turns_in_round,
        };
        unread.visit(0, totals(0), true);
        let asleep_ns = (1..=10).map(|round| unread.visit(MS, totals(round), is_awake)).sum();
        (asleep_ns, unread.take_all(1))
    }

    #[test]
    fn a_thread_that_switches_very_often_sleeps_for_as_long_however_rounds_find_it() {
        assert_eq!(slept(50, false), (10 * MS / 4, None));
        assert_eq!(slept(50, true), (0, Some(10 * MS / 4)));
        assert_eq!([slept(1, false), slept(1, true)], [(10 * MS, None), (0, None)]);
    }

    #[test]
    fn totals_that_lag_make_no_sleep_of_a_thread_whose_turns_come_in_bursts() {
        let (mut unread, mut totals) =
            (UnreadSleep::default(), SchedulerTotals { cpu_ns: 0, queued_ns: 0, timeslices: 0 });
        unread.visit(0, totals, true);
        // It never sleeps. Half of each burst's round is in its totals only by the next round.
        for (turns, cpu_ns) in [(20, MS / 2), (0, MS * 3 / 2)].repeat(500) {
            totals.timeslices += turns;
            totals.cpu_ns += cpu_ns;
            unread.visit(MS, totals, true);
        }
        assert_eq!(unread.take_all(1), None);
    }

    #[test]
    fn failed_reads_go_to_a_brief_sleep_and_to_long_ones_only_when_none_comes() {
        let mut unread = UnreadSleep::default();
        unread.add_failed_read(5 * MS);
        assert_eq!([false, true, true].map(|has_ended| unread.take_for_sleep(has_ended, MS)), [0, 5 * MS, 0]);

        unread.add_failed_read(5 * MS);
        for _ in 0..MAX_SLEEPS_PASSED {
            assert_eq!(unread.take_for_sleep(false, MS), 0);
        }
        assert_eq!(unread.take_for_sleep(false, MS), 2 * MS);
        assert_eq!([4 * MS, 3 * MS, 1].map(|least_ns| unread.take_all(least_ns)), [None, Some(3 * MS), None]);
    }
}

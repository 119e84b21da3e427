//! Holding the time asleep of a thread that switches very often to the scheduler's totals.
//!
//! Such a thread mostly waits for another, whose processor the sampler may be taking. So how often a round finds it asleep
//! says little. What it spent neither on a processor nor waiting for one is exact, and rounds only draw on that.

use tickscope_os::SchedulerTotals;

/// A thread switches very often if it gets a turn in this long.
const MAX_NS_PER_TURN: u64 = 100_000;

#[derive(Default)]
pub struct SleepCredit {
    /// The time of the last visit, and the totals then.
    last: Option<(u64, SchedulerTotals)>,
    /// Time asleep that no round has taken. Totals are read a little after their round's time, so it can be negative.
    credit_ns: i64,
}

impl SleepCredit {
    /// `elapsed_ns` is the time that has not been accounted for. Returns what of it the thread is taken to have slept.
    pub fn visit(&mut self, now_ns: u64, elapsed_ns: u64, totals: SchedulerTotals, is_awake: bool) -> u64 {
        let seen_asleep_ns = if is_awake { 0 } else { elapsed_ns };
        let Some((last_ns, last)) = self.last.replace((now_ns, totals)) else { return seen_asleep_ns };
        let turns = totals.timeslices.saturating_sub(last.timeslices);
        if last_ns + elapsed_ns != now_ns || turns * MAX_NS_PER_TURN < elapsed_ns {
            return seen_asleep_ns;
        }
        let busy_ns = (totals.cpu_ns + totals.queued_ns).saturating_sub(last.cpu_ns + last.queued_ns);
        self.credit_ns += elapsed_ns as i64 - busy_ns as i64;
        let taken_ns = self.credit_ns.clamp(0, seen_asleep_ns as i64);
        self.credit_ns -= taken_ns;
        taken_ns as u64
    }

    /// Takes all that is left, if that has come to `least_ns`.
    pub fn take_surplus(&mut self, least_ns: u64) -> u64 {
        if self.credit_ns >= least_ns as i64 { std::mem::take(&mut self.credit_ns) as u64 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The time asleep, and the surplus, of ten rounds over a thread that sleeps for a quarter of each.
    fn slept(turns_in_round: u64, is_awake: bool) -> (u64, u64) {
        let mut credit = SleepCredit::default();
        let totals = |round: u64| SchedulerTotals {
            cpu_ns: round * MS / 2,
            queued_ns: round * MS / 4,
            timeslices: round * turns_in_round,
        };
        credit.visit(0, 0, totals(0), true);
        let asleep_ns = (1..=10).map(|round| credit.visit(round * MS, MS, totals(round), is_awake)).sum();
        (asleep_ns, credit.take_surplus(1))
    }

    #[test]
    fn a_thread_that_switches_very_often_sleeps_for_as_long_however_rounds_find_it() {
        assert_eq!(slept(50, false), (10 * MS / 4, 0));
        assert_eq!(slept(50, true), (0, 10 * MS / 4));
        assert_eq!([slept(1, false), slept(1, true)], [(10 * MS, 0), (0, 0)]);
    }
}

//! Working out how much CPU time each of a thread's signals stands for. A *tick* here is a signal of the thread's CPU
//! timer, which fires at the kernel tick.
//!
//! - A perf signal stands for one period of user time. Its clock runs on while a hypervisor has the processor,
//!   so whatever perf charges beyond the exact clock is taken off its very next samples.
//! - A tick stands for what the thread's raw clocks have gained, which is whole kernel ticks. That is
//!   fair even to a thread that lives for less than one. While perf signals arrive, only the kernel's
//!   part is charged.
//! - The exact clock mostly only steers: a thread whose total has drifted from it gets slightly heavier or lighter
//!   samples until the two agree.
//! - On crowded cores a thread can be switched out before most kernel ticks, too many for steering to make up. Its next
//!   tick then takes the overdue time at once, which would otherwise go to whatever the thread does later.
//! - A hypervisor can stall a thread without reporting it, so that the exact clock runs on and each timer gives one late
//!   signal. The late tick stands for the periods that perf skipped, because its stack is where the thread stood.

use tickscope_wire::event::Source;

use super::timer::Clocks;
use crate::sink::MAX_SHARE;

/// Drift is worked off over about this much CPU time. Ticks are the noisy estimate, so they take most of it.
const TICK_HORIZON_NS: i64 = 32_000_000;
const PERF_HORIZON_NS: i64 = 512_000_000;
/// One stack says too little of a longer stretch without a tick, so that is left as unsampled.
const MAX_OVERDUE_NS: u64 = 256_000_000;
/// A thread that gains more user ticks than this between signals was not receiving them.
const BLOCKED_TICKS: u64 = 3;

/// What one signal stands for.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    /// The weight and the source of the sample to take, if any.
    pub charge: Option<(u64, Source)>,
    /// CPU time that passed while the signal was blocked, and so belongs to no stack.
    pub blocked_ns: u64,
    /// The tick landed in the delivery of a perf signal, whose time is already counted.
    pub echo: bool,
    /// The sample was skipped to bound the overhead.
    pub throttled: bool,
}

/// What came before a tick.
#[derive(Clone, Copy)]
pub(crate) struct BeforeTick {
    /// The thread has not run since its last perf signal.
    pub after_perf: bool,
    /// Its context switches since its last tick, if they are known.
    pub switches: Option<u64>,
}

/// All zeros is a valid meter.
#[derive(Clone, Copy, Default)]
pub(crate) struct Meter {
    /// The sampling period and the length of a kernel tick. All times are in nanoseconds.
    period: u64,
    tick: u64,
    /// The clocks at the last tick.
    last: Clocks,
    /// The exact clock at the last tick, less everything charged.
    uncharged: i64,
    /// `uncharged` just after the last tick, when it does not lag.
    drift: i64,
    perf_running: bool,
    /// The thread has given up its perf event, whose last signals count for nothing.
    ignores_perf: bool,
    user_since_perf: u64,
    /// What perf has charged beyond the exact clock, as of the last tick, and what it has charged since.
    perf_excess: u64,
    perf_since_tick: u64,
    /// Tick time waiting to make up a period, where a period is longer than a tick.
    credit: u64,
    /// Weight held back, and how much must gather before the next sample.
    carried: u64,
    rest: u64,
}

impl Meter {
    pub fn new(period: u64, tick: u64, start: Clocks, random: u64) -> Self {
        Self { period, tick, last: start, credit: random.checked_rem(period).unwrap_or(0), ..Self::default() }
    }

    #[inline]
    pub fn on_perf(&mut self) -> Reading {
        if self.ignores_perf {
            return Reading::default();
        }
        // Ticks have covered the time up to the first signal. Its half period makes up for the one,
        // on average, that will be left over when the thread ends.
        let nominal = if self.perf_running { self.period } else { self.period / 2 };
        self.perf_running = true;
        self.user_since_perf = 0;
        // Up to a period is only where the signals happened to fall.
        let repaid = self.perf_excess.saturating_sub(self.period).min(nominal.saturating_sub(nominal / 8));
        self.perf_excess = self.perf_excess.saturating_sub(repaid);
        self.perf_since_tick = self.perf_since_tick.saturating_add(nominal);
        let weight = self.steer(nominal.saturating_sub(repaid), self.drift, PERF_HORIZON_NS);
        self.throttle(weight, Source::Perf)
    }

    pub fn on_tick(&mut self, now: Clocks, before: BeforeTick) -> Reading {
        let last = core::mem::replace(&mut self.last, now);
        let total = now.raw_total.saturating_sub(last.raw_total);
        let user = now.raw_user.saturating_sub(last.raw_user).min(total);
        let kernel = total.saturating_sub(user);
        let exact = now.exact.saturating_sub(last.exact);
        let by_perf = core::mem::take(&mut self.perf_since_tick);
        self.perf_excess = self.perf_excess.saturating_add(by_perf).saturating_sub(exact);
        if user > self.tick.saturating_mul(BLOCKED_TICKS) {
            // This stack is where the signal was let in, not where the time went. If only the timer was silent, perf has covered some.
            let covered = self.drift.saturating_sub(core::mem::replace(&mut self.uncharged, self.drift));
            return Reading {
                blocked_ns: exact.saturating_sub(covered.unsigned_abs()),
                ..Reading::default()
            };
        }
        self.uncharged = self.uncharged.saturating_add_unsigned(exact);
        self.user_since_perf = self.user_since_perf.saturating_add(user);
        self.perf_running &= self.user_since_perf <= self.period.max(self.tick).saturating_mul(4);

        let echo = self.perf_running && before.after_perf && kernel > 0 && kernel <= self.tick;
        let nominal = match (self.perf_running, echo) {
            (false, _) => total,
            (true, false) => kernel,
            (true, true) => 0,
        };
        let overdue = match (self.perf_running, before.switches) {
            (false, _) => self.take_overdue(nominal),
            (true, Some(switches)) => {
                // Each switch can have dodged one tick, and perf's late signal has a period of its own.
                let by_ticks = total.saturating_add(switches.saturating_mul(self.tick));
                let explained = by_ticks.max(by_perf.saturating_add(kernel)).saturating_add(self.period);
                self.take_from_drift(exact.saturating_sub(explained))
            }
            (true, None) => 0,
        };
        let drift = self.uncharged.saturating_sub_unsigned(nominal);
        let weight = self.steer(nominal, drift, TICK_HORIZON_NS).saturating_add(overdue);
        // Bounded, so that a long stretch which could not be mended does not tilt all that follows.
        let limit = PERF_HORIZON_NS.saturating_add_unsigned(self.period);
        self.uncharged = self.uncharged.max(limit.saturating_neg()).min(limit);
        self.drift = self.uncharged;

        let is_kernel = if self.perf_running { nominal > 0 } else { kernel > user };
        let source = if is_kernel { Source::KernelTick } else { Source::UserTick };
        let weight = self.whole_periods(weight);
        Reading { echo, ..self.throttle(weight, source) }
    }

    /// Call it just after a tick. While perf is ignored, ticks charge all of the time.
    pub fn set_ignores_perf(&mut self, ignores: bool) {
        self.ignores_perf = ignores;
        self.perf_running &= !ignores;
    }

    pub fn is_perf_running(&self) -> bool {
        self.perf_running
    }

    /// Tells the meter how long the last sample took.
    #[inline]
    pub fn spent(&mut self, cost_ns: u64) {
        self.rest = cost_ns.saturating_mul(MAX_SHARE);
    }

    /// Takes out of the drift what is too much to steer away, and returns as much of it as this tick is to stand for.
    fn take_overdue(&mut self, nominal: u64) -> u64 {
        let steerable = TICK_HORIZON_NS.saturating_add_unsigned(self.tick.saturating_mul(2).max(self.period));
        let beyond = self.uncharged.saturating_sub_unsigned(nominal).saturating_sub(steerable);
        self.take_from_drift(beyond.max(0).unsigned_abs())
    }

    /// Takes time out of the drift, and returns it unless it is too long for one stack.
    fn take_from_drift(&mut self, overdue: u64) -> u64 {
        self.uncharged = self.uncharged.saturating_sub_unsigned(overdue);
        if overdue <= MAX_OVERDUE_NS { overdue } else { 0 }
    }

    /// Charges `nominal`, made a little heavier or lighter so as to work `drift` off, and returns that weight.
    #[inline]
    fn steer(&mut self, nominal: u64, drift: i64, horizon: i64) -> u64 {
        // Up to two ticks, or a period, is only the grain of the clocks. Steering on it would shortchange brief threads.
        let excess = drift.unsigned_abs().saturating_sub(self.tick.saturating_mul(2).max(self.period));
        let mut weight = nominal;
        if excess > 0 {
            let share =
                excess.saturating_mul(nominal).checked_div(horizon.unsigned_abs()).unwrap_or(0).min(excess);
            weight = if drift > 0 {
                nominal.saturating_add(share.min(nominal))
            } else {
                nominal.saturating_sub(share.min(nominal / 2))
            };
        }
        self.uncharged = self.uncharged.saturating_sub_unsigned(weight);
        weight
    }

    /// Where a period is longer than a tick, gathers weight and lets only whole periods through.
    fn whole_periods(&mut self, weight: u64) -> u64 {
        if self.period <= self.tick || weight == 0 {
            return weight;
        }
        let gathered = self.credit.saturating_add(weight);
        self.credit = gathered.checked_rem(self.period).unwrap_or(0);
        gathered.saturating_sub(self.credit)
    }

    /// Holds weight back until it is worth the cost of a sample.
    #[inline]
    fn throttle(&mut self, weight: u64, source: Source) -> Reading {
        if weight == 0 {
            return Reading::default();
        }
        self.carried = self.carried.saturating_add(weight);
        if self.carried < self.rest {
            return Reading { throttled: true, ..Reading::default() };
        }
        Reading { charge: Some((core::mem::take(&mut self.carried), source)), ..Reading::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: u64 = 4_000_000;
    const MS: u64 = 1_000_000;

    struct Thread {
        meter: Meter,
        clocks: Clocks,
        switches: Option<u64>,
    }

    impl Thread {
        fn new(period: u64, random: u64) -> Self {
            let clocks = Clocks::default();
            Self { meter: Meter::new(period, TICK, clocks, random), clocks, switches: None }
        }

        fn tick(&mut self, user_ticks: u64, kernel_ticks: u64, exact: u64, after_perf: bool) -> Reading {
            self.clocks.raw_user += user_ticks * TICK;
            self.clocks.raw_total += (user_ticks + kernel_ticks) * TICK;
            self.clocks.exact += exact;
            self.meter.on_tick(self.clocks, BeforeTick { after_perf, switches: self.switches })
        }
    }

    fn weight(reading: Reading) -> u64 {
        reading.charge.map_or(0, |(weight, _)| weight)
    }

    #[test]
    fn a_brief_threads_tick_weighs_a_whole_tick() {
        assert_eq!(Thread::new(MS, 0).tick(1, 0, 200_000, false).charge, Some((TICK, Source::UserTick)));
    }

    #[test]
    fn a_long_system_call_is_charged_whole() {
        assert_eq!(
            Thread::new(MS, 0).tick(0, 50, 50 * TICK, false).charge,
            Some((50 * TICK, Source::KernelTick))
        );
    }

    #[test]
    fn with_perf_ticks_charge_only_the_kernel() {
        let mut thread = Thread::new(MS, 0);
        assert_eq!(weight(thread.meter.on_perf()), MS / 2);
        assert_eq!(thread.meter.on_perf().charge, Some((MS, Source::Perf)));
        assert_eq!(thread.tick(1, 0, TICK, false), Reading::default());
        assert_eq!(thread.tick(0, 1, TICK, false).charge, Some((TICK, Source::KernelTick)));
        assert_eq!(thread.tick(0, 1, TICK, true), Reading { echo: true, ..Reading::default() });
    }

    #[test]
    fn ticks_take_over_when_perf_falls_silent() {
        let mut thread = Thread::new(MS, 0);
        thread.meter.on_perf();
        let total: u64 = (0..200).map(|_| weight(thread.tick(1, 0, TICK, false))).sum();
        assert!(total.abs_diff(200 * TICK) <= 2 * TICK + MS, "{total}");
    }

    #[test]
    fn no_time_is_lost_or_gained_as_a_thread_gives_perf_up_and_takes_it_back() {
        let mut thread = Thread::new(MS, 0);
        for round in 0..20 {
            let ignores = round % 2 == 1;
            thread.meter.set_ignores_perf(ignores);
            // The event's signals go on after it has been given up, and its first comes after half a period on average.
            let charged: u64 = (0..10)
                .map(|_| {
                    (0..4).map(|_| weight(thread.meter.on_perf())).sum::<u64>()
                        + weight(thread.tick(1, 0, TICK, false))
                })
                .sum();
            assert_eq!(charged, 10 * TICK - if ignores { 0 } else { MS / 2 }, "{round}");
        }
    }

    #[test]
    fn blocked_time_is_counted_and_not_charged() {
        let mut thread = Thread::new(MS, 0);
        assert_eq!(
            thread.tick(100, 0, 100 * TICK, false),
            Reading { blocked_ns: 100 * TICK, ..Reading::default() }
        );
        assert_eq!(weight(thread.tick(1, 0, TICK, false)), TICK);
    }

    #[test]
    fn a_silent_timer_does_not_make_perfs_samples_lighter() {
        let mut thread = Thread::new(MS, 0);
        for _ in 0..400 {
            thread.meter.on_perf();
        }
        assert_eq!(thread.tick(100, 0, 100 * TICK, false).blocked_ns, MS / 2);
        thread.tick(1, 0, TICK, false);
        assert_eq!(weight(thread.meter.on_perf()), MS);
    }

    #[test]
    fn stolen_time_is_taken_off_the_stacks_that_it_fell_in() {
        let mut thread = Thread::new(MS, 0);
        let mut phase = |exact: u64| -> u64 {
            (0..50)
                .map(|_| {
                    (0..4).map(|_| weight(thread.meter.on_perf())).sum::<u64>()
                        + weight(thread.tick(1, 0, exact, false))
                })
                .sum()
        };
        for exact in [TICK, TICK * 3 / 4, TICK] {
            let charged = phase(exact);
            assert!(charged.abs_diff(50 * exact) <= 3 * MS, "{charged} for {exact}");
        }
    }

    #[test]
    fn a_stall_goes_to_the_stack_of_the_late_tick_and_not_to_later_work() {
        let mut thread = Thread { switches: Some(0), ..Thread::new(MS, 0) };
        let mut tick_after = |perf_signals: u32, exact: u64| {
            let by_perf: u64 = (0..perf_signals).map(|_| weight(thread.meter.on_perf())).sum();
            (by_perf, thread.tick(1, 0, exact, false).charge)
        };
        assert_eq!(tick_after(4, TICK), (TICK - MS / 2, None));
        assert_eq!(tick_after(2, 30 * MS), (2 * MS, Some((25 * MS, Source::UserTick))));
        assert_eq!(tick_after(4, TICK), (TICK, None));
        // Perf has seen this time, and only the tick was missing.
        assert_eq!(tick_after(8, 2 * TICK), (2 * TICK, None));
    }

    #[test]
    fn ticks_that_switches_can_have_dodged_are_no_stall() {
        for (switches, stall) in [(None, 0), (Some(7), 0), (Some(1), 21 * MS)] {
            let mut thread = Thread { switches, ..Thread::new(MS, 0) };
            thread.meter.on_perf();
            assert_eq!(weight(thread.tick(1, 0, 30 * MS, false)), stall, "{switches:?}");
        }
    }

    #[test]
    fn the_total_follows_the_exact_clock_when_ticks_are_biased() {
        for exact in [TICK * 7 / 10, TICK * 3 / 2] {
            let mut thread = Thread::new(MS, 0);
            let total: u64 = (0..1000).map(|_| weight(thread.tick(1, 0, exact, false))).sum();
            assert!(total.abs_diff(1000 * exact) < 10 * exact, "{total} for {exact}");
        }
    }

    #[test]
    fn a_thread_that_dodges_most_ticks_keeps_its_time_from_what_it_does_later() {
        let mut thread = Thread::new(MS, 0);
        let dodging: u64 = (0..50).map(|_| weight(thread.tick(1, 0, 5 * TICK, false))).sum();
        let later: u64 = (0..250).map(|_| weight(thread.tick(1, 0, TICK, false))).sum();
        assert_eq!([dodging, later].map(|charged| (charged + MS / 2) / MS), [964, 1028]);
    }

    #[test]
    fn a_long_stretch_without_a_tick_goes_to_no_stack() {
        assert_eq!(weight(Thread::new(MS, 0).tick(1, 0, 100 * TICK, false)), 2 * TICK);
    }

    #[test]
    fn a_low_rate_is_fair_to_threads_shorter_than_its_period() {
        let period = 25 * TICK;
        let total: u64 =
            (0..25).map(|phase| weight(Thread::new(period, phase * TICK).tick(1, 0, TICK, false))).sum();
        assert_eq!(total, 25 * TICK);
    }

    #[test]
    fn a_costly_walk_spaces_samples_out_and_keeps_their_weight() {
        let mut meter = Meter::new(100_000, TICK, Clocks::default(), 0);
        meter.on_perf();
        meter.spent(100_000);
        let weights: Vec<u64> = (0..8).map(|_| weight(meter.on_perf())).collect();
        assert_eq!(weights, [0, 0, 0, 400_000, 0, 0, 0, 400_000]);
    }
}

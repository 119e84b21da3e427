//! Deciding whether a thread switches too often for a perf event.
//!
//! The kernel reprograms the event's timer each time that the thread leaves a processor and comes back, which in a virtual
//! machine takes several microseconds. A CPU timer costs nothing then. So each thread has a budget of switches for the time
//! that it runs, and while it is over that budget the kernel's tick alone samples it.

/// The budget is one switch for this much CPU time. At 5 µs each, that costs 2%.
const RUN_PER_SWITCH_NS: u64 = 250_000;
/// A burst of this many switches beyond the budget is let pass.
const BURST_SWITCHES: u64 = 64;
/// A thread that has calmed down gets its event back after at most this much CPU time.
const MAX_DEBT_NS: u64 = 48_000_000;

/// All zeros is valid.
#[derive(Clone, Copy, Default)]
pub(crate) struct SwitchBudget {
    /// The thread's switches and CPU time as of its last kernel tick, or zeros before its first.
    switches: u64,
    cpu_ns: u64,
    /// How long the thread would have to run without a switch to be within the budget again.
    debt_ns: u64,
    is_exceeded: bool,
}

impl SwitchBudget {
    /// Takes the thread's totals at a kernel tick, and returns the switches since the last.
    pub fn on_tick(&mut self, switches: u64, cpu_ns: u64) -> u64 {
        let new_switches = switches.saturating_sub(core::mem::replace(&mut self.switches, switches));
        let ran_ns = cpu_ns.saturating_sub(core::mem::replace(&mut self.cpu_ns, cpu_ns));
        let spent_ns = new_switches.saturating_mul(RUN_PER_SWITCH_NS);
        self.debt_ns = self.debt_ns.saturating_add(spent_ns).saturating_sub(ran_ns).min(MAX_DEBT_NS);
        let limit_ns = if self.is_exceeded { 0 } else { const { BURST_SWITCHES * RUN_PER_SWITCH_NS } };
        self.is_exceeded = self.debt_ns > limit_ns;
        new_switches
    }

    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the budget is exceeded after each tick of 4 ms, with so many switches in it.
    fn exceeded(switches_by_tick: impl IntoIterator<Item = u64>) -> Vec<bool> {
        let (mut budget, mut switches, mut cpu_ns) = (SwitchBudget::default(), 0, 0);
        let after_tick = |new_switches: u64| {
            (switches, cpu_ns) = (switches + new_switches, cpu_ns + 4_000_000);
            assert_eq!(budget.on_tick(switches, cpu_ns), new_switches);
            budget.is_exceeded()
        };
        switches_by_tick.into_iter().map(after_tick).collect()
    }

    #[test]
    fn a_steady_thread_and_a_burst_stay_within_the_budget() {
        assert!(!exceeded([16; 1000]).contains(&true));
        assert!(!exceeded([0, 80, 0, 0, 0, 0, 80]).contains(&true));
    }

    #[test]
    fn a_thread_leaves_at_once_and_comes_back_when_it_has_calmed_down() {
        let states = exceeded([0, 1000, 100_000].into_iter().chain([0; 13]));
        assert_eq!(states, [vec![false], vec![true; 13], vec![false; 2]].concat());
    }
}

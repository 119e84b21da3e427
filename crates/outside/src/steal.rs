//! Taking stolen time off a thread's samples.
//!
//! Perf's clock runs on while a hypervisor has the processor, and the thread's own CPU clock does not. The samples' lead over
//! that clock could also be chance, because threads that take turns can share one period. So a lead counts only as far as the
//! thread's time on a processor, which perf's records of switches give, is ahead too.

/// The CPU clock is read once in this much of the thread's time.
const CHECK_NS: u64 = 8_000_000;

/// One thread's two totals: its time on a processor, and its samples' weights. Both begin at the CPU time that it had used
/// before we began. Stolen time is taken off both, so that they can be compared with its CPU clock.
#[derive(Default)]
pub struct Steal {
    /// The time of the thread's last record, unless it has left its processor since.
    last_running_ns: Option<u64>,
    on_processor_ns: u64,
    weighed_ns: u64,
    next_check_ns: u64,
    last_reading_ns: Option<u64>,
    /// What is still to be taken off.
    excess_ns: u64,
}

impl Steal {
    pub fn begin_at(&mut self, cpu_ns: u64) {
        (self.on_processor_ns, self.weighed_ns) = (cpu_ns, cpu_ns);
    }

    pub fn note_switched_in(&mut self, time_ns: u64) {
        self.last_running_ns = Some(time_ns);
    }

    pub fn note_off_processor(&mut self) {
        self.last_running_ns = None;
    }

    /// The thread was on a processor at this time.
    pub fn note_running(&mut self, time_ns: u64) {
        if let Some(last_ns) = self.last_running_ns.replace(time_ns) {
            self.on_processor_ns += time_ns.saturating_sub(last_ns);
        }
    }

    /// A sample's weight without stolen time. `most_cpu_ns` gives the most that the thread can have used by now.
    pub fn weigh(&mut self, weight_ns: u64, most_cpu_ns: impl FnOnce() -> Option<u64>) -> u64 {
        self.weighed_ns += weight_ns;
        let claimed_ns = self.weighed_ns.min(self.on_processor_ns);
        if claimed_ns >= self.next_check_ns {
            self.next_check_ns = claimed_ns + CHECK_NS;
            // On a processor without kernel ticks (`nohz_full`), the clock that we can read stands still for up to a second.
            if let Some(cpu_ns) = most_cpu_ns()
                && self.last_reading_ns.replace(cpu_ns).is_some_and(|last_ns| last_ns != cpu_ns)
            {
                self.excess_ns = claimed_ns.saturating_sub(cpu_ns);
            }
        }
        // A sample keeps some weight, so that its stack still shows.
        let stolen_ns = self.excess_ns.min(weight_ns - weight_ns / 8);
        self.excess_ns -= stolen_ns;
        self.weighed_ns -= stolen_ns;
        self.on_processor_ns -= stolen_ns;
        weight_ns - stolen_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The milliseconds in each phase of 400 samples. A phase gives the time on a processor and the CPU time for each sample.
    fn weighed(phases: [(u64, u64); 3]) -> [u64; 3] {
        let (mut steal, mut time_ns, mut cpu_ns) = (Steal::default(), 0, 5000 * MS);
        steal.begin_at(cpu_ns);
        steal.note_running(time_ns);
        phases.map(|(on_processor_ns, used_ns)| {
            let mut total_ns = 0;
            for _ in 0..400 {
                (time_ns, cpu_ns) = (time_ns + on_processor_ns, cpu_ns + used_ns);
                steal.note_running(time_ns);
                total_ns += steal.weigh(MS, || Some(cpu_ns));
            }
            (total_ns + MS / 2) / MS
        })
    }

    #[test]
    fn stolen_time_is_taken_off_the_stacks_that_it_fell_in() {
        // What was stolen since the last check falls to the next phase.
        assert_eq!(weighed([(MS, MS), (MS, MS * 3 / 4), (MS, MS)]), [400, 301, 399]);
    }

    #[test]
    fn neither_a_lucky_run_of_samples_nor_a_theft_that_gave_none_costs_weight() {
        assert_eq!(weighed([(MS, MS), (MS / 2, MS / 2), (MS, MS)]), [400; 3]);
        assert_eq!(weighed([(MS, MS), (3 * MS, MS), (MS, MS)]), [400; 3]);
    }

    #[test]
    fn a_clock_that_stands_still_shows_no_theft() {
        assert_eq!(weighed([(MS, 0); 3]), [400; 3]);
    }
}

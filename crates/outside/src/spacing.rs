//! Spacing the stops out, so that their cost stays within a budget.

/// A thread may pause for this long in each period, which at 1 kHz is a twentieth of its time.
const PAUSE_IN_PERIOD_NS: u64 = 50_000;
const MAX_FOR_PAUSES: u64 = 20;
const MIN_PAUSES: usize = 4;

pub struct Spacing {
    /// The time that we have spent on stops, and the threads' whole pauses, since these were last looked at.
    pub work_ns: u64,
    pub pauses_ns: Vec<u64>,
    for_work: u64,
    for_pauses: u64,
}

impl Spacing {
    pub fn new() -> Self {
        Self { work_ns: 0, pauses_ns: Vec::new(), for_work: 1, for_pauses: 1 }
    }

    /// The number of periods from one stop to the next.
    pub fn periods(&self) -> u64 {
        self.for_work.max(self.for_pauses)
    }

    pub fn adjust(&mut self, elapsed_ns: u64) {
        // While stops take much of our time, threads wait for each other's.
        let percent = 100 * std::mem::take(&mut self.work_ns) / elapsed_ns.max(1);
        if percent > 20 {
            self.for_work = (2 * self.periods()).min(1024);
        } else if percent < 5 {
            self.for_work = self.for_work.div_ceil(2);
        }
        if self.pauses_ns.len() >= MIN_PAUSES {
            // The longer pauses hold waits for a processor, in which other threads got on.
            self.pauses_ns.sort_unstable();
            let usual_ns = self.pauses_ns[self.pauses_ns.len() / 4];
            self.for_pauses = usual_ns.div_ceil(PAUSE_IN_PERIOD_NS).clamp(1, MAX_FOR_PAUSES);
            self.pauses_ns.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stops_are_spaced_by_the_usual_pause_and_by_our_own_load() {
        let mut spacing = Spacing::new();
        let mut periods_after = |work_ns, pauses_us: &[u64]| {
            spacing.work_ns = work_ns;
            spacing.pauses_ns.extend(pauses_us.iter().map(|us| us * 1000));
            spacing.adjust(100);
            spacing.periods()
        };
        assert_eq!(periods_after(1, &[30, 40, 40, 9000]), 1);
        assert_eq!(periods_after(1, &[190, 180, 9000, 190]), 4);
        assert_eq!(periods_after(30, &[]), 8);
        assert_eq!(periods_after(1, &[20; 4]), 4);
    }
}

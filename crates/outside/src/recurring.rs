//! Work that recurs, and that gives way when it takes long.

use tickscope_probe::sys;

const MAX_REST_NS: u64 = 250_000_000;

pub struct Recurring {
    pub interval_ns: u64,
    /// The time from its start to the next is at least this many times what it took.
    rest: u64,
    last_ns: u64,
    last_took_ns: u64,
    pub due_ns: u64,
}

impl Recurring {
    pub fn every(interval_ns: u64, rest: u64) -> Self {
        Self { interval_ns, rest, last_ns: sys::now_ns(), last_took_ns: 0, due_ns: 0 }
    }

    /// `work` is given the time, and that of its last run.
    pub fn run_if_due(&mut self, work: impl FnOnce(u64, u64)) {
        let began_ns = sys::now_ns();
        if began_ns >= self.due_ns {
            work(began_ns, std::mem::replace(&mut self.last_ns, began_ns));
            // One slow run says little: it may have read a file for the first time, or have been preempted.
            let took_ns = sys::now_ns() - began_ns;
            let took_ns = took_ns.min(std::mem::replace(&mut self.last_took_ns, took_ns));
            let on_schedule_ns = (self.due_ns + self.interval_ns).max(began_ns + self.interval_ns / 2);
            self.due_ns =
                on_schedule_ns.max(began_ns + (self.rest * took_ns).min(self.interval_ns + MAX_REST_NS));
        }
    }
}

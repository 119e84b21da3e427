//! Reading the sleepers of this very process, for the library. It uses neither perf nor ptrace.

use std::fs::File;
use std::time::Duration;

use tickscope_os::outside::Task;
use tickscope_probe::{link, sys};

use crate::process::{Probe, Process};
use crate::recurring::Recurring;
use crate::sampler::{Options, Purpose, Sampler};

/// How often the mappings are read, apart from when a walk meets an address that none has.
const MAPPINGS_NS: u64 = 250_000_000;

pub struct OwnSleepers {
    sampler: Sampler,
    rounds: Recurring,
    mappings: Recurring,
}

// SAFETY: what keeps a sampler on one thread is the counts of references to its images. It holds all those references, and
// none leaves it.
unsafe impl Send for OwnSleepers {}

impl OwnSleepers {
    /// The file is the arena that it writes into.
    pub fn new(period_ns: u64, depth: u32) -> Option<(Self, File)> {
        let options = Options { wall_clock: true, ..Options::new(Purpose::Own, period_ns, depth) };
        let (mut sampler, began_ns, main) = (Sampler::new(options), sys::now_ns(), Task::main_of(sys::pid()));
        let mut process = Process::new(began_ns, Vec::new(), false);
        process.probe = Some(Probe { began_ns, context_offset: link::context_offset() });
        // It stays when it has no thread left.
        process.thread_count = 1;
        sampler.processes.insert(main.pid, process);
        sampler.open_lane(main)?;
        let file = sampler.outbox.pop_front()?.1?;
        let (rounds, mappings) = (Recurring::every(period_ns, 4), Recurring::every(MAPPINGS_NS, 0));
        Some((Self { sampler, rounds, mappings }, file))
    }

    /// `tids` are in rising order.
    pub fn set_threads(&mut self, tids: &[u32]) {
        for tid in Vec::from_iter(
            self.sampler.threads.keys().copied().filter(|tid| tids.binary_search(tid).is_err()),
        ) {
            self.sampler.remove_thread(tid);
        }
        let (pid, now_ns) = (sys::pid(), sys::now_ns());
        for &tid in tids {
            self.sampler.add_thread(Task { pid, tid }, now_ns);
        }
    }

    /// Looks at the threads, if a round is due. `is_urgent` also writes the time that is otherwise gathered first.
    pub fn poll(&mut self, is_urgent: bool) {
        self.mappings.run_if_due(|_, _| {
            for (&pid, process) in &mut self.sampler.processes {
                process.refresh_modules(Task { pid, tid: sys::tid() }, &mut self.sampler.walker.images);
            }
        });
        self.rounds.run_if_due(|now_ns, _| self.sampler.round(now_ns));
        self.rounds.interval_ns = self.sampler.round_interval_ns();
        if is_urgent {
            self.sampler.write_rests(sys::now_ns());
        }
        // There is no collector to warn. The counter of unread sleeps leads to the same advice.
        self.sampler.outbox.clear();
    }

    pub fn wait(&self) -> Duration {
        Duration::from_nanos(self.rounds.due_ns.saturating_sub(sys::now_ns()))
    }
}

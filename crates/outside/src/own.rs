//! Reading the sleepers of this very process, for the library. It uses neither perf nor ptrace.

use std::time::Duration;

use tickscope_os::outside::{SharedArena, Task};
use tickscope_probe::{link, sys};
use tickscope_wire::Arena;

use crate::lane::Lane;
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
    pub fn new(period_ns: u64, depth: u32) -> Option<Self> {
        let options = Options { wall_clock: true, ..Options::new(Purpose::Own, period_ns, depth) };
        let (mut sampler, began_ns) = (Sampler::new(options), sys::now_ns());
        let mut process = Process::new(began_ns, Vec::new(), false);
        process.probe = Some(Probe { began_ns, context_offset: link::context_offset() });
        // It stays when it has no thread left.
        process.thread_count = 1;
        process.lane = Some(Lane::new(SharedArena::private()?));
        sampler.processes.insert(sys::pid(), process);
        sampler.walker.images.are_own = true;
        let (rounds, mappings) = (Recurring::every(period_ns, 4), Recurring::every(MAPPINGS_NS, 0));
        Some(Self { sampler, rounds, mappings })
    }

    /// `tids` are in rising order.
    pub fn set_threads(&mut self, tids: &[u32]) {
        for tid in Vec::from_iter(
            self.sampler.threads.keys().copied().filter(|tid| tids.binary_search(tid).is_err()),
        ) {
            self.sampler.remove_thread(tid);
        }
        for &tid in tids {
            self.add_thread(tid);
        }
    }

    pub fn add_thread(&mut self, tid: u32) {
        self.sampler.add_thread(Task { pid: sys::pid(), tid }, sys::now_ns());
    }

    /// Looks at the threads, if a round is due. `is_urgent` also writes the time that is otherwise gathered first.
    /// Returns the arena to read.
    pub fn poll(&mut self, is_urgent: bool) -> Option<Arena<'_>> {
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
        Some(self.sampler.processes.values().next()?.lane.as_ref()?.arena())
    }

    pub fn wait(&self) -> Duration {
        Duration::from_nanos(self.rounds.due_ns.saturating_sub(sys::now_ns()))
    }
}

//! [`Quality`] holds the figures by which a recording is judged. They are counted as its profile is built.

use tickscope_format::{Contents, Ending};
use tickscope_text::share;
use tickscope_wire::Counter;
use tickscope_wire::event::WalkEnd;

use crate::metric::Metric;
use crate::totals::Totals;

/// Clocks that count in ticks differ from exact ones by about this much, however good the sampling.
pub(super) const CLOCK_GRAIN_NS: u64 = 50_000_000;

#[derive(Clone, Debug, Default)]
pub struct Quality {
    pub totals: Totals,
    pub kernel_ns: u64,
    /// The stacks of samples and of allocations, counted by how their walk ended.
    pub ends: [u64; WalkEnd::ALL.len()],
    /// The part of the totals that is of suspended tasks. One such sample weighs for many.
    pub of_tasks: Totals,
    /// Samples whose leaf is outside every executable and library, and has no name.
    pub unknown_leaves: u64,
    /// The function in which most walks gave up.
    pub commonest_dead_end: Option<String>,
    /// The live bytes that may be garbage because no collection was seen, and those that CPython may have handed on.
    pub uncollected_bytes: u64,
    pub recyclable_bytes: u64,
}

impl Quality {
    /// Samples per second of a thread's CPU time, or of its wall time if that was sampled.
    pub fn rate(&self, contents: &Contents) -> f64 {
        let [all_ns, tasks_ns] =
            [self.totals, self.of_tasks].map(|totals| Metric::clock(contents).of(&totals));
        1e9 * share(
            self.totals.samples.saturating_sub(self.of_tasks.samples),
            all_ns.saturating_sub(tasks_ns),
        )
    }

    pub fn whole_stacks(&self) -> u64 {
        self.ends[WalkEnd::Root as usize]
    }

    pub fn incomplete_stacks(&self) -> u64 {
        WalkEnd::ALL.iter().filter(|end| end.is_failure()).map(|&end| self.ends[end as usize]).sum()
    }

    /// CPU time that the kernel counted and no sample stands for.
    pub fn unsampled_ns(&self, contents: &Contents) -> u64 {
        if !contents.start.event.is_empty() {
            return 0;
        }
        contents
            .counter(Counter::ProcessCpuNs)
            .saturating_sub(self.totals.cpu_ns)
            .saturating_sub(contents.counter(Counter::OutsideIsolatesNs))
    }

    /// Why the recording may hold only a part of its program's work.
    pub fn why_cut_short(&self, contents: &Contents) -> Option<&'static str> {
        if contents.counter(Counter::RunsFailed) > 0 {
            Some("the program failed")
        } else {
            (contents.ending != Ending::Whole).then_some("the recording is not whole")
        }
    }

    /// The likely reason why a recording has no samples.
    pub fn why_empty(&self, contents: &Contents) -> &'static str {
        if contents.ending != Ending::Whole {
            "the recording stops before its first sample"
        } else if contents.processes.is_empty() && !contents.counters.unsampled_programs.is_empty() {
            "no process could be sampled"
        } else if !contents.start.samples_time() {
            "no allocation was sampled"
        } else if !contents.start.event.is_empty() {
            "the event did not happen, or too seldom"
        } else if contents.counter(Counter::OutsideIsolatesNs) > 0 {
            "nothing ran inside an isolate, and only isolates were sampled"
        } else if self.unsampled_ns(contents) <= CLOCK_GRAIN_NS {
            "there was too little CPU time; record a longer run"
        } else {
            "the CPU time was used where it could not be sampled, or the rate was too low"
        }
    }
}

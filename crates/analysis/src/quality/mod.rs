//! How far a recording can be trusted, and what would mend each shortfall.

mod advice;
mod cost;
mod heap;
mod unsampled;

use rustc_hash::FxHashMap;
use tickscope_format::{Contents, Ending};
use tickscope_text::{count, counted, duration, percent, share};
use tickscope_wire::Counter;
use tickscope_wire::event::WalkEnd;

pub use self::cost::handler_cost_ns;
pub use self::heap::store_full_advice;
pub use self::unsampled::obstacle_advice;
use crate::model::{CodeKind, Metric, Profile, Row, Totals};

/// Clocks that count in ticks differ from exact ones by about this much, however good the sampling.
const CLOCK_GRAIN_NS: u64 = 50_000_000;

#[derive(Clone, Debug, Default)]
pub struct Quality {
    pub totals: Totals,
    pub kernel_ns: u64,
    /// Stacks of both kinds, by how their walk ended.
    pub ends: [u64; WalkEnd::ALL.len()],
    /// Samples whose leaf is outside every executable and library, and has no name.
    pub unknown_leaves: u64,
    /// The function in which most walks gave up.
    pub commonest_dead_end: Option<String>,
}

impl Quality {
    pub(crate) fn of(profile: &Profile<'_>, rows: impl Iterator<Item = (Row, Totals)>) -> Self {
        let (mut quality, mut dead_ends) = (Self::default(), FxHashMap::<&str, u64>::default());
        let mut outermost = vec![0; profile.nodes.len()];
        for (number, node) in (0..).zip(&profile.nodes) {
            outermost[number as usize] =
                if node.parent == 0 { number } else { outermost[node.parent as usize] };
        }
        for (row, totals) in rows {
            quality.totals += totals;
            quality.kernel_ns =
                quality.kernel_ns.saturating_add(if row.in_kernel { totals.cpu_ns } else { 0 });
            let end = profile.end_of(&row);
            quality.ends[end as usize] += totals.stacks();
            if row.node != 0 && profile.function_of(row.node).kind == CodeKind::Unknown {
                quality.unknown_leaves += totals.samples;
            }
            if end.is_failure() && row.node != 0 {
                *dead_ends.entry(&profile.function_of(outermost[row.node as usize]).name).or_default() +=
                    totals.stacks();
            }
        }
        let commonest = dead_ends.into_iter().max_by_key(|&(name, samples)| (samples, name));
        Self { commonest_dead_end: commonest.map(|(name, _)| name.to_owned()), ..quality }
    }

    /// Samples per second of a thread's CPU time, or of its wall time if that was sampled.
    pub fn rate(&self, contents: &Contents) -> f64 {
        1e9 * share(self.totals.samples, Metric::clock(contents).of(&self.totals))
    }

    pub fn whole_stacks(&self) -> u64 {
        self.ends[WalkEnd::Root as usize]
    }

    pub fn incomplete_stacks(&self) -> u64 {
        WalkEnd::ALL.iter().filter(|end| end.is_failure()).map(|&end| self.ends[end as usize]).sum()
    }

    /// CPU time that the kernel counted and no sample stands for.
    pub fn unsampled_ns(&self, contents: &Contents) -> u64 {
        contents
            .counter(Counter::ProcessCpuNs)
            .saturating_sub(self.totals.cpu_ns)
            .saturating_sub(contents.counter(Counter::OutsideIsolatesNs))
    }

    /// For a recording with no samples.
    pub fn why_empty(&self, contents: &Contents) -> &'static str {
        match contents.ending {
            Ending::Whole
                if contents.processes.is_empty() && !contents.counters.unsampled_programs.is_empty() =>
            {
                "no process could be sampled"
            }
            Ending::Whole if !contents.start.samples_time() => "no allocation was sampled",
            Ending::Whole if contents.counter(Counter::OutsideIsolatesNs) > 0 => {
                "nothing ran inside an isolate, and only isolates were sampled"
            }
            Ending::Whole if self.unsampled_ns(contents) <= CLOCK_GRAIN_NS => {
                "there was too little CPU time; record a longer run"
            }
            Ending::Whole => "the CPU time was used where it could not be sampled, or the rate was too low",
            _ => "the recording stops before its first sample",
        }
    }

    /// A heading and a line for each aspect.
    pub fn summary(&self, contents: &Contents) -> Vec<(&'static str, String)> {
        let (start, Totals { samples, cpu_ns, .. }) = (&contents.start, self.totals);
        if start.origin == "import" {
            let lost = contents.counter(Counter::LostRingFull);
            return vec![(
                "Source",
                format!("perf, which walked the stacks and lost {}", counted(lost, "sample")),
            )];
        }
        let counter = |counter: Counter| contents.counter(counter);
        let list = |first: Option<String>, parts: &[(u64, &str)]| {
            let in_use = parts
                .iter()
                .filter(|(amount, _)| *amount > 0)
                .map(|(amount, why)| format!("{} {why}", count(*amount)));
            first.into_iter().chain(in_use).collect::<Vec<_>>().join(", ")
        };
        let end = |end: WalkEnd| self.ends[end as usize];
        let lost = [
            (counter(Counter::LostRingFull), "to full rings"),
            (counter(Counter::LostLanesBusy), "to busy lanes"),
            (counter(Counter::LostCorrupt), "to overwritten memory"),
            (counter(Counter::Overwritten), "pushed out of the window"),
        ];
        let skipped = [
            (counter(Counter::SkippedThrottled), "to bound the handler's cost"),
            (counter(Counter::SkippedEcho), "that fell in the delivery of a signal"),
        ];
        let total =
            |parts: &[(u64, &str)]| parts.iter().fold(0, |sum: u64, (amount, _)| sum.saturating_add(*amount));

        let engine = match &*start.engine {
            "perf" => "perf events and CPU timers",
            "interrupter" => "the interrupter",
            _ => "CPU timers alone",
        };
        let second = if start.wall_clock { "thread-second" } else { "CPU-second" };
        let unsampled = match counter(Counter::ProcessCpuNs) {
            0 => String::new(),
            whole => format!(
                "; {} of CPU time unsampled ({})",
                duration(self.unsampled_ns(contents)),
                percent(self.unsampled_ns(contents), whole)
            ),
        };
        let cut = [
            (end(WalkEnd::Depth), "cut at the depth limit"),
            (end(WalkEnd::NoUnwindInfo), "stopped at code with no unwind table"),
            (end(WalkEnd::Unreadable), "stopped at unreadable memory"),
            (end(WalkEnd::BadRule), "stopped at a bad unwind rule"),
            (end(WalkEnd::Withheld), "in a state that is unsafe to walk"),
        ];
        let mut lines = vec![
            (
                "Rate",
                format!(
                    "{} samples per {second} ({} asked), by {engine}",
                    count(self.rate(contents).round() as u64),
                    count(start.rate_hz)
                ),
            ),
            (
                "Stacks",
                list(Some(format!("{} whole", percent(self.whole_stacks(), self.totals.stacks()))), &cut),
            ),
            ("Lost", list((total(&lost) == 0).then(|| "no samples".into()), &lost) + &unsampled),
        ];
        lines.retain(|&(heading, _)| samples > 0 || heading == "Stacks");
        lines.extend(start.samples_heap().then(|| ("Heap", heap::summary(contents, &self.totals))));
        if total(&skipped) > 0 {
            lines.push(("Skipped", list(None, &skipped) + "; the others carry their weight"));
        }
        lines.extend(cost::summary(contents, cpu_ns).map(|text| ("Cost", text)));
        lines
    }
}

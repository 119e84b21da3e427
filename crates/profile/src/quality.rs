//! How far a recording can be trusted, and what would mend each shortfall.

use rustc_hash::FxHashMap;
use tickscope_wire::Counter;
use tickscope_wire::event::WalkEnd;

use crate::model::{CodeKind, Metric, Profile, Row, Totals};
use crate::recording::{Contents, Ending};
use crate::text::{count, counted, duration, inert, percent, share};

/// A shortfall below this share is counted, but gets no advice.
const WORTH_ADVICE: f64 = 0.01;
/// Clocks that count in ticks differ from exact ones by about this much, however good the sampling.
const CLOCK_GRAIN_NS: u64 = 50_000_000;

#[derive(Clone, Debug, Default)]
pub struct Quality {
    pub totals: Totals,
    pub kernel_ns: u64,
    /// Samples, by how their walk ended.
    pub ends: [u64; WalkEnd::ALL.len()],
    /// Samples whose leaf is outside every executable and library, and has no name.
    pub unknown_leaves: u64,
    /// The function in which most walks gave up.
    pub commonest_dead_end: Option<String>,
}

impl Quality {
    pub(crate) fn of<'a>(profile: &Profile<'_>, rows: impl Iterator<Item = (&'a Row, &'a Totals)>) -> Self {
        let (mut quality, mut dead_ends) = (Self::default(), FxHashMap::<&str, u64>::default());
        for (row, &totals) in rows {
            quality.totals += totals;
            quality.kernel_ns =
                quality.kernel_ns.saturating_add(if row.in_kernel { totals.cpu_ns } else { 0 });
            quality.ends[row.end as usize] += totals.samples;
            if row.node != 0 && profile.function_of(row.node).kind == CodeKind::Unknown {
                quality.unknown_leaves += totals.samples;
            }
            if row.end.is_failure()
                && let Some(outermost) = profile.stack(row.node).last()
            {
                *dead_ends.entry(&profile.function_of(outermost).name).or_default() += totals.samples;
            }
        }
        let commonest = dead_ends.into_iter().max_by_key(|&(name, samples)| (samples, name));
        Self { commonest_dead_end: commonest.map(|(name, _)| name.to_owned()), ..quality }
    }

    /// Samples per second of a thread's CPU time, or of its wall time if that was sampled.
    pub fn rate(&self, contents: &Contents) -> f64 {
        1e9 * share(self.totals.samples, Metric::natural(contents).of(&self.totals))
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
            ("Stacks", list(Some(format!("{} whole", percent(self.whole_stacks(), samples))), &cut)),
            ("Lost", list((total(&lost) == 0).then(|| "no samples".into()), &lost) + &unsampled),
        ];
        if total(&skipped) > 0 {
            lines.push(("Skipped", list(None, &skipped) + "; the others carry their weight"));
        }
        if let Some(median) = handler_cost_ns(contents, 0.5) {
            let mut text = format!("{} a sample in the handler (median)", duration(median));
            if counter(Counter::HandlerNs) > 0 && cpu_ns > 0 {
                text += &format!(
                    ", {:.2}% of CPU time in all",
                    100.0 * share(counter(Counter::HandlerNs), cpu_ns)
                );
            }
            lines.push(("Cost", text));
        }
        lines
    }

    /// A sentence for each thing that is wrong, with what to do about it.
    pub fn advice(&self, contents: &Contents) -> Vec<String> {
        let (start, samples) = (&contents.start, self.totals.samples);
        let counter = |counter: Counter| contents.counter(counter);
        let option = |name: &str| {
            if start.origin == "library" { format!("`Options::{name}`") } else { format!("--{name}") }
        };
        let matters = |part: u64| share(part, samples) >= WORTH_ADVICE;
        let mut advice = Vec::new();
        let mut when = |condition: bool, sentence: String| advice.extend(condition.then_some(sentence));

        when(
            contents.ending == Ending::Unfinished,
            "The recording has no end mark, so it was cut off or is still being written. Its last moments, and their names, may be missing.".into(),
        );
        if let Ending::DamagedAt(byte) = contents.ending {
            when(
                true,
                format!(
                    "The file is damaged at byte {}, and only what comes before is shown. Copy it again if you can.",
                    count(byte)
                ),
            );
        }
        let tick_rate = 1_000_000_000_u64.checked_div(start.kernel_tick_ns).unwrap_or(0);
        when(
            !start.perf_refusal.is_empty() && start.rate_hz > tick_rate,
            format!(
                "perf_event_open was refused ({}), so the kernel's tick held the rate to {}. For more, allow that call in the container, set kernel.perf_event_paranoid to 2, or choose the interrupter with {}.",
                inert(&start.perf_refusal),
                count(tick_rate),
                option("engine")
            ),
        );
        when(
            counter(Counter::ThreadsWithoutPerf) > 0,
            format!(
                "{} got no perf event, and ran at the kernel's tick of {}. That happens to a program that changes user or forbids tracing, and when `ulimit -n` runs out.",
                counted(counter(Counter::ThreadsWithoutPerf), "thread"),
                count(tick_rate)
            ),
        );
        when(
            samples >= 100 && start.perf_refusal.is_empty() && self.rate(contents) < 0.7 * start.rate_hz as f64,
            match &*start.engine {
                "interrupter" => "The rate fell short because the interrupter was kept waiting or had many threads to visit. Give it a free core.".into(),
                "perf" => format!("The rate fell short because kernel time and brief threads are sampled at the kernel's tick of {tick_rate}. Their samples weigh more."),
                _ => format!("CPU timers are held to the kernel's tick of {tick_rate}. For more, choose another {}.", option("engine")),
            },
        );
        when(
            counter(Counter::ThreadsWithoutTimer) > 0,
            format!(
                "{} could not be given a timer, and went unsampled. Raise `ulimit -i`, or allow timer_create in the sandbox.",
                counted(counter(Counter::ThreadsWithoutTimer), "thread")
            ),
        );
        when(
            counter(Counter::ProcessesUnreached) > 0,
            format!(
                "{} could not share memory with the collector, and went unsampled. Raise `ulimit -f`, `-n` and `-v`, or allow memfd_create in the sandbox.",
                counted(counter(Counter::ProcessesUnreached), "process")
            ),
        );
        when(
            counter(Counter::ModulesWithoutFile) > 0,
            format!(
                "The file of {} was gone or changed before it could be read, so its code has no names. Keep it in place while the program runs.",
                counted(counter(Counter::ModulesWithoutFile), "module")
            ),
        );
        when(
            matters(self.ends[WalkEnd::Depth as usize]),
            format!(
                "Stacks under [truncated] have more than {}. Raise {}.",
                counted(start.depth, "frame"),
                option("depth")
            ),
        );
        when(
            matters(self.incomplete_stacks()),
            format!(
                "Stacks under [incomplete] stop short, most often in {}. Give that code unwind tables or a frame pointer.",
                inert(self.commonest_dead_end.as_deref().unwrap_or("no function"))
            ),
        );
        when(
            matters(self.unknown_leaves),
            format!(
                "{} of the samples are in generated code that nothing has named.",
                percent(self.unknown_leaves, samples)
            ),
        );
        when(
            matters(counter(Counter::LostRingFull).saturating_add(counter(Counter::LostLanesBusy))),
            format!(
                "The collector fell behind, and {} of CPU time was dropped. Lower {}.",
                duration(counter(Counter::LostNs)),
                option("rate")
            ),
        );
        when(
            counter(Counter::LostCorrupt) > 0,
            "Something overwrote the profiler's memory. Look for a stray write in the program.".into(),
        );
        when(
            matters(counter(Counter::SkippedThrottled)),
            format!(
                "Walks took so long that samples were spaced out. Lower {} or {}.",
                option("rate"),
                option("depth")
            ),
        );
        when(
            counter(Counter::LostNotices) > 0,
            format!(
                "The collector stalled and missed {} from the runtime, so names of generated code may be missing or wrong. Record again.",
                counted(counter(Counter::LostNotices), "notice")
            ),
        );
        when(
            counter(Counter::LostIsolateEvents) > 0,
            format!(
                "{} entries to and exits from isolates came too fast to be recorded. Samples have the right isolates all the same.",
                count(counter(Counter::LostIsolateEvents))
            ),
        );
        let unsampled = self.unsampled_ns(contents);
        let grain = CLOCK_GRAIN_NS.saturating_add(start.period_ns.saturating_mul(4));
        let causes = match &*start.origin {
            "library" => {
                "The usual causes are threads that block SIGURG, and brief ones that do not call `register_thread`."
            }
            _ => {
                "The usual causes are the starting and ending of processes and threads, static programs, and runtimes that take the signal, as Go does. For those, try another --signal."
            }
        };
        let blocked = counter(Counter::BlockedNs);
        when(
            blocked > grain && share(blocked, self.totals.cpu_ns) >= WORTH_ADVICE,
            format!(
                "Threads ran for {} with the sampling signal blocked, and that time is in no stack.",
                duration(blocked)
            ),
        );
        when(
            unsampled > grain && share(unsampled, counter(Counter::ProcessCpuNs)) >= 10.0 * WORTH_ADVICE,
            format!("{} of CPU time is in no stack. {causes}", duration(unsampled)),
        );
        advice
    }
}

/// The time in the handler that this share of the samples stayed within.
pub fn handler_cost_ns(contents: &Contents, quantile: f64) -> Option<u64> {
    let costs = &contents.counters.handler_costs;
    let mut left = quantile * costs.iter().map(|&(_, samples)| samples as f64).sum::<f64>();
    let reaches = |&&(_, samples): &&(u64, u64)| {
        left -= samples as f64;
        left <= 0.0
    };
    costs.iter().find(reaches).map(|&(cost, _)| cost)
}

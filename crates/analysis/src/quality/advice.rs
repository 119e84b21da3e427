//! What would mend each shortfall.

use tickscope_format::{Contents, Ending};
use tickscope_text::{count, counted, duration, inert, percent, share};
use tickscope_wire::Counter;
use tickscope_wire::event::WalkEnd;

use super::{CLOCK_GRAIN_NS, Quality, heap, unsampled};

/// A shortfall below this share is counted, but gets no advice.
const WORTH_ADVICE: f64 = 0.01;

impl Quality {
    /// A sentence for each thing that is wrong, with what to do about it.
    pub fn advice(&self, contents: &Contents) -> Vec<String> {
        let (start, samples) = (&contents.start, self.totals.samples);
        let counter = |counter: Counter| contents.counter(counter);
        let option = |name: &str| start.option(name);
        let matters = |part: u64| share(part, samples) >= WORTH_ADVICE;
        let matters_of_stacks = |part: u64| share(part, self.totals.stacks()) >= WORTH_ADVICE;
        let mut advice = unsampled::advice(contents);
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
            samples >= 100 && start.origin != "import" && start.perf_refusal.is_empty() && self.rate(contents) < 0.7 * start.rate_hz as f64,
            match &*start.engine {
                "interrupter" => "The rate fell short because the interrupter was kept waiting or had many threads to visit. Give it a free core.".into(),
                "perf" if counter(Counter::ThreadsSwitchingOften) > 0 => format!(
                    "The rate fell short because {} switched too often for a perf event to be cheap, and ran at the kernel's tick of {tick_rate} meanwhile. Their samples weigh more.",
                    counted(counter(Counter::ThreadsSwitchingOften), "thread")
                ),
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
            counter(Counter::ProcessesSandboxed) > 0,
            format!(
                "{} installed a seccomp filter that punishes the profiler's system calls, and went unsampled from then on. Switch that sandbox off, or have it make calls fail.",
                counted(counter(Counter::ProcessesSandboxed), "process")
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
            counter(Counter::PythonsSwitchedOff) > 0,
            format!(
                "Python asked for deep recursion or small stacks in {}, so its later calls have no names, and their time is their caller's. If it never goes 5,000 calls deep, set PYTHONPERFSUPPORT=1.",
                counted(counter(Counter::PythonsSwitchedOff), "process")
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
            matters_of_stacks(self.ends[WalkEnd::Depth as usize]),
            format!(
                "Stacks under [truncated] have more than {}. Raise {}.",
                counted(start.depth, "frame"),
                option("depth")
            ),
        );
        when(
            matters_of_stacks(self.incomplete_stacks()),
            format!(
                "Stacks under [incomplete] stop short, most often in {}. Give that code unwind tables or a frame pointer.",
                inert(self.commonest_dead_end.as_deref().unwrap_or("no function"))
            ),
        );
        when(
            matters(self.unknown_leaves),
            format!(
                "{} of the samples are in generated code that nothing has named. {}",
                percent(self.unknown_leaves, samples),
                match &*start.origin {
                    "library" => "Register it with `Code`.",
                    "import" => "Give its log with --code-log.",
                    _ => "Have the runtime write a perf map or a jitdump.",
                }
            ),
        );
        when(
            start.origin != "import"
                && matters(counter(Counter::LostRingFull).saturating_add(counter(Counter::LostLanesBusy))),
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
        for (counted_by, noun, rest) in [
            (
                Counter::CodeLogEntriesSkipped,
                ["line or record", "lines or records"],
                "of a perf map or code log made no sense, so some code may have no name or an older one. Check what writes it.",
            ),
            (
                Counter::CodeLogsRefused,
                ["perf map or jitdump was a link,", "perf maps or jitdumps were links,"],
                "belonged to another user or could not be made. Check /tmp, and record again.",
            ),
            (
                Counter::CodeLogEntriesUndated,
                ["line", "lines"],
                "of the perf map reused an address, and the last line counts for the whole run. A jitdump has times.",
            ),
        ] {
            when(
                counter(counted_by) > 0,
                format!(
                    "{} {} {rest}",
                    count(counter(counted_by)),
                    noun[usize::from(counter(counted_by) != 1)]
                ),
            );
        }
        let unsampled = self.unsampled_ns(contents);
        let grain = CLOCK_GRAIN_NS.saturating_add(start.period_ns.saturating_mul(4));
        let causes = match &*start.origin {
            _ if start.system == "windows" => {
                "The usual causes are brief threads, and work in bursts too short to be seen."
            }
            "library" => {
                "The usual causes are threads that block the sampling signal, and brief ones that do not call `register_thread`."
            }
            _ if !contents.counters.unsampled_programs.is_empty() => {
                "The usual causes are the programs that were not sampled, and the starting and ending of processes."
            }
            _ => {
                "The usual causes are the starting and ending of processes and threads, crowded cores, threads that libc starts for itself, and sandboxes that hide the profiler."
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
            start.samples_time()
                && unsampled > grain
                && share(unsampled, counter(Counter::ProcessCpuNs)) >= 10.0 * WORTH_ADVICE,
            format!("{} of CPU time is in no stack. {causes}", duration(unsampled)),
        );
        advice.extend(heap::advice(contents, &self.totals));
        advice
    }
}

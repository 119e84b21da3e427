//! This file writes a report's notes: a sentence for each shortfall of a recording, with what would mend it.

use tickscope_format::{Contents, Ending};
use tickscope_text::{count, counted, duration, inert, percent, share};
use tickscope_wire::Counter;
use tickscope_wire::event::WalkEnd;

use super::figures::{CLOCK_GRAIN_NS, Quality};
use super::{heap, interpreters, managed, outside, source_maps, unsampled};

/// A shortfall below this share is counted, but gets no advice.
const WORTH_ADVICE: f64 = 0.01;

fn matters(part: u64, whole: u64) -> bool {
    share(part, whole) >= WORTH_ADVICE
}

impl Quality {
    /// A sentence for each thing that is wrong, with what to do about it.
    pub fn advice(&self, contents: &Contents) -> Vec<String> {
        let mut advice = unsampled::advice(contents);
        advice.extend(interpreters::advice(contents));
        advice.extend(outside::advice(contents, &self.totals));
        advice.extend(source_maps::advice(contents));
        advise_on_file(contents, &mut advice);
        self.advise_on_rate(contents, &mut advice);
        advise_on_processes(contents, &mut advice);
        self.advise_on_stacks(contents, &mut advice);
        self.advise_on_losses(contents, &mut advice);
        advise_on_code_logs(contents, &mut advice);
        self.advise_on_unsampled_time(contents, &mut advice);
        advice.extend(heap::advice(contents, &self.totals));
        advice.extend(managed::advice(contents, self));
        advice
    }

    fn advise_on_rate(&self, contents: &Contents, advice: &mut Vec<String>) {
        let start = &contents.start;
        let tick_rate = 1_000_000_000_u64.checked_div(start.kernel_tick_ns).unwrap_or(0);
        if !start.perf_refusal.is_empty() && start.rate_hz > tick_rate && contents.engine() != "outside" {
            advice.push(format!(
                "perf_event_open was refused ({}), so the kernel's tick held the rate to {}. For more, allow that call in the container, set kernel.perf_event_paranoid to 2, or for CPU time alone choose the interrupter with {}.",
                inert(&start.perf_refusal),
                count(tick_rate),
                start.option_name("engine")
            ));
        }
        if contents.counter(Counter::ThreadsWithoutPerf) > 0 {
            advice.push(format!(
                "{} got no perf event, and ran at the kernel's tick of {}. That happens to a program that changes user or forbids tracing, and when `ulimit -n` runs out.",
                counted(contents.counter(Counter::ThreadsWithoutPerf), "thread"),
                count(tick_rate)
            ));
        }
        let fell_short = self.totals.samples >= 100 && self.rate(contents) < 0.7 * start.rate_hz as f64;
        if fell_short && start.origin != "import" && start.event.is_empty() && start.perf_refusal.is_empty() {
            advice.push(match contents.engine() {
                "outside" => "The rate fell short because the sampler spaced its stops out to bound their cost, or could not see into the kernel. Its samples weigh more.".into(),
                "interrupter" => "The rate fell short because the interrupter was kept waiting or had many threads to visit. Give it a free core.".into(),
                "perf" if contents.counter(Counter::ThreadsSwitchingOften) > 0 => format!(
                    "The rate fell short because {} switched too often for a perf event to be cheap, and ran at the kernel's tick of {tick_rate} meanwhile. Their samples weigh more.",
                    counted(contents.counter(Counter::ThreadsSwitchingOften), "thread")
                ),
                "perf" => format!("The rate fell short because kernel time and brief threads are sampled at the kernel's tick of {tick_rate}. Their samples weigh more."),
                _ => format!("CPU timers are held to the kernel's tick of {tick_rate}. For more, choose another {}.", start.option_name("engine")),
            });
        }
    }

    fn advise_on_stacks(&self, contents: &Contents, advice: &mut Vec<String>) {
        let start = &contents.start;
        if matters(self.ends[WalkEnd::Depth as usize], self.totals.stacks()) {
            advice.push(if start.origin == "import" {
                "Stacks under [truncated] go on beyond perf's copy. Record with `--call-graph dwarf,65528`."
                    .into()
            } else if !start.event.is_empty() {
                format!(
                    "Stacks under [truncated] have more than {}, or go on beyond the 32 KiB that are copied at an event.",
                    counted(start.depth, "frame")
                )
            } else {
                format!(
                    "Stacks under [truncated] have more than {}. Raise {}.",
                    counted(start.depth, "frame"),
                    start.option_name("depth")
                )
            });
        }
        if matters(self.incomplete_stacks(), self.totals.stacks()) {
            advice.push(format!(
                "Stacks under [incomplete] stop short, most often in {}. Give that code unwind tables or a frame pointer.",
                inert(self.commonest_dead_end.as_deref().unwrap_or("no function"))
            ));
        }
        if matters(self.unknown_leaves, self.totals.samples) {
            advice.push(format!(
                "{} of the samples are in generated code that nothing has named. {}",
                percent(self.unknown_leaves, self.totals.samples),
                match &*start.origin {
                    "library" => "Register it with `Code`.",
                    "import" => "Give its log with --code-log.",
                    _ => "Have the runtime write a perf map or a jitdump.",
                }
            ));
        }
    }

    fn advise_on_losses(&self, contents: &Contents, advice: &mut Vec<String>) {
        let start = &contents.start;
        let dropped =
            contents.counter(Counter::LostRingFull).saturating_add(contents.counter(Counter::LostLanesBusy));
        if start.origin != "import" && matters(dropped, self.totals.samples) && !start.event.is_empty() {
            advice.push(format!(
                "The events came faster than their stacks could be read, and the counts lack {}. Raise --period, or lower --rate.",
                counted(dropped, "sample")
            ));
        } else if start.origin != "import" && matters(dropped, self.totals.samples) {
            advice.push(format!(
                "The collector fell behind, and {} of CPU time was dropped. Lower {}.",
                duration(contents.counter(Counter::LostNs)),
                start.option_name("rate")
            ));
        }
        if contents.counter(Counter::LostCorrupt) > 0 {
            advice.push(
                "Something overwrote the profiler's memory. Look for a stray write in the program.".into(),
            );
        }
        if matters(contents.counter(Counter::SkippedThrottled), self.totals.samples)
            && contents.engine() != "outside"
        {
            advice.push(format!(
                "Reading stacks took so long that samples were spaced out. Totals are still right. For even spacing, lower {} or {}.",
                start.option_name("rate"),
                start.option_name("depth")
            ));
        }
        if contents.counter(Counter::LostNotices) > 0 {
            advice.push(format!(
                "The collector stalled and missed {} from the runtime, so names of generated code may be missing or wrong. Record again.",
                counted(contents.counter(Counter::LostNotices), "notice")
            ));
        }
        if contents.counter(Counter::LostMarks) > 0 {
            advice.push(format!(
                "{} spans, instants and values of counters came too fast to be recorded, so the timeline lacks them.",
                count(contents.counter(Counter::LostMarks))
            ));
        }
        if contents.counter(Counter::LostIsolateEvents) > 0 {
            advice.push(format!(
                "{} entries to and exits from isolates came too fast to be recorded. Samples have the right isolates all the same.",
                count(contents.counter(Counter::LostIsolateEvents))
            ));
        }
    }

    fn advise_on_unsampled_time(&self, contents: &Contents, advice: &mut Vec<String>) {
        let start = &contents.start;
        let unsampled = self.unsampled_ns(contents);
        let grain = CLOCK_GRAIN_NS.saturating_add(start.period_ns.saturating_mul(4));
        let causes = if start.system == "windows" {
            "The usual causes are brief threads, and work in bursts too short to be seen."
        } else if start.origin == "library" {
            "The usual causes are threads that block the sampling signal, and brief ones that do not call `register_thread`."
        } else if !contents.counters.unsampled_programs.is_empty() {
            "The usual causes are the programs that were not sampled, and the starting and ending of processes."
        } else {
            "The usual causes are the starting and ending of processes and threads, crowded cores, threads that libc starts for itself, and sandboxes that hide the profiler."
        };
        let blocked = contents.counter(Counter::BlockedNs);
        if blocked > grain && matters(blocked, self.totals.cpu_ns) {
            advice.push(format!(
                "Threads ran for {} with the sampling signal blocked, and that time is in no stack.",
                duration(blocked)
            ));
        }
        if start.samples_time()
            && unsampled > grain
            && share(unsampled, contents.counter(Counter::ProcessCpuNs)) >= 10.0 * WORTH_ADVICE
        {
            advice.push(format!("{} of CPU time is in no stack. {causes}", duration(unsampled)));
        }
    }
}

fn advise_on_file(contents: &Contents, advice: &mut Vec<String>) {
    if contents.ending == Ending::Unfinished {
        advice.push("The recording has no end mark, so it was cut off or is still being written. Its last moments, and their names, may be missing.".into());
    }
    if let Ending::DamagedAt(byte) = contents.ending {
        advice.push(format!(
            "The file is damaged at byte {}, and only what comes before is shown. Copy it again if you can.",
            count(byte)
        ));
    }
}

fn advise_on_processes(contents: &Contents, advice: &mut Vec<String>) {
    if contents.counter(Counter::ThreadsWithoutTimer) > 0 {
        advice.push(format!(
                "{} could not be given a timer, and went unsampled. Raise `ulimit -i`, or allow timer_create in the sandbox.",
                counted(contents.counter(Counter::ThreadsWithoutTimer), "thread")
            ));
    }
    if contents.counter(Counter::ProcessesSandboxed) > 0 {
        advice.push(format!(
                "{} installed a seccomp filter that punishes the profiler's system calls, and went unsampled from then on. Switch that sandbox off, or have it make calls fail.",
                counted(contents.counter(Counter::ProcessesSandboxed), "process")
            ));
    }
    if contents.counter(Counter::ProcessesUnreached) > 0 {
        advice.push(format!(
                "{} could not share memory with the collector, and went unsampled. Raise `ulimit -f`, `-n` and `-v`, or allow memfd_create in the sandbox.",
                counted(contents.counter(Counter::ProcessesUnreached), "process")
            ));
    }
    if contents.counter(Counter::PythonsSwitchedOff) > 0 {
        advice.push(format!(
                "Python asked for deep recursion or small stacks in {}, so its later calls have no names, and their time is their caller's. Record it again with this release, which has no such limit.",
                counted(contents.counter(Counter::PythonsSwitchedOff), "process")
            ));
    }
    if contents.counter(Counter::ModulesWithoutFile) > 0 {
        advice.push(format!(
                "The file of {} was gone or changed before it could be read, so its code has no names. Keep it in place while the program runs.",
                counted(contents.counter(Counter::ModulesWithoutFile), "module")
            ));
    }
}

fn advise_on_code_logs(contents: &Contents, advice: &mut Vec<String>) {
    for (counter, [one, several], rest) in [
        (
            Counter::CodeLogEntriesSkipped,
            ["line or record", "lines or records"],
            "of a perf map or code log made no sense, so some code may have no name or an older one. Check what writes it.",
        ),
        (
            Counter::CodeLogsRefused,
            ["perf map or jitdump was a link,", "perf maps or jitdumps were links,"],
            "belonged to another user or could not be made. Check /tmp and `ulimit -f`, and record again.",
        ),
        (
            Counter::CodeLogEntriesUndated,
            ["line", "lines"],
            "of the perf map reused an address, and the last line counts for the whole run. A jitdump has times.",
        ),
    ] {
        match contents.counter(counter) {
            0 => {}
            1 => advice.push(format!("1 {one} {rest}")),
            number => advice.push(format!("{} {several} {rest}", count(number))),
        }
    }
}

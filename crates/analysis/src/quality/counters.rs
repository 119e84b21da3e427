//! This file puts the counters into words.

use tickscope_format::Contents;
use tickscope_text::{count, duration, size};
use tickscope_wire::Counter;

/// For each counter that is not zero: what it counts, its amount, and what that means for the result.
pub fn counters_in_words(contents: &Contents) -> Vec<(&'static str, String, &'static str)> {
    let mut lines = Vec::new();
    for &counter in Counter::ALL {
        let amount = match contents.counter(counter) {
            0 => continue,
            total if counter.name().ends_with("_ns") => duration(total),
            total if counter.name().ends_with("_bytes") => size(total),
            total => count(total),
        };
        let (title, meaning) = words(counter);
        lines.push((title, amount, meaning));
    }
    lines
}

#[rustfmt::skip]
fn words(counter: Counter) -> (&'static str, &'static str) {
    use Counter::*;
    const ONLY_COST: &str = "This tells only what profiling cost";
    match counter {
        LostRingFull => ("Samples that the collector was too slow for", "They are missing from every figure"),
        LostLanesBusy => ("Samples of too many threads at once", "They are missing from every figure"),
        LostCorrupt => ("Records that something overwrote", "Samples are missing, and the program may have a stray write"),
        LostNs => ("CPU time of the lost samples", "Totals are low by this much"),
        LostIsolateEvents => ("Entries and exits of isolates that were lost", "Samples have the right isolates, but traces lack some stays"),
        LostNotices => ("Announcements of code that were lost", "Some generated code has no name, or an older one"),
        Overwritten => ("Samples that newer ones pushed out", "The profile covers only the latest part of the run"),
        OutsideIsolatesNs => ("CPU time outside isolates", "It is left out, as was asked"),
        SkippedThrottled => ("Samples skipped to bound their cost", "Totals are right, with less detail"),
        SkippedEcho => ("Samples of the profiler's own signal", "Their time is counted already"),
        BlockedNs => ("CPU time with the sampling signal blocked", "It is in no stack"),
        ThreadsWithoutTimer => ("Threads that got no timer", "They were not sampled"),
        ThreadsWithPerf => ("Threads sampled by a perf event", "They could have the rate that was asked for"),
        ThreadsWithoutPerf => ("Threads that were refused a perf event", "Totals are right, from fewer samples"),
        ThreadsSwitchingOften => ("Threads that switched too often for a perf event", "Totals are right, from fewer samples"),
        ProcessesUnreached => ("Processes that could not reach the collector", "They were not sampled"),
        ProcessesSandboxed => ("Processes that sandboxed themselves", "They were not sampled from then on"),
        ProcessesFromOutside => ("Processes sampled from outside", "Their threads can be held briefly for a sample"),
        ProcessesMissed => ("Processes that ended before they were found", "They were not sampled"),
        RunsFailed => ("Runs in which the program failed", "It may have done only part of its work"),
        RunsInterrupted => ("Runs that SIGINT or SIGTERM ended", "Unless it is a server, the program may have done only part of its work"),
        LostMarks => ("Spans, instants and counts that were lost", "The timeline lacks them"),
        JvmFlagsSet => ("JVMs in which DebugNonSafepoints was set", "Code that was compiled after that has true lines"),
        JvmFlagsOff => ("JVMs without DebugNonSafepoints", "Time in compiled code goes to the nearest safepoint"),
        ModulesWithoutFile => ("Programs and libraries whose file was gone", "Their code has no names"),
        PythonsSwitchedOff => ("Python processes whose names were switched off", "Later calls count as their caller's time"),
        CodeLogEntriesSkipped => ("Entries of code logs that made no sense", "Some code has no name, or an older one"),
        CodeLogsRefused => ("Code logs that were not safe to read", "Their code has no names"),
        CodeLogEntriesUndated => ("Entries of a perf map that reused an address", "The last name counts for the whole run"),
        SleepsUnread => ("Sleeps whose stack could not be read", "Their time is right, but not where it was spent"),
        UnseenKernelNs => ("Kernel time that has no stack", "It is under [kernel], and not under its callers"),
        GuestsUnseenNs => ("CPU time that lacks an interpreter's frames", "It is under native callers only, so guest functions' totals are low"),
        ProcessCpuNs => ("CPU time by the kernel's clocks", "The samples should add up to about this much"),
        PeakResidentBytes => ("Most memory that a process had resident", "It includes code, stacks and files besides the heap"),
        ThreadsAllocating => ("Threads that allocated", "One that allocated little may have no sample"),
        UnrecordedStoreFull => ("Allocations that the table had no room for", "They are missing from the figures of memory"),
        UnrecordedRingFull => ("Allocations that the collector was too slow for", "They are missing from the figures of memory"),
        UnrecordedBytes => ("Memory that the missing allocations stood for", "Bytes allocated are low by about this much"),
        LateFrees => ("Frees that were learned of late", "Their blocks seem to live a little longer"),
        HandlerNs => ("Time spent taking samples", ONLY_COST),
        DeliveryNs => ("Time spent delivering signals", ONLY_COST),
        SwitchesNs => ("Time added to context switches", ONLY_COST),
        StoppedNs => ("Time for which threads were held", ONLY_COST),
        CollectorNs => ("CPU time of the collector", ONLY_COST),
        SamplerNs => ("CPU time of the sampler", ONLY_COST),
        PerfSignals => ("Signals from perf events", ONLY_COST),
        OtherSignals => ("Signals from timers", ONLY_COST),
        PerfSwitches => ("Context switches under a perf event", ONLY_COST),
        RuleLookups => ("Frames that were walked", ONLY_COST),
        RuleMisses => ("Frames whose unwind table had to be read", ONLY_COST),
    }
}

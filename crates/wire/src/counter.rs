//! The counters say what was lost, skipped or spent while the samples were taken.

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A running total. Recordings store counters by name, so the names never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            pub const ALL: &[Counter] = &[$(Counter::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Counter::$variant => $name,)*
                }
            }
        }
    };
}

counters! {
    /// Samples dropped because the collector had not emptied any ring.
    LostRingFull = "lost_ring_full",
    /// Samples dropped because other threads held every lane.
    LostLanesBusy = "lost_lanes_busy",
    /// Records, or stretches of a ring, that something had overwritten.
    LostCorrupt = "lost_corrupt",
    /// The CPU time that dropped samples stood for.
    LostNs = "lost_ns",
    /// Entries to and exits from isolates that were dropped to leave room for samples.
    LostIsolateEvents = "lost_isolate_events",
    /// Names and changes to generated code that the collector did not take in time.
    LostNotices = "lost_notices",
    /// Samples that newer ones pushed out of a window.
    Overwritten = "overwritten",
    /// CPU time left out on request, because its thread was in no isolate.
    OutsideIsolatesNs = "outside_isolates_ns",
    /// Samples left out to keep the handler's share of a thread's time bounded. Later ones carry their weight.
    SkippedThrottled = "skipped_throttled",
    /// Kernel ticks that landed in the delivery of our own signal, whose time is already counted.
    SkippedEcho = "skipped_echo",
    /// CPU time that threads spent with the sampling signal blocked or ignored.
    BlockedNs = "blocked_ns",
    /// Threads for which the kernel refused a CPU timer or memory.
    ThreadsWithoutTimer = "threads_without_timer",
    /// Threads that got a perf event.
    ThreadsWithPerf = "threads_with_perf",
    /// Threads for which the kernel refused a perf event.
    ThreadsWithoutPerf = "threads_without_perf",
    /// Processes that could not share memory with the collector.
    ProcessesUnreached = "processes_unreached",
    /// Processes that the agent left, because they installed a seccomp filter that punishes its system calls.
    ProcessesSandboxed = "processes_sandboxed",
    /// JVMs in which the agent set `DebugNonSafepoints`.
    JvmFlagsSet = "jvm_flags_set",
    /// JVMs in which that flag stayed off.
    JvmFlagsOff = "jvm_flags_off",
    /// Executables and libraries whose file could not be found or was no longer the one loaded.
    ModulesWithoutFile = "modules_without_file",
    /// Time in the handler, over all signals, whether or not they gave a sample.
    HandlerNs = "handler_ns",
    /// Frames whose unwind rule was looked up.
    RuleLookups = "rule_lookups",
    /// Frames for which the unwind tables had to be read.
    RuleMisses = "rule_misses",
    /// The CPU time of the profiled processes, by the kernel's own clocks.
    ProcessCpuNs = "process_cpu_ns",
    /// Sampled allocations that were left out because the table of live blocks was full.
    UnrecordedStoreFull = "unrecorded_store_full",
    /// Sampled allocations that were left out because the collector did not take them in time.
    UnrecordedRingFull = "unrecorded_ring_full",
    /// About how many bytes the unrecorded allocations of both kinds stood for.
    UnrecordedBytes = "unrecorded_bytes",
    /// Frees that the collector did not take in time, and learned of later from the table.
    LateFrees = "late_frees",
    /// Threads that were seen to allocate, whether or not any allocation of theirs was sampled.
    ThreadsAllocating = "threads_allocating",
    /// The most memory that any one process had resident, as the kernel reports it.
    PeakResidentBytes = "peak_resident_bytes",
    /// Lines and records of perf maps and code logs that made no sense, or were past a limit.
    CodeLogEntriesSkipped = "code_log_entries_skipped",
    /// Perf maps and code logs that were links or belonged to another user.
    CodeLogsRefused = "code_logs_refused",
    /// Lines of an imported perf map that took an earlier line's addresses, at a time that is not known.
    CodeLogEntriesUndated = "code_log_entries_undated",
    /// Python processes whose names were switched off, because they asked for deep recursion or small stacks. Only
    /// older recordings have it.
    PythonsSwitchedOff = "pythons_switched_off",
    /// Threads that were sampled at the kernel's tick for a while, because they switched too often for a perf event.
    ThreadsSwitchingOften = "threads_switching_often",
    /// Signals from perf events, whether or not they gave a sample.
    PerfSignals = "perf_signals",
    /// Signals from CPU timers and the interrupter.
    OtherSignals = "other_signals",
    /// Context switches of threads that had a perf event, whose timer each switch reprograms.
    PerfSwitches = "perf_switches",
    /// The kernel's time for delivering the signals, by what one took in the collector.
    DeliveryNs = "delivery_ns",
    /// The kernel's time for reprogramming perf events' timers, by what one switch took in the collector.
    SwitchesNs = "switches_ns",
    /// The CPU time of `tickscope record` itself.
    CollectorNs = "collector_ns",
    /// Processes that were sampled from outside.
    ProcessesFromOutside = "processes_from_outside",
    /// Processes that could not host the agent, and ended before they could be sampled from outside.
    ProcessesMissed = "processes_missed",
    /// The time for which threads were held still for samples from outside.
    StoppedNs = "stopped_ns",
    /// The CPU time of the process that samples from outside.
    SamplerNs = "sampler_ns",
    /// Sleeps that have no stack, because the system would not let us read it.
    SleepsUnread = "sleeps_unread",
    /// Time in the kernel that has no stack, because perf showed this user only user mode.
    UnseenKernelNs = "unseen_kernel_ns",
    /// One if the program that `record` started failed. In a merged recording, the number of such runs.
    RunsFailed = "runs_failed",
    /// The same for a program that `SIGINT` or `SIGTERM` ended.
    RunsInterrupted = "runs_interrupted",
    /// Spans, instants and values of counters that were dropped to leave room for samples.
    LostMarks = "lost_marks",
    /// CPU time whose samples lack an interpreter's frames, because they are copies of the stack.
    GuestsUnseenNs = "guests_unseen_ns",
}

impl Counter {
    /// The counters that are kept in the table of blocks.
    pub const OF_HEAP: [Self; 5] = [
        Self::UnrecordedStoreFull,
        Self::UnrecordedRingFull,
        Self::UnrecordedBytes,
        Self::LateFrees,
        Self::ThreadsAllocating,
    ];

    pub fn is_of_heap(self) -> bool {
        Self::OF_HEAP.contains(&self)
    }
}

//! This file says what sampling from outside cost, and what it could not see.

use tickscope_format::Contents;
use tickscope_text::{counted, duration, percent, share};
use tickscope_wire::Counter;

use crate::totals::Totals;

pub(super) fn summary(contents: &Contents, sampled_ns: u64) -> Option<String> {
    let processes = contents.counter(Counter::ProcessesFromOutside);
    let sampler = duration(contents.counter(Counter::SamplerNs));
    if processes == 0 {
        let text = format!("sleepers were read where they lay, for {sampler} of the sampler's CPU time");
        return (contents.start.thread_states && contents.counter(Counter::SamplerNs) > 0).then_some(text);
    }
    let cpu_ns = contents.counter(Counter::ProcessCpuNs).max(sampled_ns);
    let stops = match contents.counter(Counter::StoppedNs) {
        0 => "No thread was stopped".into(),
        ns => format!("Threads were held for {} ({} of their CPU time)", duration(ns), percent(ns, cpu_ns)),
    };
    Some(format!("{}. {stops}, and the sampler used {sampler} of CPU time", counted(processes, "process")))
}

pub(super) fn advice(contents: &Contents, totals: &Totals) -> Vec<String> {
    let mut notes = Vec::new();
    let [followed, missed, unseen_ns] =
        [Counter::ProcessesFromOutside, Counter::ProcessesMissed, Counter::UnseenKernelNs]
            .map(|name| contents.counter(name));
    if missed > 0 {
        notes.push(format!(
            "{} could not host the agent, and ended before it could be sampled from outside. That takes some milliseconds.",
            counted(missed, "process")
        ));
    }
    // A program in Go alone has no `malloc`.
    let in_go = contents.managed_heaps.values().filter(|heap| heap.runtime == "Go");
    let is_followed = |process: u32| contents.managed_heaps.contains_key(&(process, String::new()));
    let followed = followed.saturating_sub(in_go.filter(|heap| is_followed(heap.process)).count() as u64);
    if followed > 0 && contents.start.samples_heap() {
        notes.push(format!(
            "{} could not host the agent, so `malloc` and `mmap` were not seen there. Link dynamically against glibc.",
            counted(followed, "process")
        ));
    }
    if contents.counter(Counter::SleepsUnread) > 0 {
        notes.push(format!(
            "{} could not be read, so that time is counted but has no whole stack. That happens after a change of user, and where ptrace or process_vm_readv is forbidden. Allow those, or run with sudo.",
            counted(contents.counter(Counter::SleepsUnread), "sleep")
        ));
    }
    if share(unseen_ns, totals.cpu_ns) >= 0.01 {
        notes.push(format!(
            "{} under [kernel] has no stack, because perf shows this user only user mode. For its stacks, run tickscope with sudo, or set kernel.perf_event_paranoid to 1.",
            duration(unseen_ns)
        ));
    }
    let guests_unseen_ns = contents.counter(Counter::GuestsUnseenNs);
    if share(guests_unseen_ns, totals.cpu_ns) >= 0.01 {
        notes.push(format!(
            "{} of the CPU time has only native callers, so it is missing from the totals of the script's functions. From outside, an interpreter's frames cannot be read while it is in the kernel. To have them, start the program with `tickscope record --`.",
            percent(guests_unseen_ns, totals.cpu_ns)
        ));
    }
    notes
}

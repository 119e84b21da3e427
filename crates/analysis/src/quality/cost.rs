//! This file says what profiling cost the program.

use tickscope_format::Contents;
use tickscope_text::{duration, share};
use tickscope_wire::Counter;

/// The time in the handler that this share of the samples stayed within.
pub fn handler_cost_ns(contents: &Contents, quantile: f64) -> Option<u64> {
    let costs = &contents.counters.handler_costs;
    let mut left = quantile * costs.iter().map(|&(_, samples)| samples as f64).sum::<f64>();
    for &(cost, samples) in costs {
        left -= samples as f64;
        if left <= 0.0 {
            return Some(cost);
        }
    }
    None
}

/// The CPU time that was added, as far as it was measured, and what that leaves out.
pub(super) fn summary(contents: &Contents, sampled_ns: u64) -> Option<String> {
    let median = duration(handler_cost_ns(contents, 0.5)?);
    let counter = |counter: Counter| contents.counter(counter);
    let in_program = [
        ("delivering signals", counter(Counter::DeliveryNs)),
        ("in the handler", counter(Counter::HandlerNs)),
        ("at context switches", counter(Counter::SwitchesNs)),
    ];
    let ours_ns = in_program.iter().fold(0, |sum: u64, (_, ns)| sum.saturating_add(*ns));
    let plain_ns = counter(Counter::ProcessCpuNs).max(sampled_ns).saturating_sub(ours_ns);
    let percent = |ns: u64| format!("{:.1}%", 100.0 * share(ns, plain_ns));
    let mut left_out = Vec::new();
    let mut text = String::new();
    if counter(Counter::CollectorNs) == 0 {
        left_out.extend([
            "the kernel's delivery of signals, which costs more",
            "context switches",
            "the collector",
        ]);
    } else {
        let parts = in_program.into_iter().chain([("in the collector", counter(Counter::CollectorNs))]);
        let parts = Vec::from_iter(parts.map(|(what, ns)| format!("{} {what}", percent(ns))));
        let all_ns = ours_ns.saturating_add(counter(Counter::CollectorNs));
        text = format!("{} more CPU time: {}. ", percent(all_ns), parts.join(", "));
    }
    left_out.push("colder caches");
    if contents.start.origin == "record" {
        left_out.push("starting each process and thread");
    }
    if contents.code.iter().any(|(code, _)| code.id == 0) {
        left_out.push("a runtime's naming of its code");
    }
    if contents.start.samples_heap() {
        left_out.push("sampling allocations");
    }
    text += &format!("{median} a sample in the handler (median). Left out: {}", left_out.join("; "));
    Some(text)
}

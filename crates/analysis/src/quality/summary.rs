//! This file writes the lines on a recording's quality that end a report: its rate, stacks, losses and cost.

use tickscope_format::Contents;
use tickscope_text::{count, counted, duration, percent};
use tickscope_wire::Counter;
use tickscope_wire::event::WalkEnd;

use super::figures::Quality;
use super::{cost, heap, managed, outside};
use crate::metric::Metric;

/// Each count that is not zero, followed by its reason.
fn reasons(counts: &[(u64, &str)]) -> Vec<String> {
    let in_use = counts.iter().filter(|(amount, _)| *amount > 0);
    in_use.map(|(amount, why)| format!("{} {why}", count(*amount))).collect()
}

impl Quality {
    /// A heading and a line for each aspect.
    pub fn summary(&self, contents: &Contents) -> Vec<(&'static str, String)> {
        if contents.start.origin == "import" {
            let lost = counted(contents.counter(Counter::LostRingFull), "sample");
            let mut lines = vec![("Source", format!("perf, which lost {lost}"))];
            // Where perf has walked the stacks, it does not say how a walk ended.
            if self.whole_stacks() < self.totals.stacks() {
                lines.push(("Stacks", self.stacks_line()));
            }
            return lines;
        }
        let mut lines = vec![("Stacks", self.stacks_line())];
        if self.totals.samples > 0 {
            lines.insert(0, ("Rate", self.rate_line(contents)));
            lines.push(("Lost", self.lost_line(contents)));
        }
        if contents.start.samples_heap() {
            lines.push(("Heap", heap::summary(contents, &self.totals) + &managed::summary(contents)));
        }
        let skipped = reasons(&[
            (contents.counter(Counter::SkippedThrottled), "to bound the cost of sampling"),
            (contents.counter(Counter::SkippedEcho), "that fell in our own signal"),
        ]);
        if !skipped.is_empty() {
            lines.push(("Skipped", skipped.join(", ") + "; the other samples stand for them"));
        }
        if let Some(text) = cost::summary(contents, contents.start.cpu_time(self.totals.cpu_ns)) {
            lines.push(("Cost", text));
        }
        if let Some(text) = outside::summary(contents, contents.start.cpu_time(self.totals.cpu_ns)) {
            lines.push(("Outside", text));
        }
        lines
    }

    fn rate_line(&self, contents: &Contents) -> String {
        let engine = match contents.engine() {
            "perf" => "perf events and CPU timers",
            "interrupter" => "the interrupter",
            "outside" => "sampling from outside",
            _ => "CPU timers alone",
        };
        if !contents.start.event.is_empty() {
            let (metric, mean) = (Metric::clock(contents), self.totals.cpu_ns / self.totals.samples.max(1));
            return format!(
                "one sample for {} {} on average, by {engine}",
                metric.show(mean),
                metric.name_in(contents)
            );
        }
        let second = if contents.start.wall_clock { "thread-second" } else { "CPU-second" };
        let rate = count(self.rate(contents).round() as u64);
        format!("{rate} samples per {second} ({} asked), by {engine}", count(contents.start.rate_hz))
    }

    fn stacks_line(&self) -> String {
        let end = |end: WalkEnd| self.ends[end as usize];
        let mut parts = vec![format!("{} whole", percent(self.whole_stacks(), self.totals.stacks()))];
        parts.extend(reasons(&[
            (end(WalkEnd::Depth), "cut at the depth limit"),
            (end(WalkEnd::NoUnwindInfo), "stopped at code with no unwind table"),
            (end(WalkEnd::Unreadable), "stopped at unreadable memory"),
            (end(WalkEnd::BadRule), "stopped at a bad unwind rule"),
            (end(WalkEnd::Withheld), "in a state that is unsafe to walk"),
        ]));
        parts.join(", ")
    }

    fn lost_line(&self, contents: &Contents) -> String {
        let lost = reasons(&[
            (contents.counter(Counter::LostRingFull), "because the collector fell behind"),
            (contents.counter(Counter::LostLanesBusy), "because too many threads were sampled at once"),
            (contents.counter(Counter::LostCorrupt), "to overwritten memory"),
            (contents.counter(Counter::Overwritten), "pushed out of the window"),
        ]);
        let mut line = if lost.is_empty() { "no samples".into() } else { lost.join(", ") };
        let whole = contents.counter(Counter::ProcessCpuNs);
        if whole > 0 && contents.start.event.is_empty() {
            let unsampled = self.unsampled_ns(contents);
            line +=
                &format!("; {} of CPU time unsampled ({})", duration(unsampled), percent(unsampled, whole));
        }
        line
    }
}

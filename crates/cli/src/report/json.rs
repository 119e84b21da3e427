//! This file writes a report as JSON, which docs/reports.md describes. Trees are lists with depths, so that no reader
//! has to recurse.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_analysis::quality::handler_cost_ns;
use tickscope_analysis::totals::Totals;
use tickscope_analysis::tree::{Label, Leak, TreeRow};
use tickscope_export::profile_json::{Codes, counters};
use tickscope_export::{List, json, open_json};
use tickscope_format::records::Interpreter;
use tickscope_format::{Contents, Ending, Recording, TimedRecord};
use tickscope_text::share;
use tickscope_wire::event::WalkEnd;

use super::body::{Body, View};
use super::lifetimes::lifetimes_row;
use super::locks::{call_json, lock_row};
use super::memory::memory_row;
use crate::metrics;

pub(super) fn write(
    recording: &Recording,
    profile: &Profile<'_>,
    metric: Metric,
    body: &Body<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let start = &profile.contents.start;
    let totals = profile.totals();
    let heading = json!({
        "command": start.command,
        "start_unix_ns": start.unix_time_ns,
        "duration_ns": profile.contents.duration_ns(),
        "metric": metric.name(),
        "event": (!start.event.is_empty()).then_some(&start.event),
        "other_events": metrics::other_event_names(profile.contents),
        "unit": metric.unit(),
        "total": metric.of(&totals),
        "samples": metric.samples(&totals),
        "folded": profile.folded.map(|folded| metric.of(&folded)),
        "idle": (profile.idle.threads > 0).then(|| json!({"threads": profile.idle.threads, "total": metric.of(&profile.idle.totals)})),
        "thin": profile.thinness_note(metric),
        "quality": quality(profile),
        "isolates": isolates(recording),
        "interpreters": interpreters(profile.contents),
        "heap": start.samples_heap().then(|| heap(profile, &totals)),
    });
    write!(out, "{}", open_json(heading))?;
    let mut rows = List::begin(out, "rows")?;
    let mut write_row = |row: Value| rows.add(json(row));
    match body {
        Body::Calls(view, _, rows) => rows.iter().try_for_each(|row| write_row(call_row(row, *view)))?,
        Body::Leaks(leaks) => leaks.iter().try_for_each(|leak| write_row(leak_row(profile, leak)))?,
        Body::Locks(locks) => locks.iter().try_for_each(|lock| write_row(lock_row(profile, lock)))?,
        Body::Timeline => timeline(profile).into_iter().try_for_each(write_row)?,
        Body::Lifetimes(sites) => {
            sites.iter().try_for_each(|site| write_row(lifetimes_row(profile, site)))?
        }
        Body::Memory(processes) => {
            processes.iter().try_for_each(|process| write_row(memory_row(profile, process)))?
        }
        Body::Regions(regions) => {
            let codes = Codes::new(profile, metric);
            regions.iter().try_for_each(|&(number, _)| write_row(codes.describe(number)))?
        }
    }
    rows.end()?;
    writeln!(out, "}}")
}

fn call_row(row: &TreeRow<'_>, view: View) -> Value {
    let Label { name, module, file, line, tiers, kind, pid, tid, .. } = row.label;
    let text = |text: &str| (!text.is_empty()).then(|| json!(text));
    let fields = [
        ("name", Some(json!(name))),
        ("kind", kind.map(|kind| json!(kind.name()))),
        ("module", text(module)),
        ("file", text(file)),
        ("line", (*line > 0).then(|| json!(line))),
        ("tiers", (!tiers.is_empty()).then(|| json!(tiers))),
        ("pid", pid.map(Value::from)),
        ("tid", tid.map(Value::from)),
        ("depth", (view != View::Flat).then(|| json!(row.depth))),
        ("self", Some(json!(row.own))),
        ("total", Some(json!(row.total))),
    ];
    fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn timeline(profile: &Profile<'_>) -> Vec<Value> {
    let steps = (0_u64..).zip(&profile.heap.timeline);
    steps.map(|(step, bytes)| json!({"from_ns": step * profile.heap.step_ns, "live_bytes": bytes})).collect()
}

/// Every metric of the heap, by its name.
fn amounts(totals: &Totals) -> Map<String, Value> {
    let metrics = Metric::ALL.into_iter().filter(|metric| metric.is_of_heap());
    metrics.map(|metric| (metric.name().replace('-', "_"), metric.of(totals).into())).collect()
}

fn heap(profile: &Profile<'_>, totals: &Totals) -> Map<String, Value> {
    let start = &profile.contents.start;
    let mut fields = amounts(totals);
    fields.insert("peak_at_ns".into(), profile.heap.peak_ns.saturating_sub(start.time_ns).into());
    fields.insert("interval".into(), start.heap_interval.into());
    fields.insert("samples".into(), totals.blocks.into());
    fields.insert("growth_ns".into(), profile.heap.growth_ns.into());
    let runtimes = profile.contents.managed_heaps.values().filter(|heap| !heap.runtime.is_empty()).map(|heap| {
        let pid = profile.contents.processes[heap.process as usize].pid;
        json!({"name": heap.runtime, "pid": pid, "refusal": (!heap.refusal.is_empty()).then_some(&heap.refusal)})
    });
    fields.insert("runtimes".into(), runtimes.collect());
    fields
}

fn leak_row(profile: &Profile<'_>, leak: &Leak<'_>) -> Value {
    let frames = leak.calls.iter().map(|call| call_json(profile, call));
    let frames: Vec<Value> = frames.chain(leak.marker.map(|marker| json!({"name": marker}))).collect();
    let mut fields =
        Map::from_iter([("name".into(), frames[0]["name"].clone()), ("class".into(), json!(leak.class))]);
    fields.extend(amounts(&leak.totals));
    fields.insert("growth_bytes".into(), leak.growth.into());
    fields.insert("frames".into(), frames.into());
    fields.into()
}

/// How often each isolate was entered and left.
fn isolates(recording: &Recording) -> Vec<Value> {
    let contents = &recording.contents;
    // The exits and the entries, by process and isolate.
    let mut counts = BTreeMap::<(u32, u64), [u64; 2]>::new();
    if !contents.definitions.is_empty() {
        let _ = recording.for_each_timed(&mut |_| {}, |record| {
            if let TimedRecord::Switch(switch) = record {
                let process = contents.threads[switch.thread as usize].process;
                counts.entry((process, switch.isolate)).or_default()[usize::from(switch.entered)] += 1;
            }
        });
    }
    let describe = |((process, id), [exits, entries]): ((u32, u64), [u64; 2])| {
        let pid = contents.processes[process as usize].pid;
        json!({"name": contents.name_of(process, id), "pid": pid, "entries": entries, "exits": exits})
    };
    counts.into_iter().map(describe).collect()
}

fn interpreters(contents: &Contents) -> Vec<Value> {
    let describe = |Interpreter { process, name, version, refusal, .. }: &Interpreter| {
        let pid = contents.processes[*process as usize].pid;
        json!({"name": name, "version": version, "pid": pid, "refusal": (!refusal.is_empty()).then_some(refusal)})
    };
    contents.interpreters.iter().map(describe).collect()
}

fn quality(profile: &Profile<'_>) -> Value {
    let Profile { contents, quality, .. } = profile;
    let ends = |end: WalkEnd| quality.ends[end as usize];
    let unsampled = contents.counters.unsampled_programs.iter();
    let unsampled = unsampled.map(|((why, name), runs)| json!({"name": name, "why": why, "runs": runs}));
    json!({
        "complete": contents.ending == Ending::Whole,
        "engine": contents.start.engine,
        "rate_asked": contents.start.rate_hz,
        "rate": contents.start.event.is_empty().then(|| quality.rate(contents)),
        "samples": quality.totals.samples,
        "cpu_ns": contents.start.cpu_time(quality.totals.cpu_ns),
        "wall_ns": quality.totals.wall_ns,
        "kernel_ns": contents.start.cpu_time(quality.kernel_ns),
        "unsampled_ns": quality.unsampled_ns(contents),
        "whole_share": share(quality.whole_stacks(), quality.totals.stacks()),
        "stacks": {
            "whole": ends(WalkEnd::Root),
            "depth_limit": ends(WalkEnd::Depth),
            "no_unwind_table": ends(WalkEnd::NoUnwindInfo),
            "unreadable": ends(WalkEnd::Unreadable),
            "bad_rule": ends(WalkEnd::BadRule),
            "not_walked": ends(WalkEnd::Withheld),
        },
        "handler_median_ns": handler_cost_ns(contents, 0.5),
        "handler_p99_ns": handler_cost_ns(contents, 0.99),
        "counters": counters(contents),
        "unsampled_programs": Vec::from_iter(unsampled),
        "advice": quality.advice(contents),
    })
}

//! Writes version 55 of the Firefox Profiler's processed format. The profiler upgrades every older one as it loads.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{CodeKind, Profile};
use tickscope_analysis::tree::{Grouping, Label, Stacks};
use tickscope_format::records::INTERPRETED;
use tickscope_wire::event::MarkKind;

use crate::activity::{DistinctIds, Stay, Usage, for_each_mark, for_each_stay, usage};
use crate::json::{List, json, open_json};
use crate::phases::{Aspect, Phase};
use crate::spans::{Layout, Span};

const CATEGORIES: [(&str, &str); 5] = [
    ("Other", "grey"),
    ("Native", "orange"),
    ("Compiled", "green"),
    ("Interpreted", "blue"),
    ("Collected", "brown"),
];
/// More stays in isolates than this would swamp the profiler, so later ones get no marker. Phases and marks each have as many again.
const MAX_MARKERS: usize = 1 << 20;
const ISOLATE_MARKER: &str = "Isolate";

/// The types of a runtime's marks, by the numbers of their kinds.
const MARK_TYPES: [&str; 3] = ["Span", "Instant", "Counter"];

struct Marker {
    kind: &'static str,
    phase: Phase,
    /// Only a counter has one.
    value: Option<i64>,
}

/// An index into [`CATEGORIES`].
fn category(label: &Label) -> usize {
    match label.kind {
        None | Some(CodeKind::Unknown) => 0,
        Some(CodeKind::Native) => 1,
        Some(CodeKind::Guest) => 2 + usize::from(label.tiers == [INTERPRETED]),
        Some(CodeKind::Collected) => 4,
    }
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// Numbers things in the order in which they first come.
struct Numbering<T> {
    numbers: FxHashMap<T, usize>,
    items: Vec<T>,
}

impl<T: Copy + Eq + std::hash::Hash> Numbering<T> {
    fn new() -> Self {
        Self { numbers: FxHashMap::default(), items: Vec::new() }
    }

    fn of(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let contents = profile.contents;
    let stacks = Stacks::new(profile, Grouping::Function, profile.rows_with(metric));
    let layout = Layout { profile, stacks: &stacks, metric, has_tasks: crate::Format::Firefox.has_tasks() };
    let DistinctIds { pids, tids } = DistinctIds::new(contents);
    let mut schemas = vec![
        json!({"name": ISOLATE_MARKER, "display": ["marker-chart", "marker-table", "timeline-overview"], "fields": []}),
    ];
    for aspect in Aspect::ALL {
        schemas
            .push(json!({"name": aspect.title(), "display": ["marker-chart", "marker-table"], "fields": []}));
    }
    for kind in MARK_TYPES {
        let mut schema = json!({"name": kind, "display": ["marker-chart", "marker-table", "timeline-overview"], "fields": []});
        if kind == MARK_TYPES[MarkKind::Counter as usize] {
            schema["display"] = json!(["marker-table"]);
            schema["fields"] = json!([{"key": "value", "label": "Value", "format": "integer"}]);
            schema["graphs"] = json!([{"key": "value", "type": "line-filled"}]);
        }
        schemas.push(schema);
    }
    let meta = json!({
        "version": 24,
        "preprocessedProfileVersion": 55,
        "product": profile.command.join(" "),
        "importedFrom": "Tickscope",
        "startTime": milliseconds(contents.start.unix_time_ns),
        "interval": if metric.is_time() { milliseconds(contents.start.period_ns.max(1000)) } else { 1.0 },
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "symbolicationNotSupported": true,
        "sourceCodeIsNotOnSearchfox": true,
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs"},
        "categories": CATEGORIES.map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]})),
        "markerSchema": schemas,
    });
    write!(out, "{}", open_json(json!({"meta": meta, "libs": [], "pages": []})))?;

    let mut by_thread = BTreeMap::<u32, Vec<Marker>>::new();
    let mut markers = 0;
    for_each_stay(profile, |Stay { thread, isolate, times }| {
        if markers < MAX_MARKERS {
            markers += 1;
            by_thread.entry(thread).or_default().push(Marker {
                kind: ISOLATE_MARKER,
                phase: Phase { name: isolate.into(), times },
                value: None,
            });
        }
        Ok(())
    })?;
    let mut room_for_marks = MAX_MARKERS;
    for_each_mark(profile, |mark| {
        if room_for_marks > 0 {
            room_for_marks -= 1;
            let phase = Phase { name: contents.name_of_mark(&mark).into(), times: mark.times() };
            let value = (mark.kind == MarkKind::Counter).then_some(mark.value);
            by_thread.entry(mark.thread).or_default().push(Marker {
                kind: MARK_TYPES[mark.kind as usize],
                phase,
                value,
            });
        }
        Ok(())
    })?;
    let mut unsampled = BTreeSet::from_iter(by_thread.keys().copied());
    let mut threads = List::begin(out, "threads")?;
    // For each process, the index of its first thread in the file.
    let mut first_threads = BTreeMap::new();
    let (mut written, mut room_for_phases) = (0, MAX_MARKERS);
    let mut add_thread = |number: u32, spans: &[Span]| {
        let thread = &contents.threads[number as usize];
        let process = &contents.processes[thread.process as usize];
        first_threads.entry(thread.process).or_insert(written);
        written += 1;
        let heading = json!({
            "name": thread.name,
            "tid": tids[number as usize],
            "isMainThread": thread.tid == process.pid,
            "pid": pids[thread.process as usize].to_string(),
            "processName": contents.title_of(thread.process),
            "processType": "default",
            "processStartupTime": 0,
            "processShutdownTime": null,
            "registerTime": 0,
            "unregisterTime": null,
            "pausedRanges": [],
            "showMarkersInTimeline": true,
        });
        let mut markers = by_thread.remove(&number).unwrap_or_default();
        for aspect in Aspect::ALL {
            for phase in aspect.phases(&layout, spans).take(room_for_phases) {
                markers.push(Marker { kind: aspect.title(), phase, value: None });
                room_for_phases -= 1;
            }
        }
        write_thread(&layout, heading, spans, &markers, threads.next_item()?)
    };
    layout.for_each_thread(|number, spans| {
        unsampled.remove(&number);
        add_thread(number, spans)
    })?;
    for number in unsampled {
        add_thread(number, &[])?;
    }
    threads.end()?;

    let usages = usage(profile)?;
    let mut counters = List::begin(out, "counters")?;
    for (process, Usage { live_bytes, .. }) in usages {
        let Some(first_thread) = first_threads.get(&process) else { continue };
        if !live_bytes.is_empty() {
            counters.add(json(heap_counter(&live_bytes, pids[process as usize], *first_thread)))?;
        }
    }
    counters.end()?;
    writeln!(out, "}}")
}

/// A counter holds the changes of its value.
fn heap_counter(live_bytes: &[(u64, u64)], pid: u64, first_thread: usize) -> Value {
    let times = Vec::from_iter(live_bytes.iter().map(|&(at, _)| milliseconds(at)));
    let changes = live_bytes
        .iter()
        .scan(0, |last, &(_, bytes)| Some(bytes.wrapping_sub(std::mem::replace(last, bytes)) as i64));
    json!({
        "name": "Live heap",
        "category": "Memory",
        "description": "Bytes that are allocated and not yet freed",
        "pid": pid.to_string(),
        "mainThreadIndex": first_thread,
        "samples": {"length": times.len(), "time": times, "count": Vec::from_iter(changes)},
    })
}

/// Each thread has tables of its own, with only what it uses. A function has one frame.
fn write_thread(
    layout: &Layout<'_>,
    heading: Value,
    spans: &[Span],
    markers: &[Marker],
    out: &mut impl Write,
) -> io::Result<()> {
    let (stacks, paths) = (layout.stacks, &layout.stacks.paths);
    let (mut nodes, mut labels, mut strings, mut modules) =
        (Numbering::new(), Numbering::new(), Numbering::new(), Numbering::new());
    for span in spans {
        let callers = std::iter::successors(Some(span.node), |&node| Some(paths.parent(node)));
        let new = Vec::from_iter(callers.take_while(|node| *node != 0 && !nodes.numbers.contains_key(node)));
        // A node must come after its parent.
        for node in new.into_iter().rev() {
            nodes.of(node);
        }
    }
    write!(out, r#"{},"stackTable":{{"length":{}"#, open_json(heading), nodes.items.len())?;
    List::begin_dense(out, "prefix")?.end_with(
        nodes.items.iter().map(|&node| Value::from(nodes.numbers.get(&paths.parent(node)).copied())),
    )?;
    List::begin_dense(out, "frame")?.end_with(nodes.items.iter().map(|&node| labels.of(paths.key(node))))?;

    let count = labels.items.len();
    let all = |value: Value| vec![value; count];
    let column = |cell: &mut dyn FnMut(&'_ Label) -> Value| {
        Vec::from_iter(labels.items.iter().map(|&label| cell(&stacks.labels[label as usize])))
    };
    let (mut names, mut files, mut lines, mut resources) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for &number in &labels.items {
        let (label, (file, line)) = (&stacks.labels[number as usize], stacks.source(number));
        names.push(strings.of(&*label.name));
        files.push((file != label.module).then(|| strings.of(file)));
        lines.push((line > 0).then_some(line));
        resources.push(if label.kind == Some(CodeKind::Native) {
            modules.of(strings.of(&*label.module)) as i64
        } else {
            -1
        });
    }
    let tables = json!({
        "frameTable": {
            "length": count, "func": Vec::from_iter(0..count), "category": column(&mut |label| category(label).into()),
            "subcategory": all(0.into()), "address": all((-1).into()), "inlineDepth": all(0.into()), "innerWindowID": all(0.into()),
            "nativeSymbol": all(Value::Null), "line": all(Value::Null), "column": all(Value::Null),
        },
        "funcTable": {
            "length": count, "name": names, "fileName": files, "lineNumber": lines, "resource": resources,
            "isJS": column(&mut |label| (category(label) >= 2).into()), "relevantForJS": all(false.into()), "columnNumber": all(Value::Null),
        },
        "resourceTable": {
            "length": modules.items.len(), "name": modules.items, "type": vec![0; modules.items.len()],
            "lib": vec![(); modules.items.len()], "host": vec![(); modules.items.len()],
        },
        "nativeSymbols": {"length": 0, "address": [], "functionSize": [], "libIndex": [], "name": []},
    });
    write!(out, "}},{}", &open_json(tables)[1..])?;

    write!(out, r#","markers":{{"length":{}"#, markers.len())?;
    let phases = || markers.iter().map(|marker| &marker.phase);
    List::begin_dense(out, "name")?.end_with(phases().map(|phase| strings.of(&*phase.name)))?;
    List::begin_dense(out, "startTime")?.end_with(phases().map(|phase| milliseconds(phase.times.start)))?;
    List::begin_dense(out, "endTime")?.end_with(phases().map(|phase| milliseconds(phase.times.end)))?;
    let data = |&Marker { kind, value, .. }: &Marker| match value {
        Some(value) => json!({"type": kind, "value": value}),
        None => json!({"type": kind}),
    };
    List::begin_dense(out, "data")?.end_with(markers.iter().map(data))?;
    // An instant has the phase 0, and an interval 1.
    List::begin_dense(out, "phase")?.end_with(phases().map(|phase| u8::from(!phase.times.is_empty())))?;
    List::begin_dense(out, "category")?.end_with(markers.iter().map(|_| 0))?;

    let (kind, scale) = match layout.metric.unit() {
        "nanoseconds" => ("tracing-ms", 1e6),
        "bytes" => ("bytes", 1.0),
        _ => ("samples", 1.0),
    };
    write!(out, r#"}},"samples":{{"length":{},"weightType":"{kind}""#, spans.len())?;
    List::begin_dense(out, "stack")?.end_with(spans.iter().map(|span| nodes.numbers[&span.node]))?;
    List::begin_dense(out, "time")?
        .end_with(spans.iter().map(|span| milliseconds(layout.nanoseconds(span.end))))?;
    List::begin_dense(out, "weight")?
        .end_with(spans.iter().map(|span| (span.end - span.start) as f64 / scale))?;
    if layout.metric == Metric::Cpu {
        List::begin_dense(out, "threadCPUDelta")?
            .end_with(spans.iter().map(|span| (span.end - span.start) / 1000))?;
    }
    write!(out, "}}")?;
    List::begin_dense(out, "stringArray")?.end_with(strings.items.into_iter().map(json))?;
    write!(out, "}}")
}

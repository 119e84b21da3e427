//! `/samples` and `/allocations` list the newest events one by one, as JSON.

use std::collections::VecDeque;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Event, Filter, Profile, Row};
use tickscope_analysis::tree::{Grouping, Stacks};
use tickscope_export::{List, json, open_json};
use tickscope_format::Recording;

use super::errors::{Answer, check_sampled, failed, not_profiled};
use super::query::Query;
use crate::http::Response;

/// Lists allocations if `of_heap` is set, and otherwise samples.
pub(super) fn write(recording: &Recording, of_heap: bool, fold_runtime: bool, query: &Query) -> Answer {
    let metric = if of_heap { Metric::AllocBytes } else { Metric::Samples };
    check_sampled(metric, &recording.contents.start).map_err(not_profiled)?;
    let filter = Filter { classes: Vec::from_iter(query.class.clone()), fold_runtime, ..Filter::default() };
    let profile = Profile::build(recording, &filter, &mut |_| {}).map_err(failed)?;
    let mut body = Vec::new();
    write_newest(&profile, of_heap, query.limit, &mut body).map_err(failed)?;
    Ok(Response::new("application/json", body))
}

fn write_newest(profile: &Profile<'_>, of_heap: bool, limit: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let contents = profile.contents;
    let mut left_out = 0_u64;
    let mut newest = VecDeque::<(Row, Event)>::new();
    let mut frees = FxHashMap::default();
    profile.for_each_event(|event| {
        match *event {
            Event::Sample(row, _) if !of_heap => newest.push_back((row, *event)),
            Event::Allocation(row, _) if of_heap => newest.push_back((row, *event)),
            Event::Free(free) if of_heap => _ = frees.insert(free.block, free.time_ns),
            _ => {}
        }
        if newest.len() > limit {
            newest.pop_front();
            left_out += 1;
        }
        Ok(())
    })?;
    let unix_us = |time_ns: u64| contents.start.to_unix(time_ns) / 1000;
    let (kind, key) = if of_heap { ("Allocations", "allocations") } else { ("Samples", "samples") };
    let heading = json!({
        "type": kind,
        "from_us": unix_us(contents.start.time_ns),
        "until_us": unix_us(contents.end_ns),
        "left_out": left_out,
    });
    write!(out, "{}", open_json(heading))?;

    let stacks = Stacks::new(profile, Grouping::Line, newest.iter().map(|(row, _)| row));
    let frames = stacks.labels.iter().map(|label| {
        json(json!({"name": label.name, "kind": label.kind.map(|kind| kind.name()), "module": label.module, "file": label.file, "line": label.line}))
    });
    List::begin(out, "frames")?.end_with(frames)?;
    // The root is left out, so each node's number is one less.
    let nodes = stacks.paths.nodes.iter().skip(1);
    let nodes = nodes.map(|&(parent, frame)| json!({"frame": frame, "caller": parent.checked_sub(1)}));
    List::begin(out, "stacks")?.end_with(nodes)?;
    let events = newest.iter().map(|(row, event)| {
        let thread = &contents.threads[row.thread as usize];
        let shared = json!({
            "time_us": unix_us(event.time_ns()),
            "pid": contents.processes[thread.process as usize].pid,
            "tid": thread.tid,
            "thread": thread.name,
            "isolate": contents.isolate_of(row.tags),
            "state": contents.state_of(row.tags),
            "labels": Map::from_iter(contents.labels_of(row.tags).map(|(key, value)| (key.into(), value.into()))),
            "stack": stacks.leaf(row).and_then(|leaf| leaf.checked_sub(1)),
        });
        let own = match event {
            Event::Sample(_, sample) if !contents.start.event.is_empty() => json!({"count": sample.count, "events": sample.cpu_ns}),
            Event::Sample(_, sample) if sample.blame_ns > 0 => json!({"count": 0, "cpu_ns": 0, "wall_ns": 0, "wait": row.wait.name(), "blame_ns": sample.blame_ns}),
            Event::Sample(_, sample) => json!({"count": sample.count, "cpu_ns": sample.cpu_ns, "wall_ns": sample.wall_ns, "wait": row.wait.name()}),
            Event::Allocation(_, block) => json!({
                "size": block.size,
                "bytes": block.bytes,
                "objects": block.objects,
                "class": contents.class_of(row.tags),
                "freed_us": frees.get(&block.block).copied().map(unix_us),
            }),
            Event::Free(_) | Event::Switch(_) | Event::Mark(_) => Value::Null,
        };
        // The two objects are joined as text, so that the shared fields come first.
        format!("{},{}", open_json(shared), &json(own)[1..])
    });
    List::begin(out, key)?.end_with(events)?;
    writeln!(out, "}}")
}

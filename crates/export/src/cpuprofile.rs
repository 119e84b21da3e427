//! Writes V8's `.cpuprofile`. The format knows one thread, so several follow each other, each under a root of its name.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::json;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_analysis::tree::{Grouping, Stacks};

use crate::json::{List, json, open_json};
use crate::spans::Layout;

/// Some readers count samples and others add up their times. So that both are right, a long span is cut into
/// samples of the usual length, up to this many.
const MAX_PIECES: u64 = 1000;
/// Readers take a start at zero for none.
const START_US: u64 = 1_000_000;

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let first = profile.rows_with(metric).next().map(|row| row.thread);
    let has_one_thread = profile.rows_with(metric).all(|row| Some(row.thread) == first);
    let grouping = if has_one_thread { Grouping::Function } else { Grouping::Thread };
    let stacks = Stacks::new(profile, grouping, profile.rows_with(metric));
    let layout =
        Layout { profile, stacks: &stacks, metric, has_tasks: crate::Format::Cpuprofile.has_tasks() };
    let idle = stacks.paths.nodes.len() as u32;
    let totals = profile.totals();
    let usual_ns = (layout.nanoseconds(metric.of(&totals)) / metric.samples(&totals).max(1)).max(1000);

    // Visits each sample's node, and the time at which it ends.
    let for_each_sample = |visit: &mut dyn FnMut(u32, u64) -> io::Result<()>| {
        let mut now_ns = 0_u64;
        let mut add_span = |node: u32, length_ns: u64| {
            let pieces = (length_ns.saturating_add(usual_ns / 2) / usual_ns)
                .clamp(u64::from(node != idle || length_ns > 0), MAX_PIECES);
            let began_ns = now_ns;
            now_ns = now_ns.saturating_add(length_ns);
            for left in (0..pieces).rev() {
                visit(node, (now_ns - (now_ns - began_ns) / pieces * left) / 1000)?;
            }
            io::Result::Ok(())
        };
        layout.for_each_thread(|_, spans| {
            let mut last_end = 0;
            for span in spans {
                add_span(idle, if has_one_thread { span.start - last_end } else { 0 })?;
                add_span(span.node, layout.nanoseconds(span.end - span.start))?;
                last_end = span.end;
            }
            Ok(())
        })
    };

    write!(out, r#"{{"startTime":{START_US}"#)?;
    write_nodes(&stacks, out)?;
    // A sample lasts until the next, so one more ends the last.
    let mut samples = List::begin_dense(out, "samples")?;
    for_each_sample(&mut |node, _| samples.add(node + 1))?;
    samples.end_with([idle + 1])?;
    let mut deltas = List::begin_dense(out, "timeDeltas")?;
    let mut last_us = 0;
    deltas.add(0)?;
    for_each_sample(&mut |_, end_us| deltas.add(end_us - std::mem::replace(&mut last_us, end_us)))?;
    deltas.end()?;
    writeln!(out, r#","endTime":{}}}"#, START_US + last_us)
}

/// A node's id is its number plus one, and the idle node comes last.
fn write_nodes(stacks: &Stacks<'_>, out: &mut impl Write) -> io::Result<()> {
    let mut scripts = FxHashMap::from_iter([("", 0)]);
    let frame = |name: &str, script: usize, url: &str, line: u32| {
        json(
            json!({"functionName": name, "scriptId": script.to_string(), "url": url, "lineNumber": i64::from(line) - 1, "columnNumber": -1}),
        )
    };
    let frames = (0..).zip(&stacks.labels).map(|(number, label)| {
        let (url, line) = stacks.source(number);
        let next = scripts.len();
        let name = label.tid.map_or_else(|| label.name.clone(), |tid| format!("{} (tid {tid})", label.name));
        frame(&name, *scripts.entry(url).or_insert(next), url, line)
    });
    let frames = Vec::from_iter(frames);
    let count = stacks.paths.nodes.len();
    let mut children = vec![Vec::new(); count + 1];
    for node in 1..count {
        children[stacks.paths.parent(node as u32) as usize].push(node + 1);
    }
    children[0].push(count + 1);
    let [root, idle] = ["(root)", "(idle)"].map(|name| frame(name, 0, "", 0));
    let nodes = children.iter().enumerate().map(|(node, children)| {
        let frame = match node {
            0 => &root,
            _ if node == count => &idle,
            _ => &frames[stacks.paths.key(node as u32) as usize],
        };
        format!(r#"{},"callFrame":{frame}}}"#, open_json(json!({"id": node + 1, "children": children})))
    });
    List::begin(out, "nodes")?.end_with(nodes)
}

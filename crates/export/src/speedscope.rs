//! Writes speedscope's own format, with a profile for each thread.

use std::io::{self, Write};

use serde_json::json;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_analysis::tree::{Grouping, Stacks};

use crate::json::{List, json, open_json};
use crate::spans::Layout;

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let contents = profile.contents;
    let stacks = Stacks::new(profile, Grouping::Function, profile.rows_with(metric));
    let frames = (0..).zip(&stacks.labels).map(|(number, label)| match stacks.source(number) {
        ("", _) => json!({"name": label.name}),
        (file, 0) => json!({"name": label.name, "file": file}),
        (file, line) => json!({"name": label.name, "file": file, "line": line}),
    });
    let heading = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": concat!("tickscope@", env!("CARGO_PKG_VERSION")),
        "name": profile.command.join(" "),
        "shared": {"frames": Vec::from_iter(frames)},
    });
    write!(out, "{}", open_json(heading))?;
    let layout =
        Layout { profile, stacks: &stacks, metric, has_tasks: crate::Format::Speedscope.has_tasks() };
    let mut profiles = List::begin(out, "profiles")?;
    let heading = |name: &str, from: u64, until: u64| {
        let unit = if metric.unit() == "count" { "none" } else { metric.unit() };
        json!({"type": "evented", "name": name, "unit": unit, "startValue": from, "endValue": until})
    };
    let heads = Vec::from_iter(
        (0..stacks.labels.len())
            .map(|frame| ['O', 'C'].map(|kind| format!(r#"{{"type":"{kind}","frame":{frame},"at":"#))),
    );
    layout.for_each_thread(|thread, spans| {
        let thread = &contents.threads[thread as usize];
        let out = profiles.next_item()?;
        let process = &contents.processes[thread.process as usize];
        let name = format!(
            "{} (tid {}) in {} (pid {})",
            thread.name,
            thread.tid,
            profile.contents.title_of(thread.process),
            process.pid
        );
        let (from, until) =
            spans.first().zip(spans.last()).map_or((0, 0), |(first, last)| (first.start, last.end));
        write!(out, "{}", open_json(heading(&name, from, until)))?;
        let mut events = List::begin(out, "events")?;
        layout.write_edges(spans, &heads, |at| format!("{at}}}"), &mut events)?;
        events.end()?;
        write!(out, "}}")
    })?;
    // speedscope cannot show a file that has no profile.
    if stacks.labels.is_empty() {
        let mut empty = heading("no samples", 0, 0);
        empty["events"] = json!([]);
        profiles.add(json(empty))?;
    }
    profiles.end()?;
    writeln!(out, "}}")
}

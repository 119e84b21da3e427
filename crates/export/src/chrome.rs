//! Writes Trace Event JSON, for Perfetto and DevTools.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::ops::Range;

use serde_json::json;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_analysis::tree::{Grouping, Stacks};
use tickscope_wire::event::MarkKind;

use crate::activity::{DistinctIds, Stay, for_each_mark, for_each_stay, usage};
use crate::json::{List, json, open_json};
use crate::phases::{Aspect, Phase};
use crate::spans::Layout;

/// Slices of one track must nest, and a sample can straddle an isolate's entry. So a thread's stays in isolates have
/// a track of their own, whose id is this much higher. No real id is so high.
const ISOLATE_TRACK_OFFSET: u64 = 5_000_000;
/// Each aspect of a thread's phases has a track too. Their ids step by this much, and stay within 31 bits.
const PHASE_TRACK_OFFSET: u64 = 500_000_000;
/// So have its spans and instants.
const MARK_TRACK_OFFSET: u64 = 4 * PHASE_TRACK_OFFSET;
/// Perfetto drops the slices that are nested deeper.
pub(super) const MAX_DEPTH: usize = 512;

struct Microseconds(u64);

impl fmt::Display for Microseconds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn slice(name: &str, category: &str, (pid, tid): (u64, u64), times: Range<u64>) -> String {
    let (name, from, length) = (json(name), Microseconds(times.start), Microseconds(times.end - times.start));
    format!(
        r#"{{"name":{name},"cat":"{category}","ph":"X","pid":{pid},"tid":{tid},"ts":{from},"dur":{length}}}"#
    )
}

/// `field` is a key and a number, in JSON.
fn counter(name: &str, pid: u64, time_ns: u64, field: &str) -> String {
    let (name, at) = (json(name), Microseconds(time_ns));
    format!(
        r#"{{"name":{name},"cat":"counter","ph":"C","pid":{pid},"tid":{pid},"ts":{at},"args":{{{field}}}}}"#
    )
}

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let contents = profile.contents;
    let DistinctIds { pids, tids } = DistinctIds::new(contents);
    let about = json!({"command": profile.command, "start_unix_ns": contents.start.unix_time_ns, "metric": metric.name_in(contents)});
    write!(out, "{}", open_json(json!({"displayTimeUnit": "ms", "otherData": about})))?;
    let mut events = List::begin(out, "traceEvents")?;
    let ids = |thread: u32| (pids[contents.threads[thread as usize].process as usize], tids[thread as usize]);
    let metadata = |kind: &str, (pid, tid): (u64, u64), name: &str| {
        json(
            json!({"name": kind, "cat": "__metadata", "ph": "M", "pid": pid, "tid": tid, "ts": 0, "args": {"name": name}}),
        )
    };
    let scale = if metric.is_time() {
        String::new()
    } else {
        format!(" (1 µs of a slice is 1 of {})", metric.name_in(contents))
    };

    for process in profile.processes().into_iter().map(|process| process as usize) {
        events.add(metadata(
            "process_name",
            (pids[process], pids[process]),
            &format!("{}{scale}", contents.title_of(process as u32)),
        ))?;
    }
    for thread in profile.threads() {
        events.add(metadata("thread_name", ids(thread), &contents.threads[thread as usize].name))?;
    }

    let mut stacks = Stacks::new(profile, Grouping::Function, profile.rows_with(metric));
    stacks.limit_depth(MAX_DEPTH);
    let layout = Layout { profile, stacks: &stacks, metric, has_tasks: crate::Format::Chrome.has_tasks() };
    let heads = stacks.labels.iter().map(|label| {
        open_json(json!({"name": label.name, "cat": label.kind.map_or("mark", |kind| kind.name())}))
    });
    let heads = Vec::from_iter(heads.map(|head| ['B', 'E'].map(|phase| format!(r#"{head},"ph":"{phase}""#))));
    // Thread after thread, because DevTools pairs beginnings with ends whatever their thread.
    layout.for_each_thread(|thread, spans| {
        let (pid, tid) = ids(thread);
        let tail =
            |at: u64| format!(r#","pid":{pid},"tid":{tid},"ts":{}}}"#, Microseconds(layout.nanoseconds(at)));
        layout.write_edges(spans, &heads, tail, &mut events)?;
        for (number, aspect) in (1..).zip(Aspect::ALL) {
            let (track, category) = ((pid, tid + number * PHASE_TRACK_OFFSET), aspect.title().to_lowercase());
            for (index, Phase { name, times }) in aspect.phases(&layout, spans).enumerate() {
                if index == 0 {
                    let title = format!("{} {category}", contents.threads[thread as usize].name);
                    events.add(metadata("thread_name", track, &title))?;
                }
                events.add(slice(&name, &category, track, times))?;
            }
        }
        Ok(())
    })?;

    let mut named = BTreeSet::new();
    for_each_stay(profile, |Stay { thread, isolate, times }| {
        let (pid, tid) = (ids(thread).0, ids(thread).1 + ISOLATE_TRACK_OFFSET);
        if named.insert(thread) {
            events.add(metadata(
                "thread_name",
                (pid, tid),
                &format!("{} isolates", contents.threads[thread as usize].name),
            ))?;
        }
        events.add(slice(isolate, "isolate", (pid, tid), times))
    })?;

    let mut named = BTreeSet::new();
    for_each_mark(profile, |mark| {
        let (name, at) = (contents.name_of_mark(&mark), Microseconds(mark.time_ns));
        let (pid, tid) = (ids(mark.thread).0, ids(mark.thread).1 + MARK_TRACK_OFFSET);
        if mark.kind != MarkKind::Counter && named.insert(mark.thread) {
            let title = format!("{} marks", contents.threads[mark.thread as usize].name);
            events.add(metadata("thread_name", (pid, tid), &title))?;
        }
        events.add(match mark.kind {
            MarkKind::Span => slice(name, "span", (pid, tid), mark.times()),
            MarkKind::Instant => {
                format!(
                    r#"{{"name":{},"cat":"instant","ph":"i","s":"t","pid":{pid},"tid":{tid},"ts":{at}}}"#,
                    json(name)
                )
            }
            MarkKind::Counter => counter(name, pid, mark.time_ns, &format!(r#""value":{}"#, mark.value)),
        })
    })?;

    for (process, usage) in usage(profile)? {
        let pid = pids[process as usize];
        let cores = usage.cores.iter().map(|&(at, cores)| ("CPU use", at, format!(r#""cores":{cores:.3}"#)));
        let live =
            usage.live_bytes.iter().map(|&(at, bytes)| ("Live heap", at, format!(r#""bytes":{bytes}"#)));
        for (name, at, value) in cores.chain(live) {
            events.add(counter(name, pid, at, &value))?;
        }
    }
    events.end()?;
    writeln!(out, "}}")
}

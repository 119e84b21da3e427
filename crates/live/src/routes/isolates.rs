//! This module lists isolates for `/isolates`, and finds the one that a URL's path names.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::json;
use tickscope_analysis::totals::Totals;
use tickscope_format::{Recording, TimedRecord};

use super::errors::{Answer, failed};
use crate::http::Response;
use crate::program::{Host, Isolate, Status};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct IsolateId {
    pub pid: u32,
    pub id: u64,
}

impl fmt::Display for IsolateId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.pid, self.id)
    }
}

struct Summary {
    name: String,
    totals: Totals,
}

/// The isolates that are alive or have samples.
fn summarize(host: &dyn Host, recording: &Recording) -> Result<BTreeMap<IsolateId, Summary>, Response> {
    let mut all = BTreeMap::new();
    for Isolate { pid, id, name } in host.isolates() {
        all.insert(IsolateId { pid, id }, Summary { name, totals: Totals::default() });
    }
    let contents = &recording.contents;
    let isolate_in = |tags: u32| contents.tags[tags as usize].isolate;
    let visit = |record: &TimedRecord| {
        let (thread, id, totals) = match record {
            TimedRecord::Sample(sample) if sample.blame_ns > 0 => return,
            TimedRecord::Sample(sample) => {
                (sample.thread, isolate_in(sample.tags), Totals::of(sample, Default::default()))
            }
            TimedRecord::Allocation(block) => {
                (block.thread, isolate_in(block.tags), Totals { blocks: 1, ..Totals::default() })
            }
            TimedRecord::Switch(switch) => (switch.thread, switch.isolate, Totals::default()),
            TimedRecord::Free(_) | TimedRecord::Mark(_) => return,
        };
        let process = contents.threads[thread as usize].process;
        if let Some(name) = contents.name_of(process, id) {
            let pid = contents.processes[process as usize].pid;
            let empty = || Summary { name: name.into(), totals: Totals::default() };
            all.entry(IsolateId { pid, id }).or_insert_with(empty).totals += totals;
        }
    };
    recording.for_each_timed(&mut |_| {}, visit).map_err(failed)?;
    Ok(all)
}

pub(super) fn list(host: &dyn Host, recording: &Recording, status: Status) -> Answer {
    let isolates =
        Vec::from_iter(summarize(host, recording)?.into_iter().map(|(id, Summary { name, totals })| {
            json!({
                "id": id.to_string(),
                "name": name,
                "pid": id.pid,
                "samples": totals.samples,
                "cpu_ns": recording.contents.start.cpu_time(totals.cpu_ns),
                "allocations": totals.blocks,
            })
        }));
    Ok(Response::json(json!({"type": "Isolates", "paused": status == Status::Paused, "isolates": isolates})))
}

/// Finds an isolate by its id, or by a name that only it has.
pub(super) fn find(host: &dyn Host, recording: &Recording, wanted: &str) -> Result<IsolateId, Response> {
    let all = summarize(host, recording)?;
    if let Some(&id) = all.keys().find(|id| id.to_string() == wanted) {
        return Ok(id);
    }
    let named = Vec::from_iter(all.iter().filter(|(_, summary)| summary.name == wanted).map(|(&id, _)| id));
    match named[..] {
        [id] => Ok(id),
        [] => {
            let why = format!("there is no isolate '{wanted}'; /isolates lists them");
            Err(Response::error(404, "unknown-isolate", why))
        }
        _ => {
            let why = format!("{} isolates have that name; use an id from /isolates", named.len());
            Err(Response::error(400, "ambiguous-isolate", why))
        }
    }
}

//! Listing isolates, and finding one.

use std::collections::BTreeMap;
use std::{fmt, io};

use serde_json::json;
use tickscope_analysis::model::Totals;
use tickscope_format::{Recording, TimedRecord};

use super::{Answer, Routes, failed};
use crate::http::Response;
use crate::program::{Isolate, Status};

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

impl Routes {
    /// Those that are alive or have samples.
    fn isolates(&self, recording: &Recording) -> Result<BTreeMap<IsolateId, (String, Totals)>, Response> {
        let living = self.program.host.isolates().into_iter();
        let mut all = BTreeMap::from_iter(
            living.map(|Isolate { pid, id, name }| (IsolateId { pid, id }, (name, Totals::default()))),
        );
        let contents = &recording.contents;
        let visit = |entry: &TimedRecord| {
            let (thread, id, totals) = match entry {
                TimedRecord::Sample(sample) => {
                    (sample.thread, contents.tags[sample.tags as usize].isolate, Totals::of(sample))
                }
                TimedRecord::Allocation(block) => (
                    block.thread,
                    contents.tags[block.tags as usize].isolate,
                    Totals { blocks: 1, ..Totals::default() },
                ),
                TimedRecord::Switch(switch) => (switch.thread, switch.isolate, Totals::default()),
                TimedRecord::Free(_) => return,
            };
            let process = contents.threads[thread as usize].process;
            if let Some(name) = contents.name_of(process, id) {
                let pid = contents.processes[process as usize].pid;
                all.entry(IsolateId { pid, id }).or_insert_with(|| (name.into(), Totals::default())).1 +=
                    totals;
            }
        };
        recording.for_each(&mut |_| {}, visit).map_err(|error| failed(io::Error::other(error)))?;
        Ok(all)
    }

    pub(super) fn list_isolates(&self, recording: &Recording, status: Status) -> Answer {
        let isolates = self.isolates(recording)?.into_iter().map(|(id, (name, totals))| {
            json!({"id": id.to_string(), "name": name, "pid": id.pid, "samples": totals.samples, "cpu_ns": totals.cpu_ns, "allocations": totals.blocks})
        });
        Ok(Response::json(
            json!({"type": "Isolates", "paused": status == Status::Paused, "isolates": Vec::from_iter(isolates)}),
        ))
    }

    /// By its id, or by a name that only it has.
    pub(super) fn find_isolate(&self, wanted: &str, recording: &Recording) -> Result<IsolateId, Response> {
        let all = self.isolates(recording)?;
        let named = Vec::from_iter(all.iter().filter(|(_, (name, _))| name == wanted).map(|(&id, _)| id));
        match (all.keys().find(|id| id.to_string() == wanted), &named[..]) {
            (Some(&id), _) | (None, &[id]) => Ok(id),
            (None, []) => Err(Response::error(
                404,
                "unknown-isolate",
                format!("there is no isolate '{wanted}'; /isolates lists them"),
            )),
            (None, several) => Err(Response::error(
                400,
                "ambiguous-isolate",
                format!("{} isolates have that name; use an id from /isolates", several.len()),
            )),
        }
    }
}

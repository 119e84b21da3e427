//! Makes the viewer's account of each process's resident set.

use std::io;

use serde_json::{Value, json};
use tickscope_analysis::model::{Profile, Reading, ResidentHistory};
use tickscope_text::inert;

/// The page has the largest processes, and of each no more readings than a screen has room for.
const MAX_PROCESSES: usize = 32;
const MAX_READINGS: usize = 1000;

pub(super) fn histories(profile: &Profile<'_>) -> io::Result<Value> {
    let describe = |history: &ResidentHistory| {
        let process = &profile.contents.processes[history.process as usize];
        let runs = history.readings.chunks(history.readings.len().div_ceil(MAX_READINGS));
        let readings = runs.filter_map(|run| run.iter().max_by_key(|reading| reading.total()));
        let readings =
            readings.map(|Reading { elapsed_ns, parts }| json!({"time": elapsed_ns, "parts": parts}));
        json!({"name": inert(profile.contents.title_of(history.process)), "pid": process.pid, "titles": history.part_titles(), "readings": Vec::from_iter(readings)})
    };
    Ok(profile
        .resident_histories()
        .map_err(io::Error::other)?
        .iter()
        .take(MAX_PROCESSES)
        .map(describe)
        .collect())
}

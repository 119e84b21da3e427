//! Makes the viewer's table of a runtime's spans, instants and counters. A series is those of one name in one process.

use std::io;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use tickscope_analysis::model::Profile;
use tickscope_text::inert;
use tickscope_wire::event::MarkKind;

use super::columns::{Columns, Table};
use crate::activity::for_each_mark;

/// Up to so many marks, each keeps its own time. More are summed over steps, to bound the page.
const MAX_EXACT: u64 = 200_000;
const STEPS: u64 = 1 << 11;
/// The timeline has a track for each.
const MAX_SERIES: usize = 64;

/// Returns the list of series.
pub(super) fn add_columns(profile: &Profile<'_>, columns: &mut Columns) -> io::Result<Value> {
    let contents = profile.contents;
    let step_ns = if contents.mark_count > MAX_EXACT { contents.duration_ns() / STEPS + 1 } else { 0 };
    let (mut numbers, mut series) = (FxHashMap::default(), Vec::new());
    // Each is a time, a series, a count and a value. `last_rows` has the latest of each series.
    let (mut rows, mut last_rows) = (Vec::<[i64; 4]>::new(), FxHashMap::default());
    for_each_mark(profile, |mark| {
        let (process, name) = (contents.threads[mark.thread as usize].process, contents.name_of_mark(&mark));
        let key = (process, name, mark.kind);
        if !numbers.contains_key(&key) && series.len() < MAX_SERIES {
            numbers.insert(key, series.len() as i64);
            let (kind, pid) = (
                ["span", "instant", "counter"][mark.kind as usize],
                contents.processes[process as usize].pid,
            );
            series.push(json!({"name": inert(name), "kind": kind, "pid": pid}));
        }
        let Some(&number) = numbers.get(&key) else { return Ok(()) };
        // The viewer's numbers are doubles.
        let (time, value) = (mark.time_ns.min(1 << 60) as i64, mark.value.clamp(-(1 << 53), 1 << 53));
        let is_same_step =
            |row: &&mut [i64; 4]| step_ns > 0 && row[0] as u64 / step_ns == time as u64 / step_ns;
        match last_rows.get(&number).and_then(|&index: &usize| rows.get_mut(index)).filter(is_same_step) {
            Some(row) => {
                let sum = if mark.kind == MarkKind::Counter { value } else { (row[3] + value).min(1 << 53) };
                *row = [row[0].max(time), number, row[2] + 1, sum];
            }
            None => {
                last_rows.insert(number, rows.len());
                rows.push([time, number, 1, value]);
            }
        }
        Ok(())
    })?;
    columns.add("marks", ["time", "series", "count", "value"], Table::from_iter(rows));
    Ok(series.into())
}

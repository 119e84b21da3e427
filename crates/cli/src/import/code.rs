//! Finding the code logs that go with a perf.data, and putting their entries on its clock.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tickscope_os::files::{facts, this_user};
use tickscope_runtimes::{Dialect, Format, LogReader, Logged};
use tickscope_text::reason;
use tickscope_wire::Counter;

use super::perf_data::{PerfData, Process};
use crate::failure::Failure;
use crate::terminal::say;

/// A log is held in memory.
const MAX_LOG_BYTES: u64 = 2 << 30;
const MARKER_NAME: &str = "__v8_gc__";

#[derive(Default)]
pub(super) struct Logs {
    /// By process, in order of time. Each says whether it is from a perf map.
    pub entries: BTreeMap<u32, VecDeque<(u64, Logged, bool)>>,
    pub last_exec_ns: BTreeMap<u32, u64>,
    pub counts: Vec<(Counter, u64)>,
}

struct Log {
    format: Format,
    pid: Option<u32>,
    entries: Vec<Logged>,
    skipped: u64,
}

fn read(path: &Path) -> Result<Log, Failure> {
    let unreadable = |why: String| Failure::new(format!("cannot read {}: {why}", path.display()));
    let io = |error: std::io::Error| unreadable(format!("{}; check --code-log", reason(&error)));
    let (mut file, mut batch, mut entries, mut total) =
        (File::open(path).map_err(io)?, Vec::new(), Vec::new(), 0);
    let mut next = |batch: &mut Vec<u8>| {
        batch.clear();
        total += (&mut file).take(1 << 20).read_to_end(batch).map_err(io)? as u64;
        (total <= MAX_LOG_BYTES)
            .then_some(())
            .ok_or_else(|| unreadable("it is over 2 GiB; record a shorter run".into()))
    };
    next(&mut batch)?;
    let (format, is_empty) = (Format::of(&batch), batch.is_empty());
    let mut reader = LogReader::new(format, Dialect::Unknown);
    while !batch.is_empty() {
        reader.feed(&batch, false, &mut entries);
        next(&mut batch)?;
    }
    reader.feed(&[], true, &mut entries);
    if entries.is_empty() && format == Format::PerfMap && !is_empty {
        return Err(unreadable(
            "it is no low-level log, jitdump or perf map in UTF-8; check --code-log".into(),
        ));
    }
    Ok(Log { format, pid: reader.pid(), entries, skipped: reader.skipped })
}

/// The files that perf itself would use: a jitdump that the process mapped, or else its perf map.
fn usual_paths(pid: u32, process: &Process) -> Vec<PathBuf> {
    let name = format!("jit-{pid}.dump");
    let dumps = process.markers.keys().filter(|path| path.ends_with(&name)).cloned();
    dumps
        .chain([format!("/tmp/perf-{pid}.map").into()])
        .filter(|path| path.symlink_metadata().is_ok())
        .take(1)
        .collect()
}

pub(super) fn read_all(data: &PerfData, given: &[PathBuf], given_pid: Option<u32>) -> Result<Logs, Failure> {
    let mut logs = Logs::default();
    let busiest = data.processes.iter().max_by_key(|(_, process)| process.samples).map(|(&pid, _)| pid);
    for path in given {
        let log = read(path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let in_name = name
            .split(['-', '.'])
            .filter_map(|part| part.parse().ok())
            .find(|pid| data.processes.contains_key(pid));
        let marking = data
            .processes
            .iter()
            .find(|(_, process)| process.markers.keys().any(|path| is_marker(path)))
            .map(|(&pid, _)| pid);
        let pid = given_pid.or(log.pid).or(in_name).or(marking).or(busiest).unwrap_or(0);
        let Some(process) = data.processes.get(&pid) else {
            return Err(Failure::new(format!(
                "{} is of process {pid}, which perf did not sample; check the file, or give --pid",
                path.display()
            )));
        };
        logs.add(data, pid, process, log);
    }
    let users = [0, this_user().unwrap_or(0)];
    for (&pid, process) in
        data.processes.iter().filter(|(_, process)| given.is_empty() && process.samples > 0)
    {
        for path in usual_paths(pid, process) {
            match path.symlink_metadata().is_ok_and(|file| {
                file.is_file() && facts(&file).links == 1 && users.contains(&facts(&file).owner)
            }) {
                true => read(&path)
                    .map_or_else(|failure| _ = failure.report(), |log| logs.add(data, pid, process, log)),
                false => logs.counts.push((Counter::CodeLogsRefused, 1)),
            }
        }
    }
    logs.entries
        .values_mut()
        .for_each(|entries| entries.make_contiguous().sort_by_key(|&(time_ns, ..)| time_ns));
    Ok(logs)
}

fn is_marker(path: &Path) -> bool {
    path.to_string_lossy().contains(MARKER_NAME)
}

/// When each of a low-level log's markers was made. Their file can have any name.
fn marker_times(process: &Process, count: usize) -> &[u64] {
    let named = process.markers.iter().find(|(path, _)| is_marker(path));
    let is_data = |path: &Path| path.is_absolute() && !path.to_string_lossy().contains(".so");
    let as_many = || {
        process
            .markers
            .iter()
            .rev()
            .filter(|(path, times)| times.len() == count && is_data(path))
            .max_by_key(|(_, times)| times.last())
    };
    let times = named.or_else(as_many).map_or(&[][..], |(_, times)| times);
    if times.len() != count {
        say(&format!(
            "the log has {count} markers and perf saw {}, so code that moved may be misnamed; run the program under `perf record` from its start",
            times.len()
        ));
    }
    times
}

impl Logs {
    fn add(&mut self, data: &PerfData, pid: u32, process: &Process, log: Log) {
        self.counts.push((Counter::CodeLogEntriesSkipped, log.skipped));
        self.last_exec_ns.insert(pid, process.last_exec_ns);
        let marker_count = log.entries.iter().filter(|logged| **logged == Logged::Marker).count();
        let mut markers = if marker_count > 0 { marker_times(process, marker_count) } else { &[] }.iter();
        // Without `-k mono`, perf's clock is another. The runtime mapped the file just before its first record.
        let mapped_ns = process
            .markers
            .iter()
            .find(|(path, _)| path.extension().is_some_and(|ending| ending == "dump"))
            .and_then(|(_, times)| times.first());
        let first_ns = log.entries.iter().filter_map(Logged::time_ns).min();
        let shift = mapped_ns
            .zip(first_ns)
            .filter(|_| !data.is_monotonic)
            .map(|(mapped_ns, first_ns)| mapped_ns.wrapping_sub(first_ns));
        if !data.is_monotonic && first_ns.is_some() {
            say("perf's clock is not the jitdump's, so code is dated only roughly; record with -k mono");
        }
        let (entries, mut since_ns) = (self.entries.entry(pid).or_default(), 0);
        for logged in log.entries {
            if logged == Logged::Marker {
                since_ns = markers.next().copied().unwrap_or(since_ns);
            }
            let own = logged
                .time_ns()
                .filter(|_| data.is_monotonic || shift.is_some())
                .map(|time_ns| time_ns.wrapping_add(shift.unwrap_or(0)));
            entries.push_back((own.unwrap_or(since_ns), logged, log.format == Format::PerfMap));
        }
    }
}

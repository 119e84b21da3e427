//! Finding the code logs that go with a perf.data, and putting their entries on its clock.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tickscope_os::files::{facts, this_user};
use tickscope_runtimes::{Dialect, LogEvent, LogFormat, LogReader};
use tickscope_text::reason;

use super::header::{ImportError, unreadable};
use super::perf_data::{PerfData, ProcessSurvey};

/// A log is held in memory, and so is limited.
const MAX_LOG_BYTES: u64 = 2 << 30;
const BATCH_BYTES: u64 = 1 << 20;
/// V8 maps a file of this name at each marker in its low-level log, so that perf dates the marker.
const MARKER_NAME: &str = "__v8_gc__";

pub struct CodeLogs {
    /// By pid, in order of time.
    pub(super) entries: BTreeMap<u32, VecDeque<DatedEntry>>,
    pub(super) skipped_entries: u64,
    pub(super) refused_logs: u64,
    /// Tells the user of something that does not stop the import.
    warn: fn(&str),
}

pub(super) struct DatedEntry {
    /// On perf's clock.
    pub time_ns: u64,
    pub entry: LogEvent,
    pub is_from_perf_map: bool,
}

struct Log {
    format: LogFormat,
    /// The process that the file says it is of.
    pid: Option<u32>,
    entries: Vec<LogEvent>,
    skipped: u64,
}

impl CodeLogs {
    /// Reads the logs that the user has named, or if there are none, those that perf itself would use.
    pub fn read(
        data: &PerfData,
        paths: &[PathBuf],
        given_pid: Option<u32>,
        warn: fn(&str),
    ) -> Result<Self, ImportError> {
        let mut logs = Self { entries: BTreeMap::new(), skipped_entries: 0, refused_logs: 0, warn };
        for path in paths {
            let log = read_log(path)?;
            let pid = given_pid.or(log.pid).unwrap_or_else(|| guess_pid(data, path));
            let Some(process) = data.processes.get(&pid) else {
                return Err(ImportError(format!(
                    "{} is of process {pid}, which perf did not sample; check the file, or give --pid",
                    path.display()
                )));
            };
            logs.add(data, pid, process, log);
        }
        if paths.is_empty() {
            logs.add_usual(data);
        }
        for entries in logs.entries.values_mut() {
            entries.make_contiguous().sort_by_key(|entry| entry.time_ns);
        }
        Ok(logs)
    }

    /// For each process, perf uses a jitdump that the process mapped, or else its perf map.
    fn add_usual(&mut self, data: &PerfData) {
        let trusted_users = [0, this_user().unwrap_or(0)];
        for (&pid, process) in data.processes.iter().filter(|(_, process)| process.samples > 0) {
            let jitdump_name = format!("jit-{pid}.dump");
            let jitdumps = process.markers.keys().filter(|path| path.ends_with(&jitdump_name)).cloned();
            let mut paths = jitdumps.chain([format!("/tmp/perf-{pid}.map").into()]);
            let Some((file, path)) = paths.find_map(|path| Some((path.symlink_metadata().ok()?, path)))
            else {
                continue;
            };
            if !file.is_file() || facts(&file).links != 1 || !trusted_users.contains(&facts(&file).owner) {
                self.refused_logs += 1;
                continue;
            }
            match read_log(&path) {
                Ok(log) => self.add(data, pid, process, log),
                Err(ImportError(message)) => (self.warn)(&message),
            }
        }
    }

    fn add(&mut self, data: &PerfData, pid: u32, process: &ProcessSurvey, log: Log) {
        self.skipped_entries += log.skipped;
        let marker_count = log.entries.iter().filter(|entry| **entry == LogEvent::Marker).count();
        let marker_times = if marker_count > 0 { marker_times(process, marker_count) } else { &[] };
        if marker_times.len() != marker_count {
            (self.warn)(&format!(
                "the log has {marker_count} markers and perf saw {}, so code that moved may be misnamed; run the program under `perf record` from its start",
                marker_times.len()
            ));
        }
        // What turns the log's times into perf's, or `None` if they are of no use.
        let mut shift_ns = data.is_monotonic.then_some(0);
        if !data.is_monotonic
            && let Some(first_ns) = log.entries.iter().filter_map(LogEvent::time_ns).min()
        {
            (self.warn)(
                "perf's clock is not the jitdump's, so code is dated only roughly; record with -k mono",
            );
            // The runtime mapped the file just before its first record.
            let jitdump = process.markers.iter().find(|(path, _)| path.extension() == Some("dump".as_ref()));
            shift_ns = jitdump.and_then(|(_, times)| Some(times.first()?.wrapping_sub(first_ns)));
        }
        let entries = self.entries.entry(pid).or_default();
        let mut marker_times = marker_times.iter().copied();
        let mut last_marker_ns = 0;
        for entry in log.entries {
            if entry == LogEvent::Marker {
                last_marker_ns = marker_times.next().unwrap_or(last_marker_ns);
            }
            let time_ns = match (entry.time_ns(), shift_ns) {
                (Some(time_ns), Some(shift_ns)) => time_ns.wrapping_add(shift_ns),
                _ => last_marker_ns,
            };
            entries.push_back(DatedEntry {
                time_ns,
                entry,
                is_from_perf_map: log.format == LogFormat::PerfMap,
            });
        }
    }
}

fn read_log(path: &Path) -> Result<Log, ImportError> {
    let failed = |error: std::io::Error| unreadable(path, format!("{}; check --code-log", reason(&error)));
    let mut file = File::open(path).map_err(failed)?;
    let mut total_bytes = 0;
    let mut next_batch = || {
        let mut batch = Vec::new();
        total_bytes += (&mut file).take(BATCH_BYTES).read_to_end(&mut batch).map_err(failed)? as u64;
        if total_bytes > MAX_LOG_BYTES {
            return Err(unreadable(path, "it is over 2 GiB; record a shorter run"));
        }
        Ok(batch)
    };
    let mut batch = next_batch()?;
    let format = LogFormat::of(&batch);
    let mut reader = LogReader::new(format, Dialect::Unknown);
    let mut entries = Vec::new();
    while !batch.is_empty() {
        reader.feed(&batch, false, &mut entries);
        batch = next_batch()?;
    }
    reader.feed(&[], true, &mut entries);
    if entries.is_empty() && format == LogFormat::PerfMap && total_bytes > 0 {
        return Err(unreadable(
            path,
            "it is no low-level log, jitdump or perf map in UTF-8; check --code-log",
        ));
    }
    Ok(Log { format, pid: reader.pid(), entries, skipped: reader.skipped })
}

/// For a log that names no process: the pid in its file name, or the process that made markers, or the busiest.
fn guess_pid(data: &PerfData, path: &Path) -> u32 {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut numbers = name.split(['-', '.']).filter_map(|part| part.parse().ok());
    if let Some(pid) = numbers.find(|pid| data.processes.contains_key(pid)) {
        return pid;
    }
    let marking =
        data.processes.iter().find(|(_, process)| process.markers.keys().any(|path| is_v8_marker(path)));
    let busiest = data.processes.iter().max_by_key(|(_, process)| process.samples);
    marking.or(busiest).map_or(0, |(&pid, _)| pid)
}

fn is_v8_marker(path: &Path) -> bool {
    path.to_string_lossy().contains(MARKER_NAME)
}

/// When each of a low-level log's markers was made. Their file can have any name, so failing V8's usual one, it is the
/// latest data file that was mapped `count` times.
fn marker_times(process: &ProcessSurvey, count: usize) -> &[u64] {
    if let Some((_, times)) = process.markers.iter().find(|(path, _)| is_v8_marker(path)) {
        return times;
    }
    let is_data = |path: &Path| path.is_absolute() && !path.to_string_lossy().contains(".so");
    let candidates =
        process.markers.iter().rev().filter(|(path, times)| times.len() == count && is_data(path));
    candidates.max_by_key(|(_, times)| times.last()).map_or(&[], |(_, times)| times)
}

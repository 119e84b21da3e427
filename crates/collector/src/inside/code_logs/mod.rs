//! Following a process's perf map and jitdump while it runs, and removing those that we caused.
//!
//! No file is looked for until the agent reports Dart, or a sample lands in code that has no name.

mod places;
mod tail;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use tickscope_format::records::INTERPRETED;
use tickscope_os::process::{ProcessMemory, RemoteMemory};
use tickscope_probe::sys;
use tickscope_recorder::catalog::{Catalog, CodeSource, Date};
use tickscope_runtimes::{Dialect, LogEvent};
use tickscope_wire::dart::DartLog;
use tickscope_wire::{Arena, Counter};

use self::places::Places;
use self::tail::Tail;

/// A process's mappings are read no more often than this, nor for more than a fiftieth of the time.
const SCAN_INTERVAL_NS: u64 = 10_000_000;
/// While there is no log and no new code without a name, the time between scans doubles up to this.
const LONGEST_SCAN_INTERVAL_NS: u64 = 1_000_000_000;
/// The bytes of larger code are not copied from the process.
const MAX_COPIED_BYTES: u64 = 1 << 20;
const MAX_ONLY_IN_JITDUMP: usize = 1 << 20;
/// V8 maps its builtins as it starts, which takes less than this.
const V8_START_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct CodeLogs {
    /// When the process began to run its program.
    began_ns: u64,
    pub dart_log: DartLog,
    /// The modules of the runtimes that a reader reads. A log must not give their functions second names, as V8's would.
    pub read_modules: Vec<Range<u64>>,
    /// Whether there has been a reason to look for logs.
    is_wanted: bool,
    places: Places,
    perf_map: Option<Tail>,
    jitdump: Option<Tail>,
    /// Files that we caused for a program that the process ran before.
    leftovers: Vec<Tail>,
    last_read_ns: u64,
    next_scan_ns: u64,
    /// How much longer the next scan is put off if nothing calls for it.
    rest_ns: u64,
    /// Second mappings of code, each as the original addresses and its own start, until their code is known.
    pending_aliases: Vec<(Range<u64>, u64)>,
    /// The starts of the second mappings that are in the catalog.
    aliased: Vec<u64>,
    /// Hashes of the code that the jitdump has announced and the perf map has not yet.
    only_in_jitdump: HashSet<u64>,
    hasher: RandomState,
    /// Entries that the catalog had no room for, since they were last counted.
    skipped: u64,
}

impl CodeLogs {
    /// `earlier` is of the same process before its `exec`.
    #[allow(dead_code, reason = "only the preloaded engine calls it, and other platforms have none")]
    pub fn new(pid: u32, own_pid: u32, began_ns: u64, earlier: Option<Self>) -> Self {
        let mut logs = Self::default();
        logs.began_ns = began_ns;
        logs.last_read_ns = began_ns;
        logs.places = Places::new(pid, own_pid, began_ns);
        // The new program may be using a file under the same name, so they stay until the process ends.
        if let Some(mut earlier) = earlier {
            logs.leftovers = earlier.take_caused();
        }
        logs
    }

    pub fn is_following(&self) -> bool {
        self.is_wanted && self.rest_ns < LONGEST_SCAN_INTERVAL_NS
    }

    /// Returns whether code has just replaced other code, which calls for frequent polls.
    pub fn poll(
        &mut self,
        arena: Arena<'_>,
        catalog: &mut Catalog,
        memory: impl Fn() -> Option<Arc<RemoteMemory>>,
        count: &mut impl FnMut(Counter, u64),
    ) -> bool {
        let is_last = arena.is_closed();
        if self.dart_log == DartLog::NotAsked {
            self.dart_log = arena.dart_log();
            if self.dart_log == DartLog::Blocked {
                self.places.refuse_perf_map();
                count(Counter::CodeLogsRefused, 1);
            }
        }
        let Some(external) = catalog.external.as_mut() else { return false };
        self.is_wanted |= self.dart_log == DartLog::Caused || !external.unclaimed.is_empty();
        if !self.is_wanted {
            return false;
        }
        if external.has_own_notices && self.dart_log != DartLog::Caused {
            return false;
        }
        let now_ns = sys::now_ns();
        if !external.unclaimed.is_empty() || self.tails().next().is_some() {
            self.rest_ns = 0;
        }
        if is_last || now_ns >= self.next_scan_ns + self.rest_ns {
            self.rest_ns = (2 * self.rest_ns).clamp(SCAN_INTERVAL_NS, LONGEST_SCAN_INTERVAL_NS);
            self.look_for_files(&take(&mut external.unclaimed), now_ns);
            self.next_scan_ns = now_ns + SCAN_INTERVAL_NS.max(50 * (sys::now_ns() - now_ns));
        }
        self.read_jitdump(catalog, is_last);
        let has_replaced = self.read_perf_map(catalog, memory().as_deref(), is_last);
        if let Some(perf_map) = &mut self.perf_map
            && self.dart_log == DartLog::Caused
            && !is_last
        {
            perf_map.free_old_part();
        }
        self.last_read_ns = now_ns;
        self.add_aliases(catalog);
        for tail in [&mut self.perf_map, &mut self.jitdump].into_iter().flatten() {
            self.skipped += take(&mut tail.reader.skipped);
        }
        if self.skipped > 0 {
            count(Counter::CodeLogEntriesSkipped, take(&mut self.skipped));
        }
        if self.places.newly_refused > 0 {
            count(Counter::CodeLogsRefused, take(&mut self.places.newly_refused));
        }
        has_replaced
    }

    /// `unclaimed` are sampled addresses that have no name.
    fn look_for_files(&mut self, unclaimed: &[u64], now_ns: u64) {
        let mappings = &self.places.mappings;
        let is_mapped = |address: &u64| mappings.iter().any(|mapped| mapped.addresses.contains(address));
        let awaits_v8_builtins = self.tails().any(|tail| tail.reader.dialect == Dialect::V8)
            && now_ns < self.began_ns + V8_START_NS
            && self.aliased.is_empty()
            && self.pending_aliases.is_empty();
        let may_have_jitdump = self.jitdump.is_none() && !unclaimed.is_empty();
        if mappings.is_empty() || !unclaimed.iter().all(is_mapped) || awaits_v8_builtins || may_have_jitdump {
            self.places.scan();
            self.pending_aliases =
                self.places.second_mappings().filter(|(_, start)| !self.aliased.contains(start)).collect();
        }
        let dialect = if self.dart_log == DartLog::Caused { Dialect::Dart } else { Dialect::Unknown };
        if self.perf_map.as_ref().is_none_or(Tail::is_replaced) {
            self.perf_map = self.places.open_perf_map(dialect).or(self.perf_map.take());
        }
        if self.jitdump.as_ref().is_none_or(Tail::is_replaced) {
            self.jitdump = self.places.open_jitdump(dialect).or(self.jitdump.take());
        }
    }

    /// Reads one batch, or with `is_last` all that is left.
    fn read_jitdump(&mut self, catalog: &mut Catalog, is_last: bool) {
        while let Some(jitdump) = &mut self.jitdump {
            let (mut entries, has_more) = jitdump.read(is_last);
            self.leave_to_readers(&mut entries);
            let now_ns = sys::now_ns();
            // The file's times may be on another clock, or an earlier process's.
            let credible_time = |entry: &LogEvent| {
                entry.time_ns().filter(|time_ns| (self.began_ns..=now_ns).contains(time_ns))
            };
            entries.sort_by_key(|entry| credible_time(entry).unwrap_or(now_ns));
            for entry in entries {
                let time_ns = credible_time(&entry);
                match entry {
                    LogEvent::Code { start, length, info, .. } => {
                        if self.perf_map.is_some()
                            && self.only_in_jitdump.len() < MAX_ONLY_IN_JITDUMP
                            && !catalog.is_from_map(start, &info.name)
                        {
                            self.only_in_jitdump.insert(self.hasher.hash_one((start, length, &info.name)));
                        }
                        let date = time_ns.map_or(
                            Date::Unknown { earliest_ns: self.began_ns, likely_ns: now_ns },
                            Date::Exact,
                        );
                        if !catalog.announce(CodeSource::Log, start..start + length, date, *info) {
                            self.skipped += 1;
                        }
                    }
                    LogEvent::Move { from, to, .. } => {
                        catalog.displace(from, Some(to), time_ns.unwrap_or(now_ns))
                    }
                    LogEvent::Delete { .. } | LogEvent::Marker => {}
                }
            }
            if !(has_more && is_last) {
                return;
            }
        }
    }

    /// Reads one batch, or with `is_last` all that is left. Returns whether any code replaced other code.
    fn read_perf_map(&mut self, catalog: &mut Catalog, memory: Option<&RemoteMemory>, is_last: bool) -> bool {
        let mut has_replaced = false;
        while let Some(perf_map) = &mut self.perf_map {
            let (mut entries, has_more) = perf_map.read(is_last);
            let span_ns = u128::from(perf_map.modified_ns.saturating_sub(self.last_read_ns));
            self.leave_to_readers(&mut entries);
            // The last line came when the file was last changed, and the others are spread over the time before that.
            let line_count = entries.len() as u128;
            let mut last_line_at = HashMap::new();
            for (line, entry) in (1..).zip(&entries) {
                if let LogEvent::Code { start, .. } = entry {
                    last_line_at.insert(*start, line);
                }
            }
            for (line, entry) in (1..).zip(entries) {
                let LogEvent::Code { start, length, mut info, .. } = entry else { continue };
                if self.only_in_jitdump.remove(&self.hasher.hash_one((start, length, &info.name))) {
                    continue;
                }
                // Only the last code at an address is still there to be copied.
                if let Some(memory) = memory
                    && info.tier != INTERPRETED
                    && length <= MAX_COPIED_BYTES
                    && last_line_at[&start] == line
                {
                    let mut bytes = vec![0; length as usize];
                    if memory.read(start, &mut bytes) == bytes.len() {
                        info.bytes = bytes;
                    }
                }
                let likely_ns = self.last_read_ns + (span_ns * line / line_count) as u64;
                let date = Date::Unknown { earliest_ns: self.began_ns, likely_ns };
                has_replaced |=
                    catalog.replaced_by(CodeSource::PerfMap, &(start..start + length)).next().is_some();
                if !catalog.announce(CodeSource::PerfMap, start..start + length, date, *info) {
                    self.skipped += 1;
                }
            }
            if !(has_more && is_last) {
                break;
            }
        }
        has_replaced
    }

    fn leave_to_readers(&self, entries: &mut Vec<LogEvent>) {
        let is_read = |address| self.read_modules.iter().any(|module| module.contains(&address));
        entries.retain(|entry| !matches!(*entry, LogEvent::Code { start, .. } if is_read(start)));
    }

    fn tails(&self) -> impl Iterator<Item = &Tail> {
        [&self.jitdump, &self.perf_map].into_iter().flatten()
    }

    fn add_aliases(&mut self, catalog: &mut Catalog) {
        // A log that has announced other code has announced all the builtins.
        if self.tails().any(|tail| tail.is_past_builtins) {
            for (original, start) in self.pending_aliases.drain(..) {
                catalog.alias(original, start);
                self.aliased.push(start);
            }
        }
    }

    /// The files that are there only because we asked the runtime for them.
    fn take_caused(&mut self) -> Vec<Tail> {
        let mut caused = take(&mut self.leftovers);
        if self.dart_log == DartLog::Caused {
            caused.extend(self.perf_map.take());
        }
        caused.retain(|tail| !tail.is_replaced());
        caused
    }
}

impl Drop for CodeLogs {
    fn drop(&mut self) {
        for tail in self.take_caused() {
            tail.remove();
        }
    }
}

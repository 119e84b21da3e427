//! Following a process's perf map and jitdump while it runs, and removing those that we caused.
//!
//! No file is looked for until the agent reports a runtime, or a sample lands in code that has no name.

mod tail;

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tickscope_format::records::INTERPRETED;
use tickscope_os::files::{facts, read_at};
use tickscope_os::mappings::{Mapped, executable_mappings};
use tickscope_probe::sys;
use tickscope_recorder::catalog::{Catalog, CodeSource, Date};
use tickscope_runtimes::{Dialect, Format, Logged};
use tickscope_wire::runtimes::{Runtime, SwitchedOn};
use tickscope_wire::{Arena, Counter};

use self::tail::{Tail, Untrusted};

/// A process's mappings are read no more often than this, nor for more than a fiftieth of the time.
const SCAN_EVERY_NS: u64 = 10_000_000;
const MAX_COPIED_BYTES: u64 = 1 << 20;
const MAX_REMEMBERED: usize = 1 << 20;
/// V8 maps its builtins as it starts, which takes less than this.
const V8_START_NS: u64 = 1_000_000_000;

pub(crate) struct CodeLogs {
    pid: u32,
    own_pid: u32,
    began_ns: u64,
    pub switched_on: SwitchedOn,
    is_wanted: bool,
    /// Ours and the process's.
    users: Vec<u32>,
    /// Where it has been working.
    folders: Vec<PathBuf>,
    map: Option<Tail>,
    dump: Option<Tail>,
    /// Files that we caused for a program that the process ran before.
    leftovers: Vec<Tail>,
    refused: HashSet<PathBuf>,
    last_read_ns: u64,
    next_scan_ns: u64,
    mappings: Vec<Mapped>,
    /// Second mappings of code, each as the original addresses and its own start, until their code is known.
    copies: Vec<(Range<u64>, u64)>,
    aliased: Vec<u64>,
    /// Of the code that the jitdump has told of and the map has not yet.
    dumped: HashSet<u64>,
    hasher: RandomState,
    skipped: u64,
}

impl CodeLogs {
    pub fn new(pid: u32, own_pid: u32, began_ns: u64, earlier: Option<Self>) -> Self {
        // The new program may be using one under the same name, so they stay until the process ends.
        let leftovers = earlier.map(|mut earlier| earlier.take_caused()).unwrap_or_default();
        let (switched_on, users, folders, map, dump, refused, mappings, copies, aliased, dumped, hasher) =
            Default::default();
        Self {
            pid,
            own_pid,
            began_ns,
            switched_on,
            is_wanted: false,
            users,
            folders,
            map,
            dump,
            leftovers,
            refused,
            last_read_ns: began_ns,
            next_scan_ns: 0,
            mappings,
            copies,
            aliased,
            dumped,
            hasher,
            skipped: 0,
        }
    }

    /// Returns whether code has just replaced other code, which calls for frequent looks.
    pub fn poll(
        &mut self,
        arena: Arena<'_>,
        catalog: &mut Catalog,
        memory: impl Fn() -> Option<Arc<File>>,
        count: &mut impl FnMut(Counter, u64),
    ) -> bool {
        let is_last = arena.is_closed();
        if self.switched_on.runtime.is_none() {
            self.switched_on = arena.switched_on();

            if self.switched_on.was_blocked {
                self.refused.extend([self.map_path(), format!("/tmp/jit-{}.dump", self.own_pid).into()]);
                count(Counter::CodeLogsRefused, 1);
            }
        }
        let Some(foreign) = catalog.foreign.as_mut() else { return false };
        self.is_wanted |= self.switched_on.runtime.is_some() || !foreign.unclaimed.is_empty();
        if !self.is_wanted {
            return false;
        }
        foreign.memory = memory();
        if foreign.has_own_notices && !self.switched_on.caused_perf_map {
            return false;
        }
        let (memory, now_ns) = (foreign.memory.clone(), sys::now_ns());
        let is_v8_starting =
            self.switched_on.runtime == Some(Runtime::Node) && now_ns < self.began_ns + V8_START_NS;
        let is_unmapped =
            |address: &u64| !self.mappings.iter().any(|mapped| mapped.addresses.contains(address));
        let is_due = is_last || now_ns >= self.next_scan_ns;
        if is_due {
            if self.mappings.is_empty()
                || foreign.unclaimed.iter().any(is_unmapped)
                || (is_v8_starting && self.aliased.is_empty() && self.copies.is_empty())
                || (self.dump.is_none() && !foreign.unclaimed.is_empty())
            {
                self.scan();
            }
            foreign.unclaimed.clear();
            self.open_files(count);

            self.next_scan_ns = now_ns + SCAN_EVERY_NS.max(50 * (sys::now_ns() - now_ns));
        }
        self.read_dump(catalog, is_last);
        let has_replaced = self.read_map(catalog, memory.as_deref(), is_last);
        self.last_read_ns = now_ns;
        self.add_aliases(catalog);
        let skipped = [&mut self.map, &mut self.dump]
            .into_iter()
            .flatten()
            .map(|tail| std::mem::take(&mut tail.reader.skipped));
        Some(skipped.sum::<u64>() + std::mem::take(&mut self.skipped))
            .into_iter()
            .filter(|&skipped| skipped > 0)
            .for_each(|skipped| count(Counter::CodeLogEntriesSkipped, skipped));
        has_replaced
    }

    fn take_caused(&mut self) -> Vec<Tail> {
        let own = [
            self.map.take_if(|_| self.switched_on.caused_perf_map),
            self.dump.take_if(|_| self.switched_on.caused_jitdump),
        ];
        own.into_iter().flatten().chain(self.leftovers.drain(..)).filter(|tail| !tail.is_replaced()).collect()
    }

    fn scan(&mut self) {
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        let owners = [process.as_path(), Path::new("/proc/self")]
            .into_iter()
            .filter_map(|path| Some(facts(&path.metadata().ok()?).owner));
        self.users.extend(owners.filter(|user| !self.users.contains(user)).collect::<Vec<_>>());
        let folder = process.join("cwd").read_link().or_else(|_| std::env::current_dir());
        self.folders
            .extend(folder.ok().filter(|folder| !self.folders.contains(folder) && self.folders.len() < 16));
        self.mappings = Some(executable_mappings(self.pid))
            .filter(|mappings| !mappings.is_empty())
            .unwrap_or(std::mem::take(&mut self.mappings));
        let of_files = || self.mappings.iter().filter(|mapped| mapped.path.is_absolute());
        let new = of_files().filter(|copy| !self.aliased.contains(&copy.addresses.start));
        self.copies = new
            .filter_map(|copy| {
                Some((of_files().find_map(|original| original.original_of(copy))?, copy.addresses.start))
            })
            .collect();
    }

    /// The process may have a root or a `/tmp` of its own.
    fn as_we_see_it(&self, path: &Path) -> PathBuf {
        let through_root =
            Path::new(&format!("/proc/{}/root", self.pid)).join(path.strip_prefix("/").unwrap_or(path));
        let identity = |path: &Path| path.parent()?.metadata().ok().map(|folder| facts(&folder).identity);
        if identity(&through_root).is_none_or(|theirs| Some(theirs) == identity(path)) {
            path.into()
        } else {
            through_root
        }
    }

    fn map_path(&self) -> PathBuf {
        format!("/tmp/perf-{}.map", self.own_pid).into()
    }

    fn open_files(&mut self, count: &mut impl FnMut(Counter, u64)) {
        let dialect =
            if self.switched_on.runtime == Some(Runtime::Dart) { Dialect::Dart } else { Dialect::Unknown };
        let mut open = |this: &mut Self, path: PathBuf, format: Format| {
            Tail::open(&this.as_we_see_it(&path), format, dialect, &this.users, this.began_ns).unwrap_or_else(
                |Untrusted| {
                    this.refused.insert(path).then(|| count(Counter::CodeLogsRefused, 1));
                    None
                },
            )
        };
        if self.map.as_ref().is_none_or(Tail::is_replaced) {
            self.map = open(self, self.map_path(), Format::PerfMap).or(self.map.take());
        }
        if self.dump.as_ref().is_none_or(Tail::is_replaced) {
            let name = format!("jit-{}.dump", self.own_pid);
            // A runtime maps the file for perf to find. One that is gone has to be looked for in the usual places.
            let marked =
                self.mappings.iter().map(|mapped| mapped.path.clone()).filter(|path| path.ends_with(&name));
            let usual = [Path::new("/tmp")]
                .into_iter()
                .chain(self.folders.iter().map(PathBuf::as_path))
                .map(|folder| folder.join(&name));
            let paths: Vec<PathBuf> = marked.chain(usual).collect();
            self.dump =
                paths.into_iter().find_map(|path| open(self, path, Format::Jitdump)).or(self.dump.take());
        }
    }

    fn read_dump(&mut self, catalog: &mut Catalog, is_last: bool) {
        while let Some(dump) = &mut self.dump {
            let ((mut found, has_more), now_ns) = (dump.read(is_last), sys::now_ns());
            // Its times may be on another clock, or the file an earlier process's.
            let exact = |logged: &Logged| {
                logged.time_ns().filter(|time_ns| (self.began_ns..=now_ns).contains(time_ns))
            };
            found.sort_by_key(|logged| exact(logged).unwrap_or(now_ns));
            for logged in found {
                let date = exact(&logged)
                    .map_or(Date::Unknown { earliest_ns: self.began_ns, likely_ns: now_ns }, Date::Exact);
                match logged {
                    Logged::Code { start, length, info, .. } => {
                        if self.map.is_some()
                            && self.dumped.len() < MAX_REMEMBERED
                            && !catalog.is_from_map(start, &info.name)
                        {
                            self.dumped.insert(self.hasher.hash_one((start, length, &info.name)));
                        }
                        self.skipped +=
                            u64::from(!catalog.announce(CodeSource::Log, start..start + length, date, *info));
                    }
                    Logged::Move { from, to, .. } => {
                        catalog.displace(from, Some(to), exact(&logged).unwrap_or(now_ns))
                    }
                    Logged::Delete { .. } | Logged::Marker => {}
                }
            }
            if !(has_more && is_last) {
                return;
            }
        }
    }

    fn read_map(&mut self, catalog: &mut Catalog, memory: Option<&File>, is_last: bool) -> bool {
        let mut has_replaced = false;
        while let Some(map) = &mut self.map {
            let (found, has_more) = map.read(is_last);
            // The last line came when the file was last changed, and the others are spread over the time before that.
            let (since_ns, lines) = (self.last_read_ns, found.len() as u128);
            let span_ns = u128::from(map.modified_ns.saturating_sub(since_ns));
            let last_starts: std::collections::HashMap<u64, u128> = (1..)
                .zip(&found)
                .filter_map(|(number, logged)| {
                    if let Logged::Code { start, .. } = logged { Some((*start, number)) } else { None }
                })
                .collect();
            for (number, logged) in (1..).zip(found) {
                let Logged::Code { start, length, mut info, .. } = logged else { continue };
                if self.dumped.remove(&self.hasher.hash_one((start, length, &info.name))) {
                    continue;
                }
                // Only the last code at an address is still there to be copied.
                if info.tier != INTERPRETED && length <= MAX_COPIED_BYTES && last_starts[&start] == number {
                    let mut bytes = vec![0; length as usize];
                    info.bytes = memory
                        .filter(|memory| {
                            read_at(memory, &mut bytes, start).is_ok_and(|read| read as u64 == length)
                        })
                        .map(|_| bytes)
                        .unwrap_or_default();
                }
                let date = Date::Unknown {
                    earliest_ns: self.began_ns,
                    likely_ns: since_ns + (span_ns * number / lines) as u64,
                };
                has_replaced |= catalog.holds_any(&(start..start + length));
                self.skipped +=
                    u64::from(!catalog.announce(CodeSource::PerfMap, start..start + length, date, *info));
            }
            if !(has_more && is_last) {
                break;
            }
        }
        has_replaced
    }

    /// A file that has told of other code has told of all the builtins.
    fn add_aliases(&mut self, catalog: &mut Catalog) {
        if [&self.dump, &self.map].into_iter().flatten().any(|tail| tail.is_past_builtins) {
            for (original, start) in self.copies.drain(..) {
                catalog.alias(original, start);
                self.aliased.push(start);
            }
        }
    }
}

impl Drop for CodeLogs {
    fn drop(&mut self) {
        self.take_caused().iter().for_each(Tail::remove);
    }
}

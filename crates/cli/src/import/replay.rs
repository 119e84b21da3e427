//! Turning perf's events, and the entries of code logs, into a recording.

use std::fs::File;

use rustc_hash::FxHashMap;
use tickscope_os::mappings::Mapped;
use tickscope_recorder::catalog::{Catalog, CodeSource, Date, Use};
use tickscope_recorder::{Fact, ProcessId, Recorder, SampleHeader};
use tickscope_runtimes::Logged;
use tickscope_symbols::{ModuleFile, load_of_mapping};
use tickscope_wire::Counter;
use tickscope_wire::event::{Frame, Load, Source, Tags, ThreadKey};

use super::code::Logs;
use super::perf_data::{Event, What};

type Located = (Load<Vec<u8>>, Option<ModuleFile>);

pub(super) struct Replay {
    recorder: Recorder<File>,
    logs: Logs,
    processes: FxHashMap<u32, Process>,
    thread_names: FxHashMap<u32, String>,
    /// By path, offset, length and build id, as if mapped at address zero.
    files: FxHashMap<(Mapped, Vec<u8>), Located>,
    frames: Vec<u64>,
    uses: Vec<Use>,
}

#[derive(Default)]
struct Process {
    /// It gets a record at its first sample.
    id: Option<ProcessId>,
    began_ns: u64,
    /// Newest last.
    mappings: Vec<Mapping>,
    catalog: Catalog,
    /// The name that the recording has for each thread.
    threads: FxHashMap<u32, String>,
}

#[derive(Clone)]
struct Mapping {
    mapped: Mapped,
    build_id: Vec<u8>,
    time_ns: u64,
    is_announced: bool,
}

impl Replay {
    pub fn new(mut recorder: Recorder<File>, logs: Logs) -> Self {
        logs.counts.iter().for_each(|&(counter, amount)| recorder.count(counter, amount));
        let (processes, thread_names, files, frames, uses) = Default::default();
        Self { recorder, logs, processes, thread_names, files, frames, uses }
    }

    pub fn accept(&mut self, Event { time_ns, pid, tid, what }: Event<'_>) {
        match what {
            What::Sample { weight, in_kernel, addresses } => {
                let source = if in_kernel { Source::KernelTick } else { Source::Perf };
                self.add_sample(
                    pid,
                    SampleHeader {
                        thread: ThreadKey { tid, serial: 0 },
                        time_ns,
                        weight_ns: weight,
                        source,
                        ..SampleHeader::default()
                    },
                    addresses,
                );
            }
            What::Mapping { mapped, build_id } => {
                let mappings = &mut self.processes.entry(pid).or_default().mappings;
                mappings.retain(|old| {
                    old.mapped.addresses.start < mapped.addresses.start
                        || old.mapped.addresses.end > mapped.addresses.end
                });
                mappings.push(Mapping { mapped, build_id, time_ns, is_announced: false });
            }
            What::Name { name, is_exec } => {
                if is_exec {
                    self.processes.insert(pid, Process { began_ns: time_ns, ..Process::default() });
                }
                self.thread_names.insert(tid, name);
            }
            What::Fork { parent, parent_thread } => {
                self.thread_names
                    .insert(tid, self.thread_names.get(&parent_thread).cloned().unwrap_or_default());
                if let Some(parent) = self.processes.get(&parent).filter(|_| parent != pid) {
                    let mappings = parent
                        .mappings
                        .iter()
                        .map(|mapping| Mapping { is_announced: false, ..mapping.clone() })
                        .collect();
                    self.processes.insert(
                        pid,
                        Process {
                            began_ns: time_ns,
                            mappings,
                            catalog: parent.catalog.as_of(time_ns),
                            ..Process::default()
                        },
                    );
                }
            }
            What::Lost(count) => self.recorder.count(Counter::LostRingFull, count),
        }
    }

    /// Applies the entries up to this time.
    fn catch_up(&mut self, pid: u32, time_ns: u64) {
        let (Some(entries), Some(Process { catalog, .. })) =
            (self.logs.entries.get_mut(&pid), self.processes.get_mut(&pid))
        else {
            return;
        };
        let due = entries.partition_point(|&(entry_ns, ..)| entry_ns <= time_ns);
        for (time_ns, logged, is_from_map) in entries.drain(..due) {
            match logged {
                Logged::Code { start, length, info, .. } => {
                    let is_undated = is_from_map && catalog.holds_any(&(start..start + length));
                    let is_kept =
                        catalog.announce(CodeSource::Log, start..start + length, Date::Exact(time_ns), *info);
                    self.recorder.count(Counter::CodeLogEntriesUndated, is_undated.into());
                    self.recorder.count(Counter::CodeLogEntriesSkipped, (!is_kept).into());
                }
                Logged::Move { from, to, .. } => catalog.displace(from, Some(to), time_ns),
                Logged::Delete { start } => catalog.displace(start, None, time_ns),
                Logged::Marker => {}
            }
        }
    }

    fn add_sample(&mut self, pid: u32, tick: SampleHeader, addresses: &[u64]) {
        self.processes.entry(pid).or_default();
        // A log is of the last program that the process ran.
        if self.logs.last_exec_ns.get(&pid).is_none_or(|&time_ns| time_ns <= tick.time_ns) {
            self.catch_up(pid, tick.time_ns);
        }
        let (process, name_of) = (self.processes.entry(pid).or_default(), |tid: u32| {
            self.thread_names.get(&tid).map_or("", String::as_str)
        });
        let id = *process
            .id
            .get_or_insert_with(|| self.recorder.add_process(pid, process.began_ns, name_of(pid).into()));
        let (key, name) = (tick.thread, name_of(tick.thread.tid));
        if process.threads.get(&key.tid).is_none_or(|known| known != name) {
            process.threads.insert(key.tid, name.into());
            self.recorder.add_fact(id, &Fact::Thread { key, name: name.into(), wants_timer: false });
        }
        self.frames.clear();
        for (depth, &address) in addresses.iter().enumerate().rev() {
            let address = address - u64::from(depth > 0);
            let found =
                process.mappings.iter().rposition(|mapping| mapping.mapped.addresses.contains(&address));
            let found = found.filter(|&index| process.mappings[index].mapped.is_of_a_file());
            self.frames.push(Frame::new(address, found.is_some()).0);
            let Some(index) =
                found.filter(|&index| !std::mem::replace(&mut process.mappings[index].is_announced, true))
            else {
                continue;
            };
            let Mapping { mapped, build_id, time_ns, .. } = &process.mappings[index];
            let (start, at_zero) = (
                mapped.addresses.start,
                Mapped { addresses: 0..mapped.addresses.end - mapped.addresses.start, ..mapped.clone() },
            );
            let (load, file) =
                self.files.entry((at_zero, build_id.clone())).or_insert_with_key(|(mapped, build_id)| {
                    load_of_mapping(
                        mapped.path.as_os_str().as_encoded_bytes(),
                        mapped.addresses.clone(),
                        mapped.offset,
                        build_id,
                    )
                });
            let load = Load {
                time_ns: *time_ns,
                start,
                end: mapped.addresses.end,
                bias: load.bias.wrapping_add(start),
                ..load.clone()
            };
            self.recorder.add_fact(id, &Fact::Load(load, file.clone()));
            process
                .mappings
                .iter()
                .find_map(|original| original.mapped.original_of(mapped))
                .into_iter()
                .for_each(|original| process.catalog.alias(original, start));
        }
        self.uses.clear();
        process.catalog.uses(Tags::default(), &self.frames, tick.time_ns, &mut self.uses);
        self.recorder.add_sample(id, &tick, &self.frames, &self.uses);
    }

    pub fn finish(mut self) -> Recorder<File> {
        // Code that is replaced after the last sample still has its end.
        self.processes
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.catch_up(pid, u64::MAX));
        self.recorder
    }
}

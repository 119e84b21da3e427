//! Turning perf's events, and the entries of code logs, into updates.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tickscope_format::records;
use tickscope_os::mappings::Mapped;
use tickscope_recorder::catalog::{Catalog, CodeSource, Date, Reference};
use tickscope_recorder::{Metadata, ProcessId, SampleHeader, Subscriber, Update};
use tickscope_runtimes::LogEvent;
use tickscope_symbols::{ModuleFile, load_of_mapping};
use tickscope_wire::Counter;
use tickscope_wire::event::{Frame, Load, Source, Tags, ThreadKey};

use super::code_logs::{CodeLogs, DatedEntry};
use super::perf_data::{Event, EventKind, ImportError, PerfData};
use crate::driver::Engine;

pub struct ImportEngine<'a> {
    data: &'a PerfData,
    logs: CodeLogs,
    /// By pid.
    processes: FxHashMap<u32, Process>,
    /// By tid.
    thread_names: FxHashMap<u32, String>,
    files: Files,
    /// Scratch space for one sample.
    frames: Vec<u64>,
    references: Vec<Reference>,
}

#[derive(Default)]
struct Process {
    /// A process is announced only at its first sample.
    id: Option<ProcessId>,
    began_ns: u64,
    /// Newest last.
    mappings: Vec<Mapping>,
    catalog: Catalog,
    /// The name that has been announced for each thread.
    thread_names: FxHashMap<u32, String>,
}

#[derive(Clone)]
struct Mapping {
    mapped: Mapped,
    build_id: Vec<u8>,
    time_ns: u64,
    /// A mapping too is announced only at its first sample.
    is_announced: bool,
}

/// The files that have been opened, by build id and mapping, each as if it were mapped at address zero.
#[derive(Default)]
struct Files(FxHashMap<(Mapped, Vec<u8>), OpenFile>);

type OpenFile = (Load<Vec<u8>>, Option<ModuleFile>);

impl Files {
    fn load_of(&mut self, Mapping { mapped, build_id, time_ns, .. }: &Mapping) -> Metadata {
        let (start, end) = (mapped.addresses.start, mapped.addresses.end);
        let at_zero = Mapped { addresses: 0..end - start, ..mapped.clone() };
        let (load, file) = self.0.entry((at_zero, build_id.clone())).or_insert_with(|| {
            load_of_mapping(
                mapped.path.as_os_str().as_encoded_bytes(),
                0..end - start,
                mapped.offset,
                build_id,
            )
        });
        let bias = load.bias.wrapping_add(start);
        Metadata::Load(Load { time_ns: *time_ns, start, end, bias, ..load.clone() }, file.clone())
    }
}

impl Engine for ImportEngine<'_> {
    type Error = ImportError;

    /// The whole file is there already, so one poll takes it all.
    fn poll(&mut self, subscriber: &mut dyn Subscriber) -> Result<(), ImportError> {
        self.data.for_each(|event| self.replay(event, subscriber))
    }

    fn next_poll(&self) -> Option<Duration> {
        None
    }

    fn stop(&mut self, subscriber: &mut dyn Subscriber) {
        // Code that is replaced after the last sample still has its end.
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.apply_code_logs(pid, u64::MAX, subscriber);
        }
        subscriber.accept(
            ProcessId::NONE,
            &Update::Count(Counter::CodeLogEntriesSkipped, self.logs.skipped_entries),
        );
        subscriber.accept(ProcessId::NONE, &Update::Count(Counter::CodeLogsRefused, self.logs.refused_logs));
    }
}

impl<'a> ImportEngine<'a> {
    pub fn new(data: &'a PerfData, logs: CodeLogs) -> Self {
        Self {
            data,
            logs,
            processes: FxHashMap::default(),
            thread_names: FxHashMap::default(),
            files: Files::default(),
            frames: Vec::new(),
            references: Vec::new(),
        }
    }

    fn replay(&mut self, Event { time_ns, pid, tid, kind }: Event<'_>, subscriber: &mut dyn Subscriber) {
        match kind {
            EventKind::Sample { weight, in_kernel, addresses } => {
                let sample = SampleHeader {
                    thread: ThreadKey { tid, serial: 0 },
                    time_ns,
                    weight_ns: weight,
                    source: if in_kernel { Source::KernelTick } else { Source::Perf },
                    ..SampleHeader::default()
                };
                self.add_sample(pid, sample, addresses, subscriber);
            }
            EventKind::Mapping { mapped, build_id } => {
                let mappings = &mut self.processes.entry(pid).or_default().mappings;
                let new = &mapped.addresses;
                mappings.retain(|old| {
                    old.mapped.addresses.start < new.start || old.mapped.addresses.end > new.end
                });
                mappings.push(Mapping { mapped, build_id, time_ns, is_announced: false });
            }
            EventKind::Name { name, is_exec } => {
                if is_exec {
                    self.replace_process(
                        pid,
                        Process { began_ns: time_ns, ..Process::default() },
                        subscriber,
                    );
                }
                self.thread_names.insert(tid, name);
            }
            EventKind::Fork { parent, parent_thread } => {
                self.thread_names
                    .insert(tid, self.thread_names.get(&parent_thread).cloned().unwrap_or_default());
                if parent != pid
                    && let Some(parent) = self.processes.get(&parent)
                {
                    let mappings = parent
                        .mappings
                        .iter()
                        .map(|mapping| Mapping { is_announced: false, ..mapping.clone() });
                    let catalog = parent.catalog.as_of(time_ns);
                    let child = Process {
                        began_ns: time_ns,
                        mappings: mappings.collect(),
                        catalog,
                        ..Process::default()
                    };
                    self.replace_process(pid, child, subscriber);
                }
            }
            EventKind::Lost(count) => {
                subscriber.accept(ProcessId::NONE, &Update::Count(Counter::LostRingFull, count))
            }
        }
    }

    fn replace_process(&mut self, pid: u32, process: Process, subscriber: &mut dyn Subscriber) {
        let time_ns = process.began_ns;
        if let Some(Process { id: Some(id), .. }) = self.processes.insert(pid, process) {
            subscriber.accept(id, &Update::ProcessEnded(Some(time_ns)));
        }
    }

    /// Applies a process's entries up to this time.
    fn apply_code_logs(&mut self, pid: u32, until_ns: u64, subscriber: &mut dyn Subscriber) {
        let Some(entries) = self.logs.entries.get_mut(&pid) else { return };
        // A log is of the last program that the process ran.
        if self.data.processes.get(&pid).is_some_and(|process| until_ns < process.last_exec_ns) {
            return;
        }
        let catalog = &mut self.processes.entry(pid).or_default().catalog;
        let due = entries.partition_point(|entry| entry.time_ns <= until_ns);
        for DatedEntry { time_ns, entry, is_from_perf_map } in entries.drain(..due) {
            match entry {
                LogEvent::Code { start, length, info, .. } => {
                    let addresses = start..start + length;
                    let source = if is_from_perf_map { CodeSource::PerfMap } else { CodeSource::Log };
                    if is_from_perf_map && catalog.replaced_by(source, &addresses).next().is_some() {
                        subscriber.accept(ProcessId::NONE, &Update::Count(Counter::CodeLogEntriesUndated, 1));
                    }
                    if !catalog.announce(source, addresses, Date::Exact(time_ns), *info) {
                        self.logs.skipped_entries += 1;
                    }
                }
                LogEvent::Move { from, to, .. } => catalog.displace(from, Some(to), time_ns),
                LogEvent::Delete { start } => catalog.displace(start, None, time_ns),
                LogEvent::Marker => {}
            }
        }
    }

    /// `addresses` are leaf first.
    fn add_sample(
        &mut self,
        pid: u32,
        sample: SampleHeader,
        addresses: &[u64],
        subscriber: &mut dyn Subscriber,
    ) {
        self.apply_code_logs(pid, sample.time_ns, subscriber);
        let process = self.processes.entry(pid).or_default();
        let name_of = |tid: u32| self.thread_names.get(&tid).map_or("", String::as_str);
        let id = *process.id.get_or_insert_with(|| {
            let id = ProcessId::unused();
            let record = records::Process { pid, time_ns: process.began_ns, name: name_of(pid).into() };
            subscriber.accept(id, &Update::ProcessStarted(record));
            id
        });
        let (key, name) = (sample.thread, name_of(sample.thread.tid));
        if process.thread_names.get(&key.tid).is_none_or(|announced| announced != name) {
            process.thread_names.insert(key.tid, name.into());
            subscriber.accept(id, &Update::Metadata(Metadata::Thread { key, name: name.into() }));
        }
        self.frames.clear();
        for (depth, &address) in addresses.iter().enumerate().rev() {
            // A return address may belong to the next line or function, so a byte of the call stands for it.
            let address = address - u64::from(depth > 0);
            let index =
                process.mappings.iter().rposition(|mapping| mapping.mapped.addresses.contains(&address));
            let index = index.filter(|&index| process.mappings[index].mapped.is_of_a_file());
            self.frames.push(Frame::new(address, index.is_some()).0);
            if let Some(index) = index
                && !process.mappings[index].is_announced
            {
                process.mappings[index].is_announced = true;
                let mapping = &process.mappings[index];
                subscriber.accept(id, &Update::Metadata(self.files.load_of(mapping)));
                if let Some(original) =
                    process.mappings.iter().find_map(|other| other.mapped.original_of(&mapping.mapped))
                {
                    process.catalog.alias(original, mapping.mapped.addresses.start);
                }
            }
        }
        self.references.clear();
        process.catalog.find_references(Tags::default(), &self.frames, sample.time_ns, &mut self.references);
        subscriber.accept(id, &Update::Sample(sample, &self.frames, &self.references));
    }
}

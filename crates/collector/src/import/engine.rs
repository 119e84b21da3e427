//! Turning perf's events, and the entries of code logs, into updates.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tickscope_format::records;
use tickscope_recorder::catalog::{Catalog, CodeSource, Date, Reference};
use tickscope_recorder::{Metadata, ProcessId, SampleHeader, Subscriber, Update};
use tickscope_runtimes::LogEvent;
use tickscope_symbols::Kernel;
use tickscope_wire::Counter;
use tickscope_wire::event::{Frame, Source, Tags, ThreadKey, WalkEnd};

use super::code_logs::{CodeLogs, DatedEntry};
use super::header::ImportError;
use super::mappings::{Files, Mapping, holding};
use super::perf_data::{Event, EventKind, PerfData, RecordedKernel};
use super::sample::Sample;
use super::walk::Walker;
use crate::driver::Engine;
use crate::kernel::{HIDDEN_KERNEL, KernelModules, running_kernel};

const OTHER_KERNEL: &str = "kernel frames are left out, because only the running kernel has names; import on the machine that recorded, before it restarts";
const OTHER_PROCESSOR: &str = "only the stack copies of x86-64 and aarch64 are walked, so other samples have no callers; record with -g";

pub struct ImportEngine<'a> {
    data: &'a PerfData,
    logs: CodeLogs,
    /// By pid.
    processes: FxHashMap<u32, Process>,
    /// By tid.
    thread_names: FxHashMap<u32, String>,
    files: Files,
    walker: Walker,
    /// It is looked for at the first kernel frame. The error says why those are left out.
    kernel: Option<Result<&'static Kernel, &'static str>>,
    /// What the user should know about the stacks.
    pub notes: Vec<&'static str>,
    /// Scratch space for one sample.
    addresses: Vec<u64>,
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
    kernel_modules: KernelModules,
    catalog: Catalog,
    /// The name that has been announced for each thread.
    thread_names: FxHashMap<u32, String>,
}

/// The running kernel, if it is the one that was recorded and lies where it lay then.
fn find_kernel(recorded: &RecordedKernel) -> Result<&'static Kernel, &'static str> {
    let is_same_build = match (&recorded.build_id, tickscope_os::kernel::build_id()) {
        (Some(recorded), Some(running)) => recorded.starts_with(&running),
        _ => recorded.release == tickscope_os::kernel::release(),
    };
    if !is_same_build {
        return Err(OTHER_KERNEL);
    }
    // perf records no address where it was hidden then.
    let kernel = running_kernel().filter(|_| recorded.text_address != 0).ok_or(HIDDEN_KERNEL)?;
    if kernel.text_address == recorded.text_address { Ok(kernel) } else { Err(OTHER_KERNEL) }
}

/// A return address may belong to the next line or function, so a byte of the call stands for it.
fn inside_instructions(leaf_first: &[u64]) -> impl DoubleEndedIterator<Item = u64> {
    leaf_first.iter().enumerate().map(|(depth, address)| address - u64::from(depth > 0))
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
            walker: Walker::default(),
            kernel: None,
            notes: Vec::new(),
            addresses: Vec::new(),
            frames: Vec::new(),
            references: Vec::new(),
        }
    }

    fn replay(&mut self, Event { time_ns, pid, tid, kind }: Event<'_>, subscriber: &mut dyn Subscriber) {
        match kind {
            EventKind::Sample { amounts, sample } => self.add_sample(time_ns, amounts, sample, subscriber),
            EventKind::Kernel(_) => {}
            EventKind::Mapping { mapped, build_id } => {
                let mappings = &mut self.processes.entry(pid).or_default().mappings;
                let new = &mapped.addresses;
                mappings.retain(|old| {
                    old.mapped.addresses.start < new.start || old.mapped.addresses.end > new.end
                });
                mappings.push(self.files.map(mapped, build_id, time_ns));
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
                    let mut mappings = parent.mappings.clone();
                    for mapping in &mut mappings {
                        mapping.is_announced = false;
                    }
                    let catalog = parent.catalog.as_of(time_ns);
                    let child = Process { began_ns: time_ns, mappings, catalog, ..Process::default() };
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

    fn note(&mut self, note: &'static str) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Fills `addresses` with the user's part of a stack, leaf first.
    fn find_user_stack(&mut self, sample: &Sample<'_>) -> WalkEnd {
        self.addresses.clear();
        // With a copy, perf's own chain has no more of the user's stack than its leaf.
        if let Some(copy) = sample.copy.as_ref().filter(|_| sample.user.len() <= 1) {
            let mappings = &self.processes.entry(sample.pid).or_default().mappings;
            match self.walker.walk(&self.data.start.architecture, copy, mappings, &mut self.addresses) {
                Some(end) => return end,
                None => self.note(OTHER_PROCESSOR),
            }
        }
        self.addresses.extend(inside_instructions(&sample.user));
        WalkEnd::Root
    }

    /// `None` if the sample has no kernel frames, or they have to be left out.
    fn kernel_of(&mut self, sample: &Sample<'_>) -> Option<&'static Kernel> {
        if sample.kernel.is_empty() {
            return None;
        }
        let found = *self.kernel.get_or_insert_with(|| find_kernel(&self.data.kernel));
        found.map_err(|why| self.note(why)).ok()
    }

    fn add_sample(
        &mut self,
        time_ns: u64,
        amounts: &[(usize, u64)],
        sample: &Sample<'_>,
        subscriber: &mut dyn Subscriber,
    ) {
        let (pid, thread) = (sample.pid, ThreadKey { tid: sample.tid, serial: 0 });
        self.apply_code_logs(pid, time_ns, subscriber);
        let (end, kernel) = (self.find_user_stack(sample), self.kernel_of(sample));
        let process = self.processes.entry(pid).or_default();
        let name_of = |tid: u32| self.thread_names.get(&tid).map_or("", String::as_str);
        let id = *process.id.get_or_insert_with(|| {
            let id = ProcessId::unused();
            let record = records::Process { pid, time_ns: process.began_ns, name: name_of(pid).into() };
            subscriber.accept(id, &Update::ProcessStarted(record));
            id
        });
        let (key, name) = (thread, name_of(thread.tid));
        if process.thread_names.get(&key.tid).is_none_or(|announced| announced != name) {
            process.thread_names.insert(key.tid, name.into());
            subscriber.accept(id, &Update::Metadata(Metadata::Thread { key, name: name.into() }));
        }
        self.frames.clear();
        for &address in self.addresses.iter().rev() {
            let index = holding(&process.mappings, address);
            self.frames.push(Frame::new(address, index.is_some()).0);
            if let Some(index) = index
                && !process.mappings[index].is_announced
            {
                process.mappings[index].is_announced = true;
                let mapping = &process.mappings[index];
                subscriber.accept(id, &Update::Metadata(mapping.load()));
                if let Some(original) =
                    process.mappings.iter().find_map(|other| other.mapped.original_of(&mapping.mapped))
                {
                    process.catalog.alias(original, mapping.mapped.addresses.start);
                }
            }
        }
        self.references.clear();
        process.catalog.find_references(Tags::default(), &self.frames, time_ns, &mut self.references);
        if let Some(kernel) = kernel {
            let addresses = inside_instructions(&sample.kernel).rev();
            let mut accept = |update: Update<'_>| subscriber.accept(id, &update);
            process.kernel_modules.add_frames(kernel, addresses, &mut self.frames, &mut accept);
        }
        let source = if sample.is_in_kernel { Source::KernelTick } else { Source::Perf };
        for &(event, weight_ns) in amounts {
            let header = SampleHeader {
                thread,
                time_ns,
                event: event as u32,
                weight_ns,
                source,
                end,
                ..SampleHeader::default()
            };
            subscriber.accept(id, &Update::Sample(header, &self.frames, &self.references));
        }
    }
}

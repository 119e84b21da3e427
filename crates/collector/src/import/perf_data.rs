//! Reading perf.data: once to learn what is in it, and again for its events in order of time.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, ClockId, EventRecord, Mmap2FileId, PerfClock, RecordType,
};
use linux_perf_data::{PerfFile, PerfFileReader, PerfFileRecord};
use tickscope_format::records::Start;
use tickscope_os::mappings::Mapped;
use tickscope_recorder::start_record;

use super::events::{self, ImportedEvent};
use super::header::{ImportError, guarded, open, read_formats};
use super::sample::{Sample, is_of_kernel};

const PROT_EXEC: u32 = 4;
/// perf's name for the kernel. In a mapping, the name of a symbol follows, and the offset is that symbol's address.
const KERNEL_PATH: &[u8] = b"[kernel.kallsyms]";

pub(super) struct Event<'a> {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub kind: EventKind<'a>,
}

pub(super) enum EventKind<'a> {
    /// It has an amount of one event, or with `:S` of several. Each is given by its index in [`PerfData::events`].
    Sample {
        amounts: &'a [(usize, u64)],
        sample: &'a Sample<'a>,
    },
    /// The kernel's code begins at this address.
    Kernel(u64),
    Mapping {
        mapped: Mapped,
        build_id: Vec<u8>,
    },
    Name {
        name: String,
        is_exec: bool,
    },
    Fork {
        parent: u32,
        parent_thread: u32,
    },
    Lost(u64),
}

/// What the first reading found of one process.
#[derive(Default)]
pub(super) struct ProcessSurvey {
    pub samples: u64,
    pub last_exec_ns: u64,
    /// The times at which each file was mapped for no more than a page, as markers are.
    pub markers: BTreeMap<PathBuf, Vec<u64>>,
}

/// What identifies the kernel that was recorded, and the boot.
#[derive(Default)]
pub(super) struct RecordedKernel {
    pub release: String,
    pub build_id: Option<Vec<u8>>,
    pub text_address: u64,
}

pub struct PerfData {
    path: PathBuf,
    /// Never empty. The first is the recording's own.
    pub events: Vec<ImportedEvent>,
    pub start: Start,
    pub end_ns: u64,
    /// Whether perf ran with `-k mono`, and so has the clock of jitdumps.
    pub(super) is_monotonic: bool,
    pub(super) kernel: RecordedKernel,
    pub(super) processes: BTreeMap<u32, ProcessSurvey>,
}

/// By path.
fn build_ids(file: &PerfFile) -> HashMap<Vec<u8>, Vec<u8>> {
    file.build_ids().unwrap_or_default().into_values().map(|file| (file.path, file.build_id)).collect()
}

/// The program and its arguments, where perf's own command line shows them.
fn command(file: &PerfFile) -> Vec<String> {
    let words = file.cmdline().ok().flatten().unwrap_or_default();
    words
        .iter()
        .skip(words.iter().position(|&word| word == "--").map_or(0, |at| at + 1))
        .map(|&word| word.to_owned())
        .collect()
}

impl PerfData {
    /// Reads the whole file once. `wanted` is the name of the only event to take.
    pub fn survey(path: &Path, wanted: Option<&str>) -> Result<Self, ImportError> {
        let file = open(path)?.perf_file;
        let events = events::choose(file.event_attributes(), wanted);
        let Some(first) = events.first() else {
            let names = Vec::from_iter(file.event_attributes().iter().map(events::full_name)).join(", ");
            let path = path.display();
            return Err(ImportError(format!("{path} has no such event; choose one of {names} with --event")));
        };
        let attributes = file.event_attributes()[first.parts[0]].attributes();
        let mut data = guarded(path, || {
            let start = Start {
                engine: "import".into(),
                origin: "import".into(),
                command: command(&file),
                system: "linux".into(),
                architecture: file.arch().ok().flatten().unwrap_or(std::env::consts::ARCH).into(),
                ..start_record(0, 0, 0, attributes.sample_max_stack.into())
            };
            let release = file.os_release().ok().flatten().unwrap_or_default().into();
            Some(Self {
                path: path.into(),
                events,
                start,
                end_ns: 0,
                is_monotonic: matches!(attributes.clock, PerfClock::ClockId(ClockId::Monotonic)),
                kernel: RecordedKernel {
                    release,
                    build_id: build_ids(&file).remove(KERNEL_PATH),
                    text_address: 0,
                },
                processes: BTreeMap::new(),
            })
        })?;
        let (mut is_sampled, mut text_address) = (vec![false; data.events.len()], 0);
        let (mut processes, mut first_ns, mut last_ns) = (BTreeMap::<u32, ProcessSurvey>::new(), u64::MAX, 0);
        data.for_each(|Event { time_ns, pid, kind, .. }| {
            if time_ns != 0 {
                (first_ns, last_ns) = (first_ns.min(time_ns), last_ns.max(time_ns));
            }
            match kind {
                EventKind::Sample { amounts, .. } => {
                    processes.entry(pid).or_default().samples += 1;
                    for &(event, _) in amounts {
                        is_sampled[event] = true;
                    }
                }
                EventKind::Kernel(address) => text_address = address,
                EventKind::Name { is_exec: true, .. } => {
                    processes.entry(pid).or_default().last_exec_ns = time_ns
                }
                EventKind::Mapping { mapped, .. }
                    if mapped.addresses.end - mapped.addresses.start <= 64 << 10 =>
                {
                    processes.entry(pid).or_default().markers.entry(mapped.path).or_default().push(time_ns);
                }
                _ => {}
            }
        })?;
        (data.processes, data.kernel.text_address) = (processes, text_address);
        (data.start.time_ns, data.end_ns) = (first_ns.min(last_ns), last_ns);
        data.settle_events(is_sampled);
        Ok(data)
    }

    /// Leaves out the events that have no samples, unless all do, and names the rest in the first record.
    fn settle_events(&mut self, mut is_sampled: Vec<bool>) {
        is_sampled[0] |= !is_sampled.contains(&true);
        let mut is_sampled = is_sampled.into_iter();
        self.events.retain(|_| is_sampled.next() == Some(true));
        let (start, first) = (&mut self.start, &self.events[0]);
        (start.event, start.rate_hz, start.period_ns) = (first.stored_name(), first.rate_hz, first.period);
        start.other_events =
            self.events[1..].iter().map(|event| (event.stored_name(), event.period)).collect();
    }

    pub(super) fn for_each(&self, mut accept: impl FnMut(Event<'_>)) -> Result<(), ImportError> {
        let PerfFileReader { mut perf_file, mut record_iter } = open(&self.path)?;
        let build_ids = guarded(&self.path, || Some(build_ids(&perf_file)))?;
        let (read_formats, mut amounts) = (read_formats(&perf_file), Amounts::new(&perf_file, &self.events));
        let mapping = |path: &[u8], address: u64, length: u64, offset: u64, build_id: Option<Vec<u8>>| {
            EventKind::Mapping {
                mapped: Mapped::new(address..address.saturating_add(length), offset, path),
                build_id: build_id.or(build_ids.get(path).cloned()).unwrap_or_default(),
            }
        };
        guarded(&self.path, || {
            while let Some(record) = record_iter.next_record(&mut perf_file).ok()? {
                let PerfFileRecord::EventRecord { attr_index, record } = record else { continue };
                let time_ns = record.timestamp().unwrap_or(0);
                if record.record_type == RecordType::SAMPLE {
                    let body = record.data.as_slice();
                    let sample =
                        &Sample::parse(&body, record.misc, &record.parse_info, read_formats[attr_index])?;
                    if let amounts @ [_, ..] = amounts.of(attr_index, sample) {
                        let kind = EventKind::Sample { amounts, sample };
                        accept(Event { time_ns, pid: sample.pid, tid: sample.tid, kind });
                    }
                    continue;
                }
                let is_of_user = !is_of_kernel(record.misc);
                let (pid, tid, kind) = match record.parse().ok()? {
                    EventRecord::Mmap(map) if map.path.as_slice().starts_with(KERNEL_PATH) => {
                        (0, 0, EventKind::Kernel(map.page_offset))
                    }
                    EventRecord::Mmap2(map) if map.path.as_slice().starts_with(KERNEL_PATH) => {
                        (0, 0, EventKind::Kernel(map.page_offset))
                    }
                    EventRecord::Mmap(map) if map.is_executable && is_of_user => (
                        map.pid,
                        map.tid,
                        mapping(&map.path.as_slice(), map.address, map.length, map.page_offset, None),
                    ),
                    EventRecord::Mmap2(map) if map.protection & PROT_EXEC != 0 && is_of_user => {
                        let build_id =
                            if let Mmap2FileId::BuildId(id) = map.file_id { Some(id) } else { None };
                        (
                            map.pid,
                            map.tid,
                            mapping(&map.path.as_slice(), map.address, map.length, map.page_offset, build_id),
                        )
                    }
                    EventRecord::Comm(named) => (
                        named.pid,
                        named.tid,
                        EventKind::Name {
                            name: String::from_utf8_lossy(&named.name.as_slice()).into_owned(),
                            is_exec: named.is_execve,
                        },
                    ),
                    EventRecord::Fork(fork) => (
                        fork.pid,
                        fork.tid,
                        EventKind::Fork { parent: fork.ppid as u32, parent_thread: fork.ptid as u32 },
                    ),
                    EventRecord::Lost(lost) => (0, 0, EventKind::Lost(lost.count)),
                    _ => continue,
                };
                accept(Event { time_ns, pid: pid as u32, tid: tid as u32, kind });
            }
            Some(())
        })
    }
}

/// Works out how much of which events each sample stands for.
struct Amounts {
    /// For each of perf's events that is imported: the index of ours, and the period of a sample that does not give one.
    events: Vec<Option<(usize, u64)>>,
    /// By the id that a group's counts give: the index of perf's event, and whether each thread has a total of its own.
    ids: HashMap<u64, (usize, bool)>,
    /// The last totals, by id and thread.
    totals: HashMap<(u64, u32), u64>,
    last: Vec<(usize, u64)>,
}

impl Amounts {
    fn new(file: &PerfFile, imported: &[ImportedEvent]) -> Self {
        let (mut events, mut ids) = (Vec::new(), HashMap::new());
        for (index, event) in file.event_attributes().iter().enumerate() {
            let ours = imported.iter().position(|ours| ours.parts.contains(&index));
            events.push(ours.map(|ours| (ours, events::rate_and_period(event).1)));
            let is_inherited = event.attr.flags.contains(AttrFlags::INHERIT);
            ids.extend(event.event_ids.iter().map(|&id| (id, (index, is_inherited))));
        }
        Self { events, ids, totals: HashMap::new(), last: Vec::new() }
    }

    /// `index` is that of perf's event which took the sample.
    fn of(&mut self, index: usize, sample: &Sample<'_>) -> &[(usize, u64)] {
        self.last.clear();
        if sample.counts.is_empty() {
            self.last
                .extend(self.events[index].map(|(event, period)| (event, sample.period.unwrap_or(period))));
        }
        for &(id, total) in &sample.counts {
            let Some(&(index, is_inherited)) = self.ids.get(&id) else { continue };
            let before =
                self.totals.insert((id, if is_inherited { sample.tid } else { 0 }), total).unwrap_or(0);
            if let Some((event, _)) = self.events[index]
                && total > before
            {
                self.last.push((event, total - before));
            }
        }
        &self.last
    }
}

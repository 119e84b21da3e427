//! Reading perf.data: once to learn what is in it, and again for its events in order of time.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use linux_perf_data::linux_perf_event_reader::{
    ClockId, CpuMode, EventRecord, Mmap2FileId, PerfClock, PerfEventType, SampleRecord, SamplingPolicy,
    SoftwareCounterType,
};
use linux_perf_data::{PerfFile, PerfFileReader, PerfFileRecord};
use tickscope_format::records::Start;
use tickscope_os::mappings::Mapped;
use tickscope_recorder::start_record;
use tickscope_text::reason;

const PROT_EXEC: u32 = 4;
/// From here up, a call chain has the kernel's addresses and perf's own marks.
const KERNEL_ADDRESSES: u64 = 1 << 63;

const DAMAGED: &str = "it is cut short or damaged; let `perf record` finish, and copy all of it";

/// A message for the user, which says what to do.
pub struct ImportError(pub String);

pub(super) struct Event<'a> {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub kind: EventKind<'a>,
}

pub(super) enum EventKind<'a> {
    /// The addresses are leaf first.
    Sample {
        weight: u64,
        in_kernel: bool,
        addresses: &'a [u64],
    },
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

pub struct PerfData {
    path: PathBuf,
    /// The index of the event that is imported.
    event: usize,
    pub event_name: String,
    pub start: Start,
    pub end_ns: u64,
    /// Whether perf ran with `-k mono`, and so has the clock of jitdumps.
    pub(super) is_monotonic: bool,
    /// Whether perf copied the stacks in place of walking them.
    pub has_stack_copies: bool,
    pub(super) processes: BTreeMap<u32, ProcessSurvey>,
}

type Reader = PerfFileReader<BufReader<File>>;

pub(super) fn unreadable(path: &Path, why: impl std::fmt::Display) -> ImportError {
    ImportError(format!("cannot read {}: {why}", path.display()))
}

/// The reader of perf's format trusts the file in places, so a fault in it counts as damage.
fn guarded<T>(
    path: &Path,
    read: impl FnOnce() -> Result<T, linux_perf_data::Error>,
) -> Result<T, ImportError> {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = catch_unwind(AssertUnwindSafe(read));
    std::panic::set_hook(hook);
    outcome.ok().and_then(Result::ok).ok_or_else(|| unreadable(path, DAMAGED))
}

fn open(path: &Path) -> Result<Reader, ImportError> {
    let io = |error: std::io::Error| {
        unreadable(path, format_args!("{}; name a file that `perf record` wrote", reason(&error)))
    };
    let (mut file, mut header) = (File::open(path).map_err(io)?, Vec::new());
    (&file).take(104).read_to_end(&mut header).and_then(|_| file.rewind()).map_err(io)?;
    let length = file.metadata().map_err(io)?.len();
    let words: Vec<u64> = header.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    match words[..] {
        _ if !header.starts_with(b"PERFILE2") => {
            Err(unreadable(path, "it is not a perf.data; make one with `perf record -g`"))
        }
        // A header of 16 bytes is that of a pipe's output.
        [_, 16, ..] => guarded(path, || PerfFileReader::parse_pipe(BufReader::new(file))),
        // The reader would allocate whatever a size says.
        [_, _, _, attributes_at, attributes_size, data_at, data_size, ..]
            if attributes_at.saturating_add(attributes_size) <= length
                && data_at.saturating_add(data_size) <= length
                && data_size > 0 =>
        {
            guarded(path, || PerfFileReader::parse_file(BufReader::new(file)))
        }
        _ => Err(unreadable(path, DAMAGED)),
    }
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
    /// Reads the whole file once. `wanted` is the name of an event, or `None` for the first.
    pub fn survey(path: &Path, wanted: Option<&str>) -> Result<Self, ImportError> {
        let file = open(path)?.perf_file;
        let names: Vec<&str> =
            file.event_attributes().iter().map(|event| event.name().unwrap_or("events")).collect();
        let is_wanted = |name: &&str| {
            wanted.map_or(!name.starts_with("dummy"), |wanted| {
                *name == wanted || name.split([':', '/']).next() == Some(wanted)
            })
        };
        let missing = || {
            ImportError(format!(
                "{} has no such event; choose one of {} with --event",
                path.display(),
                names.join(", ")
            ))
        };
        let event = names.iter().position(is_wanted).ok_or_else(missing)?;
        let attributes = file.event_attributes()[event].attributes();
        let is_clock = matches!(
            attributes.type_,
            PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock)
        );
        let (rate_hz, period_ns) = match attributes.sampling_policy {
            SamplingPolicy::Frequency(hertz) => (hertz, 1_000_000_000 / hertz.max(1)),
            SamplingPolicy::Period(period) => (0, period.get()),
            SamplingPolicy::NoSampling => (0, 1),
        };
        let start = Start {
            time_ns: u64::MAX,
            rate_hz,
            period_ns,
            engine: "import".into(),
            origin: "import".into(),
            event: if is_clock { "" } else { names[event] }.into(),
            command: command(&file),
            system: "linux".into(),
            architecture: file.arch().ok().flatten().unwrap_or(std::env::consts::ARCH).into(),
            ..start_record(0, 0, 0, attributes.sample_max_stack.into())
        };
        let mut data = Self {
            path: path.into(),
            event,
            event_name: names[event].into(),
            start,
            end_ns: 0,
            is_monotonic: matches!(attributes.clock, PerfClock::ClockId(ClockId::Monotonic)),
            has_stack_copies: attributes.sample_stack_user > 0,
            processes: BTreeMap::new(),
        };
        let (mut processes, mut first_ns, mut last_ns) = (BTreeMap::<u32, ProcessSurvey>::new(), u64::MAX, 0);
        data.for_each(|Event { time_ns, pid, kind, .. }| {
            if time_ns != 0 {
                (first_ns, last_ns) = (first_ns.min(time_ns), last_ns.max(time_ns));
            }
            match kind {
                EventKind::Sample { .. } => processes.entry(pid).or_default().samples += 1,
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
        data.processes = processes;
        data.start.time_ns = first_ns.min(last_ns);
        data.end_ns = last_ns;
        Ok(data)
    }

    pub(super) fn for_each(&self, mut accept: impl FnMut(Event<'_>)) -> Result<(), ImportError> {
        let PerfFileReader { mut perf_file, mut record_iter } = open(&self.path)?;
        let listed = perf_file.build_ids().unwrap_or_default().into_values();
        let build_ids: HashMap<_, _> = listed.map(|file| (file.path, file.build_id)).collect();
        let mut addresses = Vec::new();
        let mapping = |path: &[u8], address: u64, length: u64, offset: u64, build_id: Option<Vec<u8>>| {
            EventKind::Mapping {
                mapped: Mapped::new(address..address.saturating_add(length), offset, path),
                build_id: build_id.or(build_ids.get(path).cloned()).unwrap_or_default(),
            }
        };
        guarded(&self.path, || {
            while let Some(record) = record_iter.next_record(&mut perf_file)? {
                let PerfFileRecord::EventRecord { attr_index, record } = record else { continue };
                let (pid, tid, kind) = match record.parse()? {
                    EventRecord::Sample(sample) if attr_index == self.event => {
                        user_addresses(&sample, &mut addresses);
                        let weight = sample.period.unwrap_or(self.start.period_ns);
                        let in_kernel = sample.cpu_mode != CpuMode::User;
                        (
                            sample.pid.unwrap_or(0),
                            sample.tid.unwrap_or(0),
                            EventKind::Sample { weight, in_kernel, addresses: &addresses },
                        )
                    }
                    EventRecord::Mmap(map) if map.is_executable && map.address < KERNEL_ADDRESSES => (
                        map.pid,
                        map.tid,
                        mapping(&map.path.as_slice(), map.address, map.length, map.page_offset, None),
                    ),
                    EventRecord::Mmap2(map)
                        if map.protection & PROT_EXEC != 0 && map.address < KERNEL_ADDRESSES =>
                    {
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
                accept(Event {
                    time_ns: record.timestamp().unwrap_or(0),
                    pid: pid as u32,
                    tid: tid as u32,
                    kind,
                });
            }
            Ok(())
        })
    }
}

/// Kernel frames are left out, as in our own recordings.
fn user_addresses(sample: &SampleRecord<'_>, addresses: &mut Vec<u64>) {
    let chain =
        sample.callchain.iter().flat_map(|chain| (0..chain.len()).filter_map(|index| chain.get(index)));
    addresses.clear();
    addresses.extend(chain.filter(|&address| address < KERNEL_ADDRESSES && address != 0));
    if addresses.is_empty() {
        addresses.extend(sample.ip.filter(|&address| address < KERNEL_ADDRESSES));
    }
}

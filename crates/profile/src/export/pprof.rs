//! pprof's `profile.proto`, gzipped. Its fields are written one at a time, so the message is never whole in memory.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use prost::encoding::{message, string, uint64};
use rustc_hash::FxHashMap;

use crate::model::{self, Metric, Profile, Row, Totals};
use crate::text::{hex, inert};

// The fields of `Profile`.
const SAMPLE_TYPE: u32 = 1;
const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING_TABLE: u32 = 6;
const TIME_NANOS: u32 = 9;
const DURATION_NANOS: u32 = 10;
const PERIOD_TYPE: u32 = 11;
const PERIOD: u32 = 12;
const COMMENT: u32 = 13;
const DEFAULT_SAMPLE_TYPE: u32 = 14;

// Fields are numbered in the order written. Those that hold text are indexes into the string table.
#[derive(Message)]
struct ValueType {
    #[prost(uint64)]
    kind: u64,
    #[prost(uint64)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated)]
    location_id: Vec<u64>,
    #[prost(uint64, repeated)]
    value: Vec<u64>,
    #[prost(message, repeated)]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64)]
    key: u64,
    #[prost(uint64)]
    text: u64,
    #[prost(uint64)]
    number: u64,
    #[prost(uint64)]
    unit: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    memory_start: u64,
    #[prost(uint64)]
    memory_limit: u64,
    #[prost(uint64)]
    file_offset: u64,
    #[prost(uint64)]
    filename: u64,
    #[prost(uint64)]
    build_id: u64,
    #[prost(bool)]
    has_functions: bool,
    #[prost(bool)]
    has_filenames: bool,
    #[prost(bool)]
    has_line_numbers: bool,
    #[prost(bool)]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    mapping_id: u64,
    #[prost(uint64)]
    address: u64,
    #[prost(message, repeated)]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64)]
    function_id: u64,
    #[prost(uint64)]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    name: u64,
    #[prost(uint64)]
    system_name: u64,
    #[prost(uint64)]
    filename: u64,
}

/// Ids run from 1 in the order of their tables, which Parca insists on.
struct Encoder<'a> {
    profile: &'a Profile<'a>,
    pending: Vec<u8>,
    strings: FxHashMap<String, u64>,
    /// By name, linkage name and file.
    functions: FxHashMap<[u64; 3], u64>,
    mapping_ids: Vec<u64>,
    /// Zero until written.
    location_ids: Vec<u64>,
    marker_ids: FxHashMap<&'static str, u64>,
    locations_written: u64,
}

pub(super) fn write(profile: &Profile<'_>, metric: Metric, out: &mut impl Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let mut encoder = Encoder {
        profile,
        pending: Vec::new(),
        strings: FxHashMap::default(),
        functions: FxHashMap::default(),
        mapping_ids: vec![0; profile.contents.modules.len()],
        location_ids: vec![0; profile.locations.len()],
        marker_ids: FxHashMap::default(),
        locations_written: 0,
    };
    let metrics = match metric {
        Metric::PeakBytes | Metric::PeakObjects => {
            [Metric::AllocObjects, Metric::AllocBytes, Metric::PeakObjects, Metric::PeakBytes]
        }
        _ if metric.is_of_heap() => {
            [Metric::AllocObjects, Metric::AllocBytes, Metric::LiveObjects, Metric::LiveBytes]
        }
        _ => [Metric::Samples, Metric::Cpu, Metric::Wall, Metric::OffCpu].map(|other| {
            if other == Metric::Cpu && !other.is_in(profile.contents) { Metric::Events } else { other }
        }),
    };
    let metrics: Vec<Metric> = metrics.into_iter().filter(|metric| metric.is_in(profile.contents)).collect();
    encoder.heading(&metrics, metric);
    encoder.mappings();
    for (row, totals) in
        profile.rows.iter().filter(|(_, totals)| metrics.iter().any(|metric| metric.of(totals) > 0))
    {
        encoder.sample(row, totals, &metrics);
        if encoder.pending.len() >= 1 << 16 {
            out.write_all(&std::mem::take(&mut encoder.pending))?;
        }
    }
    out.write_all(&encoder.pending)?;
    out.finish().map(drop)
}

impl Encoder<'_> {
    fn string(&mut self, text: &str) -> u64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        // pprof prints names to the terminal as they are.
        string::encode(STRING_TABLE, &inert(text).into_owned(), &mut self.pending);
        self.strings.insert(text.to_owned(), self.strings.len() as u64);
        self.strings.len() as u64 - 1
    }

    /// The heap's are Go's. Pyroscope refuses a hyphen.
    fn type_name(&mut self, metric: Metric) -> u64 {
        self.string(match metric {
            Metric::OffCpu => "off_cpu",
            Metric::AllocObjects => "alloc_objects",
            Metric::AllocBytes => "alloc_space",
            Metric::LiveObjects | Metric::PeakObjects => "inuse_objects",
            Metric::LiveBytes | Metric::PeakBytes => "inuse_space",
            Metric::Cpu | Metric::Wall | Metric::Samples | Metric::Events => metric.name(),
        })
    }

    fn value_type(&mut self, field: u32, metric: Metric) {
        let value_type = ValueType { kind: self.type_name(metric), unit: self.string(metric.unit()) };
        message::encode(field, &value_type, &mut self.pending);
    }

    fn heading(&mut self, metrics: &[Metric], default: Metric) {
        let contents = self.profile.contents;
        self.string("");
        metrics.iter().for_each(|&metric| self.value_type(SAMPLE_TYPE, metric));
        let period = if default.is_of_heap() {
            let space = ValueType { kind: self.string("space"), unit: self.string("bytes") };
            message::encode(PERIOD_TYPE, &space, &mut self.pending);
            contents.start.heap_interval
        } else {
            self.value_type(PERIOD_TYPE, Metric::clock(contents));
            contents.start.period_ns
        };
        let mut numbers = vec![
            (TIME_NANOS, contents.start.unix_time_ns),
            (DURATION_NANOS, contents.duration_ns()),
            (PERIOD, period),
            (DEFAULT_SAMPLE_TYPE, self.type_name(default)),
        ];
        numbers.extend(
            self.profile.quality.advice(contents).iter().map(|advice| (COMMENT, self.string(advice))),
        );
        numbers.into_iter().for_each(|(field, number)| uint64::encode(field, &number, &mut self.pending));
    }

    fn mappings(&mut self) {
        let Profile { contents, nodes, .. } = self.profile;
        // The first mapping is taken for the program. A main thread's root is in it, and other threads' in libc.
        let roots = (1..nodes.len() as u32).filter(|&node| nodes[node as usize].parent == 0);
        let is_library = |module: u32| contents.modules[module as usize].path.contains(".so");
        let in_use = roots
            .filter_map(|node| self.profile.location_of(node).module)
            .chain(0..contents.modules.len() as u32);
        let program = in_use.into_iter().find(|&module| !is_library(module));
        let others = (0..contents.modules.len() as u32).filter(|&module| Some(module) != program);
        for (id, number) in (1..).zip(program.into_iter().chain(others)) {
            let module = &contents.modules[number as usize];
            self.mapping_ids[number as usize] = id;
            let mapping = Mapping {
                id,
                memory_start: module.start,
                memory_limit: module.end,
                file_offset: module.file_offset,
                filename: self.string(&module.path),
                build_id: self.string(&hex(&module.build_id)),
                // All that the file could tell is here, and another file of that name would mislead.
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            };
            message::encode(MAPPING, &mapping, &mut self.pending);
        }
    }

    fn function(&mut self, name: &str, linkage_name: &str, file: &str) -> u64 {
        // Where the two names are equal, pprof takes them for C++ and cuts out everything in brackets.
        let key =
            [name, if linkage_name == name { "" } else { linkage_name }, file].map(|text| self.string(text));
        let id = self.functions.len() as u64 + 1;
        *self.functions.entry(key).or_insert_with(|| {
            let [name, system_name, filename] = key;
            message::encode(FUNCTION, &Function { id, name, system_name, filename }, &mut self.pending);
            id
        })
    }

    fn new_location(&mut self, mapping_id: u64, address: u64, line: Vec<Line>) -> u64 {
        self.locations_written += 1;
        message::encode(
            LOCATION,
            &Location { id: self.locations_written, mapping_id, address, line },
            &mut self.pending,
        );
        self.locations_written
    }

    fn location(&mut self, number: u32) -> u64 {
        if self.location_ids[number as usize] == 0 {
            let Profile { functions, locations, .. } = self.profile;
            let model::Location { module, address, calls } = &locations[number as usize];
            let lines = calls.iter().rev().map(|call| {
                let model::Function { name, linkage_name, .. } = &functions[call.function as usize];
                let function_id = self.function(name, linkage_name, call.file);
                Line { function_id, line: call.line.into() }
            });
            let lines = lines.collect();
            let mapping_id = module.map_or(0, |module| self.mapping_ids[module as usize]);
            self.location_ids[number as usize] = self.new_location(mapping_id, *address, lines);
        }
        self.location_ids[number as usize]
    }

    fn marker(&mut self, name: &'static str) -> u64 {
        if !self.marker_ids.contains_key(name) {
            let line = Line { function_id: self.function(name, "", ""), line: 0 };
            let id = self.new_location(0, 0, vec![line]);
            self.marker_ids.insert(name, id);
        }
        self.marker_ids[name]
    }

    fn sample(&mut self, row: &Row, totals: &Totals, metrics: &[Metric]) {
        let profile = self.profile;
        let mut location_id: Vec<u64> =
            profile.stack(row.node).map(|node| self.location(profile.site_of(node).location)).collect();
        location_id.extend(profile.marker(row).map(|marker| self.marker(marker)));
        let thread = &profile.contents.threads[row.thread as usize];
        let process = &profile.contents.processes[thread.process as usize];
        let labels = [
            ("thread", thread.name.as_str()),
            ("tid", &thread.tid.to_string()),
            ("process", &process.name),
            ("pid", &process.pid.to_string()),
            ("mode", if row.in_kernel { "kernel" } else { "" }),
            ("isolate", profile.contents.isolate_of(row.tags).unwrap_or_default()),
            ("state", profile.contents.state_of(row.tags).unwrap_or_default()),
            ("class", profile.contents.class_of(row.tags).unwrap_or_default()),
        ];
        // A key is used once, and the runtime's own goes first.
        let own = || profile.contents.labels_of(row.tags);
        let labels =
            labels.into_iter().filter(|(key, _)| own().all(|(own_key, _)| own_key != *key)).chain(own());
        let labels = labels.filter(|(_, text)| !text.is_empty());
        let mut label: Vec<Label> = labels
            .map(|(key, text)| Label { key: self.string(key), text: self.string(text), ..Label::default() })
            .collect();
        // Go gives each object's size. Those of one row are within a factor of two.
        let mean_size = [totals.allocated, totals.live, totals.at_peak]
            .into_iter()
            .find_map(|amount| amount.bytes.checked_div(amount.objects));
        if let Some(number) = mean_size.filter(|_| own().all(|(key, _)| key != "bytes")) {
            label.push(Label { key: self.string("bytes"), text: 0, number, unit: self.string("bytes") });
        }
        let value = metrics.iter().map(|metric| metric.of(totals)).collect();
        message::encode(SAMPLE, &Sample { location_id, value, label }, &mut self.pending);
    }
}

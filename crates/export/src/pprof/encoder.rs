//! Encodes a profile as pprof's messages. Fields are written one at a time, so the whole is never in memory, and
//! each string, function and location is written when it is first needed.

use std::collections::BTreeSet;

use prost::encoding::{message, string, uint64};
use rustc_hash::FxHashMap;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{self, Profile, Row};
use tickscope_analysis::totals::Totals;
use tickscope_text::{hex, inert};
use tickscope_wire::fingerprint;

use super::messages::*;

/// A sample's values: one for each of a profile's sample types, and then zeros.
pub type Values = [i64; 4];

/// The sample types that go with a metric.
pub(super) fn metrics_with(metric: Metric, profile: &Profile<'_>) -> Vec<Metric> {
    let metrics = match metric {
        Metric::PeakBytes | Metric::PeakObjects => {
            [Metric::AllocObjects, Metric::AllocBytes, Metric::PeakObjects, Metric::PeakBytes]
        }
        Metric::AllocBytes | Metric::AllocObjects | Metric::LiveBytes | Metric::LiveObjects => {
            [Metric::AllocObjects, Metric::AllocBytes, Metric::LiveObjects, Metric::LiveBytes]
        }
        Metric::TemporaryBytes | Metric::TemporaryObjects => {
            return vec![Metric::TemporaryObjects, Metric::TemporaryBytes];
        }
        Metric::MappedBytes => return vec![metric],
        // As in Go's profiles of blocking, each of these has only the stacks that it weighs.
        Metric::RunQueue | Metric::LockWait | Metric::LockBlame => return vec![metric],
        _ => {
            let clock = Metric::clock(profile.contents);
            [Metric::Samples, Metric::Cpu, Metric::Wall, Metric::OffCpu].map(|other| {
                if other == Metric::Cpu && !other.is_in(profile.contents) { clock } else { other }
            })
        }
    };
    metrics.into_iter().filter(|metric| metric.is_in(profile.contents)).collect()
}

pub(super) fn values_of(totals: &Totals, metrics: &[Metric]) -> Values {
    std::array::from_fn(|index| {
        metrics.get(index).map_or(0, |metric| metric.of(totals).try_into().unwrap_or(i64::MAX))
    })
}

/// A sample's labels. Each key is used once, and a label that the runtime set wins over one of ours.
pub(super) fn labels_of<'a>(
    profile: &Profile<'a>,
    row: &Row,
    ours: &[(&'a str, &'a str)],
) -> Vec<(&'a str, &'a str)> {
    let contents = profile.contents;
    let tags = [
        ("process", &*contents.processes[contents.threads[row.thread as usize].process as usize].name),
        ("isolate", contents.isolate_of(row.tags).unwrap_or_default()),
        ("state", contents.state_of(row.tags).unwrap_or_default()),
        ("wait", contents.wait_name(row.wait)),
        ("class", contents.class_of(row.tags).unwrap_or_default()),
    ];
    let own = || contents.labels_of(row.tags);
    let unclaimed =
        ours.iter().copied().chain(tags).filter(|(key, _)| own().all(|(own_key, _)| own_key != *key));
    unclaimed.chain(own()).filter(|(_, text)| !text.is_empty()).collect()
}

/// What tells a location's calls from others in the same way in every profile. A name gains its line only when a namesake
/// is first sampled, so that is left out.
pub(super) fn stable_text(profile: &Profile<'_>, calls: &[model::Call<'_>]) -> String {
    let place = |call: &model::Call<'_>| {
        let name = model::without_line(&profile.functions[call.function as usize].name);
        format!("{name}\n{}\n{}\n", call.file, call.line)
    };
    calls.iter().map(place).collect()
}

/// An address above those of any program, which readers that take addresses for signed numbers can still hold.
fn stable_address(place: &str) -> u64 {
    fingerprint(place.as_bytes()) >> 2 | 1 << 62
}

/// Ids run from 1 in the order of their tables, which Parca insists on.
pub(super) struct Encoder<'a> {
    profile: &'a Profile<'a>,
    pub metrics: Vec<Metric>,
    /// Whether code outside modules, and marks, get addresses that follow from their names and lines. Alloy knows a
    /// stack from one scrape to the next by its addresses alone.
    pub has_stable_addresses: bool,
    /// The bytes that the caller has yet to take.
    pub pending: Vec<u8>,
    strings: FxHashMap<String, u64>,
    /// The ids of functions, by name, linkage name and file.
    functions: FxHashMap<[u64; 3], u64>,
    mapping_ids: Vec<u64>,
    /// A location's id is zero until it is written.
    location_ids: Vec<u64>,
    marker_ids: FxHashMap<&'static str, u64>,
    locations_written: u64,
}

impl<'a> Encoder<'a> {
    /// Encodes all that comes before the samples.
    pub fn new(profile: &'a Profile<'a>, metric: Metric) -> Self {
        let mut encoder = Self {
            profile,
            metrics: metrics_with(metric, profile),
            has_stable_addresses: false,
            pending: Vec::new(),
            strings: FxHashMap::default(),
            functions: FxHashMap::default(),
            mapping_ids: vec![0; profile.contents.modules.len()],
            location_ids: vec![0; profile.locations.len()],
            marker_ids: FxHashMap::default(),
            locations_written: 0,
        };
        encoder.heading(metric);
        encoder.mappings();
        encoder
    }

    fn string(&mut self, text: &str) -> u64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        // pprof prints names to the terminal as they are.
        string::encode(STRING_TABLE, &inert(text).into_owned(), &mut self.pending);
        self.strings.insert(text.to_owned(), self.strings.len() as u64);
        self.strings.len() as u64 - 1
    }

    /// The names of the heap's types are Go's. Pyroscope refuses a hyphen.
    fn type_name(&mut self, metric: Metric) -> u64 {
        let name = metric
            .name_in(self.profile.contents)
            .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        self.string(match metric {
            Metric::AllocObjects => "alloc_objects",
            Metric::AllocBytes => "alloc_space",
            Metric::LiveObjects | Metric::PeakObjects => "inuse_objects",
            Metric::LiveBytes | Metric::PeakBytes => "inuse_space",
            _ => &name,
        })
    }

    fn value_type(&mut self, field: u32, metric: Metric) {
        let value_type = ValueType { kind: self.type_name(metric), unit: self.string(metric.unit()) };
        message::encode(field, &value_type, &mut self.pending);
    }

    fn heading(&mut self, default: Metric) {
        let contents = self.profile.contents;
        self.string("");
        for metric in self.metrics.clone() {
            self.value_type(SAMPLE_TYPE, metric);
        }
        let period = if default.is_of_heap() {
            let space = ValueType { kind: self.string("space"), unit: self.string("bytes") };
            message::encode(PERIOD_TYPE, &space, &mut self.pending);
            contents.start.heap_interval
        } else {
            self.value_type(PERIOD_TYPE, Metric::clock(contents));
            let totals = &self.profile.quality.totals;
            // At a rate, the kernel keeps changing how many events a sample stands for.
            let is_changing = !contents.start.event.is_empty() && contents.start.rate_hz != 0;
            if is_changing { totals.cpu_ns / totals.samples.max(1) } else { contents.start.period_ns }
        };
        let mut numbers = vec![
            (TIME_NANOS, contents.start.unix_time_ns),
            (DURATION_NANOS, contents.duration_ns()),
            (PERIOD, period),
            (DEFAULT_SAMPLE_TYPE, self.type_name(default)),
        ];
        for note in self.profile.filter_note(default).into_iter().chain(self.profile.quality.advice(contents))
        {
            numbers.push((COMMENT, self.string(&note)));
        }
        for (field, number) in numbers {
            uint64::encode(field, &number, &mut self.pending);
        }
    }

    fn mappings(&mut self) {
        let Profile { contents, nodes, .. } = self.profile;
        // The first mapping is taken for the program. A main thread's root is in it, and other threads' in libc.
        let roots = (1..nodes.len() as u32).filter(|&node| nodes[node as usize].parent == 0);
        let is_library = |module: u32| contents.modules[module as usize].path.contains(".so");
        let processes = self.profile.processes();
        let loads = contents.loads.iter().filter(|load| processes.contains(&load.process));
        let loaded = BTreeSet::from_iter(loads.map(|load| load.module));
        let in_use =
            roots.filter_map(|node| self.profile.location_of(node).module).chain(loaded.iter().copied());
        let program = in_use.into_iter().find(|&module| loaded.contains(&module) && !is_library(module));
        let others = loaded.iter().copied().filter(|&module| Some(module) != program);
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
                // A name gains its line when a namesake is first sampled, and a server would take it for another.
                let name = if self.has_stable_addresses { model::without_line(name) } else { name.into() };
                let function_id = self.function(&name, linkage_name, call.file);
                Line { function_id, line: call.line.into() }
            });
            let lines = lines.collect();
            let mapping_id = module.map_or(0, |module| self.mapping_ids[module as usize]);
            let mut address = *address;
            if self.has_stable_addresses && module.is_none() {
                address = stable_address(&stable_text(self.profile, calls));
            }
            self.location_ids[number as usize] = self.new_location(mapping_id, address, lines);
        }
        self.location_ids[number as usize]
    }

    pub fn marker(&mut self, name: &'static str) -> u64 {
        if !self.marker_ids.contains_key(name) {
            let line = Line { function_id: self.function(name, "", ""), line: 0 };
            let address = if self.has_stable_addresses { stable_address(name) } else { 0 };
            let id = self.new_location(0, address, vec![line]);
            self.marker_ids.insert(name, id);
        }
        self.marker_ids[name]
    }

    /// The ids of a row's locations, leaf first. Of more than `depth`, the leaf end is kept and marked.
    pub fn stack(&mut self, row: &Row, depth: usize) -> Vec<u64> {
        let profile = self.profile;
        let mut marker = profile.marker(row);
        let mut nodes: Vec<u32> = profile.stack(row.node).collect();
        if nodes.len() + usize::from(marker.is_some()) > depth {
            nodes.truncate(depth - 1);
            marker = Some("[truncated]");
        }
        let mut ids: Vec<u64> =
            nodes.into_iter().map(|node| self.location(profile.site_of(node).location)).collect();
        if let Some(marker) = marker {
            ids.push(self.marker(marker));
        }
        ids
    }

    /// As in Go, a sample of the heap is labelled with the `size` of its objects.
    pub fn sample(
        &mut self,
        location_id: Vec<u64>,
        labels: &[(impl AsRef<str>, &str)],
        size: Option<u64>,
        values: Values,
    ) {
        let mut label: Vec<Label> = labels
            .iter()
            .map(|(key, text)| Label {
                key: self.string(key.as_ref()),
                text: self.string(text),
                ..Label::default()
            })
            .collect();
        let is_of_heap = self.metrics.iter().any(|metric| metric.is_of_heap());
        let wants_size = is_of_heap && labels.iter().all(|(key, _)| key.as_ref() != "bytes");
        if wants_size && let Some(number) = size {
            label.push(Label { key: self.string("bytes"), text: 0, number, unit: self.string("bytes") });
        }
        let value = values[..self.metrics.len()].to_vec();
        message::encode(SAMPLE, &Sample { location_id, value, label }, &mut self.pending);
    }
}

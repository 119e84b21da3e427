//! Writes pprof for a server that keeps a fleet's profiles. Such a server makes a series of each set of labels, so
//! nothing here names a thread or has an id. It also refuses a profile that is too large.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Profile, Row};
use tickscope_analysis::tree::Paths;

use super::encoder::{Encoder, Values, labels_of, metrics_with, values_of};

#[derive(Clone, Copy)]
pub struct Limits {
    pub samples: usize,
    /// The size before compression.
    pub bytes: usize,
    pub depth: usize,
    pub labels: usize,
    pub label_bytes: usize,
}

impl Limits {
    pub const NONE: Self = Self {
        samples: usize::MAX,
        bytes: usize::MAX,
        depth: usize::MAX,
        labels: usize::MAX,
        label_bytes: usize::MAX,
    };

    /// Pyroscope's defaults. Its rate limiter never lets through more than 2 MiB at once, with the series' labels.
    pub const PYROSCOPE: Self =
        Self { samples: 16_000, bytes: 2_000_000, depth: 1000, labels: 10, label_bytes: 1024 };
}

type Labels<'a> = Vec<(&'a str, &'a str)>;

/// What makes two rows one sample.
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    /// A path of locations.
    path: u32,
    marker: Option<&'static str>,
    size_bits: Option<u8>,
    labels: Labels<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    /// One of the rows that it sums.
    pub row: Row,
    pub labels: &'a [(&'a str, &'a str)],
    pub values: Values,
}

/// A profile's stacks, with values that can differ from its own.
pub struct Sums<'a> {
    pub(super) profile: &'a Profile<'a>,
    metric: Metric,
    paths: Paths,
    sums: FxHashMap<Key<'a>, (Row, Values)>,
    /// The values of stacks that are no longer known.
    pub other: Values,
}

pub(super) fn add(sum: &mut Values, values: Values) {
    for (sum, value) in sum.iter_mut().zip(values) {
        *sum = sum.saturating_add(value);
    }
}

/// Spells a key as Prometheus requires. `service_name`, and names that begin with two underscores, are the server's.
fn label_name(key: &str) -> String {
    let name: String = key
        .chars()
        .take(128)
        .map(|character| if character.is_ascii_alphanumeric() { character } else { '_' })
        .collect();
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic()) && name != "service_name";
    if is_plain { name } else { format!("label_{name}") }
}

impl<'a> Sums<'a> {
    pub fn empty(profile: &'a Profile<'a>, metric: Metric) -> Self {
        Self {
            profile,
            metric,
            paths: Paths::default(),
            sums: FxHashMap::default(),
            other: Values::default(),
        }
    }

    pub fn of(profile: &'a Profile<'a>, metric: Metric) -> Self {
        let mut sums = Self::empty(profile, metric);
        let metrics = metrics_with(metric, profile);
        for (row, totals) in &profile.rows {
            sums.add(row, values_of(totals, &metrics));
        }
        sums
    }

    pub fn add(&mut self, row: &Row, values: Values) {
        let profile = self.profile;
        let path = self.paths.place(profile, 0, row.node, |node| [profile.site_of(node).location]);
        let labels = labels_of(profile, row, &[]);
        let key = Key { path, marker: profile.marker(row), size_bits: row.size_bits, labels };
        add(&mut self.sums.entry(key).or_insert((*row, Values::default())).1, values);
    }

    pub fn is_empty(&self) -> bool {
        self.sums
            .values()
            .map(|(_, values)| values)
            .chain([&self.other])
            .all(|values| *values == Values::default())
    }

    /// The lightest stacks go under `[other]` until the rest fit, so the totals stay true.
    pub fn gzipped(&self, limits: Limits) -> io::Result<Vec<u8>> {
        let (_, bytes) = self.fit(&mut self.samples(), self.other, limits);
        gzip(&bytes)
    }

    pub(super) fn samples(&self) -> Vec<Sample<'_>> {
        let samples =
            self.sums.iter().map(|(key, &(row, values))| Sample { row, labels: &key.labels, values });
        samples.collect()
    }

    /// Sorts the samples, heaviest first. Returns how many of them fit, and their encoding with the rest under `[other]`.
    pub(super) fn fit(&self, samples: &mut [Sample<'_>], other: Values, limits: Limits) -> (usize, Vec<u8>) {
        let mut wholes = [1.0; 4];
        for sample in &*samples {
            for (whole, value) in wholes.iter_mut().zip(sample.values) {
                *whole += value.unsigned_abs() as f64;
            }
        }
        let weight = |sample: &Sample<'_>| {
            sample
                .values
                .iter()
                .zip(wholes)
                .map(|(value, whole)| value.unsigned_abs() as f64 / whole)
                .sum::<f64>()
        };
        samples.sort_by(|first, second| {
            weight(second).total_cmp(&weight(first)).then(first.row.cmp(&second.row))
        });
        let mut kept =
            samples.partition_point(|sample| sample.values != Values::default()).min(limits.samples - 1);
        loop {
            let mut other = other;
            for sample in &samples[kept..] {
                add(&mut other, sample.values);
            }
            let bytes = self.encode(&samples[..kept], other, limits);
            if bytes.len() <= limits.bytes || kept == 0 {
                return (kept, bytes);
            }
            kept = kept * 2 / 3;
        }
    }

    pub(super) fn encode(&self, samples: &[Sample<'_>], other: Values, limits: Limits) -> Vec<u8> {
        let mut encoder = Encoder::new(self.profile, self.metric);
        encoder.has_stable_addresses = true;
        for Sample { row, labels, values } in samples {
            let labels = labels.iter().take(limits.labels);
            let mut labels =
                Vec::from_iter(labels.map(|&(key, text)| (label_name(key), cut(text, limits.label_bytes))));
            labels.sort_by(|first, second| first.0.cmp(&second.0));
            labels.dedup_by(|second, first| first.0 == second.0);
            let stack = encoder.stack(row, limits.depth);
            // A mean would change between scrapes, and Alloy would take the stack for a new one.
            let least_size = row.size_bits.map(|bits| ((1_u128 << bits) / 2) as u64);
            encoder.sample(stack, &labels, least_size, *values);
        }
        if other != Values::default() {
            let stack = vec![encoder.marker("[other]")];
            encoder.sample(stack, &Labels::new(), None, other);
        }
        encoder.pending
    }
}

pub(super) fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut out = GzEncoder::new(Vec::new(), Compression::default());
    out.write_all(bytes)?;
    out.finish()
}

/// The longest start of a text that is whole characters within so many bytes.
fn cut(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

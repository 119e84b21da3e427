//! pprof for a server that keeps a fleet's profiles. It makes a series of each set of labels, so nothing here names a
//! thread or has an id, and it refuses a profile that is too large.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;
use tickscope_analysis::model::{Metric, Profile, Row};
use tickscope_analysis::tree::Paths;

use super::{Encoder, Values, labels_of, metrics_with, values_of};

#[derive(Clone, Copy)]
pub struct Limits {
    pub samples: usize,
    /// Before compression.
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
}

type Labels<'a> = Vec<(&'a str, &'a str)>;
/// A path of locations, its marker, its size and its labels.
type Key<'a> = (u32, Option<&'static str>, Option<u8>, Labels<'a>);

/// A profile's stacks, with values that can differ from its own.
pub struct Sums<'a> {
    profile: &'a Profile<'a>,
    metric: Metric,
    paths: Paths,
    sums: FxHashMap<Key<'a>, (Row, Values)>,
    /// Of stacks that are no longer known.
    pub other: Values,
}

fn add(sum: &mut Values, values: Values) {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(value));
}

/// As Prometheus has them. Those that begin with two underscores, and the service's name, are the server's.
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
        let (mut sums, metrics) = (Self::empty(profile, metric), metrics_with(metric, profile));
        profile.rows.iter().for_each(|(row, totals)| sums.add(row, values_of(totals, &metrics)));
        sums
    }

    pub fn add(&mut self, row: &Row, values: Values) {
        let profile = self.profile;
        let path = self.paths.place(profile, 0, row.node, |node| [profile.site_of(node).location]);
        let key = (path, profile.marker(row), row.size_bits, labels_of(profile, row, &[]));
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
        let mut stacks =
            Vec::from_iter(self.sums.iter().filter(|(_, (_, values))| *values != Values::default()));
        let mut wholes = [1.0; 4];
        stacks.iter().for_each(|(_, (_, values))| {
            wholes.iter_mut().zip(values).for_each(|(whole, value)| *whole += value.unsigned_abs() as f64)
        });
        let weight = |values: &Values| {
            values.iter().zip(wholes).map(|(value, whole)| value.unsigned_abs() as f64 / whole).sum::<f64>()
        };
        stacks.sort_by(|(_, (first_row, first)), (_, (second_row, second))| {
            weight(second).total_cmp(&weight(first)).then(first_row.cmp(second_row))
        });
        let mut kept = stacks.len().min(limits.samples - 1);
        loop {
            let (mut encoder, mut other) = (Encoder::new(self.profile, self.metric), self.other);
            for ((.., labels), (row, values)) in &stacks[..kept] {
                let mut labels = Vec::from_iter(
                    labels
                        .iter()
                        .take(limits.labels)
                        .map(|&(key, text)| (label_name(key), cut(text, limits.label_bytes))),
                );
                labels.sort_by(|first, second| first.0.cmp(&second.0));
                labels.dedup_by(|second, first| first.0 == second.0);
                let stack = encoder.stack(row, limits.depth);
                encoder.sample(stack, &labels, *values);
            }
            stacks[kept..].iter().for_each(|(_, (_, values))| add(&mut other, *values));
            if other != Values::default() {
                let stack = vec![encoder.marker("[other]")];
                encoder.sample(stack, &Labels::new(), other);
            }
            if encoder.pending.len() <= limits.bytes || kept == 0 {
                let mut out = GzEncoder::new(Vec::new(), Compression::default());
                out.write_all(&encoder.pending)?;
                return out.finish();
            }
            kept = kept * 2 / 3;
        }
    }
}

fn cut(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

//! Writes a heap's running totals for Grafana Alloy. It forwards to Pyroscope the stacks that have grown since its last
//! scrape or are live, so it is those that have to fit Pyroscope's limits.
//!
//! A stack that does not fit keeps the total that it had, and its growth goes to `[other]`. So no total ever falls, and
//! nothing counts twice.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use rustc_hash::FxHashMap;
use tickscope_analysis::model::Profile;

use super::encoder::{Values, stable_text};
use super::service::{Limits, Sample, Sums, add, gzip};

/// Allocated objects and bytes, which are the first two of a heap's values. The others are what is live.
type Allocated = [i64; 2];

#[derive(Clone, Copy, Default)]
struct Totals {
    /// The true total at the last scrape, and what the scrapes have said of it.
    seen: Allocated,
    reported: Allocated,
}

#[derive(Default)]
pub struct RunningTotals {
    /// By the identity of each stack of the last scrape.
    stacks: FxHashMap<u64, Totals>,
    other: Allocated,
}

/// For each location, a hash that is the same in every profile.
fn location_hashes(profile: &Profile<'_>) -> Vec<u64> {
    let hashes = profile.locations.iter().map(|location| {
        let mut hasher = DefaultHasher::new();
        location.module.map(|_| location.address).hash(&mut hasher);
        stable_text(profile, &location.calls).hash(&mut hasher);
        hasher.finish()
    });
    hashes.collect()
}

impl RunningTotals {
    /// The next scrape. `sums` has all that has been allocated, and all that is live.
    pub fn gzipped(&mut self, sums: &Sums<'_>, limits: Limits) -> io::Result<Vec<u8>> {
        let (profile, hashes) = (sums.profile, location_hashes(sums.profile));
        let identity = |Sample { row, labels, .. }: &Sample<'_>| {
            let mut hasher = DefaultHasher::new();
            (labels, row.size_bits, profile.marker(row)).hash(&mut hasher);
            for node in profile.stack(row.node) {
                hashes[profile.site_of(node).location as usize].hash(&mut hasher);
            }
            hasher.finish()
        };
        let mut merged = FxHashMap::<u64, Sample<'_>>::default();
        for sample in sums.samples() {
            let sum =
                merged.entry(identity(&sample)).or_insert(Sample { values: Values::default(), ..sample });
            add(&mut sum.values, sample.values);
        }

        self.stacks.retain(|identity, _| merged.contains_key(identity));
        let mut samples = Vec::new();
        for (identity, mut sample) in merged {
            let totals = self.stacks.entry(identity).or_default();
            for (value, seen) in sample.values.iter_mut().zip(&mut totals.seen) {
                // A total falls when one of its sites has been forgotten.
                *value = (*value - std::mem::replace(seen, *value)).max(0);
            }
            samples.push(sample);
        }
        let (kept, _) = sums.fit(&mut samples, Values::default(), limits);

        let mut other = [self.other[0], self.other[1], 0, 0];
        for (index, sample) in samples.iter_mut().enumerate() {
            if index >= kept {
                add(&mut other, std::mem::take(&mut sample.values));
            }
            let totals = self.stacks.entry(identity(sample)).or_default();
            for (value, reported) in sample.values.iter_mut().zip(&mut totals.reported) {
                *reported = reported.saturating_add(*value);
                *value = *reported;
            }
        }
        self.other = [other[0], other[1]];
        samples.retain(|sample| sample.values != Values::default());
        gzip(&sums.encode(&samples, other, limits))
    }
}

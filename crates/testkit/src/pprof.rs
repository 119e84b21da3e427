//! Reading a pprof as strictly as Parca and Pyroscope do.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use prost::Message;

use crate::Folded;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Pair>,
    #[prost(message, repeated)]
    samples: Vec<Sample>,
    #[prost(message, repeated)]
    mappings: Vec<Pair>,
    #[prost(message, repeated)]
    locations: Vec<Location>,
    #[prost(message, repeated)]
    functions: Vec<Pair>,
    #[prost(string, repeated)]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_ns: u64,
    #[prost(uint64)]
    duration_ns: u64,
    #[prost(message)]
    period_type: Option<Pair>,
    #[prost(uint64)]
    period: u64,
}

/// The first two fields of a message.
#[derive(Message)]
struct Pair {
    #[prost(uint64)]
    first: u64,
    #[prost(uint64)]
    second: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated)]
    locations: Vec<u64>,
    #[prost(int64, repeated)]
    values: Vec<i64>,
    #[prost(message, repeated)]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64)]
    key: u64,
    #[prost(uint64)]
    text: u64,
    #[prost(uint64)]
    number: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    mapping: u64,
    #[prost(uint64)]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

/// Its functions, root first, its values and its labels.
type Stack = (Vec<String>, Vec<i64>, BTreeMap<String, String>);

#[derive(Debug)]
pub struct Pprof {
    pub types: Vec<String>,
    pub time_ns: u64,
    pub duration_ns: u64,
    pub plain_bytes: usize,
    pub deepest: usize,
    pub samples: Vec<Stack>,
    /// For each sample, what Alloy knows it by from one scrape to the next: its addresses and labels.
    pub identities: Vec<String>,
}

impl Pprof {
    #[track_caller]
    pub fn parse(gzipped: &[u8]) -> Self {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(gzipped).read_to_end(&mut plain).expect("gzip");
        let profile = Profile::decode(&plain[..]).expect("a profile with valid text");
        let text = |index: u64| profile.strings[index as usize].clone();
        let counts_from_one = |ids: Vec<u64>| (1..).zip(ids).all(|(expected, id)| expected == id);
        assert!(
            text(0).is_empty() && profile.time_ns > 0 && profile.period > 0 && profile.period_type.is_some()
        );
        assert!(
            [&profile.mappings, &profile.functions]
                .iter()
                .all(|table| counts_from_one(table.iter().map(|pair| pair.first).collect()))
        );
        assert!(counts_from_one(profile.locations.iter().map(|location| location.id).collect()));
        assert!(profile.locations.iter().all(|location| location.mapping as usize <= profile.mappings.len()));
        let samples = profile.samples.iter().map(|sample| {
            let lines = sample.locations.iter().flat_map(|&id| &profile.locations[id as usize - 1].lines);
            let stack =
                lines.rev().map(|line| text(profile.functions[line.first as usize - 1].second)).collect();
            let keys = BTreeSet::from_iter(sample.labels.iter().map(|label| label.key));
            assert!(sample.values.len() == profile.sample_types.len() && keys.len() == sample.labels.len());
            (
                stack,
                sample.values.clone(),
                sample.labels.iter().map(|label| (text(label.key), text(label.text))).collect(),
            )
        });
        let identity = |sample: &Sample| {
            let addresses = sample.locations.iter().map(|&id| profile.locations[id as usize - 1].address);
            let labels = sample.labels.iter().map(|label| (text(label.key), text(label.text), label.number));
            format!("{:?} {:?}", Vec::from_iter(addresses), BTreeSet::from_iter(labels))
        };
        Self {
            identities: profile.samples.iter().map(identity).collect(),
            types: profile.sample_types.iter().map(|kind| text(kind.first)).collect(),
            time_ns: profile.time_ns,
            duration_ns: profile.duration_ns,
            plain_bytes: plain.len(),
            deepest: profile.samples.iter().map(|sample| sample.locations.len()).max().unwrap_or(0),
            samples: samples.collect(),
        }
    }

    /// Of the stacks that have a function, or of all for "". It is zero for a type that is not there.
    pub fn sum(&self, kind: &str, function: &str) -> i64 {
        let Some(index) = self.types.iter().position(|known| known == kind) else { return 0 };
        let has = |stack: &[String]| {
            function.is_empty() || Folded(vec![(stack.to_vec(), 1)]).through(&[function]) == 1
        };
        self.samples.iter().filter(|(stack, ..)| has(stack)).map(|(_, values, _)| values[index]).sum()
    }
}

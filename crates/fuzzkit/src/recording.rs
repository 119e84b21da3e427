//! Checks the reader of recordings, and all that can be done with one that has opened.

use std::io;

use tickscope_analysis::annotate::Syntax;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Filter, Profile};
use tickscope_analysis::tree::{CallTree, Grouping};
use tickscope_export::Format;
use tickscope_format::{Ending, MergeError, ReadError, Recording, Runs};

pub(crate) const HEADER_BYTES: usize = 12;
const DEFLATED: u32 = 1 << 31;

/// The seed has every kind of record, and none is deflated.
pub fn seed() -> Vec<u8> {
    include_bytes!("../../format/golden/version-1.tks").into()
}

/// Returns how many samples there were, if the input opened.
pub fn check(input: &[u8]) -> Option<u64> {
    let mut bytes = input.to_vec();
    reseal(&mut bytes);
    let recording = Recording::from_bytes(bytes).ok()?;
    use_fully(&recording);
    Some(recording.contents.sample_count)
}

/// Gives each chunk the checksum of what it now holds, so that damage gets as far as the parsers. One whose length is
/// too great gets all that is left.
pub(crate) fn reseal(bytes: &mut [u8]) {
    let mut rest = bytes.get_mut(HEADER_BYTES..).unwrap_or_default();
    while let Some((prefix, after)) = rest.split_first_chunk_mut::<8>() {
        let claimed = u32::from_le_bytes(*prefix.first_chunk().unwrap());
        let (records, after) = after.split_at_mut(((claimed & !DEFLATED) as usize).min(after.len()));
        prefix[..4].copy_from_slice(&(records.len() as u32 | claimed & DEFLATED).to_le_bytes());
        prefix[4..].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
        rest = after;
    }
}

/// Of a recording that has opened, only a limit may cause a refusal.
pub(crate) fn within_limits<T>(outcome: Result<T, ReadError>) -> Option<T> {
    match outcome {
        Ok(value) => Some(value),
        Err(ReadError::PastLimit(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

fn profile<'a>(recording: &'a Recording, filter: &Filter) -> Option<Profile<'a>> {
    within_limits(Profile::build(recording, filter, &mut |_| {}))
}

/// Analyses, exports, cuts and merges a recording.
pub fn use_fully(recording: &Recording) {
    let contents = &recording.contents;
    if let Some(whole) = profile(recording, &Filter::default()) {
        assert_eq!(whole.totals().samples, contents.sample_count);
        whole.quality.summary(contents);
        whole.quality.advice(contents);
        whole.leaks(0);
        // One metric for each input keeps runs short, and a fuzzer steers it by the rate.
        show(&whole, Metric::ALL[contents.start.rate_hz as usize % Metric::ALL.len()]);
    }

    if let Some(folded) = profile(recording, &Filter { fold_runtime: true, ..Filter::default() }) {
        assert_eq!(folded.totals().samples, contents.sample_count);
    }

    let middle = contents.duration_ns() / 2;
    let filter = Filter {
        from_ns: Some(middle),
        live_at_ns: Some(middle),
        hide_native: true,
        split_tiers: true,
        ..Filter::default()
    };
    if let Some(part) = profile(recording, &filter) {
        Format::Chrome.write(&part, Metric::default_for(contents), &mut io::sink()).unwrap();
    }

    let cut = contents.start.time_ns + middle;
    let halves = [0..cut, cut..u64::MAX]
        .map(|times| within_limits(tickscope_analysis::subset(recording, times, |_, _| Some(0))));
    let halves = Vec::from_iter(halves.into_iter().flatten());
    for half in &halves {
        assert_eq!(half.contents.ending, Ending::Whole);
    }
    for runs in [Runs::Join, Runs::KeepApart] {
        let merged = match Recording::merge(&halves, runs) {
            Ok(merged) => Some(merged),
            Err(MergeError::Read(error)) => within_limits(Err(error)),
            Err(MergeError::NothingInCommon) => None,
        };
        if let Some(merged) = merged {
            assert_eq!(merged.contents.ending, Ending::Whole);
            profile(&merged, &Filter::default());
        }
    }
}

fn show(profile: &Profile<'_>, metric: Metric) {
    for format in Format::ALL {
        format.write(profile, metric, &mut io::sink()).unwrap();
    }
    for grouping in [Grouping::Line, Grouping::Module, Grouping::Size, Grouping::Label(None)] {
        let tree = CallTree::new(profile, grouping, metric);
        assert_eq!(tree.total(), sum(profile, metric));
        tree.flat();
        tree.bottom_up(1);
    }
    for (candidate, _) in profile.candidates(metric).iter().take(8) {
        assert!(!profile.annotate(candidate.function, metric, Syntax::Att).is_empty());
    }
}

fn sum(profile: &Profile<'_>, metric: Metric) -> u64 {
    profile.rows.iter().map(|(_, totals)| metric.of(totals)).fold(0, u64::saturating_add)
}

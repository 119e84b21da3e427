//! `tickscope diff` ranks what grew and shrank between two recordings, and can fail when something grew too much.

mod arguments;
mod json;
mod table;

use std::cmp::Ordering;
use std::path::PathBuf;
use std::slice::from_ref;

use tickscope_analysis::diff::{Change, Diff, FunctionChange};
use tickscope_analysis::metric::Metric;
use tickscope_format::Recording;
use tickscope_text::{counted, say};

pub use self::arguments::Arguments;
use crate::failure::{Failure, to_standard_output};
use crate::input::Input;

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let input = &arguments.input;
    let files = [&arguments.before, &arguments.after];
    let recordings = [input.open(from_ref(files[0]))?, input.open(from_ref(files[1]))?];
    let metric = shared_metric(input, &recordings, files)?;
    // A filter can rightly leave nothing of one side, as when a function is new.
    let profiles = [input.maybe_empty_profile(&recordings[0])?, input.maybe_empty_profile(&recordings[1])?];
    if profiles.iter().all(|profile| profile.rows.is_empty()) {
        // This fails with hints if it is the filters that left nothing.
        input.profile(&recordings[1])?;
    }
    for (profile, file) in profiles.iter().zip(files) {
        // A run that recorded nothing must not pass for an improvement.
        if metric.samples_of_kind(&profile.quality.totals) == 0 {
            let why = profile.quality.why_empty(profile.contents);
            return Err(Failure::new(format!("{} has no samples to compare: {why}", file.display())));
        }
    }
    for (profile, file) in profiles.iter().zip(files) {
        for advice in profile.quality.advice(profile.contents) {
            say(format!("{}: {advice}", file.display()));
        }
    }
    let mut diff = Diff::between(&profiles[0], &profiles[1], metric, arguments.relative);
    let rank = |function: &FunctionChange| {
        let change = arguments.ranked(function);
        (change.is_significant(), change.growth().abs())
    };
    diff.functions.sort_by(|first, second| rank(second).partial_cmp(&rank(first)).unwrap_or(Ordering::Equal));
    let verdict = check_threshold(arguments, &diff);
    to_standard_output(|out| {
        if arguments.json {
            json::write(arguments, metric, &diff, verdict.is_err(), out)
        } else {
            table::write(arguments, metric, &profiles, &diff, out)
        }
    })?;
    verdict
}

fn check_threshold(arguments: &Arguments, Diff { whole, functions }: &Diff) -> Result<(), Failure> {
    let Some(percent) = arguments.threshold else { return Ok(()) };
    let is_over =
        |change: &Change| change.is_significant() && change.growth() > percent / 100.0 * whole.before;
    let over = Vec::from_iter(functions.iter().filter(|function| is_over(arguments.ranked(function))));
    let culprit = match &over[..] {
        [] if is_over(whole) => "the whole".into(),
        [] => return Ok(()),
        [only] => only.name.clone(),
        [first, rest @ ..] => format!("{} and {}", first.name, counted(rest.len() as u64, "other function")),
    };
    Err(Failure::new(format!("{culprit} grew by more than the threshold of {percent}%")))
}

/// The later recording's metric if both have it, or else the earlier one's.
fn shared_metric(
    input: &Input,
    recordings: &[Recording; 2],
    files: [&PathBuf; 2],
) -> Result<Metric, Failure> {
    let of = |side: usize| {
        input.metric(&recordings[side], None).map_err(|failure| failure.about(&files[side].display()))
    };
    let candidates = [of(1)?, of(0)?];
    let is_shared = |metric: &Metric| recordings.iter().all(|recording| metric.is_in(&recording.contents));
    let is_alike = |metric: &Metric| {
        metric.is_of_heap() || recordings[0].contents.start.event == recordings[1].contents.start.event
    };
    let shared = candidates.into_iter().find(|metric| is_shared(metric) && is_alike(metric));
    shared.ok_or_else(|| {
        Failure::new("the two recordings measured different things; record both in the same way")
    })
}

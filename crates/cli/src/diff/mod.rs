//! `tickscope diff` ranks what grew and shrank between recordings, and can fail when something grew too much.

mod arguments;
mod json;
mod table;

use std::cmp::Ordering;
use std::fmt::Display;
use std::path::PathBuf;
use std::slice::from_ref;

use tickscope_analysis::diff::{Change, Diff, FunctionChange};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_format::Recording;
use tickscope_text::{counted, say};
use tickscope_wire::Counter;

pub use self::arguments::Arguments;
use crate::failure::{Failure, to_standard_output};
use crate::input::Input;

/// The exit status for a change over the threshold. Errors have 1 and 2.
const OVER_THRESHOLD: u8 = 3;

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let input = &arguments.input;
    let files = arguments.sides().concat();
    let recordings = files.iter().map(|file| input.open(from_ref(file))).collect::<Result<Vec<_>, _>>()?;
    let metric = shared_metric(input, &recordings, &files)?;
    // A filter can rightly leave nothing of one side, as when a function is new.
    let profiles = recordings.iter().map(|recording| input.maybe_empty_profile(recording));
    let profiles = profiles.collect::<Result<Vec<_>, _>>()?;
    if profiles.iter().all(|profile| profile.rows.is_empty()) {
        // This fails with hints if it is the filters that left nothing.
        input.profile(&recordings[recordings.len() - 1])?;
    }
    let is_of_servers = profiles.iter().all(was_interrupted);
    for (profile, file) in profiles.iter().zip(&files) {
        check_samples(profile, metric, &file.display())?;
        if !arguments.allow_failed {
            check_ending(profile, is_of_servers, &file.display())?;
        }
    }
    for (profile, file) in profiles.iter().zip(&files) {
        for advice in profile.quality.advice(profile.contents) {
            say(format!("{}: {advice}", file.display()));
        }
    }
    let (before, after) = profiles.split_at(arguments.sides()[0].len());
    let mut diff = Diff::between(before, after, metric, arguments.relative);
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
            table::write(arguments, metric, [before, after], &diff, out)
        }
    })?;
    verdict
}

fn check_samples(
    Profile { quality, contents, .. }: &Profile<'_>,
    metric: Metric,
    file: &dyn Display,
) -> Result<(), Failure> {
    if metric.samples_of_kind(&quality.totals) > 0 {
        return Ok(());
    }
    Err(Failure::new(format!("{file} has no samples to compare: {}", quality.why_empty(contents))))
}

fn was_interrupted(profile: &Profile<'_>) -> bool {
    profile.contents.counter(Counter::RunsInterrupted) > 0
}

/// A run that did less than its work must not pass for an improvement. A signal is a timeout, unless it ended every run.
fn check_ending(profile: &Profile<'_>, is_of_servers: bool, file: &dyn Display) -> Result<(), Failure> {
    let why = match profile.quality.why_cut_short(profile.contents) {
        Some(why) => why,
        None if was_interrupted(profile) && !is_of_servers => "a signal ended it, and not every other run",
        None => return Ok(()),
    };
    Err(Failure::new(format!(
        "{file} may hold only part of the work, because {why}; record it again, or give --allow-failed"
    )))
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
    Err(Failure::new(format!("{culprit} grew by more than the threshold of {percent}%"))
        .with_status(OVER_THRESHOLD))
}

/// The metric of the latest recording whose metric they all have.
fn shared_metric(input: &Input, recordings: &[Recording], files: &[PathBuf]) -> Result<Metric, Failure> {
    let mut candidates = Vec::new();
    for (recording, file) in recordings.iter().zip(files).rev() {
        candidates.push(input.metric(recording, None).map_err(|failure| failure.about(&file.display()))?);
    }
    let event = &recordings[0].contents.start.event;
    let is_shared = |metric: &Metric| {
        recordings.iter().all(|Recording { contents, .. }| {
            metric.is_in(contents) && (metric.is_of_heap() || contents.start.event == *event)
        })
    };
    let shared = candidates.into_iter().find(is_shared);
    let has_tasks = |recording: &Recording| recording.contents.start.tasks;
    if matches!(shared, Some(Metric::Wall | Metric::OffCpu))
        && recordings.iter().any(has_tasks)
        && !recordings.iter().all(has_tasks)
    {
        return Err(Failure::new(
            "only some of the recordings have the time of suspended tasks; record all with --tasks, or none",
        ));
    }
    shared
        .ok_or_else(|| Failure::new("the recordings measured different things; record them in the same way"))
}

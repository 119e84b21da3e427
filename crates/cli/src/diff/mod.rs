//! `tickscope diff`.

mod table;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::slice::from_ref;

use clap::ColorChoice;
use serde_json::{Value, json};
use tickscope_analysis::diff::{Change, Changed, Diff};
use tickscope_analysis::model::Metric;
use tickscope_export::List;
use tickscope_format::Recording;
use tickscope_text::{counted, json, open_json};

use crate::failure::{Failure, finish_output};
use crate::input::Input;
use crate::report::Sort;
use crate::terminal::{Screen, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier recording
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// Compare shares of the whole, for runs that did different amounts of work
    #[arg(long)]
    relative: bool,
    /// Compare time in each function itself, or with its callees
    #[arg(long, value_enum, default_value_t = Sort::Own)]
    sort: Sort,
    /// Exit with 1 if the whole or a function grew, beyond noise, by more than this share of the earlier whole
    #[arg(long, value_name = "PERCENT", value_parser = threshold)]
    threshold: Option<f64>,
    /// Also show the differences that are within noise
    #[arg(long)]
    all: bool,
    /// The most rows to show, or 0 for all [default: 30 as text, all as JSON]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Write JSON, with every function
    #[arg(long)]
    json: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
    #[command(flatten)]
    input: Input,
}

fn threshold(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..1e9).contains(number)).ok_or("give a percentage of 0 or more, such as 5")
}

impl Arguments {
    fn ranked<'a>(&self, function: &'a Changed) -> &'a Change {
        if self.sort == Sort::Own { &function.own } else { &function.total }
    }

    fn is_over_threshold(&self, change: &Change, whole: &Change) -> bool {
        self.threshold
            .is_some_and(|percent| change.is_real() && change.growth() > percent / 100.0 * whole.before)
    }
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (input, files) = (&arguments.input, [&arguments.before, &arguments.after]);
    let recordings = [input.open(from_ref(files[0]))?, input.open(from_ref(files[1]))?];
    let metric = shared_metric(input, &recordings, files)?;
    // A filter can rightly leave nothing of one side, as when a function is new.
    let profiles = [input.maybe_empty_profile(&recordings[0])?, input.maybe_empty_profile(&recordings[1])?];
    if profiles.iter().all(|profile| profile.rows.is_empty()) {
        input.profile(&recordings[1])?;
    }
    for (profile, file) in profiles.iter().zip(files) {
        // A run that recorded nothing must not pass for an improvement.
        if metric.samples_of_kind(&profile.quality.totals) == 0 {
            return Err(Failure::new(format!(
                "{} has no samples to compare: {}",
                file.display(),
                profile.quality.why_empty(profile.contents)
            )));
        }
    }
    for (profile, file) in profiles.iter().zip(files) {
        profile
            .quality
            .advice(profile.contents)
            .iter()
            .for_each(|advice| say(&format!("{}: {advice}", file.display())));
    }
    let Diff { whole, mut functions } = Diff::between(&profiles[0], &profiles[1], metric, arguments.relative);
    let rank = |function: &Changed| {
        (arguments.ranked(function).is_real(), arguments.ranked(function).growth().abs())
    };
    functions
        .sort_by(|first, second| rank(second).partial_cmp(&rank(first)).unwrap_or(std::cmp::Ordering::Equal));
    let over = Vec::from_iter(
        functions.iter().filter(|function| arguments.is_over_threshold(arguments.ranked(function), &whole)),
    );
    let has_failed = !over.is_empty() || arguments.is_over_threshold(&whole, &whole);

    let mut out = BufWriter::new(io::stdout().lock());
    let written = match arguments.json {
        true => write_json(arguments, metric, &whole, &functions, has_failed, &mut out),
        false => table::write(
            arguments,
            Screen::of(io::stdout(), arguments.color, None),
            metric,
            &profiles,
            &whole,
            &functions,
            &mut out,
        ),
    };
    finish_output("standard output", written.and_then(|()| out.flush()))?;
    let culprit = match &over[..] {
        _ if !has_failed => return Ok(()),
        [] => "the whole".into(),
        [only] => only.name.clone(),
        [first, rest @ ..] => format!("{} and {}", first.name, counted(rest.len() as u64, "other function")),
    };
    Err(Failure::new(format!(
        "{culprit} grew by more than the threshold of {}%",
        arguments.threshold.unwrap_or(0.0)
    )))
}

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

fn write_json(
    arguments: &Arguments,
    metric: Metric,
    whole: &Change,
    functions: &[Changed],
    has_failed: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let describe = |change: &Change| -> Value {
        let [before, after, growth, noise] =
            [change.before, change.after, change.growth(), change.noise].map(|amount| amount.round() as i64);
        json!({"before": before, "after": after, "change": growth, "noise": noise, "significant": change.is_real()})
    };
    let heading = json!({"metric": metric.name(), "unit": metric.unit(), "relative": arguments.relative, "whole": describe(whole), "over_threshold": has_failed});
    write!(out, "{}", open_json(heading))?;
    let shown = functions.iter().take(arguments.limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX));
    List::begin(out, "rows")?.end_with(shown.map(|function| json(json!({"name": function.name, "self": describe(&function.own), "total": describe(&function.total)}))))?;
    writeln!(out, "}}")
}

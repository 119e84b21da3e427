//! The values of `--metric`: the name of a metric that any recording can have, or of an event that this one has.

use std::ffi::OsStr;

use clap::builder::{NonEmptyStringValueParser, PossibleValue, TypedValueParser};
use tickscope_analysis::metric::Metric;
use tickscope_format::{Contents, Recording};
use tickscope_text::inert;

use crate::failure::Failure;

/// Takes any name, and offers those of the metrics in the help and in completions.
#[derive(Clone)]
pub struct MetricName;

impl TypedValueParser for MetricName {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        option: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        NonEmptyStringValueParser::new().parse_ref(command, option, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Metric::ALL.into_iter().map(|metric| metric.name().into())))
    }
}

/// How well a name fits an event: 2 for its whole name, 1 for a part that will do, and otherwise 0.
fn fit(name: &str, event: &str) -> u8 {
    match Metric::named(name) {
        Some(Metric::Cpu) => u8::from(event.is_empty()),
        Some(Metric::Events) => u8::from(!event.is_empty()),
        _ if name == event => 2,
        _ => u8::from(event.split([':', '/']).any(|part| part == name && part.len() > 1)),
    }
}

/// If the name is that of another of the recording's events, makes it a recording of that one.
pub fn choose_event(name: &str, recording: &mut Recording) {
    let start = &recording.contents.start;
    let fits = start.other_events.iter().map(|(event, _)| fit(name, event)).enumerate();
    if let Some((index, best)) = fits.rev().max_by_key(|&(_, fit)| fit)
        && best > fit(name, &start.event)
    {
        recording.choose_event(index);
    }
}

/// Call it after [`choose_event`].
pub fn find(name: &str, contents: &Contents) -> Result<Metric, Failure> {
    let of_event = (fit(name, &contents.start.event) > 0).then(|| Metric::clock(contents));
    Metric::named(name).or(of_event).ok_or_else(|| {
        let present = Metric::ALL.into_iter().filter(|metric| metric.is_in(contents));
        let names = present.map(|metric| metric.name_in(contents)).chain(other_event_names(contents));
        Failure::usage(format!(
            "the recording has no metric '{name}'; choose one of {}",
            Vec::from_iter(names).join(", ")
        ))
    })
}

/// The names by which `--metric` chooses the events that the recording also has.
pub fn other_event_names(contents: &Contents) -> Vec<String> {
    let name =
        |event: &str| if event.is_empty() { Metric::Cpu.name().into() } else { inert(event).into_owned() };
    contents.start.other_events.iter().map(|(event, _)| name(event)).collect()
}

/// The same as a list in a sentence, if there are any.
pub fn other_events(contents: &Contents) -> Option<String> {
    Some(other_event_names(contents).join(", ")).filter(|names| !names.is_empty())
}

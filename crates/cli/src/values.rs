//! These are the values of options that several commands take, and their parsers.

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tickscope_analysis::model::NameTest;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Sort {
    #[value(name = "self")]
    Own,
    Total,
}

/// The most rows to show under `--limit`, for which 0 means all.
pub fn most_rows(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

/// Parses the name of one of `choices`.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&choice| name(choice)))
        .try_map(move |given| choices.iter().copied().find(|&choice| name(choice) == given).ok_or("unknown"))
}

/// Parses seconds, and returns nanoseconds.
pub fn seconds(text: &str) -> Result<u64, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| (0.0..1e9).contains(seconds));
    seconds.map(|seconds| (seconds * 1e9).round() as u64).ok_or("give a number of seconds, such as 2 or 0.5")
}

pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("give a key and a value, as in tenant=acme")
}

pub fn name_test(text: &str) -> NameTest {
    // As a pattern, a mark such as `[kernel]` would match any name that has one of its letters.
    let is_mark = text.starts_with('[') && text.find(']') == Some(text.len() - 1);
    let expression = regex_lite::Regex::new(text).ok().filter(|_| !is_mark);
    let pattern = move |name: &str| expression.as_ref().is_some_and(|expression| expression.is_match(name));
    NameTest { text: text.into(), pattern: Box::new(pattern) }
}

//! `tickscope annotate` shows a function's instructions or lines of source, with the samples at each.

mod gutter;
mod hot_parts;
mod json;
mod listing;
mod source_lines;
mod sources;

use std::io;
use std::path::{Path, PathBuf};

use clap::{ColorChoice, ValueEnum};
use tickscope_analysis::annotate::{Candidate, Lookup, Syntax};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::Profile;
use tickscope_text::{counted, inert, percent};

use self::listing::Listing;
use self::sources::Sources;
use crate::failure::{Failure, to_standard_output, too_large};
use crate::input::Input;
use crate::output::{DEFAULT_FILE, is_recording};
use crate::terminal::{Screen, fit};
use crate::values::name_test;

const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
#[command(override_usage = "tickscope annotate [OPTIONS] [FILE] [FUNCTION]")]
pub struct Arguments {
    /// The recording
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// A function's name, its last parts, or a pattern [default: the hottest]
    function: Option<String>,
    /// Choose the function whose source file or module has this in its path
    #[arg(long = "in", value_name = "PATH")]
    place: Option<String>,
    /// How to write instructions
    #[arg(long, value_enum, default_value_t = SyntaxName::Intel)]
    syntax: SyntaxName,
    /// Show every instruction, in order of address
    #[arg(long)]
    all: bool,
    /// Show each instruction's bytes
    #[arg(long)]
    bytes: bool,
    /// Also look here for source files; may be repeated
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Write JSON, with every instruction
    #[arg(long)]
    json: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, ValueEnum)]
enum SyntaxName {
    Intel,
    Att,
}

pub fn run(mut arguments: Arguments) -> Result<(), Failure> {
    // A word is the function unless it names a recording, in whichever order they come.
    let names_recording =
        |path: &Path| is_recording(path) || path.extension().is_some_and(|ending| ending == "tks");
    let other = arguments.function.as_deref().map(PathBuf::from);
    if !names_recording(&arguments.file) && other.as_deref().is_none_or(names_recording) {
        let word = std::mem::replace(&mut arguments.file, other.unwrap_or(DEFAULT_FILE.into()));
        arguments.function = Some(word.to_string_lossy().into_owned());
    }
    let recording = arguments.input.open(std::slice::from_ref(&arguments.file))?;
    let metric = arguments.input.metric(&recording, None)?;
    let profile = match &arguments.function {
        Some(name) => arguments.input.profile_showing(&recording, name)?,
        None => arguments.input.profile(&recording)?,
    };
    profile.allow_for_whole_stacks(Some(metric)).map_err(too_large)?;
    let function = choose(&profile, &arguments, metric)?;
    let syntax = match arguments.syntax {
        SyntaxName::Intel => Syntax::Intel,
        SyntaxName::Att => Syntax::Att,
    };
    let versions = profile.annotate(function, metric, syntax);
    to_standard_output(|out| {
        if arguments.json {
            return json::write(&profile, function, metric, &versions, out);
        }
        let mut listing = Listing {
            profile: &profile,
            metric,
            screen: Screen::of(io::stdout(), arguments.color, None),
            sources: Sources::new(profile.contents, arguments.source_dir),
            shows_all: arguments.all,
            shows_bytes: arguments.bytes,
            out,
        };
        listing.write(function, &versions)
    })
}

/// Finds the function that the arguments mean, or fails with a list to choose from.
fn choose(profile: &Profile<'_>, arguments: &Arguments, metric: Metric) -> Result<u32, Failure> {
    let place = arguments.place.as_deref().unwrap_or_default();
    let whole = metric.of(&profile.totals());
    if whole == 0 {
        let why = profile.quality.why_empty(profile.contents);
        return Err(Failure::new(format!("there is nothing to annotate: {why}")));
    }
    let Some(name) = &arguments.function else {
        let hottest =
            profile.candidates(metric).into_iter().find(|(candidate, _)| candidate.place.contains(place));
        return hottest
            .map(|(candidate, _)| candidate.function)
            .ok_or_else(|| Failure::new(format!("no sampled function is in '{place}'; check --in")));
    };
    let (message, candidates) = match profile.look_up(&name_test(name), place, metric) {
        Lookup::One(function) => return Ok(function),
        Lookup::Several(found) => {
            let several = counted(found.len() as u64, "function");
            (format!("'{name}' matches {several}; give a whole name, or choose a file with --in:"), found)
        }
        Lookup::None(others) if place.is_empty() => {
            (format!("no sampled function matches '{name}'; these were sampled:"), others)
        }
        Lookup::None(others) => (
            format!(
                "no sampled function matches '{name}' with '{place}' in its path; check --in against these:"
            ),
            others,
        ),
    };
    let mut list = Vec::new();
    for &Candidate { name, place, amount, .. } in candidates.iter().take(MAX_LISTED) {
        list.push(format!("{:>7}  {}  {place}", percent(amount, whole), fit(&inert(name), 200)));
    }
    if candidates.len() > MAX_LISTED {
        list.push(format!("         … and {}", counted((candidates.len() - MAX_LISTED) as u64, "other")));
    }
    Err(Failure::new(message).with_list(list))
}

//! `tickscope annotate`.

mod json;
mod listing;
mod sources;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{ColorChoice, ValueEnum};
use tickscope_analysis::annotate::{Candidate, Lookup, Syntax};
use tickscope_analysis::model::{Metric, Profile};
use tickscope_text::{counted, inert, percent};

use self::listing::Listing;
use self::sources::Sources;
use crate::failure::{Failure, finish_output};
use crate::input::{Input, name_test};
use crate::output::is_recording;
use crate::terminal::{Screen, fit};

const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
#[command(override_usage = "tickscope annotate [OPTIONS] [FILE] [FUNCTION]")]
pub struct Arguments {
    /// The recording
    #[arg(default_value = crate::DEFAULT_FILE)]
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
        let word = std::mem::replace(&mut arguments.file, other.unwrap_or(crate::DEFAULT_FILE.into()));
        arguments.function = Some(word.to_string_lossy().into_owned());
    }
    let recording = arguments.input.open(std::slice::from_ref(&arguments.file))?;
    let (metric, profile) = (arguments.input.metric(&recording, None)?, arguments.input.profile(&recording)?);
    profile.allow_for_whole_stacks(Some(metric)).map_err(crate::failure::too_large)?;
    let function = choose(&profile, &arguments, metric)?;
    let syntax = match arguments.syntax {
        SyntaxName::Intel => Syntax::Intel,
        SyntaxName::Att => Syntax::Att,
    };
    let versions = profile.annotate(function, metric, syntax);
    let mut out = BufWriter::new(io::stdout().lock());
    let written = if arguments.json {
        json::write(&profile, function, metric, &versions, &mut out)
    } else {
        let (screen, sources) =
            (Screen::of(io::stdout(), arguments.color, None), Sources::new(arguments.source_dir));
        let (shows_all, shows_bytes) = (arguments.all, arguments.bytes);
        Listing { profile: &profile, metric, screen, sources, shows_all, shows_bytes, out: &mut out }
            .write(function, &versions)
    };
    finish_output("standard output", written.and_then(|()| out.flush()))
}

fn choose(profile: &Profile<'_>, arguments: &Arguments, metric: Metric) -> Result<u32, Failure> {
    let (place, whole) = (arguments.place.as_deref().unwrap_or_default(), metric.of(&profile.totals()));
    if whole == 0 {
        return Err(Failure::new(format!(
            "there is nothing to annotate: {}",
            profile.quality.why_empty(profile.contents)
        )));
    }
    let Some(name) = &arguments.function else {
        let hottest =
            profile.candidates(metric).into_iter().find(|(candidate, _)| candidate.place.contains(place));
        return hottest
            .map(|(candidate, _)| candidate.function)
            .ok_or_else(|| Failure::new(format!("no sampled function is in '{place}'; check --in")));
    };
    let listed = |heading: String, candidates: &[Candidate<'_>]| {
        let line = |candidate: &Candidate<'_>| {
            format!(
                "{:>7}  {}  {}",
                percent(candidate.amount, whole),
                fit(&inert(candidate.name), 200),
                candidate.place
            )
        };
        let more = candidates
            .get(MAX_LISTED..)
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("         … and {}", counted(rest.len() as u64, "other")));
        Failure::new(heading).with_list(candidates.iter().take(MAX_LISTED).map(line).chain(more).collect())
    };
    match profile.look_up(name, &name_test(name), place, metric) {
        Lookup::One(function) => Ok(function),
        Lookup::Several(found) => Err(listed(
            format!(
                "'{name}' matches {}; give a whole name, or choose a file with --in:",
                counted(found.len() as u64, "function")
            ),
            &found,
        )),
        Lookup::None(others) => {
            let message = match place {
                "" => format!("no sampled function matches '{name}'; these were sampled:"),
                _ => format!(
                    "no sampled function matches '{name}' with '{place}' in its path; check --in against these:"
                ),
            };
            Err(listed(message, &others))
        }
    }
}

//! What the commands that read a recording have in common: the file, the metric and the filters.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Instant;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tickscope_profile::model::{Filter, Metric, NameTest, Profile, Stage};
use tickscope_profile::recording::{ReadError, Recording};
use tickscope_profile::text::{counted, duration};

use crate::failure::{Failure, reason};
use crate::terminal::{self, Progress};

#[derive(clap::Args)]
pub struct Input {
    /// The recording
    #[arg(default_value = crate::DEFAULT_FILE)]
    pub file: PathBuf,
    /// What to measure: CPU time in nanoseconds, or the number of samples
    #[arg(long, default_value = "cpu", value_parser = one_of(&Metric::ALL, Metric::name))]
    pub metric: Metric,
    /// Print each stage's time and counts to standard error
    #[arg(short, long)]
    verbose: bool,
    /// Only threads with this id, or with this in their name; may be repeated
    #[arg(long, value_name = "ID|NAME", help_heading = "Filters")]
    thread: Vec<String>,
    /// Only processes with this id, or with this in their name; may be repeated
    #[arg(long, value_name = "ID|NAME", help_heading = "Filters")]
    process: Vec<String>,
    /// Only samples from this many seconds into the recording
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Filters")]
    from: Option<u64>,
    /// Only samples before this many seconds into the recording
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Filters")]
    to: Option<u64>,
    /// Only stacks with a function whose name contains this text or regular expression
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    focus: Option<String>,
    /// Only stacks without such a function
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    ignore: Option<String>,
}

/// Parses the name of one of `choices`.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|&choice| name(choice)))
        .try_map(move |given| choices.iter().copied().find(|&choice| name(choice) == given).ok_or("unknown"))
}

/// Returns nanoseconds.
pub fn seconds(text: &str) -> Result<u64, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| (0.0..1e9).contains(seconds));
    seconds.map(|seconds| (seconds * 1e9).round() as u64).ok_or("give a number of seconds, such as 2 or 0.5")
}

/// Names are full of brackets and stars, so a pattern also matches as plain text.
pub fn name_test(pattern: &str) -> NameTest {
    let (text, expression) = (pattern.to_owned(), regex_lite::Regex::new(pattern).ok());
    Box::new(move |name| {
        name.contains(&text) || expression.as_ref().is_some_and(|expression| expression.is_match(name))
    })
}

impl Input {
    pub fn trace(&self, stage: &Stage) {
        if self.verbose {
            terminal::say(&stage.to_string());
        }
    }

    fn unreadable(&self, error: ReadError) -> Failure {
        let why = match error {
            ReadError::Io(error) if error.kind() == io::ErrorKind::NotFound => {
                "there is no such file; make one with `tickscope record -- PROGRAM`".into()
            }
            ReadError::Io(error) => format!("{}; name a recording that you can read", reason(&error)),
            error => error.to_string(),
        };
        Failure::new(format!("cannot read {}: {why}", self.file.display()))
    }

    pub fn open(&self) -> Result<Recording, Failure> {
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            return Err(Failure::usage("--from must be less than --to"));
        }
        let (mut began, mut progress) = (Instant::now(), Progress::new("Reading"));
        let recording = Recording::open(&self.file, &mut |done| progress.set(done))
            .map_err(|error| self.unreadable(error))?;
        drop(progress);
        let counts = [(recording.byte_count(), "byte"), (recording.contents.sample_count, "sample")];
        self.trace(&Stage::since(&mut began, "read", &counts));
        Ok(recording)
    }

    pub fn profile<'a>(&self, recording: &'a Recording) -> Result<Profile<'a>, Failure> {
        let filter = Filter {
            threads: self.thread.clone(),
            processes: self.process.clone(),
            from_ns: self.from,
            to_ns: self.to,
            focus: self.focus.as_deref().map(name_test),
            ignore: self.ignore.as_deref().map(name_test),
        };
        let mut progress = Progress::new("Resolving");
        let profile = Profile::build(recording, &filter, &mut |done| progress.set(done))
            .map_err(|error| self.unreadable(error))?;
        drop(progress);
        profile.stages.iter().for_each(|stage| self.trace(stage));
        if profile.rows.is_empty() && recording.contents.sample_count > 0 {
            return Err(self.nothing_passes(recording));
        }
        Ok(profile)
    }

    fn nothing_passes(&self, recording: &Recording) -> Failure {
        let contents = &recording.contents;
        let some_of = |names: BTreeSet<&str>| {
            let more = if names.len() > 8 { ", …" } else { "" };
            names.into_iter().take(8).collect::<Vec<_>>().join(", ") + more
        };
        let mut hints = Vec::new();
        if !self.thread.is_empty() {
            hints.push(format!(
                "its threads are {}",
                some_of(contents.threads.iter().map(|thread| &*thread.name).collect())
            ));
        }
        if !self.process.is_empty() {
            let names =
                contents.threads.iter().map(|thread| &*contents.processes[thread.process as usize].name);
            hints.push(format!("its processes are {}", some_of(names.collect())));
        }
        if self.from.or(self.to).is_some() {
            hints.push(format!("it lasts {}", duration(contents.duration_ns())));
        }
        hints.push("loosen the filters".into());
        Failure::new(format!(
            "none of the recording's {} passes the filters; {}",
            counted(contents.sample_count, "sample"),
            hints.join("; ")
        ))
    }
}

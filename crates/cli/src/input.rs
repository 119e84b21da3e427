//! [`Input`] is what the commands that read a recording have in common: it opens the files, chooses the metric and
//! applies the filters.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tickscope_analysis::metric::{Metric, Sampled};
use tickscope_analysis::model::{Filter, Profile};
use tickscope_analysis::stage::Stage;
use tickscope_format::{Contents, Ending, ReadError, Recording, Runs};
use tickscope_text::{counted, duration, reason, say};
use tickscope_wire::WaitState;

use crate::failure::Failure;
use crate::metrics::{self, MetricName};
use crate::terminal::Progress;
use crate::values::name_test;
use crate::values::{key_and_value, seconds};

/// The most names that a hint lists when the filters leave nothing.
const MAX_HINTED: usize = 8;

pub const NO_STATES: &str =
    "the recording does not say what threads waited in; make one with `tickscope record --clock wall`";

#[derive(clap::Args)]
pub struct Input {
    /// What to measure [default: the clock or the event that was recorded, or else alloc-bytes]
    #[arg(long, value_parser = MetricName)]
    metric: Option<String>,
    /// Show what was live this many seconds into the recording, and not at its end
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    at: Option<u64>,
    /// Show each tier of a guest function apart
    #[arg(long)]
    split_tiers: bool,
    /// Leave out native frames; their time goes to the guest function that called them
    #[arg(long)]
    hide_native: bool,
    /// Unfold the runtime's own frames, such as an interpreter's loop, which otherwise count as their callers
    #[arg(long, conflicts_with = "hide_native")]
    pub show_runtime: bool,
    /// Print each stage's time and counts to standard error
    #[arg(short, long)]
    verbose: bool,
    /// Only threads with this id, or with this in their name; may be repeated
    #[arg(long, value_name = "ID|NAME", help_heading = "Filters")]
    thread: Vec<String>,
    /// Only processes with this id, or with this in their name; may be repeated
    #[arg(long, value_name = "ID|NAME", help_heading = "Filters")]
    process: Vec<String>,
    /// Only samples in the isolate of this name; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    isolate: Vec<String>,
    /// Only samples in this state of the runtime; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    state: Vec<String>,
    /// Only the time spent in this state, as `report --by wait` names them; may be repeated
    #[arg(long, value_name = "STATE", value_parser = wait_state(), help_heading = "Filters")]
    wait: Vec<WaitState>,
    /// Only allocations of the class of this name; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    class: Vec<String>,
    /// Only samples with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, help_heading = "Filters")]
    label: Vec<(String, String)>,
    /// Only samples from this many seconds into the recording
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Filters")]
    from: Option<u64>,
    /// Only samples before this many seconds into the recording
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Filters")]
    to: Option<u64>,
    /// Only stacks with a function whose name contains this text, or else this regular expression
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    focus: Option<String>,
    /// Only stacks without such a function
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    ignore: Option<String>,
    /// Whether threads that only waited for work are left out. The command decides.
    #[arg(skip)]
    pub hides_idle: Cell<bool>,
}

fn wait_state() -> impl TypedValueParser<Value = WaitState> {
    let states = || {
        WaitState::ALL.iter().copied().filter(|state| ![WaitState::Futex, WaitState::Holding].contains(state))
    };
    PossibleValuesParser::new(states().map(WaitState::name))
        .map(move |name| states().find(|state| state.name() == name).unwrap_or_default())
}

fn unreadable(file: &dyn std::fmt::Display, error: ReadError) -> Failure {
    let why = match error {
        ReadError::Io(error)
            if error.kind() == io::ErrorKind::NotFound && file.to_string().ends_with(".earlier") =>
        {
            "there is none until the recording has filled its first piece; leave it out".into()
        }
        ReadError::Io(error) if error.kind() == io::ErrorKind::NotFound => {
            "there is no such file; make one with `tickscope record -- PROGRAM`".into()
        }
        ReadError::Io(error) => format!("{}; name a recording that you can read", reason(&error)),
        error => error.to_string(),
    };
    Failure::new(format!("cannot read {file}: {why}"))
}

/// Why a recording lacks a metric, and what to do about it.
fn why_missing(metric: Metric, contents: &Contents) -> String {
    match metric.needs() {
        Sampled::Locks => "has no locks; make one with `tickscope record --locks`".into(),
        Sampled::WallTime | Sampled::ThreadStates => {
            format!("has no {} time; make one with `tickscope record --clock wall`", metric.name())
        }
        Sampled::Event => "counts no such event; make one with `tickscope record --event NAME`".into(),
        Sampled::CpuTime if !contents.start.event.is_empty() => {
            "counts events and not time; leave out --metric".into()
        }
        Sampled::CpuTime | Sampled::AnyClock => "has only allocations; make one without --no-cpu".into(),
        Sampled::Heap => "has no allocations; make one with `tickscope record --heap`".into(),
    }
}

impl Input {
    /// `implied` is the metric that the command's other options call for.
    pub fn metric(&self, recording: &Recording, implied: Option<Metric>) -> Result<Metric, Failure> {
        let contents = &recording.contents;
        let of_class = (!self.class.is_empty()).then_some(Metric::AllocBytes);
        let implied = if self.at.is_some() { Some(Metric::LiveBytes) } else { implied.or(of_class) };
        let given = self.metric.as_deref().map(|name| metrics::find(name, contents)).transpose()?;
        let metric = given.or(implied).unwrap_or(Metric::default_for(contents));
        if self.at.is_some()
            && !matches!(metric, Metric::LiveBytes | Metric::LiveObjects | Metric::MappedBytes)
        {
            return Err(Failure::usage(
                "--at shows what was live; choose --metric live-bytes, live-objects or mapped-bytes",
            ));
        }
        if implied.is_some_and(Metric::is_of_heap) && !metric.is_of_heap() {
            return Err(Failure::usage(format!(
                "these options are for allocations, and {} is not; leave out --metric",
                metric.name()
            )));
        }
        if self.at.is_some_and(|at| at > contents.duration_ns()) {
            let length = duration(contents.duration_ns());
            return Err(Failure::new(format!("the recording lasts only {length}; give an earlier --at")));
        }
        if !self.wait.is_empty() && !contents.start.thread_states {
            return Err(Failure::new(NO_STATES));
        }
        if !metric.is_in(contents) {
            return Err(Failure::new(format!("the recording {}", why_missing(metric, contents))));
        }
        Ok(metric)
    }

    pub fn trace(&self, stage: &Stage) {
        if self.verbose {
            say(stage);
        }
    }

    /// Opens the files, and merges them if there are several.
    pub fn open(&self, files: &[PathBuf]) -> Result<Recording, Failure> {
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            return Err(Failure::usage("--from must be less than --to"));
        }
        let mut parts = files.iter().map(|file| self.open_one(file)).collect::<Result<Vec<_>, _>>()?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let mut pairs = (0..parts.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
        if let Some(pair) = pairs.find(|&[first, second]| parts[first].overlaps(&parts[second])) {
            let [first, second] = pair.map(|index| files[index].display());
            say(format!(
                "{first} and {second} cover some of the same time of one run, which therefore counts twice"
            ));
        }
        self.merge(&parts, files, Runs::Join)
    }

    fn open_one(&self, file: &Path) -> Result<Recording, Failure> {
        let mut began = Instant::now();
        let mut progress = Progress::new("Reading");
        let mut recording = Recording::open(file, &mut |done| progress.set(done))
            .map_err(|error| unreadable(&file.display(), error))?;
        drop(progress);
        if let Some(name) = &self.metric {
            metrics::choose_event(name, &mut recording);
        }
        let counts = [(recording.file_bytes(), "byte"), (recording.contents.sample_count, "sample")];
        self.trace(&Stage::since(&mut began, "read", &counts));
        Ok(recording)
    }

    pub fn merge(&self, parts: &[Recording], files: &[PathBuf], runs: Runs) -> Result<Recording, Failure> {
        let mut began = Instant::now();
        let merged = Recording::merge(parts, runs)
            .map_err(|error| Failure::new(format!("cannot put the recordings together: {error}")))?;
        self.trace(&Stage::since(&mut began, "merge", &[(parts.len() as u64, "recording")]));
        for (Recording { contents, .. }, file) in parts.iter().zip(files) {
            let kinds =
                [Metric::Cpu, Metric::Wall, Metric::LockWait, Metric::Events, Metric::AllocBytes].into_iter();
            for metric in kinds.filter(|metric| metric.is_in(contents) && !metric.is_in(&merged.contents)) {
                say(format!(
                    "{} has {}, which is left out because not all the recordings do",
                    file.display(),
                    metric.name()
                ));
            }
            if contents.ending != Ending::Whole {
                say(format!("{} is not whole", file.display()));
            }
        }
        Ok(merged)
    }

    /// Fails if the filters leave none of the samples.
    pub fn profile<'a>(&self, recording: &'a Recording) -> Result<Profile<'a>, Failure> {
        self.profile_folding(recording, !self.show_runtime)
    }

    /// Like [`Self::profile`], for a command that is asked about one function. If all that the name means
    /// has been folded away, the runtime is shown after all.
    pub fn profile_showing<'a>(&self, recording: &'a Recording, name: &str) -> Result<Profile<'a>, Failure> {
        let profile = self.profile(recording)?;
        if !profile.has_folded_away(&name_test(name)) {
            return Ok(profile);
        }
        drop(profile);
        say(format!(
            "all that '{name}' matches is part of the runtime, so its frames are shown as with --show-runtime"
        ));
        self.profile_folding(recording, false)
    }

    pub fn profile_folding<'a>(
        &self,
        recording: &'a Recording,
        fold_runtime: bool,
    ) -> Result<Profile<'a>, Failure> {
        let profile = self.build(recording, fold_runtime)?;
        if profile.rows.is_empty() && profile.quality.totals.stacks() > 0 {
            return Err(self.nothing_passes(recording));
        }
        Ok(profile)
    }

    pub fn maybe_empty_profile<'a>(&self, recording: &'a Recording) -> Result<Profile<'a>, Failure> {
        self.build(recording, !self.show_runtime)
    }

    /// The profile as if `--at` had been given.
    pub fn profile_at<'a>(&self, recording: &'a Recording, at_ns: u64) -> Result<Profile<'a>, Failure> {
        self.build_at(recording, !self.show_runtime, Some(at_ns))
    }

    pub fn build<'a>(&self, recording: &'a Recording, fold_runtime: bool) -> Result<Profile<'a>, Failure> {
        self.build_at(recording, fold_runtime, self.at)
    }

    fn build_at<'a>(
        &self,
        recording: &'a Recording,
        fold_runtime: bool,
        live_at_ns: Option<u64>,
    ) -> Result<Profile<'a>, Failure> {
        let filter = Filter {
            threads: self.thread.clone(),
            processes: self.process.clone(),
            isolates: self.isolate.clone(),
            states: self.state.clone(),
            classes: self.class.clone(),
            waits: self.wait.clone(),
            // A thread that is asked for by name is wanted, idle or not.
            hide_idle: self.hides_idle.get() && self.thread.is_empty(),
            live_at_ns,
            labels: self.label.clone(),
            split_tiers: self.split_tiers,
            hide_native: self.hide_native,
            fold_runtime,
            from_ns: self.from,
            to_ns: self.to,
            focus: self.focus.as_deref().map(name_test),
            ignore: self.ignore.as_deref().map(name_test),
        };
        let mut progress = Progress::new("Resolving");
        let profile = Profile::build(recording, &filter, &mut |done| progress.set(done))
            .map_err(|error| unreadable(&"the recording", error))?;
        drop(progress);
        for stage in &profile.stages {
            self.trace(stage);
        }
        Ok(profile)
    }

    /// A filter takes any text in a name, so `--focus one` also keeps the stacks of `clone`, even where that is folded.
    pub fn tell_of_longer_names(&self, profile: &Profile<'_>) {
        for text in [&self.focus, &self.ignore].into_iter().flatten() {
            let names =
                name_test(text).longer_names(profile.functions.iter().map(|function| &*function.name));
            if !names.is_empty() {
                let (names, pattern) = (hinted(names), regex_lite::escape(text));
                say(format!("'{text}' also matches {names}; for that one name, write '^{pattern}$'"));
            }
        }
    }

    fn nothing_passes(&self, recording: &Recording) -> Failure {
        let contents = &recording.contents;
        let mut hints = Vec::new();
        let mut list = |what: &str, names: BTreeSet<&str>| {
            let names = hinted(names);
            if !names.is_empty() {
                hints.push(format!("its {what} are {names}"));
            }
        };
        let threads = || contents.threads.iter();
        let all_tags = || 0..contents.tags.len() as u32;
        if !self.thread.is_empty() {
            list("threads", threads().map(|thread| &*thread.name).collect());
        }
        if !self.process.is_empty() {
            list("processes", threads().map(|thread| contents.title_of(thread.process)).collect());
        }
        if !self.isolate.is_empty() {
            list("isolates", all_tags().filter_map(|tags| contents.isolate_of(tags)).collect());
        }
        if !self.state.is_empty() {
            list("states", all_tags().filter_map(|tags| contents.state_of(tags)).collect());
        }
        if !self.class.is_empty() {
            list("classes", all_tags().filter_map(|tags| contents.class_of(tags)).collect());
        }
        if !self.label.is_empty() {
            let labels = all_tags().flat_map(|tags| contents.labels_of(tags));
            list("labels' keys", labels.map(|(key, _)| key).collect());
        }
        if self.from.or(self.to).is_some() {
            hints.push(format!("it lasts {}", duration(contents.duration_ns())));
        }
        hints.push("loosen the filters".into());
        let kinds = [(contents.sample_count, "sample"), (contents.allocation_count, "sampled allocation")];
        let present =
            kinds.into_iter().filter(|&(count, _)| count > 0).map(|(count, noun)| counted(count, noun));
        Failure::new(format!(
            "none of the recording's {} passes the filters; {}",
            Vec::from_iter(present).join(" and "),
            hints.join("; ")
        ))
    }
}

/// The first few of some names, for a message.
fn hinted(names: BTreeSet<&str>) -> String {
    let more = if names.len() > MAX_HINTED { ", …" } else { "" };
    Vec::from_iter(names.into_iter().take(MAX_HINTED)).join(", ") + more
}

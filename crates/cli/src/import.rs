//! `tickscope import`, which makes a recording of what `perf record` wrote.

use std::path::{Path, PathBuf};

use tickscope_analysis::model::{self, Profile};
use tickscope_collector::Driver;
use tickscope_collector::import::{CodeLogs, ImportEngine, ImportError, PerfData};
use tickscope_format::Recording;
use tickscope_recorder::{FileStore, Filter, Pipeline, Recorder};
use tickscope_text::{counted, say};

use crate::debuginfod::{self, NamingProgress};
use crate::failure::{Failure, cannot_write};
use crate::metrics;
use crate::output::{DEFAULT_FILE, Output};

#[derive(clap::Args)]
pub struct Arguments {
    /// What `perf record` wrote
    #[arg(value_name = "PERF_DATA")]
    perf_data: PathBuf,
    /// A low-level log, jitdump or perf map; may be repeated [default: the jitdumps and perf maps that perf would use]
    #[arg(long, value_name = "FILE")]
    code_log: Vec<PathBuf>,
    /// The process that the code logs are of [default: the one that each names]
    #[arg(long, value_name = "PID", requires = "code_log")]
    pid: Option<u32>,
    /// Take only this event [default: all, with the first as the one that reports show]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Also look here for separate debug files; may be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// The recording to write; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
}

impl From<ImportError> for Failure {
    fn from(ImportError(message): ImportError) -> Self {
        Self::new(message)
    }
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let data = PerfData::survey(&arguments.perf_data, arguments.event.as_deref())?;
    let logs = CodeLogs::read(&data, &arguments.code_log, arguments.pid, |message| say(message))?;
    let mut inputs = arguments.code_log.iter().chain([&arguments.perf_data]);
    if let Ok(output) = arguments.output.canonicalize()
        && inputs.any(|input| input.canonicalize().is_ok_and(|input| input == output))
    {
        return Err(Failure::usage("-o names a file that is being imported; choose another"));
    }
    let unwritable = |error| Failure::new(cannot_write(&arguments.output.display().to_string(), &error));
    let (output, file) = Output::create(&arguments.output).map_err(unwritable)?;
    debuginfod::enable();
    let store = FileStore::new(Recorder::new(file, &data.start), &arguments.debug_dir);
    let mut pipeline = Pipeline::new(Filter::new(&data.start, false), store, None);
    let mut driver = Driver::new(ImportEngine::new(&data, logs));
    while driver.step(&mut pipeline)?.is_some() {}
    let notes = driver.stop(&mut pipeline).notes;
    let mut progress = NamingProgress::new();
    pipeline.store.finish_names(move |done| progress.set(done)).finish(data.end_ns).map_err(unwritable)?;
    output.keep();
    for note in notes {
        say(note);
    }
    // A pipe or a device cannot be read back.
    if arguments.output.is_file() {
        summarise(&arguments.output, &data.events[0].name);
    }
    Ok(())
}

fn summarise(path: &Path, event_name: &str) {
    let Ok(recording) = Recording::open(path, &mut |_| {}) else { return };
    let Ok(profile) = Profile::build(&recording, &model::Filter::default(), &mut |_| {}) else { return };
    for advice in profile.quality.advice(profile.contents) {
        say(advice);
    }
    say(format!(
        "{} of {event_name} in {}",
        counted(recording.contents.sample_count, "sample"),
        path.display()
    ));
    if let Some(others) = metrics::other_events(profile.contents) {
        say(format!("also there, for --metric: {others}"));
    }
}

//! `tickscope import`.

mod code;
mod perf_data;
mod replay;

use std::path::PathBuf;

use tickscope_analysis::model::{Filter, Profile};
use tickscope_format::Recording;
use tickscope_recorder::Recorder;
use tickscope_text::counted;

use self::perf_data::PerfData;
use self::replay::Replay;
use crate::failure::{Failure, cannot_write};
use crate::naming::Naming;
use crate::output::Output;
use crate::terminal::say;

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
    /// The event to take, if several were recorded [default: the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Also look here for separate debug files; may be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// The recording to write; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = crate::DEFAULT_FILE)]
    output: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let data = PerfData::survey(&arguments.perf_data, arguments.event.as_deref())?;
    let logs = code::read_all(&data, &arguments.code_log, arguments.pid)?;
    let target = arguments.output.canonicalize().ok();
    if target.is_some()
        && arguments
            .code_log
            .iter()
            .chain([&arguments.perf_data])
            .any(|input| input.canonicalize().ok() == target)
    {
        return Err(Failure::usage("-o names a file that is being imported; choose another"));
    }
    let unwritable =
        |error: &std::io::Error| Failure::new(cannot_write(&arguments.output.display().to_string(), error));
    let (output, file) = Output::create(&arguments.output).map_err(|error| unwritable(&error))?;
    let mut replay = Replay::new(Recorder::new(file, &data.start), logs);
    data.for_each(|event| replay.accept(event))?;
    let (mut recorder, mut naming) = (replay.finish(), Naming::start(arguments.debug_dir.clone()));
    naming.ask(recorder.take_requests());
    naming.finish(|answer| recorder.add_answer(answer));
    recorder.finish(data.end_ns).map_err(|error| unwritable(&error))?;
    output.keep();
    if data.has_stack_copies {
        say("perf copied the stacks and did not walk them, so only leaves are imported; record with -g");
    }
    if let Some(recording) =
        arguments.output.is_file().then(|| Recording::open(&arguments.output, &mut |_| {}).ok()).flatten()
        && let Ok(profile) = Profile::build(&recording, &Filter::default(), &mut |_| {})
    {
        profile.quality.advice(profile.contents).iter().for_each(|advice| say(advice));
        say(&format!(
            "{} of {} in {}",
            counted(recording.contents.sample_count, "sample"),
            data.event_name,
            arguments.output.display()
        ));
    }
    Ok(())
}

//! Recording a process that is running already, from outside.

use std::path::Path;
use std::time::{Duration, Instant};

use tickscope_analysis::stage::Stage;
use tickscope_collector::inside::record::RecordEngine;
use tickscope_collector::{Driver, Engine};
use tickscope_os::outside::Task;
use tickscope_os::process::Process;
use tickscope_outside::Purpose;
use tickscope_probe::sys;
use tickscope_text::say;

use super::arguments::Arguments;
use super::child::raise_descriptor_limit;
use super::launch::refused;
use super::recording::{OpenRecording, RecordingFile};
use super::signals::SignalQueue;
use super::summary;
use crate::failure::Failure;
use crate::sampler;

/// How often we look whether the process is still there.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub fn run(arguments: &Arguments, pid: u32) -> Result<(), Failure> {
    let task = sampler::find_process(pid)?;
    let options = arguments.outside_options(Purpose::Attach)?;
    let (start_time, name) =
        (task.start_time(), String::from_utf8_lossy(&task.name().unwrap_or_default()).into_owned());
    let prepared = arguments.live.prepare(Path::new(&name))?;
    let signals = SignalQueue::catch().map_err(|error| refused("catch signals", &error))?;
    raise_descriptor_limit();
    let mut outside = sampler::engine(options);
    outside.prepare();
    let start = arguments.outside_start(&options, task.command());
    sampler::attach(&mut outside, pid)?;
    let deadline = arguments.duration.map(|duration| Instant::now() + Duration::from_nanos(duration));
    let mut recording = OpenRecording::new(RecordingFile::create(arguments, &start)?, &start, arguments);
    let mut driver = Driver::new(RecordEngine::new(None, outside, true, |warning| say(warning)));
    prepared.announce();
    let live = recording.pipeline.feed.as_ref().map(|feed| {
        prepared.start(
            &arguments.live,
            feed,
            &driver.engine.running,
            &arguments.debug_dir,
            arguments.show_runtime,
        )
    });
    if !arguments.quiet {
        say(format!("recording process {pid} ({name}); Ctrl-C ends the recording, and the process runs on"));
    }

    let mut checked = Instant::now();
    while let Ok(Some(wait)) = driver.step(&mut recording) {
        let left =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let is_asked_to_stop =
            signals.wait(wait.min(left), &[]) && signals.next().is_some_and(|signal| signal.asks_to_stop());
        // A full disk is no reason to stop serving or pushing.
        if is_asked_to_stop || left <= wait || (recording.has_failed() && !arguments.live.is_used()) {
            break;
        }
        if checked.elapsed() >= CHECK_INTERVAL {
            checked = Instant::now();
            if has_ended(task, start_time) && !(arguments.wait_all && driver.engine.has_running_process()) {
                if !arguments.quiet {
                    say(format!("process {pid} has ended"));
                }
                break;
            }
        }
    }

    let (ended_ns, mut stage_began) = (sys::now_ns(), Instant::now());
    let engine = driver.stop(&mut recording);
    let (cpu_ns, outcome) = (engine.cpu_ns(), engine.into_outcome());
    let mut stages = vec![Stage::since(&mut stage_began, "empty the rings", &[(outcome.reached, "process")])];
    let written = recording.finish(ended_ns, cpu_ns, 0);
    stages.push(Stage::since(&mut stage_began, "finish naming", &[]));
    if let Some(live) = live {
        live.stop(arguments.quiet);
    }
    summary::print(arguments, &outcome, &written, &stages, None);
    Ok(())
}

/// Another process can have its id by now.
fn has_ended(task: Task, start_time: Option<u64>) -> bool {
    !Process::new(task.pid).is_running() || task.start_time() != start_time
}

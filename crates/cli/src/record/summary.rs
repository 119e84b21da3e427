//! The few lines that `record` ends with.

use std::io::{self, Write};
use std::path::Path;

use clap::ColorChoice;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Filter, Profile};
use tickscope_analysis::quality::{interpreters_read, store_full_advice};
use tickscope_analysis::stage::Stage;
use tickscope_analysis::tree::{CallTree, Grouping};
use tickscope_collector::inside::record::Outcome;
use tickscope_format::Recording;
use tickscope_text::{counted, say, size};
use tickscope_wire::Counter;

use super::arguments::Arguments;
use super::recording::Written;
use crate::failure::cannot_write;
use crate::output::DEFAULT_FILE;
use crate::report::View;
use crate::report::table::Printer;
use crate::terminal::{DIM, Progress, Screen};

const TOP_FUNCTIONS: usize = 5;

pub fn print(
    arguments: &Arguments,
    outcome: &Outcome,
    written: &Written,
    stages: &[Stage],
    ending_signal: Option<i32>,
) {
    let path = match &written.outcome {
        Ok(restored) => restored.as_ref().unwrap_or(&arguments.output),
        Err(error) => {
            let failure = cannot_write(&arguments.output.display().to_string(), error);
            return say(format!("{failure}. The recording stops at that point."));
        }
    };
    if outcome.reached == 0 && !outcome.met_obstacle && arguments.event.is_none() {
        return say(
            "the program never reached the profiler, so the recording is empty; check that its sandbox allows LD_PRELOAD, local sockets and memfd_create, and `ulimit -f`",
        );
    }
    if arguments.verbose {
        say_stages(stages);
    }
    if !path.is_file() {
        return;
    }
    let mut progress = Progress::new("Summing up");
    let recording = Recording::open(path, &mut |done| progress.set(done / 2.0));
    let Ok(recording) = recording else {
        return say(format!("{} was replaced while it was being written", path.display()));
    };
    let filter = Filter {
        fold_runtime: !arguments.show_runtime,
        hide_idle: arguments.heap.is_none(),
        ..Filter::default()
    };
    let Ok(profile) = Profile::build(&recording, &filter, &mut |done| progress.set(0.5 + done / 2.0)) else {
        return;
    };
    drop(progress);
    if arguments.verbose {
        say_stages(&profile.stages);
    }

    let ending = ending_signal.map(|signal| format!("The program was ended by signal {signal}."));
    // The collector said this when it happened.
    let mut notes = profile.quality.advice(profile.contents);
    notes.retain(|advice| *advice != store_full_advice(&profile.contents.start));
    if arguments.quiet {
        for line in ending.iter().chain(&notes) {
            say(line);
        }
        return;
    }
    notes.extend(ending);
    for metric in [Metric::clock(profile.contents), Metric::AllocBytes] {
        notes.extend(profile.thinness_note(metric));
    }
    if let Some(earlier) = &written.earlier_piece {
        let here = std::env::current_dir().unwrap_or_default();
        let [earlier, newest] = [earlier.strip_prefix(here).unwrap_or(earlier), path].map(for_shell);
        notes.push(format!(
            "This is the newest piece. `tickscope report {earlier} {newest}` also has the one before."
        ));
    }
    if outcome.running > 0 && arguments.duration.is_none() && !arguments.wait_all {
        notes.push(format!(
            "{} outlived the program and went on unsampled. --wait-all waits for them.",
            counted(outcome.running, "process")
        ));
    }
    let mut text = b"\n".to_vec();
    let screen = Screen::of(io::stderr(), ColorChoice::Auto, None);
    let printer =
        Printer { profile: &profile, metric: Metric::default_for(profile.contents), screen, out: &mut text };
    let _ = write(printer, &notes, outcome, path, recording.file_bytes())
        .and_then(|()| io::stderr().write_all(&text));
}

fn say_stages(stages: &[Stage]) {
    for stage in stages {
        say(stage);
    }
}

fn write(
    mut printer: Printer<'_>,
    notes: &[String],
    outcome: &Outcome,
    path: &Path,
    bytes: u64,
) -> io::Result<()> {
    write!(printer.out, "tickscope: ")?;
    printer.overview()?;
    let contents = printer.profile.contents;
    for metric in
        [Metric::clock(contents), Metric::AllocBytes].into_iter().filter(|metric| metric.is_in(contents))
    {
        let tree = CallTree::new(printer.profile, Grouping::Function, metric);
        let top: Vec<_> =
            tree.flat().into_iter().take_while(|entry| entry.own > 0).take(TOP_FUNCTIONS).collect();
        printer.metric = metric;
        if !top.is_empty() {
            printer.call_table(View::Flat, Grouping::Function, &top)?;
        }
    }
    printer.metric = Metric::default_for(contents);
    printer.folded("`tickscope report --show-runtime`")?;
    printer.idle("`tickscope report --idle`")?;
    printer.summary()?;
    let interpreters = interpreters_read(contents);
    if !interpreters.is_empty() {
        printer.headed(DIM, "Read", &format!("the frames of {}", interpreters.join(", ")))?;
    }
    if outcome.has_set_dart_option {
        printer.headed(
            DIM,
            "Set",
            "--generate-perf-events-symbols for Dart; --no-runtime-options sets nothing",
        )?;
    }
    if contents.counter(Counter::JvmFlagsSet) > 0 {
        printer.headed(DIM, "Set", "DebugNonSafepoints in the JVM; --no-runtime-options sets nothing")?;
    }
    for note in notes {
        printer.note(note)?;
    }
    printer.headed_unwrapped("File", &format!("{} ({})", path.display(), size(bytes)))?;
    let argument =
        if path == Path::new(DEFAULT_FILE) { String::new() } else { format!(" {}", for_shell(path)) };
    printer.headed_unwrapped("Next", &format!("tickscope report{argument}"))?;
    if outcome.has_set_dart_option {
        printer.headed_unwrapped("", &format!("tickscope report{argument} --hide-native"))?;
    }
    printer.headed_unwrapped("", &format!("tickscope view{argument}"))?;
    if contents.start.locks {
        printer.headed_unwrapped("", &format!("tickscope report{argument} --locks"))?;
    }
    if contents.allocation_count > 0 {
        printer.headed_unwrapped("", &format!("tickscope report{argument} --leaks"))?;
    }
    Ok(())
}

fn for_shell(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into_owned() };
    let is_plain =
        text.chars().all(|character| character.is_alphanumeric() || "+,-./:@_".contains(character));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

//! This file names the interpreters whose frames were read, and explains each one that was refused.

use std::collections::BTreeSet;

use tickscope_format::Contents;
use tickscope_format::records::Interpreter;
use tickscope_text::inert;
use tickscope_wire::Counter;

fn title(interpreter: &Interpreter) -> String {
    inert(format!("{} {}", interpreter.name, interpreter.version).trim_end()).into_owned()
}

/// The name and version of each interpreter whose frames were read, once however many processes ran it.
pub fn interpreters_read(contents: &Contents) -> Vec<String> {
    let read = contents.interpreters.iter().filter(|interpreter| interpreter.refusal.is_empty());
    Vec::from_iter(BTreeSet::from_iter(read.map(title)))
}

/// How to have a runtime name its code in a log, which `record` then reads.
fn log_options(runtime: &str) -> Option<&'static str> {
    match runtime {
        "V8" => Some("run node with --perf-prof --interpreted-frames-native-stack"),
        "HotSpot" => Some(
            "run Java 17 or later with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer",
        ),
        _ => None,
    }
}

fn note_on(refused: &Interpreter, has_log: bool) -> String {
    const REMEDY: &str = "run a version and build that docs/runtimes.md lists, or try a newer Tickscope";
    let (title, why) = (title(refused), inert(&refused.refusal));
    match log_options(&refused.name) {
        Some(_) if has_log => format!(
            "{title} was named by its code log, which has no inlined functions. It was not read, because {why}."
        ),
        Some(options) => format!(
            "{title} has native stacks only, because {why}. To see its functions, {options}. Or {REMEDY}."
        ),
        None if refused.name == "Go" => format!(
            "{title} was walked by frame pointers, because {why}. Stacks can lack callers and inlined calls, and samples have no pprof labels. For those, {REMEDY}."
        ),
        None => format!("{title} has native stacks only, because {why}. To see its functions, {REMEDY}."),
    }
}

fn has_readable_tasks(interpreter: &Interpreter) -> bool {
    let is_old = ["3.9.", "3.10."].iter().any(|series| interpreter.version.starts_with(series));
    interpreter.name == "Go" || (interpreter.name == "CPython" && !is_old)
}

/// A note for each distinct interpreter that was refused, for tasks that none has, and for a JVM with coarse lines.
pub fn advice(contents: &Contents) -> Vec<String> {
    let logged = contents.code.iter().filter(|(code, _)| code.id == 0);
    let with_logs = BTreeSet::from_iter(logged.map(|(code, _)| code.process));
    let mut notes = BTreeSet::new();
    for interpreter in &contents.interpreters {
        if !interpreter.refusal.is_empty() {
            notes.insert(note_on(interpreter, with_logs.contains(&interpreter.process)));
        }
    }
    if contents.start.tasks && !contents.interpreters.iter().any(has_readable_tasks) {
        notes.insert(
            "No tasks were followed, because --tasks needs Go, or asyncio in CPython 3.11 or later."
                .to_owned(),
        );
    }
    if contents.counter(Counter::JvmFlagsOff) > 0 {
        notes.insert(
            "The JVM's DebugNonSafepoints was off, so compiled code's time went to the line and the inlined method of its next call or safepoint. Tickscope sets it unless --no-runtime-options or -XX:-DebugNonSafepoints is given.".to_owned(),
        );
    }
    Vec::from_iter(notes)
}

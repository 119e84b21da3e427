//! What a running program pays while it is sampled from outside, beside `perf record --call-graph dwarf`.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use tickscope_testkit::{Scratch, needs_perf, signal, tool};

use crate::measure::{Bench, scratch, seconds};
use crate::slowdown::workloads;

/// Each is followed by the pid. With the file that it writes.
const PROFILERS: [(&str, &str, &str); 2] = [
    ("Tickscope", "./tickscope record -q --pid", "tickscope.tks"),
    (
        "perf with dwarf",
        "perf record -q -N -B --no-bpf-event -e task-clock -F 1000 --call-graph dwarf -p",
        "perf.data",
    ),
];

/// The wall time of the program, which includes any time that it is held still. It waits until the profiler is attached.
fn time(bench: &Bench, scratch: &Scratch, words: &[String], profiler: Option<&str>) -> f64 {
    let mut command = scratch.command("sh");
    command.args(["-c", r#"read -r _; exec "$@""#, "sh"]).args(words);
    let mut program = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("a program");
    let attach = |line: &str| {
        let mut command: Command = scratch.command("env");
        command.args(line.split(' ')).arg(program.id().to_string()).env("HOME", scratch.path(""));
        command.stderr(Stdio::null()).spawn().expect("a profiler")
    };
    let attached = profiler.map(attach);
    std::thread::sleep(Duration::from_millis(if bench.runs > 1 { 500 } else { 100 }));
    writeln!(program.stdin.as_ref().expect("a pipe")).expect("a program that waits");
    let taken = seconds(|| assert!(program.wait().expect("our own child").success()));
    if let Some(mut attached) = attached {
        signal(attached.id(), libc::SIGINT);
        attached.wait().expect("our own child");
    }
    taken
}

pub fn run(bench: &Bench) {
    let bench = &bench.at_most(3);
    let Some(workloads) = needs_perf().and(tool("perf")).and(workloads(&bench.lengthened(1.5))) else {
        return;
    };
    let scratch = scratch();
    scratch.build("switching.c", "");
    let switching = vec!["./switching".into(), "threads".into(), bench.scaled(200_000).to_string()];
    let programs = workloads.into_iter().take(3).chain([("two threads on a socket pair", switching)]);
    // A quick run only shows that this works.
    for (name, words) in programs.take(if bench.runs > 1 { usize::MAX } else { 1 }) {
        let contenders = [None, Some(PROFILERS[0].1), Some(PROFILERS[1].1)];
        let [plain, times @ ..] =
            bench.by_turns(contenders, |profiler| time(bench, &scratch, &words, profiler));
        plain.print(&format!("Wall time of {name}"), "s");
        for ((profiler, _, file), times) in PROFILERS.iter().zip(times) {
            let kibibytes = scratch.path(file).metadata().map_or(0, |facts| facts.len() >> 10);
            let added = times.with(&plain, |time, plain| 100.0 * (time / plain - 1.0));
            added.print(&format!("  added by {profiler} at 1 kHz, whose file has {kibibytes} KiB"), "%");
        }
    }
}

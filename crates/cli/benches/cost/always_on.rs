//! What the collector takes while it serves a program that runs for good.

use std::process::Stdio;
use std::time::Duration;

use tickscope_os::process_cpu_ns;
use tickscope_testkit::{program, tool};

use crate::measure::{Bench, figure, scratch, seconds};

/// The collector's share of a core and its peak memory in MiB, after the program's start.
fn watch(bench: &Bench, options: &str, words: &[&str]) -> [f64; 2] {
    let (scratch, span) = (scratch(), Duration::from_millis(bench.scaled(10_000)));
    let limit = format!("{:.1}", 2.0 * span.as_secs_f64() + 0.5);
    let mut command =
        scratch.tickscope(&format!("record -q --listen 127.0.0.1:0 {options} -- timeout {limit}"));
    let mut recorder =
        command.args(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("a recorder");
    let cpu_ns = || process_cpu_ns(recorder.id()).expect("our own child");
    std::thread::sleep(span);
    let before_ns = cpu_ns();
    let taken = seconds(|| std::thread::sleep(span));
    let share = 100.0 * (cpu_ns() - before_ns) as f64 / 1e9 / taken;
    let status = std::fs::read_to_string(format!("/proc/{}/status", recorder.id())).expect("its status");
    recorder.wait().expect("our own child");
    [share, figure(&status, "VmHWM:") / 1024.0]
}

pub fn run(bench: &Bench) {
    let Some((perl, node)) = tool("perl").zip(tool("node")) else { return };
    let [perl, node, varied] = [perl, node, program("varied.js")].map(|path| path.display().to_string());
    let cases: [(&str, &str, &[&str]); 3] = [
        ("an idle program", "", &["sleep", "infinity"]),
        (
            "one busy core at 100 Hz",
            "--rate 100",
            &[&perl, "-e", "$h{$_ % 5000} = sprintf '%f', $_ for 1..1e12"],
        ),
        ("Node, compiling without end, at 100 Hz", "--rate 100", &[&node, &varied, "1e9"]),
    ];
    for (name, options, words) in cases {
        let [share, memory] = bench.at_most(1).repeat(|| watch(bench, options, words));
        share.print(&format!("The collector, for {name}"), "% core");
        memory.print("  its peak memory", "MiB");
    }
}

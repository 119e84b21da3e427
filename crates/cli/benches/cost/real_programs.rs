//! What brief runs of real programs cost at 1 kHz, beside perf and each runtime's own profilers.

use std::process::{Command, Stdio};

use tickscope_testkit::{Run, Scratch, program, tool};

use crate::measure::{Bench, Series, confine, cpu_seconds, seconds};
use crate::profilers::{self, Profiler};
use crate::slowdown;

const PROFILERS: [Profiler; 4] = [
    Profiler::None,
    Profiler::EmptyHandler(1000),
    Profiler::PerfFramePointers(1000),
    Profiler::Tickscope(1000),
];

struct Workload {
    name: &'static str,
    words: Vec<String>,
    /// Another profiler's name, and the command that runs the same work under it.
    peer: Option<(&'static str, Vec<String>)>,
}

fn words(first: &std::path::Path, rest: &[&str]) -> Vec<String> {
    [first.display().to_string()].into_iter().chain(rest.iter().map(|&word| word.into())).collect()
}

fn sqlite(bench: &Bench) -> Option<Workload> {
    let [(name, words), ..] = slowdown::workloads(bench)?;
    Some(Workload { name, words, peer: None })
}

fn python(_: &Bench) -> Option<Workload> {
    let plain = words(&tool("python3")?, &[&program("interpreters/calls.py").display().to_string()]);
    let flags = ["record", "-r", "1000", "-f", "raw", "-o", "py-spy.txt", "--"];
    let peer = tool("py-spy").map(|py_spy| ("py-spy", [words(&py_spy, &flags), plain.clone()].concat()));
    Some(Workload { name: "Python on calls.py", words: plain, peer })
}

fn typescript(_: &Bench) -> Option<Workload> {
    let (node, tsc) = (tool("node")?, tool("tsc")?.display().to_string());
    let peer = Some(("node --cpu-prof", words(&node, &["--cpu-prof", &tsc, "one.ts"])));
    Some(Workload { name: "tsc on a one-line file", words: words(&node, &[&tsc, "one.ts"]), peer })
}

fn javac(_: &Bench) -> Option<Workload> {
    let source = program("interpreters/Heaps.java").display().to_string();
    Some(Workload {
        name: "javac on one small file",
        words: words(&tool("javac")?, &["-d", ".", &source]),
        peer: None,
    })
}

fn ping_pong(bench: &Bench) -> Option<Workload> {
    let words = vec!["./switching".into(), "threads".into(), bench.scaled(300_000).to_string()];
    Some(Workload { name: "two threads on a socket pair", words, peer: None })
}

fn prepared() -> Option<Scratch> {
    let scratch = profilers::prepared()?;
    scratch.build("switching.c", "");
    scratch.write("one.ts", "export const one: number = 1;\n");
    Some(scratch)
}

/// The contenders share one processor, so that the host's drift is the same for all.
fn cpu_times<const N: usize>(commands: [Command; N]) -> [f64; N] {
    let children = commands.map(|mut command| {
        confine(&mut command);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("a program")
    });
    children.map(|child| cpu_seconds(child).unwrap_or(f64::NAN))
}

fn compare(bench: &Bench, scratches: &[Scratch], Workload { name, words, peer }: Workload) {
    let command = |index: usize| PROFILERS[index].command(&scratches[index], &words);
    let times: [Series; 4] = bench.repeat(|| cpu_times(std::array::from_fn(command)));
    times[0].print(&format!("CPU time of {name}"), "s");
    for (profiler, series) in PROFILERS.iter().zip(&times).skip(1) {
        assert!(series.0.iter().all(|time| time.is_finite()), "{name} failed under {}", profiler.name());
        series.over(&times[0]).print(&format!("  under {}", profiler.name()), "times");
    }
    if let Some((peer, words)) = peer {
        let [plain, profiled] =
            bench.repeat(|| cpu_times([command(0), Profiler::None.command(&scratches[1], &words)]));
        profiled.over(&plain).print(&format!("  under {peer}"), "times");
    }
}

pub fn run(bench: &Bench) {
    let Some(scratches) = PROFILERS.iter().map(|_| prepared()).collect::<Option<Vec<_>>>() else { return };
    let all: &[fn(&Bench) -> Option<Workload>] = &[sqlite, ping_pong, python, typescript, javac];
    // The last three cannot be shortened for a quick run.
    for workload in all.iter().take(if bench.runs > 1 { all.len() } else { 2 }).filter_map(|make| make(bench))
    {
        compare(bench, &scratches, workload);
    }
}

/// Runs of half a minute, in which reading symbols no longer counts.
pub fn long(bench: &Bench) {
    use Profiler::{EmptyHandler, Tickscope};
    let all = [Profiler::None, EmptyHandler(1000), Tickscope(1000), EmptyHandler(10_000), Tickscope(10_000)];
    let Some(scratches) = all.iter().map(|_| prepared()).collect::<Option<Vec<_>>>() else { return };
    if bench.runs == 1 {
        return;
    }
    let repeated = "import runpy, sys\nfor _ in range(6): runpy.run_path(sys.argv[1])";
    let python = python(bench).map(|mut python| {
        python.words.splice(1..1, ["-c".into(), repeated.into()]);
        python
    });
    for Workload { name, words, .. } in [sqlite(&bench.lengthened(10.0)), python].into_iter().flatten() {
        let times: [Series; 5] = bench
            .at_most(1)
            .repeat(|| cpu_times(std::array::from_fn(|index| all[index].command(&scratches[index], &words))));
        times[0].print(&format!("CPU time of {name}"), "s");
        for (profiler, series) in all.iter().zip(&times).skip(1) {
            let added = series.with(&times[0], |time, plain| 100.0 * (time / plain - 1.0));
            added.print(&format!("  added by {}", profiler.name()), "%");
        }
    }
}

/// Each compilation is three processes: the driver, the compiler and the assembler.
pub fn build(bench: &Bench) {
    let (Some(scratch), Some(_)) = (profilers::prepared(), tool("make")) else { return };
    scratch.write("unit.c", "int twice(int number) { return 2 * number; }\n");
    let targets = String::from_iter((0..bench.scaled(334)).map(|number| format!(" t{number}")));
    scratch.write("Makefile", format!("all:{targets}\nt%:\n\tcc -O2 -c unit.c -o $@.o\n"));
    let contenders = [Profiler::None, Profiler::Tickscope(1000), Profiler::PerfFramePointers(1000)];
    let [plain, ours, perf] = bench.by_turns(contenders, |profiler| {
        seconds(|| profiler.command(&scratch, &["make", "-sj2"]).succeeds())
    });
    plain.print("A build of 1,000 brief processes, two at a time", "s");
    ours.over(&plain).print("  under Tickscope", "times");
    perf.over(&plain).print("  under perf -g", "times");
}

//! What it costs to start a recording, a program and a thread, and the memory that we take in the program.

use tickscope_testkit::{Run, Scratch};

use crate::measure::{Bench, figure, scratch, seconds};
use crate::profilers::Profiler;

fn said(scratch: &Scratch, profiler: Profiler, words: &str) -> String {
    profiler
        .command(scratch, &Vec::from_iter(["./lifecycle"].into_iter().chain(words.split(' '))))
        .succeeds()
        .stdout
}

pub fn start(bench: &Bench) {
    let scratch = scratch();
    scratch.build("lifecycle.c", "");
    bench.show("tickscope record -- true", "ms", || 1e3 * seconds(|| scratch.record("-- true")));
    let each = |words: String| {
        bench.by_turns([Profiler::None, Profiler::Tickscope(1000)], |profiler| {
            figure(&said(&scratch, profiler, &words), "each_ns") / 1e3
        })
    };
    let [plain, profiled] = each(format!("execs {}", bench.scaled(500)));
    plain.print("A fork, an exec of true and a wait", "µs");
    profiled.less(&plain).print("  added under record", "µs");
    let [plain, profiled] = each(format!("threads {}", bench.scaled(10_000)));
    plain.print("Creating and joining a thread", "µs");
    profiled.over(&plain).print("  under record, against that", "times");
}

pub fn memory(bench: &Bench) {
    let scratch = scratch();
    scratch.build("lifecycle.c", "");
    for (threads, milliseconds) in [(1, 2000), (16, 200), (bench.scaled(2000), 20)] {
        let words = format!(
            "resident {threads} {}",
            if milliseconds > 20 { bench.scaled(milliseconds) } else { milliseconds }
        );
        let [middle, end, sampled] = bench.at_most(if threads > 100 { 1 } else { 3 }).repeat(|| {
            let [plain, profiled] = [Profiler::None, Profiler::Tickscope(10_000)]
                .map(|profiler| said(&scratch, profiler, &words));
            let [middle, end] =
                ["middle", "end"].map(|when| (figure(&profiled, when) - figure(&plain, when)) / 1024.0);
            [middle, end, scratch.rows("--by thread --focus descend -n 0 --min-percent 0").len() as f64]
        });
        end.print(&format!("Our memory resident at 10 kHz; busy threads: {threads}"), "MiB");
        middle.print("  halfway through", "MiB");
        sampled.print("  threads with samples", "");
    }
}

//! What one sample costs the thread, and the collector.

use std::fmt::Write;

use serde_json::Value;
use tickscope_testkit::{Run, Sandbox, Scratch, program, tool};

use crate::measure::{Bench, figure, scratch};
use crate::profilers::{self, Profiler};

/// With `main`, `spin` and libc's own, that makes 64 frames.
const LEVELS: u32 = 57;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// Records a program that sends itself signals. With no timer, those are the only samples.
fn record_injected(scratch: &Scratch, words: &str) -> String {
    let mut command = scratch.tickscope(&format!("record -q --engine cpu-timer -- {words}"));
    command.refusing(&[libc::SYS_timer_create]).succeeds().stdout
}

/// The time that each profiler adds to a signal that the thread sends itself.
pub fn handler(bench: &Bench) {
    let Some(scratch) = profilers::prepared() else { return };
    scratch.build("pause.c", "");
    let line = |signal: i32| format!("./pause {LEVELS} {} {signal}", bench.effort / 5.0);
    let words = Vec::from_iter(line(libc::SIGPROF).split(' ').map(String::from));
    let [empty, ours, pprof, gperftools, share] = Bench { runs: 3 * bench.runs, ..*bench }.repeat(|| {
        let under = |peer: Profiler| figure(&peer.command(&scratch, &words).succeeds().stdout, "pause_ns");
        // It pays for the same seccomp filter as ours does.
        let filtered =
            Profiler::None.command(&scratch, &words).refusing(&[libc::SYS_timer_create]).succeeds().stdout;
        let (said, empty) = (record_injected(&scratch, &line(libc::SIGURG)), under(Profiler::None));
        let share = number(&scratch.quality()["samples"]) / figure(&said, "holes");
        let [pprof, gperftools] =
            [Profiler::PprofCrate(1), Profiler::Gperftools(1)].map(|peer| under(peer) - empty);
        [empty, figure(&said, "pause_ns") - figure(&filtered, "pause_ns"), pprof, gperftools, 100.0 * share]
    });
    empty.print("A signal to an empty handler", "ns");
    ours.print("What Tickscope adds, for 64 frames with no frame pointers", "ns");
    share.print("The share of those signals that it recorded", "%");
    for (name, peer) in [("the pprof crate", pprof), ("gperftools", gperftools)] {
        peer.print(&format!("What {name} adds"), "ns");
        peer.over(&ours).print("  against Tickscope", "times");
    }
}

pub fn pause(bench: &Bench) {
    let Some(scratch) = profilers::prepared() else { return };
    ["pause.c", "split.c"].iter().for_each(|source| scratch.build(source, ""));
    let seconds = bench.effort.max(0.1).to_string();
    let all = [Profiler::EmptyHandler, Profiler::Tickscope, Profiler::PerfFramePointers, Profiler::PerfDwarf]
        .map(|at| at(10_000));
    let words = ["./pause", &LEVELS.to_string(), &seconds];
    let pauses = bench
        .by_turns(all, |profiler| figure(&profiler.command(&scratch, &words).succeeds().stdout, "pause_ns"));
    pauses[0].print("A thread's pause for an empty handler at 10 kHz", "ns");
    for (profiler, pause) in all.iter().zip(&pauses).skip(1) {
        pause.over(&pauses[0]).print(&format!("  {}, against that", profiler.name()), "times");
    }
    bench.show("The handler's time there, by its own clock", "ns", || {
        Profiler::Tickscope(10_000).command(&scratch, &words).succeeds();
        number(&scratch.quality()["handler_median_ns"])
    });
    for engine in ["perf", "interrupter"] {
        bench.show(&format!("Samples per CPU-second at 10 kHz, by {engine}"), "", || {
            scratch.record(&format!("--engine {engine} --rate 10000 -- ./split 1 {seconds}"));
            number(&scratch.quality()["rate"])
        });
    }
}

fn generic_code(types: u64) -> String {
    (0..types).fold(String::new(), |mut text, index| {
        let _ = writeln!(
            text,
            "#[derive(Clone, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)] pub struct S{index}(pub u64, pub String);
            pub fn f{index}(all: Vec<S{index}>) -> String {{ format!(\"{{:?}}\", std::collections::BTreeSet::from_iter(all)) }}"
        );
        text
    })
}

pub fn large_programs(bench: &Bench) {
    let (Some(_), scratch) = (tool("node"), scratch()) else { return };
    scratch.write("large.rs", generic_code(bench.scaled(150)));
    let node = format!("node {} {}", program("varied.js").display(), bench.scaled(1000));
    for (name, words) in [("rustc", "rustc --edition 2024 --crate-type lib large.rs"), ("Node", &node)] {
        for rate in [1000, 10_000] {
            let [median, tail, hits, depth] = bench.at_most(3).repeat(|| {
                scratch.record(&format!("--rate {rate} -- {words}"));
                let quality = scratch.quality();
                let [lookups, misses] =
                    ["rule_lookups", "rule_misses"].map(|name| number(&quality["counters"][name]));
                let [median, tail, samples] =
                    ["handler_median_ns", "handler_p99_ns", "samples"].map(|name| number(&quality[name]));
                [median, tail, 100.0 * (1.0 - misses / lookups), lookups / samples]
            });
            median.print(&format!("The handler's median time in {name}, at {rate} Hz"), "ns");
            tail.print("  its 99th percentile", "ns");
            hits.print("  the rule cache's hit rate", "%");
            depth.print("  the mean depth", "frames");
        }
    }
}

pub fn collector(bench: &Bench) {
    let (scratch, count) = (scratch(), bench.scaled(1_000_000));
    scratch.build("flood.c", "");
    let [sent, lost, capacity] = bench.repeat(|| {
        let said = record_injected(&scratch, &format!("./flood {count} 500000"));
        let quality = scratch.quality();
        let lost =
            count as f64 - number(&quality["samples"]) - number(&quality["counters"]["skipped_throttled"]);
        [figure(&said, "rate"), lost, 1e9 * count as f64 / figure(&said, "collector_ns")]
    });
    sent.print("Samples sent to the collector, from 16,384 stacks of 32 frames", "per s");
    lost.print("  lost", "");
    capacity.print("  taken in for each second of its CPU time", "");
}

//! From a program's exit to an answer, and the size of what is kept.

use std::hint::black_box;
use std::time::SystemTime;

use tickscope_analysis::code_table::{History, Span};
use tickscope_testkit::{Run, Scratch, needs_perf, program, tool};

use crate::measure::{Bench, scratch, seconds};
use crate::profilers::{self, Profiler};
use crate::{slowdown, synthetic};

pub fn code_table(bench: &Bench) {
    const REGIONS: u64 = 10_000;
    let scattered = |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let spans = Vec::from_iter((0..REGIONS).map(|index| {
        let start = index * 7919 % REGIONS * 512;
        Span {
            addresses: start..start + 64 + scattered(index) % 448,
            times: index..u64::MAX,
            value: index as usize,
        }
    }));
    let ticks = Vec::from_iter((0..bench.scaled(1_000_000)).map(|index| {
        let Span { addresses, .. } = &spans[(scattered(index) % REGIONS) as usize];
        (addresses.start + index % (addresses.end - addresses.start), REGIONS + index)
    }));
    let count = |find: &dyn Fn(u64, u64) -> Option<usize>| {
        let mut counts = vec![0_u32; spans.len()];
        black_box(&ticks)
            .iter()
            .filter_map(|&(address, time)| find(address, time))
            .for_each(|index| counts[index] += 1);
        counts
    };
    let [table, scan] = bench.at_most(3).repeat(|| {
        let (mut by_table, mut by_scan) = (Vec::new(), Vec::new());
        let table = seconds(|| {
            let mut history = History::default();
            spans.iter().for_each(|span| history.add(span.times.start, span.addresses.clone(), span.value));
            let table = history.into_table();
            by_table = count(&|address, time| {
                table.find(address, time).span.map(|index| table.spans()[index].value)
            });
        });
        let scan = seconds(|| {
            by_scan = count(&|address, time| {
                spans.iter().position(|span| span.addresses.contains(&address) && span.times.contains(&time))
            });
        });
        assert_eq!(by_table, by_scan);
        [1e3 * table, 1e3 * scan]
    });
    table.print("Building a table of 10,000 regions and counting a million ticks", "ms");
    scan.over(&table).print("  a linear scan, against that", "times");
}

pub fn report(bench: &Bench) {
    let (scratch, regions) = (scratch(), bench.scaled(100_000));
    let sizes = [(1_000_000, 50_000), (10_000_000, 50_000), (1_000_000, 200_000)];
    let files = sizes.map(|(samples, stacks)| {
        let file = format!("{samples}-{stacks}.tks");
        scratch.write(&file, synthetic::recording(bench.scaled(samples), regions, bench.scaled(stacks)));
        file
    });
    let times = bench.at_most(3).by_turns(files.each_ref(), |file| {
        seconds(|| scratch.tickscope("report -n 20").arg(file).succeeds())
    });
    for (((samples, stacks), file), time) in sizes.iter().zip(&files).zip(&times) {
        time.print(&format!("Report on {samples} samples from {stacks} stacks in 100,000 regions"), "s");
        // A child's peak would start at ours, and a grandchild's does not.
        scratch.record(&format!("-o self.tks -- ./tickscope report -n 20 {file}"));
        let peak = scratch.report("self.tks")["quality"]["counters"]["peak_resident_bytes"]
            .as_f64()
            .expect("a size");
        println!("{:72} {:10.2} MiB", "  its peak memory", peak / f64::from(1 << 20));
    }
    times[1].over(&times[0]).print("Ten times the samples", "times");
}

pub fn exports(bench: &Bench) {
    let scratch = scratch();
    let files = [100_000, 1_000_000].map(|samples| {
        let file = format!("{samples}.tks");
        scratch.write(
            &file,
            synthetic::recording(bench.scaled(samples), bench.scaled(20_000), bench.scaled(samples / 20)),
        );
        file
    });
    let formats = [
        "folded",
        "flamegraph",
        "pprof",
        "chrome",
        "cpuprofile",
        "speedscope",
        "firefox",
        "profile-json",
        "html",
    ];
    let exports = formats.map(|format| format!("export --format {format} -o /dev/null"));
    for command in ["report", "report --tree"].into_iter().chain(exports.iter().map(String::as_str)) {
        let [small, large] = bench
            .at_most(3)
            .by_turns(files.each_ref(), |file| seconds(|| scratch.tickscope(command).arg(file).succeeds()));
        large.print(&format!("{command}, for a million samples"), "s");
        large.over(&small).print("  against a tenth of the samples and stacks", "times");
    }
}

pub fn recording(bench: &Bench) {
    let long = bench.at_most(1).lengthened(4.0);
    let Some((scratch, workloads)) = profilers::prepared().zip(slowdown::workloads(&long)) else { return };
    let Some(brief) = slowdown::workloads(bench) else { return };
    let perf_samples = || {
        let lines = scratch.shell_words("perf script -i perf.data -G -F tid").stdout;
        lines.split_whitespace().count() as f64
    };
    let size = |file: &str| scratch.path(file).metadata().expect("a recording").len() as f64;
    for (index, (name, words)) in workloads.iter().enumerate() {
        let [(early_bytes, early_samples), (bytes, samples)] = [&brief[index].1, words].map(|words| {
            Profiler::Tickscope(10_000).command(&scratch, words).succeeds();
            (size("tickscope.tks"), scratch.quality()["samples"].as_f64().expect("a count"))
        });
        long.show(&format!("The recording of {name}, with {samples} samples"), "B/each", || bytes / samples);
        long.show(&format!("  its growth after the first {early_samples}"), "B/each", || {
            (bytes - early_bytes) / (samples - early_samples)
        });
        for peer in
            [Profiler::PerfFramePointers(1000), Profiler::PerfDwarf(1000)].iter().filter(|_| index == 0)
        {
            peer.command(&scratch, &brief[index].1).succeeds();
            long.show(&format!("  by {}", peer.name()), "B/each", || size("perf.data") / perf_samples());
        }
    }
    for (name, words) in brief.iter().take(if bench.runs > 1 { 3 } else { 1 }) {
        let marked = Vec::from_iter(
            ["sh", "-c", r#""$@"; : >exited"#, "sh"].into_iter().chain(words.iter().map(String::as_str)),
        );
        let [ours, perfs] = bench.at_most(3).repeat(|| {
            Profiler::Tickscope(1000).command(&scratch, &marked).succeeds();
            scratch.tickscope("report").succeeds();
            let ours = since_exit(&scratch);
            // With inlined calls, which ours has, perf takes minutes for Node.
            Profiler::PerfDwarf(1000).command(&scratch, &marked).succeeds();
            scratch
                .command("perf")
                .args(["report", "--stdio", "--no-inline", "-i", "perf.data"])
                .env("HOME", scratch.path(""))
                .succeeds();
            [ours, since_exit(&scratch)]
        });
        ours.print(&format!("From the exit of {name} to a printed report"), "ms");
        perfs.over(&ours).print("  perf report on a dwarf recording, against that", "times");
    }
}

/// Milliseconds from the moment at which a shell's command touched `exited`, until now.
fn since_exit(scratch: &Scratch) -> f64 {
    let exited =
        std::fs::metadata(scratch.path("exited")).and_then(|file| file.modified()).expect("the mark");
    SystemTime::now().duration_since(exited).expect("a steady clock").as_secs_f64() * 1e3
}

pub fn annotate(bench: &Bench) {
    if needs_perf().and(tool("perf")).and(tool("node")).is_none() {
        return;
    }
    let (chain, seconds) = (program("chain.js"), 0.2 + 2.0 * bench.effort);
    let script = |flags: &str| format!("node {flags} '{}' {seconds}; : >exited", chain.display());
    let ours = || {
        let scratch = scratch();
        scratch.tickscope("record -- sh -c").arg(script("")).succeeds();
        assert!(scratch.tickscope("annotate inner").succeeds().stdout.contains("imul"));
        since_exit(&scratch)
    };
    let perfs = || {
        let scratch = scratch();
        let perf = |words: &str| {
            let mut command = scratch.command("perf");
            command.args(words.split(' ')).env("HOME", scratch.path(""));
            command
        };
        perf("record -q -N --no-bpf-event -F 1000 -k mono -e cpu-clock:u -o perf.data -- sh -c")
            .arg(script("--perf-prof"))
            .succeeds();
        // Only these two commands count: neither perf's own ending, nor finding out its name for the function.
        scratch.write("exited", "");
        perf("inject --jit -i perf.data -o injected.data").succeeds();
        let injecting = since_exit(&scratch);
        let report = perf("report -i injected.data --stdio -q --sort sym").succeeds().stdout;
        let name = report
            .lines()
            .filter_map(|line| line.split_once("[.] "))
            .find(|(_, name)| name.contains("*inner"));
        scratch.write("exited", "");
        let listing =
            perf("annotate -i injected.data --stdio -s").arg(name.expect("inner").1.trim()).succeeds();
        assert!(listing.stdout.contains("imul"));
        injecting + since_exit(&scratch)
    };
    bench.show("From Node's exit to an annotated listing", "ms", ours);
    bench.show("How much sooner that is than perf inject and annotate", "times", || perfs() / ours());
}

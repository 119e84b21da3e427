//! How much more CPU time real programs take, with the profiler's own processes counted.

use std::collections::BTreeMap;
use std::process::{Child, Stdio};

use tickscope_testkit::{Scratch, program, tool};

use crate::measure::{Bench, Series, confine, cpu_seconds};
use crate::profilers::{self, Profiler};

/// Makes the benchmark's own program be a workload.
pub const WORK_FLAG: &str = "--work";

pub fn work_in_threads(rounds: u64) {
    let work = |seed: u64| {
        for round in 0..rounds {
            let words = (0..2000_u64).map(|index| {
                format!("{:x}", (seed + round + index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52)
            });
            let mut counts = BTreeMap::<String, Vec<usize>>::new();
            words.enumerate().for_each(|(place, word)| counts.entry(word).or_default().push(place));
            let parsed: serde_json::Value =
                serde_json::from_str(&serde_json::json!(counts).to_string()).expect("JSON");
            std::hint::black_box(parsed);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
}

/// Each runs for about a second and a half.
pub fn workloads(bench: &Bench) -> Option<[(&'static str, Vec<String>); 4]> {
    let [sqlite, perl, node] =
        ["sqlite3", "perl", "node"].map(|name| tool(name).map(|path| path.display().to_string()));
    let query = format!(
        "create table t as with recursive c(x) as (select 1 union all select x + 1 from c where x < {}) \
         select x, printf('%08x', x * 2654435761 % 4294967296) y from c; create index i on t(y); \
         select substr(y, 1, 3), count(*), sum(x) from t group by 1 order by 2 desc limit 1; pragma temp_store = 2",
        bench.scaled(1_300_000)
    );
    let script = format!(
        "my %h; $h{{$_ % 5000}} = join ',', sort split //, sprintf('%.2f', $_) for 1..{}",
        bench.scaled(1_000_000)
    );
    let own = std::env::current_exe().expect("our own program").display().to_string();
    Some([
        ("sqlite3", vec![sqlite?, ":memory:".into(), query]),
        ("perl", vec![perl?, "-e".into(), script]),
        ("Node", vec![node?, program("varied.js").display().to_string(), bench.scaled(600).to_string()]),
        ("Rust on four threads", vec![own, WORK_FLAG.into(), bench.scaled(300).to_string()]),
    ])
}

/// The contenders run at once, and the scheduler gives them turns of a few milliseconds. A shared host's speed drifts
/// by more within a second than a profiler costs, and this way the drift is the same for all.
fn cpu_times(contenders: &[(Profiler, Scratch)], words: &[String]) -> Vec<f64> {
    let start = |(profiler, scratch): &(Profiler, Scratch)| {
        let mut command = profiler.command(scratch, words);
        // Processors drift apart too. Threads that should meet in parallel keep them all, and spread evenly.
        if !words.iter().any(|word| word == WORK_FLAG) {
            confine(&mut command);
        }
        (*profiler, command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("a program"))
    };
    let finish = |(profiler, child): (Profiler, Child)| {
        cpu_seconds(child).unwrap_or_else(|| {
            assert!(
                matches!(profiler, Profiler::Gperftools(_) | Profiler::PprofCrate(_)),
                "{words:?} failed"
            );
            f64::NAN
        })
    };
    Vec::from_iter(contenders.iter().map(start)).into_iter().map(finish).collect()
}

/// The first three contenders are the same each time.
fn compare(bench: &Bench, all: &[Profiler]) {
    for (name, words) in workloads(bench).into_iter().flatten() {
        let prepared = all.iter().map(|&profiler| Some((profiler, profilers::prepared()?)));
        let Some(contenders) = prepared.collect::<Option<Vec<_>>>() else { return };
        let runs = Vec::from_iter((0..bench.runs).map(|_| cpu_times(&contenders, &words)));
        let times = |index: usize| Series(runs.iter().map(|run| run[index]).collect());
        let added = |index: usize| times(index).with(&times(0), |time, plain| 100.0 * (time / plain - 1.0));
        times(0).print(&format!("CPU time of {name}"), "s");
        for (index, (profiler, _)) in contenders.iter().enumerate().skip(1) {
            added(index).print(&format!("  added by {}", profiler.name()), "%");
        }
        added(2).over(&added(1)).print("  what Tickscope adds at 10 kHz, against the empty handler", "times");
    }
}

/// Symbols are read once, so they weigh far more in the brief runs.
pub fn run(bench: &Bench) {
    use Profiler::{EmptyHandler, Gperftools, None, PerfDwarf, PerfFramePointers, PprofCrate, Tickscope};
    let (floor, ours) = (EmptyHandler(10_000), Tickscope(10_000));
    compare(
        &bench.lengthened(0.6).at_most(3),
        &[
            None,
            floor,
            ours,
            PerfFramePointers(10_000),
            PerfDwarf(10_000),
            Gperftools(1000),
            PprofCrate(1000),
        ],
    );
    if bench.runs > 1 {
        compare(&bench.lengthened(4.0).at_most(3), &[None, floor, ours, Tickscope(1000)]);
    }
}

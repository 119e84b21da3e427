//! What programs that switch threads very often pay, and what the `Cost` line says of it.

use std::process::{Command, Stdio};

use tickscope_testkit::{Run, Sandbox, Scratch, tool};

use crate::measure::{Bench, Series, confine, cpu_seconds};
use crate::profilers::{self, Profiler};

const REDIS: &str = "redis-server --port 0 --unixsocket s --save '' &
    until redis-cli -s s ping 2>/dev/null; do kill -0 $! || exit; sleep 0.02; done
    redis-benchmark -s s -q -c 1 -t get -n $0 && redis-cli -s s shutdown nosave && wait";

const POSTGRES: &str = "PATH=$(pg_config --bindir):$PATH; export PGHOST=$PWD PGDATABASE=postgres
    postgres -D data -k $PWD -h '' -F &
    until pg_isready; do kill -0 $! || exit; sleep 0.02; done
    pgbench $0 && kill $! && wait";

fn script(text: &str, argument: String) -> Vec<String> {
    vec!["sh".into(), "-c".into(), text.into(), argument]
}

fn fill_database(scratch: &Scratch) {
    let setup = format!("$(pg_config --bindir)/initdb --no-sync data && {POSTGRES}");
    scratch.command("sh").args(["-c", &setup, "-i"]).unprivileged().succeeds();
}

/// The contenders share one processor, so that the host's drift is the same for all.
fn compare(bench: &Bench, name: &str, words: &[String], prepare: impl Fn(&Scratch)) -> Option<()> {
    let all = [Profiler::None, Profiler::EmptyHandler(1000), Profiler::Tickscope(1000)];
    let scratches = all.iter().map(|_| profilers::prepared()).collect::<Option<Vec<_>>>()?;
    scratches.iter().for_each(prepare);
    let start = |mut command: Command| {
        confine(&mut command);
        command.unprivileged().stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("a program")
    };
    let [plain, with_perf, ours, stated] = bench.repeat(|| {
        let children = [0, 1, 2].map(|index| start(all[index].command(&scratches[index], words)));
        let [plain, with_perf, ours] = children.map(|child| cpu_seconds(child).expect("a run that succeeds"));
        [plain, with_perf, ours, stated_cost(&scratches[2])]
    });
    let added = |times: &Series| times.with(&plain, |time, plain| 100.0 * (time / plain - 1.0));
    plain.print(&format!("CPU time of {name}"), "s");
    added(&with_perf).print("  added by an empty handler on a perf event, at 1 kHz", "%");
    added(&ours).print("  added by Tickscope at 1 kHz", "%");
    stated.print("  what its Cost line says", "%");
    Some(())
}

/// Not a number if the run was too brief for a sample.
fn stated_cost(scratch: &Scratch) -> f64 {
    let report = scratch.tickscope("report -n 1").succeeds().stdout;
    let line = report.lines().find_map(|line| line.strip_prefix("Cost"));
    line.and_then(|line| line.trim().split_once('%')?.0.parse().ok()).unwrap_or(f64::NAN)
}

pub fn run(bench: &Bench) {
    let bench = &bench.at_most(3);
    for mode in ["threads", "processes"] {
        let words = ["./switching".into(), mode.into(), bench.scaled(700_000).to_string()];
        compare(bench, &format!("two {mode} on a socket pair"), &words, |scratch| {
            scratch.build("switching.c", "")
        });
    }
    if tool("redis-benchmark").is_some() {
        compare(bench, "Redis with one client", &script(REDIS, bench.scaled(400_000).to_string()), |_| ());
    }
    // Filling a database takes too long for a quick run.
    if bench.runs > 1 && tool("pgbench").is_some() {
        compare(
            bench,
            "pgbench -S",
            &script(POSTGRES, format!("-n -S -t {}", bench.scaled(400_000))),
            fill_database,
        );
    }
}

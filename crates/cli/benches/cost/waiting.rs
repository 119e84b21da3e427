//! What wall time and locks cost: for a pool that idles, a lock that nobody contends, and threads that do little but switch.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use tickscope_os::outside::Task;
use tickscope_os::process_cpu_ns;
use tickscope_testkit::{Run, Sandbox, Scratch};

use crate::measure::{Bench, scratch, seconds};

/// The CPU time of a process and its descendants.
fn family_cpu_ns(pid: u32) -> u64 {
    let children = Task::all_of(pid).into_iter().flat_map(Task::children);
    process_cpu_ns(pid).unwrap_or(0) + children.map(family_cpu_ns).sum::<u64>()
}

/// The share of a core that the collector, the sampler and the program use together, once all threads have been read.
fn idle_pool(bench: &Bench, scratch: &Scratch, options: &str, refused: &[libc::c_long]) -> f64 {
    let mut command = scratch.tickscope(&format!("record -q {options} -- ./waits pool 1000"));
    command.refusing(refused).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut recorder = command.spawn().expect("a recorder");
    BufReader::new(recorder.stdout.take().expect("a pipe")).lines().next();
    let pause = |milliseconds| std::thread::sleep(Duration::from_millis(bench.scaled(milliseconds)));
    pause(2000);
    let before_ns = family_cpu_ns(recorder.id());
    let taken = seconds(|| pause(4000));
    let used_ns = family_cpu_ns(recorder.id()).saturating_sub(before_ns);
    assert!(recorder.wait().expect("our own child").success());
    100.0 * used_ns as f64 / 1e9 / taken
}

pub fn run(bench: &Bench) {
    let (bench, scratch) = (&bench.at_most(3), scratch());
    scratch.build("waits.c", "");
    scratch.build("switching.c", "");
    for (how, refused) in [("with perf", &[][..]), ("without perf", &[libc::SYS_perf_event_open])] {
        bench.show(&format!("1,000 idle threads under --locks, {how}"), "% core", || {
            idle_pool(bench, &scratch, "--locks", refused)
        });
    }
    let programs = [
        ("an uncontended mutex", format!("./waits uncontended {}", bench.scaled(400_000_000))),
        ("two threads on a socket pair", format!("./switching threads {}", bench.scaled(200_000))),
    ];
    for (name, words) in programs {
        let lines = ["", "./tickscope record -q --", "./tickscope record -q --locks --"];
        let [plain, times @ ..] = bench.by_turns(lines, |line| {
            seconds(|| scratch.command("env").args(format!("{line} {words}").split_whitespace()).succeeds())
        });
        plain.print(&format!("Wall time of {name}"), "s");
        for (how, times) in ["for CPU time", "with --locks"].iter().zip(times) {
            times
                .with(&plain, |time, plain| 100.0 * (time / plain - 1.0))
                .print(&format!("  added {how}"), "%");
        }
    }
}

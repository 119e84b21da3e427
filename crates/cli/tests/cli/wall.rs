//! The interrupter, and wall time.

use tickscope_testkit::{Run, Sandbox, assert_near};

use crate::{built, number};

#[test]
fn time_on_and_off_the_processor_is_told_apart_and_sleepers_are_left_alone() {
    let scratch = built("waiting.c").alone();
    let ran = scratch.tickscope("record --clock wall -- ./waiting").favoured().unprivileged().succeeds();
    let (wall, cpu, off_cpu) =
        (scratch.folded(""), scratch.folded("--metric cpu"), scratch.folded("--metric off-cpu"));
    for sleep in ["first_sleep", "second_sleep", "idle"] {
        assert_near(sleep, wall.through(&[sleep]), ran.truth(sleep), 0.05);
        assert_near(sleep, off_cpu.through(&[sleep]), ran.truth(sleep), 0.05);
    }
    assert_near("working", cpu.through(&["working"]), ran.truth("working"), 0.05);
    cpu.assert_share(cpu.through(&["working"]), 0.97);
    let rounds = scratch.folded("--metric samples").through(&["idle"]);
    assert_near("rounds", rounds, ran.truth("idle") / 1_000_000, 0.15);
    // Each of the 16 sleeps takes a few signals to be confirmed.
    assert!(ran.truth("interruptions") <= 16 * 5, "{ran:?}");
    assert!(crate::exports::pprof(&scratch, "-top").is_none_or(|top| top.contains("Type: wall")));
}

#[test]
fn the_interrupter_is_true_far_beyond_the_kernels_tick_without_perf() {
    let scratch = built("split.c").alone();
    let mut command = scratch.tickscope("record --engine interrupter --rate 10000 -- ./split 1 6");
    let ran = command.favoured().unprivileged().refusing(&[libc::SYS_perf_event_open]).succeeds();
    let folded = scratch.folded("");
    for function in ["major", "medium", "minor"] {
        assert_near(function, folded.through(&[function]), ran.truth(function), 0.05);
    }
    // How near it comes to the rate depends on the machine's load, and is in the benchmark.
    assert!(number(&scratch.quality()["samples"]) > 6 * 2000);
}

#[test]
fn sampling_cpu_time_leaves_sleepers_alone() {
    let scratch = built("waiting.c").alone();
    let ran = scratch.record("--engine interrupter -- ./waiting");
    assert_near("working", scratch.folded("").through(&["working"]), ran.truth("working"), 0.05);
    // Only a thread that falls asleep just as it is signalled is woken. There are 16 chances of that.
    assert!(ran.truth("interruptions") <= 16, "{ran:?}");
    scratch.tickscope("report --metric wall").run().refused(1, "--clock wall");
    scratch.tickscope("record --clock wall --engine perf -- true").run().refused(2, "only the interrupter");
}

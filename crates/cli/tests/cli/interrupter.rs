//! The interrupter, which samples CPU time at any rate without perf.

use tickscope_testkit::{Run, Sandbox, assert_near};

use crate::{built, number};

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
}

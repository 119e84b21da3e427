//! Profiles against the truth that programs measure for themselves. Each run is long enough that its
//! tolerance is at least 3.5 standard errors.

use std::time::Duration;

use tickscope_testkit::{Ran, Run, Sandbox, Scratch, assert_near, assert_rate, needs_perf};

use crate::{built, number};

#[track_caller]
fn assert_true(scratch: &Scratch, ran: &Ran, functions: &[&str], tolerance: f64) {
    let folded = scratch.folded("");
    for function in functions {
        assert_near(function, folded.through(&[function]), ran.truth(function), tolerance);
    }
}

const SPLIT: [&str; 3] = ["major", "medium", "minor"];

#[test]
fn split_is_within_a_tenth_with_perf() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("split.c");
    let ran = scratch.tickscope("record --engine perf -- ./split 2 6").unprivileged().succeeds();
    assert_true(&scratch, &ran, &SPLIT, 0.10);
    let folded = scratch.folded("");
    folded.assert_share(SPLIT.iter().map(|caller| folded.directly(&["worker", caller, "burn"])).sum(), 0.97);
}

#[test]
fn split_is_within_a_tenth_where_perf_is_refused() {
    let scratch = built("split.c").alone();
    let ran = scratch
        .tickscope("record -- ./split 2 24")
        .favoured()
        .unprivileged()
        .refusing(&[libc::SYS_perf_event_open])
        .succeeds();
    assert_true(&scratch, &ran, &SPLIT, 0.10);
    let quality = scratch.quality();
    assert_eq!(quality["engine"], "cpu-timer");
    assert!(
        ran.stderr.contains("samples per CPU-second (1,000 asked), by CPU timers alone"),
        "{}",
        ran.stderr
    );
}

#[test]
fn ten_kilohertz_is_delivered_and_within_a_twentieth() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("split.c");
    let ran = scratch.tickscope("record --rate 10000 -- ./split 2 3").unprivileged().succeeds();
    assert_true(&scratch, &ran, &SPLIT, 0.05);
    let true_seconds = SPLIT.iter().map(|name| ran.truth(name)).sum::<u64>() as f64 / 1e9;
    let samples = number(&scratch.quality()["samples"]);
    assert!(samples as f64 >= 9000.0 * true_seconds, "{samples} samples in {true_seconds} s");
}

#[test]
fn a_rate_below_the_kernels_tick_is_kept_to() {
    let scratch = built("endings.c");
    for engine in ["auto", "cpu-timer"] {
        let ran = scratch.record(&format!("--engine {engine} --rate 50 -- ./endings wait"));
        let truth = ran.truth("work") + ran.truth("afterwards");
        assert_near(engine, scratch.folded("").total(), truth, 0.10);
        let elapsed = Duration::from_nanos(number(&scratch.report("-n 1")["duration_ns"]));
        assert_rate(engine, scratch.folded("--metric samples").total(), 50, truth, elapsed);
    }
}

#[test]
fn system_calls_are_charged_to_their_callers_and_never_interrupted() {
    let scratch = built("timing.c").alone();
    let ran = scratch.tickscope("record --rate 10000 -- ./timing kernel").favoured().succeeds();
    assert_true(&scratch, &ran, &["in_kernel", "in_user"], 0.10);
    assert_near("kernel time", number(&scratch.quality()["kernel_ns"]), ran.truth("in_kernel"), 0.15);
}

#[test]
fn threads_shorter_than_a_period_are_counted() {
    let scratch = built("timing.c").alone();
    let ran = scratch.tickscope("record -- ./timing brief").favoured().succeeds();
    assert_true(&scratch, &ran, &["briefly"], 0.10);
}

#[test]
fn a_millisecond_loop_does_not_alias() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("timing.c").alone();
    let ran = scratch.tickscope("record --rate 1000 -- ./timing periodic").favoured().succeeds();
    assert_true(&scratch, &ran, &["first_quarter", "the_rest"], 0.10);
}

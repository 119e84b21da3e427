//! Profiles from outside, against the truth that programs measure for themselves.

use tickscope_testkit::{Ran, Run, Sandbox, Scratch, assert_near, needs_cc_flags, needs_perf, skip, tool};

use super::running::{Allowed, Attached, Running};
use crate::{built, number};

#[track_caller]
fn assert_whole(scratch: &Scratch) {
    let folded = scratch.folded("--metric samples");
    folded.assert_share(folded.total() - folded.through(&["[incomplete]"]), 0.99);
}

/// Returns what the case printed, and what `record` said.
fn record_case(scratch: &Scratch, allowed: Allowed, options: &str, case: &str) -> (Ran, String) {
    let mut running = Running::attached(scratch);
    let attached = Attached::to(&running, scratch, allowed, options);
    let ran = running.tell(case);
    (ran, attached.stop())
}

/// `minor` gets 200 samples in runs of some 20 periods, each of which is off by less than one. So 5% is many standard errors.
#[track_caller]
fn assert_split_true(scratch: &Scratch) {
    let ran = Allowed::Both.tickscope(scratch, "record -- ./split 1 2 40").succeeds();
    assert!(ran.stderr.contains("by sampling from outside"), "{}", ran.stderr);
    let folded = scratch.folded("");
    for caller in ["major", "medium", "minor"] {
        let what = format!("{caller} in {}", ran.stderr);
        assert_near(&what, folded.directly(&["worker", caller, "burn"]), ran.truth(caller), 0.05);
    }
    assert_whole(scratch);
}

#[test]
fn a_static_program_is_within_a_twentieth() {
    let Some(()) = needs_perf().and_then(|()| needs_cc_flags("-static")) else { return };
    let scratch = crate::scratch().alone();
    scratch.build("split.c", "-static");
    assert_split_true(&scratch);
}

#[test]
fn a_musl_program_is_within_a_twentieth() {
    let Some(compiler) = needs_perf().and_then(|()| tool("musl-gcc")) else { return };
    let scratch = crate::scratch().alone();
    for flags in ["", "-static"] {
        scratch.build_by(compiler.to_str().unwrap(), "split.c", flags);
        assert_split_true(&scratch);
    }
}

#[test]
fn threads_and_children_that_begin_later_are_recorded() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c").alone();
    for &allowed in [Allowed::OnlyPerf].iter().chain(Allowed::for_stops()) {
        let (ran, _) = record_case(&scratch, allowed, "", "late");
        let folded = scratch.folded("");
        // Without perf, a new thread is found within some 10 ms.
        let tolerance = if allowed == Allowed::OnlyPtrace { 0.10 } else { 0.05 };
        for path in [["late_thread", "in_thread"], ["main", "in_child"]] {
            assert_near(&format!("{allowed:?}"), folded.through(&path), ran.truth(path[1]), tolerance);
        }
        assert_whole(&scratch);
    }
}

#[test]
fn a_stack_of_half_a_megabyte_is_whole() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c").alone();
    for &allowed in Allowed::for_stops() {
        let (ran, _) = record_case(&scratch, allowed, "", "long-deep");
        let path = [&["main"][..], &["descend"; 500], &["bottom", "at_the_bottom"]].concat();
        assert_near(
            &format!("{allowed:?}"),
            scratch.folded("").directly(&path),
            ran.truth("at_the_bottom"),
            0.05,
        );
        assert_whole(&scratch);
    }
    let (_, said) = record_case(&scratch, Allowed::OnlyPerf, "", "deep");
    assert!(said.contains("stacks of over 32 KiB are cut: a seccomp filter refuses ptrace"), "{said}");
}

#[test]
fn time_in_the_kernel_is_counted_whether_or_not_perf_shows_it() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c").alone();
    let mut running = Running::attached(&scratch);
    let words = format!("record --pid {}", running.pid());
    for mut command in [Allowed::Both.tickscope(&scratch, &words), scratch.tickscope(&words)] {
        let attached = Attached::start(command.favoured());
        let ran = running.tell("kernel");
        let said = attached.stop();
        let (folded, is_hidden) = (scratch.folded(""), said.contains("under [kernel] has no stack"));
        let found = folded.through(&["in_kernel"]) + if is_hidden { folded.at_leaf("[kernel]") } else { 0 };
        assert_near(&said, found, ran.truth("in_kernel"), 0.05);
        assert_near(&said, folded.through(&["in_user"]), ran.truth("in_user"), 0.05);
    }
}

#[test]
fn wall_time_is_true_with_and_without_frame_pointers() {
    let Some(()) = needs_perf() else { return };
    let scratch = crate::scratch().alone();
    for (flags, &allowed) in ["-fno-omit-frame-pointer", ""].into_iter().zip(Allowed::for_stops()) {
        scratch.build("attached.c", flags);
        let (ran, _) = record_case(&scratch, allowed, "--clock wall", "sleeps");
        let folded = scratch.folded("");
        for name in ["one_long_sleep", "many_sleeps"] {
            assert_near(
                &format!("{name} {allowed:?}"),
                folded.through(&["main", name]),
                ran.truth(name),
                0.05,
            );
        }
        // The time for which we hold a thread is in no state, so the truth is its CPU time.
        let running = scratch.folded("--wait running").through(&["main", "computing"]);
        assert_near(&format!("computing {allowed:?}"), running, ran.truth("computing"), 0.05);
        assert_whole(&scratch);
    }
}

#[test]
fn a_thousand_threads_are_kept_up_with() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c").alone();
    let mut running = Running::attached(&scratch);
    running.tell("crowd");
    Attached::to(&running, &scratch, Allowed::Both, "--clock wall --duration 2").wait();
    let (folded, report) = (scratch.folded(""), scratch.report("-n 1"));
    let duration_ns = number(&report["duration_ns"]);
    assert_near("asleep", folded.through(&["idle", "pause"]) / 1000, duration_ns, 0.05);
    assert_near("running", folded.through(&["spinning"]), duration_ns, 0.05);
}

#[test]
fn a_program_that_was_replaced_keeps_its_names() {
    let Some(()) = needs_perf() else { return };
    let scratch = crate::scratch();
    scratch.build("attached.c", "-Wl,--build-id=none");
    let mut running = Running::attached(&scratch);
    std::fs::remove_file(scratch.path("attached")).unwrap();
    scratch.build("attached.c", "-Wl,--build-id=none -Din_thread=of_next_1");
    let attached = Attached::to(&running, &scratch, Allowed::Both, "");
    running.tell("late");
    attached.stop();
    assert!(scratch.folded("").through(&["late_thread", "in_thread"]) > 0, "{}", scratch.folded(""));
}

#[test]
fn a_process_in_a_container_has_its_names() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    let namespaces = ["--user", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child"];
    if !scratch.command("unshare").args(namespaces).arg("true").unprivileged().run().stderr.is_empty() {
        return skip("`unshare --user` fails", "allow user namespaces").unwrap_or(());
    }
    let script = "mkdir inner && mount -t tmpfs none inner && cp attached inner/hidden && exec inner/hidden";
    let mut running =
        Running::start(scratch.command("unshare").args(namespaces).args(["sh", "-c", script]).unprivileged());
    running.tell("");
    let attached = Attached::to(&running, &scratch, Allowed::Both, "--clock wall");
    running.tell("late");
    attached.stop();
    assert!(!scratch.path("inner/hidden").exists());
    let folded = scratch.folded("");
    for path in [&["late_thread", "in_thread"][..], &["main", "in_child"], &["main", "wait4"]] {
        assert!(folded.through(path) > 100_000_000, "{path:?} in {folded}");
    }
}

#[test]
fn the_recording_ends_with_its_process() {
    let Some(()) = needs_perf() else { return };
    let scratch = built("attached.c");
    let mut running = Running::attached(&scratch);
    let attached = Attached::to(&running, &scratch, Allowed::Both, "");
    let ran = running.tell("long-deep");
    running.finish();
    let said = attached.wait();
    assert!(said.contains("has ended"), "{said}");
    assert_near("CPU time", scratch.folded("").total(), ran.truth("at_the_bottom"), 0.05);
}

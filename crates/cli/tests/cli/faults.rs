//! Programs that a careless sampler would crash or hang.

use std::path::Path;
use std::process::Command;

use tickscope_testkit::{Ran, Run, Scratch, in_parallel, program, tool};

use crate::{built, number};

/// Runs a command alone and then recorded, and checks that both do the same and end with `status`.
#[track_caller]
pub fn as_alone(scratch: &Scratch, options: &str, command: &[&str], status: i32) -> Ran {
    let run = |prefix: &str| {
        // A hang is to fail this test, and not stall the rest.
        let mut limited = scratch.command("timeout");
        limited.args(["-s", "KILL", "60"]).args(prefix.split_whitespace()).args(command).run()
    };
    let plain = run("");
    assert_eq!(plain.status, status, "{command:?} alone: {plain:?}");
    let recorded = run(&format!("./tickscope record --quiet {options} --"));
    assert_eq!(recorded.behaviour(), plain.behaviour(), "{command:?} with '{options}': {recorded:?}");
    recorded
}

/// The command `go build`, which downloads nothing.
pub fn go_build(scratch: &Scratch, go: &Path, with_cgo: bool) -> Command {
    let mut go = scratch.command(go);
    // Some modes compile Go's runtime anew, which is too slow to do on every run.
    go.env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go"));
    go.envs([
        ("GOTOOLCHAIN", "local"),
        ("GOPROXY", "off"),
        ("CGO_ENABLED", if with_cgo { "1" } else { "0" }),
        ("CC", "cc"),
    ]);
    go.arg("build");
    go
}

/// Builds preempted.go as `preempted`.
pub fn built_by_go(flag: &str, with_cgo: bool) -> Option<Scratch> {
    let (go, scratch) = (tool("go")?, crate::scratch());
    let mut go = go_build(&scratch, &go, with_cgo);
    go.args(["-o", "preempted", flag]).arg(program("preempted.go"));
    go.args(with_cgo.then(|| program("preempted_export.go"))).succeeds();
    Some(scratch)
}

#[test]
fn a_stray_frame_pointer_may_point_at_a_guard_page_in_the_stack() {
    let scratch = built("faults.c");
    for command in [["./faults", "without_table", "toggled"], ["./faults", "with_wrong_table", "toggled"]] {
        as_alone(&scratch, "--rate 10000", &command, 0);
        let folded = scratch.folded("");
        folded.assert_share(folded.at_leaf(command[1]), 0.2);
    }
}

#[test]
fn generated_code_may_run_where_a_library_is_being_unloaded() {
    let scratch = built("faults.c");
    scratch.build("plugin.c", "-shared -fPIC -DNAME=brief -o libbrief.so");
    as_alone(&scratch, "--rate 10000", &["./faults", "./libbrief.so"], 0);
    assert!(number(&scratch.quality()["samples"]) > 50);
}

#[test]
fn the_children_of_a_go_program_are_sampled_once_with_or_without_an_agent() {
    let Some(go) = tool("go") else { return };
    let scratch = crate::scratch().alone();
    go_build(&scratch, &go, true)
        .args(["-o", "launcher", "-ldflags=-linkmode=external"])
        .arg(program("launcher.go"))
        .succeeds();
    for (flags, environment, from_outside) in
        [("", "inherit", 0), ("", "clear", 1), ("-static", "inherit", 1)]
    {
        scratch.build("split.c", flags);
        let ran = scratch.record(&format!("-- ./launcher {environment} ./split 1 2"));
        let counted = &scratch.quality()["counters"]["processes_from_outside"];
        assert_eq!(counted.as_u64().unwrap_or(0), from_outside, "{flags} {environment}");
        // The search for it misses its first moments.
        let found = scratch.folded("").through(&["major"]);
        tickscope_testkit::assert_near("major", found, ran.truth("major"), 0.1);
    }
}

#[test]
fn go_still_preempts_its_goroutines_and_is_sampled() {
    let Some(scratch) = built_by_go("-ldflags=-linkmode=external", true) else { return };
    as_alone(&scratch, "--rate 10000", &["./preempted"], 0);
    let folded = scratch.folded("");
    assert!(folded.at_leaf("main.spin") > 0, "{folded}");
}

#[test]
fn a_go_library_that_is_loaded_late_still_preempts_its_goroutines() {
    let Some(scratch) = built_by_go("-buildmode=c-shared", true) else { return };
    scratch.build("calls_library.c", "");
    as_alone(&scratch, "--rate 10000", &["./calls_library", "./preempted"], 0);
    let folded = scratch.folded("");
    assert!(folded.at_leaf("main.spin") > 0, "{folded}");
}

#[test]
fn each_sigurg_that_a_thread_is_sent_arrives_once() {
    let scratch = built("urgent.c");
    as_alone(&scratch, "--rate 10000", &["./urgent"], 0);
    assert!(scratch.folded("").through(&["work"]) > 0);
}

#[test]
fn exceptions_and_cancellation_pass_through_the_agent() {
    in_parallel();
    let Some(_) = tool("c++") else { return };
    let scratch = built("unwinding.cc");
    for options in ["", "--heap"] {
        assert_eq!(as_alone(&scratch, options, &["./unwinding"], 0).stdout.matches("destroyed").count(), 3);
    }
}

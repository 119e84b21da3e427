//! Stacks through asyncio's tasks, and the time of those that are suspended and of parked goroutines.

use std::path::{Path, PathBuf};

use tickscope_testkit::{Run, Sandbox, Scratch, assert_near, needs_perf};

use super::{command_for, dump_of, with_goroutines, with_script};
use crate::interpreters::checks::versions;
use crate::number;
use crate::outside::running::{Attached, Running};

/// Debian's is among them, because the oldest that CI takes has no such tasks.
fn pythons() -> Vec<PathBuf> {
    let scratch = crate::scratch();
    let mut all = versions("python3");
    all.retain(|python| {
        scratch.command(python).args(["-c", "from asyncio import TaskGroup"]).run().status == 0
    });
    if all.is_empty() { vec!["/usr/bin/python3".into()] } else { all }
}

#[track_caller]
fn assert_tasks_true(scratch: &Scratch, python: &Path, case: &str, more_ways: &[&str]) {
    let ran = command_for(scratch, "--tasks --clock wall", python, &format!("waits.py {case}")).succeeds();
    let (waits, cpu) = (scratch.folded("--wait await"), scratch.folded("--metric cpu"));
    let ways = ["by_await", "by_gather", "by_group", "by_wait", "by_wait_for", "by_generator", "by_shield"];
    for way in ways.iter().chain(more_ways) {
        let what = format!("{way} in\n{waits}");
        assert_near(&what, waits.through(&["request", way, "fetch", "sleep"]), ran.truth(way), 0.05);
        // A task that waits for others has no time of its own.
        assert_near(&what, waits.through(&["request", way]), ran.truth(way), 0.05);
    }
    for end in ["on_gathered_future", "on_set_of_futures", "on_future_with_timeout", "on_foreign"] {
        assert_near(&format!("{end} in\n{waits}"), waits.through(&["request", end]), ran.truth(end), 0.05);
    }
    let in_open_group = waits.through(&["request", "by_open_group", "fetch"]);
    assert_near(&waits.to_string(), in_open_group, ran.truth("by_open_group"), 0.05);
    assert_eq!(waits.through(&["by_open_group", "sleep", "fetch"]), 0, "{waits}");
    for way in ["by_await", "by_gather", "by_group"] {
        let truth = ran.truth(&format!("cpu_{way}"));
        assert_near(
            &format!("{way} in\n{cpu}"),
            cpu.through(&["request", way, "compute", "spin"]),
            truth,
            0.05,
        );
    }
    let source = String::from_utf8(scratch.read("waits.py")).unwrap();
    let line = 1 + source.lines().position(|line| line.ends_with("# the await")).unwrap();
    let rows = scratch.rows("--by line --wait await --sort total");
    assert_eq!(crate::named(&rows, "fetch")["line"], line);
}

#[test]
fn coroutines_stand_under_their_awaiters_and_wait_at_their_awaits() {
    for python in pythons() {
        assert_tasks_true(&with_script("waits.py"), &python, "tasks", &[]);
    }
}

#[test]
fn uvloops_tasks_and_anyios_groups_are_the_same() {
    let (scratch, python) = (with_script("waits.py"), Path::new("/usr/bin/python3"));
    if scratch.command(python).args(["-c", "import anyio, uvloop"]).run().status != 0 {
        tickscope_testkit::skip::<()>(
            "Debian's Python lacks uvloop or anyio",
            "apt install python3-anyio python3-uvloop",
        );
        return;
    }
    assert_tasks_true(&scratch, python, "uvloop_tasks", &["by_anyio"]);
}

/// Neighbours in the list of tasks differ by turns, which the sampling must not keep step with.
#[test]
fn ten_thousand_tasks_are_sampled_with_true_weights() {
    let Some(()) = needs_perf() else { return };
    for python in pythons() {
        let scratch = with_script("waits.py");
        let mut running = Running::start(scratch.command(&python).args(["waits.py", "many_tasks"]));
        running.listen();
        let words = format!("record --pid {} --tasks --clock wall --duration 3", running.pid());
        Attached::start(scratch.tickscope(&words).favoured()).wait();
        let (waits, report) = (scratch.folded("--wait await"), scratch.report("--wait await"));
        // The reading begins and ends up to a round from the recording's own ends.
        assert_near("tasks", waits.total() / 10_000, number(&report["duration_ns"]), 0.15);
        assert_near(&waits.to_string(), waits.through(&["common"]), waits.total() / 4 * 3, 0.1);
        assert!(number(&report["samples"]) < 100_000);
    }
}

#[test]
fn parked_goroutines_have_their_stacks_and_reasons_in_a_recording_and_a_dump() {
    for go in versions("go") {
        let scratch = with_goroutines(&go);
        let ran = scratch.record("--tasks --clock wall -- ./waits");
        for (function, reason, state) in
            [("main.onChannel", "[chan receive]", "condition"), ("main.onTimer", "[sleep]", "timer")]
        {
            let waits = scratch.folded(&format!("--wait {state}"));
            assert_near(
                &waits.to_string(),
                waits.through(&["runtime.goexit", function, reason]),
                ran.truth(function),
                0.05,
            );
        }
        assert_eq!(scratch.folded("").through(&["runtime.bgsweep"]), 0);
        let (dump, text) = dump_of(&scratch, scratch.command("./waits").arg("stay"));
        let tasks = dump["tasks"].as_array().unwrap();
        assert!(tasks.len() == 2 && tasks.iter().all(|task| task["is_whole"] == true), "{text}");
        assert!(text.contains("):\n    [chan receive]\n") && text.contains("main.onLock"), "{text}");
    }
}

#[test]
fn a_dump_groups_suspended_tasks() {
    let python = pythons().remove(0);
    let scratch = with_script("waits.py");
    let (dump, text) = dump_of(&scratch, scratch.command(python).args(["waits.py", "few_tasks"]));
    let groups = dump["tasks"].as_array().unwrap().iter();
    let sizes = Vec::from_iter(
        groups.map(|group| (group["names"].as_array().unwrap().len(), group["frames"][1]["name"].clone())),
    );
    assert_eq!(sizes, [(1, "crowd".into()), (5, "rare".into()), (15, "common".into())], "{text}");
    assert!(text.contains("15 suspended tasks:\n    sleep  ("), "{text}");
}

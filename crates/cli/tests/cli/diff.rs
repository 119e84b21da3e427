//! `tickscope diff`.

use serde_json::{Value, json};
use tickscope_analysis::diff::Diff;
use tickscope_analysis::metric::Metric;
use tickscope_analysis::model::{Filter, Profile};
use tickscope_format::Recording;
use tickscope_testkit::{Run, Scratch};

use crate::synthetic::Synthetic;
use crate::{built, named};

fn recording(counts: &[(&str, u64)]) -> Vec<u8> {
    let mut recording = Synthetic::new();
    counts.iter().for_each(|&(name, count)| recording.add(count, &["main", name]));
    recording.bytes()
}

/// The functions have other addresses the second time.
fn builds() -> Scratch {
    let scratch = crate::scratch();
    scratch.write(
        "a.tks",
        recording(&[("parse", 1000), ("steady", 1000), ("old", 400), ("lib.so+0x1230", 200)]),
    );
    scratch.write(
        "b.tks",
        recording(&[("lib.so+0x4560", 200), ("steady", 1010), ("parse", 2000), ("new", 100)]),
    );
    scratch
}

fn diff(scratch: &Scratch, words: &str) -> Value {
    serde_json::from_str(&scratch.tickscope(&format!("diff --json {words}")).succeeds().stdout).unwrap()
}

fn significant(diff: &Value) -> Vec<(&str, i64)> {
    let rows = diff["rows"].as_array().unwrap().iter().filter(|row| row["self"]["significant"] == true);
    rows.map(|row| (row["name"].as_str().unwrap(), row["self"]["change"].as_i64().unwrap())).collect()
}

#[test]
fn changes_are_ranked_and_told_from_noise() {
    let scratch = builds();
    let seen = diff(&scratch, "a.tks b.tks --metric samples");
    assert_eq!(significant(&seen), [("parse", 1000), ("old", -400), ("new", 100)]);
    assert_eq!(named(seen["rows"].as_array().unwrap(), "main")["total"]["change"], 710);
    let text = scratch.tickscope("diff a.tks b.tks").succeeds().stdout;
    let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert_eq!(lines[2], "Change CPU time: +710 ms (+27.3%)");
    assert_eq!(
        lines[5..7],
        ["+1.00 s +100.0% ±196 ms 1.00 s 2.00 s parse", "-400 ms gone ±71.5 ms 400 ms 0 ns old"]
    );
    assert!(
        !text.contains("steady")
            && scratch.tickscope("diff a.tks b.tks --all").succeeds().stdout.contains("steady")
    );
    assert_eq!(significant(&diff(&scratch, "a.tks b.tks --metric samples --focus new")), [("new", 100)]);
}

#[test]
fn the_threshold_sets_the_exit_status() {
    let scratch = builds();
    scratch.write(
        "longer.tks",
        recording(&[("parse", 3000), ("steady", 3000), ("old", 1200), ("lib.so+0x1230", 600)]),
    );
    for (words, status) in [
        ("a.tks b.tks", 0),
        ("a.tks b.tks --threshold 38", 3),
        ("a.tks b.tks --threshold 39%", 0),
        ("a.tks b.tks --threshold 28 --sort total --ignore parse", 0),
        ("a.tks b.tks --threshold 0 --focus steady", 0),
        ("a.tks longer.tks --threshold 150", 3),
        ("a.tks longer.tks --threshold 0 --relative", 0),
    ] {
        let ran = scratch.tickscope(&format!("diff {words}")).run();
        assert!(
            ran.status == status && ran.stderr.contains("grew by more than") == (status == 3),
            "{words}: {ran:?}"
        );
    }
    scratch.write("empty.tks", recording(&[]));
    scratch.tickscope("diff a.tks empty.tks --threshold 5").run().refused(1, "empty.tks has no samples");
    scratch.tickscope("diff a.tks b.tks --metric live-bytes").run().refused(1, "has no allocations");
    scratch.tickscope("diff a.tks missing.tks").run().refused(1, "missing.tks");
}

#[test]
fn two_samplings_of_one_behaviour_rarely_differ_and_a_real_change_is_found() {
    // It computes for long enough to disturb a test that measures time.
    let _turn = Scratch::empty();
    let mut seed = 1_u64;
    let mut draw = |extra: u64| {
        let mut recording = Synthetic::new();
        for _ in 0..3000 {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            recording.add(1, &[&format!("f{}", ((seed >> 33) % 1600).isqrt())]);
        }
        recording.add(extra, &["f39"]);
        Recording::from_bytes(recording.bytes()).unwrap()
    };
    let mut changed = |extra: u64| {
        let recordings = [draw(0), draw(extra)];
        let [before, after] = recordings
            .each_ref()
            .map(|recording| Profile::build(recording, &Filter::default(), &mut |_| {}).unwrap());
        let functions = Diff::between(&[before], &[after], Metric::Cpu, false).functions;
        Vec::from_iter(
            functions
                .into_iter()
                .filter(|function| function.own.is_significant())
                .map(|function| function.name),
        )
    };
    assert!((0..200).filter(|_| !changed(0).is_empty()).count() <= 2);
    assert!((0..50).filter(|_| changed(150) == ["f39"]).count() >= 49);
}

#[test]
fn a_run_that_failed_is_compared_only_on_request() {
    let scratch = built("service.c");
    for (file, ending) in [("a.tks", "exit 0"), ("failed.tks", "exit 2"), ("stopped.tks", "kill $$")] {
        let mut record = scratch.tickscope(&format!("record -o {file} -- sh -c"));
        record.arg(format!("echo first 60 | ./service; {ending}")).run();
    }
    scratch.tickscope("diff a.tks failed.tks --threshold 5").run().refused(1, "the program failed");
    scratch.tickscope("diff a.tks failed.tks --allow-failed").succeeds();
    scratch.tickscope("diff a.tks stopped.tks").run().refused(1, "a signal ended it");
    scratch.tickscope("diff stopped.tks stopped.tks").succeeds();
}

#[test]
fn the_spread_of_several_runs_is_the_noise() {
    let scratch = crate::scratch();
    let jumpy = [[1000, 1600, 1300, 900, 1500], [1700, 1100, 1400, 1650, 1000]];
    for (side, (name, slower)) in [("a", 1000), ("b", 1300)].into_iter().enumerate() {
        for (run, jumpy) in (0..).zip(jumpy[side]) {
            let counts = [("jumpy", jumpy), ("slower", slower + run), ("steady", 500)];
            scratch.write(&format!("{name}{run}.tks"), recording(&counts));
        }
    }
    assert_eq!(
        significant(&diff(&scratch, "a0.tks b0.tks --metric samples")),
        [("jumpy", 700), ("slower", 300)]
    );
    let sides = "--before a0.tks a1.tks a2.tks a3.tks a4.tks --after b0.tks b1.tks b2.tks b3.tks b4.tks";
    assert_eq!(significant(&diff(&scratch, &format!("{sides} --metric samples"))), [("slower", 300)]);
    let ran = scratch.tickscope(&format!("diff {sides} --threshold 5")).run();
    assert!(ran.status == 3 && ran.stdout.contains("2.76 s on average, from 5 runs"), "{ran:?}");
    assert_eq!(scratch.tickscope("diff --before a0.tks").run().status, 2);
}

#[test]
fn an_exact_heap_has_no_noise() {
    let scratch = crate::scratch();
    for (file, size) in [("a.tks", 1000), ("b.tks", 1001)] {
        let mut recording = Synthetic::with_heap();
        recording.allocate(size, &["main", "load"]);
        scratch.write(file, recording.bytes());
    }
    assert_eq!(significant(&diff(&scratch, "a.tks b.tks --metric live-bytes")), [("load", 1)]);
}

#[test]
fn two_builds_of_a_real_program_match_by_name() {
    let scratch = built("service.c");
    scratch.build("service.c", "-O1 -no-pie -o other");
    for (file, program, second) in [("a.tks", "service", 100), ("b.tks", "other", 600)] {
        scratch
            .tickscope(&format!("record -o {file} -- sh -c"))
            .arg(format!("echo first 300 second {second} | ./{program}; :"))
            .succeeds();
    }
    let seen = diff(&scratch, "a.tks b.tks --sort total");
    let is_real = |name: &str| named(seen["rows"].as_array().unwrap(), name)["total"]["significant"] == true;
    assert!(is_real("second") && !is_real("first"), "{seen}");
}

/// Each row of the viewer's table as its name and its change.
fn changes_in(rows: &Value) -> Vec<String> {
    let cells = rows.as_array().unwrap().iter().map(|row| Vec::from_iter(row.as_str().unwrap().split('|')));
    cells.map(|cells| format!("{} {}", cells[6], cells[0])).collect()
}

#[test]
fn the_viewer_draws_the_same_difference() {
    let scratch = builds();
    scratch.tickscope("export -f html b.tks --base a.tks -o page.html").succeeds();
    let Some(rows) = scratch.browse("comparison", "page.html", json!(null)) else { return };
    assert_eq!(changes_in(&rows)[..4], ["parse +1.00 s", "old −400 ms", "new +100 ms", "steady ≈ +10.0 ms"]);
}

#[test]
fn functions_that_only_lines_tell_apart_are_compared_one_by_one_unless_they_have_moved() {
    let scratch = crate::scratch();
    for (file, functions) in
        [("a", [(4, 200), (5, 800)]), ("moved", [(5, 200), (6, 800)]), ("slower", [(4, 600), (5, 800)])]
    {
        let mut recording = Synthetic::new();
        for (line, count) in functions {
            for name in [&format!("(anonymous app.js:{line})"), "run"] {
                let frame = recording.guest_frame(name, line);
                recording.add_frames(count, &[frame]);
            }
        }
        scratch.write(&format!("{file}.tks"), recording.bytes());
    }
    assert_eq!(significant(&diff(&scratch, "a.tks moved.tks")), []);
    let slower = diff(&scratch, "a.tks slower.tks");
    assert_eq!(significant(&slower), [("(anonymous app.js:4)", 400_000_000), ("run (line 4)", 400_000_000)]);

    let in_viewer = |later: &str| {
        scratch.tickscope(&format!("export -f html {later} --base a.tks -o page.html")).succeeds();
        let mut changes = changes_in(&scratch.browse("table", "page.html", json!(null))?);
        changes.sort();
        Some(changes)
    };
    let Some(slower) = in_viewer("slower.tks") else { return };
    let expected =
        ["(anonymous app.js:4) +400 ms", "(anonymous app.js:5) ", "run (line 4) +400 ms", "run (line 5) "];
    assert_eq!(slower, expected);
    assert_eq!(in_viewer("moved.tks").unwrap(), ["(anonymous app.js:…) ", "run "]);
}

#[test]
fn a_function_is_one_row_although_only_some_runs_met_its_namesake() {
    let scratch = crate::scratch();
    for (file, meets_namesake) in [("a1", true), ("a2", false), ("b1", true), ("b2", false)] {
        let mut recording = Synthetic::new();
        for (line, count) in [(4, 1000), (9, 1)].into_iter().take(1 + usize::from(meets_namesake)) {
            let frame = recording.guest_frame("run", line);
            recording.add_frames(count, &[frame]);
        }
        scratch.write(&format!("{file}.tks"), recording.bytes());
    }
    let compared = diff(&scratch, "--all --before a1.tks a2.tks --after b1.tks b2.tks");
    assert_eq!(Vec::from_iter(compared["rows"].as_array().unwrap().iter().map(|row| &row["name"])), ["run"]);
}

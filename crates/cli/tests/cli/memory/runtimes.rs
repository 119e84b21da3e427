//! A known leak in each runtime's heap, beside a function that allocates ten times as much and keeps nothing.

use std::path::Path;

use serde_json::{Value, json};
use tickscope_testkit::{Ran, Run, Scratch, assert_near, in_parallel, program, skip, tool};

use super::record_until;
use crate::faults::go_build;
use crate::interpreters::checks::versions;
use crate::number;

/// About 1,500 samples of each leak, whose standard error is then 2.6%.
const RECORD: &str = "record --heap=16K --no-cpu --";
const KILLED: i32 = 128 + libc::SIGKILL;

fn with_script(name: &str) -> Scratch {
    in_parallel();
    let scratch = crate::scratch();
    scratch.write(name, std::fs::read(program(&format!("interpreters/{name}"))).unwrap());
    scratch
}

fn record(scratch: &Scratch, runtime: &Path, words: &str) -> Ran {
    // A failing test shows this, and so says which version failed.
    println!("{} {words}", runtime.display());
    scratch.tickscope(RECORD).arg(runtime).args(words.split(' ')).run()
}

#[track_caller]
fn assert_leak(scratch: &Scratch, ran: &Ran, leak: &str, churn: &str) {
    let (live, truth) = (scratch.folded("--metric live-bytes"), ran.truth("leak"));
    assert_near(&live.to_string(), live.through(&[leak]), truth, 0.1);
    assert!(live.through(&[churn]) < truth / 10, "{live}");
    let allocated = scratch.folded("--metric alloc-bytes");
    assert_near(&allocated.to_string(), allocated.through(&[churn]), 10 * truth, 0.12);
}

/// The largest leak has this class, and its stack ends at the line that is marked.
#[track_caller]
fn assert_largest(scratch: &Scratch, file: &str, class: &str) {
    let source = std::fs::read_to_string(program(&format!("interpreters/{file}"))).unwrap();
    let line = source.lines().position(|line| line.ends_with(" leaks")).unwrap() + 1;
    let largest = scratch.rows("--leaks -n 1").remove(0);
    assert_eq!(
        (&largest["class"], &largest["frames"][0]["line"]),
        (&json!(class), &json!(line)),
        "{largest}"
    );
}

fn is_read_here() -> bool {
    cfg!(target_arch = "x86_64") || skip::<()>("V8, HotSpot and Go are not read here", "use x86-64").is_some()
}

#[test]
fn pythons_leak_counts_once_under_every_allocator_and_after_any_ending() {
    let scratch = with_script("heaps.py");
    for python in versions("python3") {
        for (words, status) in [("heaps.py", 0), ("-X dev heaps.py kill", KILLED)] {
            let ran = record(&scratch, &python, words);
            assert_eq!(ran.status, status, "{ran:?}");
            assert_leak(&scratch, &ran, "payload", "churn");
            assert_largest(&scratch, "heaps.py", "bytes");
            let shrunk = scratch.folded("--metric live-bytes");
            assert_near(&shrunk.to_string(), shrunk.through(&["read_short"]), ran.truth("read_short"), 0.25);
            let sessions = scratch.folded("--metric live-objects --class Session");
            assert_near(&sessions.to_string(), sessions.through(&["leak"]), 40_000, 0.4);
            assert_eq!(sessions.through(&["make_cycles"]), 0, "{sessions}");
        }
    }
}

#[test]
fn nodes_leak_has_its_derived_class_and_outlasts_the_end() {
    let scratch = with_script("heaps.js");
    for node in versions("node").into_iter().filter(|_| is_read_here()) {
        // What is stored anywhere while V8 marks lives until the next full collection, and this program is too brief for two.
        for (ending, status) in [("exit", 0), ("kill", KILLED)] {
            let ran = record(&scratch, &node, &format!("--no-incremental-marking heaps.js {ending}"));
            assert_eq!(ran.status, status, "{ran:?}");
            assert_leak(&scratch, &ran, "leak", "churn");
            assert!(scratch.folded("--metric live-bytes --class Session").through(&["leak"]) > 0);
            assert!(scratch.rows("--by class").iter().all(|row| row["name"] != "Base"));
        }
    }
}

#[test]
fn what_an_inlined_function_allocates_is_its_own_in_each_of_nodes_tiers() {
    let scratch = with_script("inlined_leak.js");
    for node in versions("node").into_iter().filter(|_| is_read_here()) {
        // Without the top tier, a Node that has Maglev stays in that.
        for flag in ["--opt", "--no-opt"] {
            assert_eq!(record(&scratch, &node, &format!("{flag} inlined_leak.js")).status, 0);
            let allocated = scratch.folded("--metric alloc-bytes");
            let in_script = allocated.through(&["(top level inlined_leak.js)"]);
            assert!(allocated.through(&["serve", "leak"]) > in_script / 100 * 99, "{flag}: {allocated}");
        }
    }
}

#[test]
fn node_runs_as_alone_with_shifted_arrays_a_worker_a_snapshot_and_its_own_sampler() {
    let scratch = with_script("heaps.js");
    for node in versions("node").into_iter().filter(|_| is_read_here()) {
        let ran = record(&scratch, &node, "--expose-gc heaps.js queues");
        assert_eq!((ran.status, ran.truth("sum")), (0, 593_657), "{ran:?}");
        let live = scratch.folded("--metric live-bytes --class [elements]");
        assert_near(&live.to_string(), live.through(&["queues"]), ran.truth("queues"), 0.2);

        let ran = record(&scratch, &node, "heaps.js worker");
        let [allocated, live] = ["alloc", "live"]
            .map(|metric| scratch.folded(&format!("--metric {metric}-bytes")).through(&["leak"]));
        assert!(
            ran.status == 0 && allocated > ran.truth("leak") && live < ran.truth("leak") * 2 / 3,
            "{allocated}, {live}: {ran:?}"
        );

        scratch.write("snapshot.js", "globalThis.kept = Array.from({ length: 10000 }, () => []);");
        let ran = record(&scratch, &node, "--snapshot-blob blob --build-snapshot snapshot.js");
        assert_eq!(ran.status, 0, "{ran:?}");

        let ran = record(&scratch, &node, "heaps.js inspector");
        assert!(ran.status == 0 && ran.truth("samples") > 50, "{ran:?}");
    }
}

#[test]
fn javas_leak_stands_apart_from_garbage_that_is_not_collected_yet() {
    let (Some(javac), true) = (tool("javac"), is_read_here()) else { return };
    let scratch = with_script("Heaps.java");
    scratch
        .command(javac)
        .args(["-J-XX:TieredStopAtLevel=1", "-source", "8", "-target", "8", "Heaps.java"])
        .succeeds();
    for java in versions("java") {
        let words = "-Xmn64m -XX:+UseSerialGC Heaps";
        let ran = record(&scratch, &java, words);
        let is_java_8 = scratch.command(&java).arg("-version").succeeds().stderr.contains("\"1.8.");
        let refusal = is_java_8.then_some("it has a sampler only from Java 11 on");
        assert_eq!(
            (ran.status, &scratch.report("--leaks")["heap"]["runtimes"][0]["refusal"]),
            (KILLED, &json!(refusal)),
            "{ran:?}"
        );
        if !is_java_8 {
            assert_leak(&scratch, &ran, "Heaps.leak", "Heaps.churn");
            assert_largest(&scratch, "Heaps.java", "byte[]");
            // Now and then a JVM has other hashes by itself. One that took them of the sampled objects always would.
            let alone = || scratch.command(&java).args(words.split(' ')).run().truth("hash");
            assert!(ran.truth("hash") == alone() || record(&scratch, &java, words).truth("hash") == alone());
        }
    }
}

#[test]
fn gos_leak_is_read_from_a_stripped_program_that_begins_asleep_with_its_sampler_off() {
    in_parallel();
    let builds = versions("go").into_iter().flat_map(|go| [(go.clone(), "internal"), (go, "external")]);
    for (go, linker) in builds.filter(|_| is_read_here()) {
        let scratch = crate::scratch();
        // Linked externally it has libc, and so hosts the agent.
        go_build(&scratch, &go, true)
            .args([&format!("-ldflags=-s -w -linkmode={linker}"), "-o", "heaps"])
            .arg(program("interpreters/heaps.go"))
            .succeeds();
        let is_collected = |report: &Value| {
            number(&report["heap"]["alloc_bytes"]) > 245 << 20
                && number(&report["heap"]["temporary_bytes"]) > 0
                // The totals can be as high before the last collection is over.
                && scratch.folded("--metric alloc-bytes").through(&["main.markEnd"]) > 0
        };
        let ran = record_until(
            &scratch,
            &mut scratch.tickscope("record --heap=16K -- ./heaps"),
            "--leaks",
            is_collected,
        );
        assert_eq!(ran.status, KILLED, "{ran:?}");
        assert_leak(&scratch, &ran, "main.leak", "main.churn");
        assert_largest(&scratch, "heaps.go", "[Go]");
        let live = scratch.folded("--metric live-bytes");
        let whole =
            live.directly(&["runtime.goexit", "runtime.main", "main.main", "main.leak", "main.block"]);
        assert_eq!(whole, live.through(&["main.leak"]), "an inlined call stands once in\n{live}");
    }
}

//! What reports and exports make of allocations, from injected ones.

use serde_json::json;
use tickscope_testkit::{Run, Scratch, in_parallel, tool};

use crate::synthetic::Synthetic;
use crate::{named, number};

/// An event each millisecond. The peak, of 1,600 bytes, comes at 2 ms.
fn example() -> Scratch {
    let mut recording = Synthetic::with_heap();
    let first = recording.allocate(1000, &["main", "load"]);
    recording.allocate(100, &["main", "cache", "operator new"]);
    let third = recording.allocate(500, &["main", "load"]);
    recording.free(first);
    recording.allocate(300, &["main", "parse", "cache"]);
    recording.free(third);
    recording.add(4, &["main", "work"]);
    recording.save()
}

#[test]
fn each_metric_is_exact() {
    let scratch = example();
    for (words, expected) in [
        ("", "main;work 4000000\n"),
        ("--metric alloc-bytes", "main;cache 100\nmain;load 1500\nmain;parse;cache 300\n"),
        ("--metric alloc-objects", "main;cache 1\nmain;load 2\nmain;parse;cache 1\n"),
        ("--metric live-bytes", "main;cache 100\nmain;parse;cache 300\n"),
        ("--metric live-objects --focus parse", "main;parse;cache 1\n"),
        ("--metric peak-bytes", "main;cache 100\nmain;load 1500\n"),
        ("--at 0.0035", "main;cache 100\nmain;load 500\n"),
        ("--metric live-bytes --from 0.002", "main;parse;cache 300\n"),
        ("--metric peak-bytes --from 0.001", "main;cache 100\nmain;load 500\nmain;parse;cache 300\n"),
    ] {
        assert_eq!(
            scratch.tickscope(&format!("export -f folded {words}")).succeeds().stdout,
            expected,
            "{words}"
        );
    }
}

#[test]
fn an_amount_is_given_with_the_samples_that_it_rests_on() {
    let scratch = example();
    for (metric, samples) in [("alloc-bytes", 4), ("live-bytes", 2), ("peak-objects", 3)] {
        assert_eq!(scratch.report(&format!("--metric {metric}"))["samples"], samples);
        let graph = scratch.tickscope(&format!("export -f flamegraph --metric {metric}")).succeeds().stdout;
        assert!(graph.contains(&format!("in {samples} samples")), "{metric}");
    }
}

#[test]
fn leaks_sizes_and_the_timeline_are_reported() {
    let scratch = example();
    let report = scratch.report("--leaks");
    let leaks = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["live_bytes"], row["name"], row["frames"][1]["name"]]));
    assert_eq!(leaks.collect::<Vec<_>>(), [json!([300, "cache", "parse"]), json!([100, "cache", "main"])]);
    assert_eq!([&report["heap"]["peak_bytes"], &report["heap"]["peak_at_ns"]], [1600, 2_000_000]);
    let mut heights: Vec<u64> =
        scratch.rows("--timeline").iter().map(|row| number(&row["live_bytes"])).collect();
    heights.dedup();
    assert_eq!(heights, [1000, 1100, 1600, 600, 900, 400]);
    assert_eq!(named(&scratch.rows("--by size"), "256 B to under 512 B")["total"], 800);
    let text = scratch.tickscope("report --leaks").succeeds().stdout;
    assert!(text.contains(" 75.0% 300 B in 1 object") && text.contains("parse  demo.c:50"), "{text}");
    roxmltree::Document::parse(
        &scratch.tickscope("export -f flamegraph --metric peak-bytes").succeeds().stdout,
    )
    .unwrap();
}

#[test]
fn leaks_point_to_the_moment_before_a_shutdown_and_count_allocations_up_to_it() {
    let mut recording = Synthetic::with_heap();
    let blocks = [100; 40].map(|size| recording.allocate(size, &["serve"]));
    for block in blocks.into_iter().take(15) {
        recording.free(block);
    }
    let scratch = recording.save();
    let text = |words: &str| scratch.tickscope(&format!("report --leaks {words}")).succeeds().stdout;
    assert!(
        text("").contains("1.46 KiB that was still growing") && text("").contains("add --at 0.039."),
        "{}",
        text("")
    );
    assert!(text("--at 0.039").contains("Still growing") && !text("--at 0.039").contains("add --at"));
    assert!(text("--at 0.002").contains("300 B in 3 objects, of 300 B allocated here"));

    // A late peak that did not grow is no leak.
    let mut recording = Synthetic::with_heap();
    recording.add(50, &["main"]);
    let block = recording.allocate(5000, &["flush"]);
    recording.free(block);
    assert!(!recording.save().tickscope("report --leaks").succeeds().stdout.contains("add --at"));
}

#[test]
fn an_ended_process_keeps_its_leaks_and_leaves_the_peak() {
    let mut recording = Synthetic::with_heap();
    recording.allocate(700, &["compile"]);
    recording.recorder.end_process(recording.process, 0);
    recording.process(20, "next");
    recording.allocate(800, &["link"]);
    let scratch = recording.save();
    assert_eq!(
        ["--metric live-bytes", "--metric peak-bytes", "--at 0.0015"]
            .map(|words| scratch.folded(words).total()),
        [1500, 800, 800]
    );
}

#[test]
fn pprof_has_the_four_heap_types_of_go() {
    in_parallel();
    let Some(go) = tool("go") else { return };
    let scratch = example();
    scratch.tickscope("export -f pprof --metric live-bytes -o heap.pb.gz").succeeds();
    let pprof = |words: &str| {
        scratch
            .command(&go)
            .args(["tool", "pprof"])
            .args(words.split(' '))
            .arg("heap.pb.gz")
            .succeeds()
            .stdout
    };
    let raw = pprof("-raw");
    assert!(
        raw.contains("alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes[dflt]"),
        "{raw}"
    );
    assert!(
        raw.contains("PeriodType: space bytes") && raw.contains("bytes:[300 bytes]") && !raw.contains("work"),
        "{raw}"
    );
    assert!(
        pprof("-top").contains("of 400B total")
            && pprof("-top -sample_index=alloc_space").contains("of 1900B total")
    );
}

#[test]
fn options_that_do_not_fit_are_refused() {
    in_parallel();
    let scratch = example();
    for (words, status, message) in [
        ("report --at 9", 1, "lasts only 10.0 ms"),
        ("report --at 0 --metric cpu", 2, "live-bytes"),
        ("report --by class --metric cpu", 2, "for allocations"),
        ("report --by region --metric live-bytes", 2, "--by line"),
        ("report --class Pair", 1, "loosen the filters"),
        ("record --heap=0 -- true", 2, "such as 4096 or 64K"),
        ("record --heap=1.5M -- true", 2, "such as 4096 or 64K"),
        ("record --heap --heap-blocks 0 -- true", 2, "from 1 to"),
    ] {
        scratch.tickscope(words).run().refused(status, message);
    }
    crate::synthetic::example().tickscope("report --leaks").run().refused(1, "record --heap");
    scratch.record("--heap --no-cpu -- true");
    scratch.tickscope("report --metric cpu").run().refused(1, "without --no-cpu");
}

//! Native memory: mappings by stack, stacks that repeat, and the parts of the resident set.

use serde_json::Value;
use tickscope_testkit::{Run, assert_near, in_parallel, tool};

use super::record_until;
use crate::{built, number};

#[test]
fn mappings_are_exact_through_every_kind_of_change_and_are_no_part_of_the_heap() {
    in_parallel();
    let scratch = built("resident.c");
    let ran = scratch.record("--heap=1 -- ./resident mappings");
    let (mapped, mut total) = (scratch.folded("--metric mapped-bytes"), 0);
    for name in ["cut_in_three", "replaces", "gives_away", "grows", "moves_break"] {
        assert_eq!(mapped.through(&["main", name]), ran.truth(name), "{name} in\n{mapped}");
        total += ran.truth(name);
    }
    assert_eq!(mapped.total(), total, "malloc's own are left out of\n{mapped}");
    assert_eq!(scratch.folded("--metric live-bytes").total() >> 20, 9);
}

#[test]
fn the_parts_are_those_that_the_program_made_and_add_up_to_the_kernel_s_figure() {
    let scratch = built("resident.c");
    let last = |report: &Value| report["rows"][0]["readings"].as_array().unwrap().last().unwrap().clone();
    let mut record = scratch.tickscope("record --heap=16K -- ./resident parts");
    // The last thing that it does is to fill a file of 24 MiB.
    let ran =
        record_until(&scratch, &mut record, "--memory", |report| number(&last(report)["files"]) > 49 << 19);
    assert_eq!(ran.status, 0, "{ran:?}");
    let report = scratch.report("--memory");
    let readings = report["rows"][0]["readings"].as_array().unwrap();
    let most = readings.iter().max_by_key(|reading| number(&reading["total"])).unwrap();
    // The program itself and its libraries take a few MiB.
    for (part, tolerance) in [
        ("total", 0.03),
        ("malloc_live", 0.08),
        ("malloc_held", 0.14),
        ("anonymous", 0.1),
        ("stacks", 0.05),
        ("files", 0.2),
    ] {
        assert_near(&format!("{part} in {most}"), number(&most[part]), ran.truth(part), tolerance);
    }
    assert!(most["managed"] == 0 && number(&most["remainder"]) < 2 << 20, "{most}");
    assert_eq!(scratch.folded("--metric mapped-bytes").through(&["gives_away"]), 0);
}

#[test]
fn a_heap_that_is_not_sampled_is_told_of_with_its_size() {
    let (Some(_), scratch) = (tool("php"), crate::scratch()) else { return };
    scratch.write("keep.php", "<?php $kept = str_repeat('x', 40 << 20); fgets(STDIN);");
    let has_all = |report: &Value| report["quality"]["advice"].to_string().contains("PHP had 4");
    let ran = record_until(
        &scratch,
        &mut scratch.tickscope("record --heap -- php -n keep.php"),
        "--memory",
        has_all,
    );
    assert_eq!(ran.status, 0, "{ran:?}");
    let report = scratch.tickscope("report --leaks").succeeds().stdout;
    for text in [ran.stderr, report] {
        assert!(
            text.contains("MiB resident in a heap that is not sampled, because it has no hook"),
            "{text}"
        );
    }
}

#[test]
fn stacks_that_repeat_are_never_taken_for_each_other() {
    in_parallel();
    let scratch = built("repeats.c");
    scratch.record("--heap=1 --no-cpu -- ./repeats");
    let folded = scratch.folded("--metric alloc-objects");
    for name in ["one", "two", "three", "four", "five"] {
        assert_eq!(folded.directly(&["main", name, "inner"]), 600, "{folded}");
    }
    for path in [&["main", "shallow", "stretches"][..], &["main", "deep", "shallow", "stretches"]] {
        assert_eq!(folded.directly(path), 4500, "{folded}");
    }
}

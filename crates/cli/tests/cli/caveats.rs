//! What reports and exports say when they show too little, only a part, or source that has changed.

use std::time::{Duration, SystemTime};

use tickscope_testkit::Run;

use crate::synthetic::{Synthetic, example};

#[test]
fn a_thin_profile_or_a_thin_part_says_how_wide_its_error_is() {
    let scratch = example();
    assert!(scratch.report("")["thin"].is_null());
    assert_eq!(
        scratch.report("--thread sweeper")["thin"],
        "These figures rest on 15 samples, so a share can be off by 26 points. Record for longer, or loosen the filters, or raise --rate."
    );
    assert!(scratch.tickscope("report --to 0.005").succeeds().stdout.contains("rest on 5 samples"));
}

#[test]
fn a_few_blocks_are_thin_only_if_others_like_them_could_have_been_missed() {
    for (interval, size, is_thin) in [(1 << 19, 100, true), (1 << 19, 100 << 20, false), (1, 100, false)] {
        let mut recording = Synthetic::with(|start| start.heap_interval = interval);
        recording.interval = interval;
        for name in ["first", "second", "third"] {
            recording.allocate(size, &[name]);
        }
        let note = recording.save().report("--metric alloc-bytes")["thin"].to_string();
        assert_eq!(note.contains("rest on 3 samples") && note.contains("--heap"), is_thin, "{note}");
    }
}

#[test]
fn a_filtered_flame_graph_says_so_without_naming_what_was_left_out() {
    let scratch = example();
    let export = |words: &str| scratch.tickscope(&format!("export -f flamegraph {words}")).succeeds().stdout;
    let filtered = export("--ignore sweep");
    assert!(
        filtered.contains("Filtered by function to 85.0% of the recording.") && !filtered.contains("sweep")
    );
    assert!(!export("").contains("Filtered"));
}

#[test]
fn annotate_warns_of_source_that_is_newer_than_the_recording() {
    let scratch = crate::mixed::python();
    let files = scratch.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let sources = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|suffix| suffix == "py")));
    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    for (written, is_newer) in [(now - hour, false), (now + hour, true)] {
        for path in &sources {
            std::fs::File::open(path).unwrap().set_modified(written).unwrap();
        }
        let ran = scratch.tickscope("annotate work --source-dir .").succeeds();
        assert_eq!(ran.stderr.contains("is newer than the recording"), is_newer, "{ran:?}");
    }
}

#[test]
fn a_filter_is_a_pattern_only_if_no_name_has_it_as_text() {
    let mut recording = Synthetic::new();
    for (count, name) in [(1, "operator+"), (2, "operator-"), (4, "other")] {
        recording.add(count, &["main", name]);
    }
    let scratch = recording.save();
    let samples = |focus: &str| crate::number(&scratch.report(&format!("--focus {focus}"))["samples"]);
    assert_eq!([samples("operator+"), samples("operator."), samples("^o")], [1, 3, 7]);
}

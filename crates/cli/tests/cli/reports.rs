//! `report`, on recordings whose every figure is known.

use std::io::Read;
use std::process::Stdio;

use serde_json::json;
use tickscope_recorder::SampleHeader;
use tickscope_testkit::{Ran, Run, Scratch};
use tickscope_wire::event::Frame;

use crate::synthetic::{MS, Synthetic, example};
use crate::{named, number};

/// Each row as `name self total` in samples, indented by its depth.
fn outline(scratch: &Scratch, words: &str) -> Vec<String> {
    let show = |row: &serde_json::Value| {
        let indent = " ".repeat(row["depth"].as_u64().unwrap_or(0) as usize);
        format!("{indent}{} {} {}", row["name"].as_str().unwrap(), row["self"], row["total"])
    };
    scratch.rows(&format!("--metric samples {words}")).iter().map(show).collect()
}

#[test]
fn the_flat_table_counts_recursion_once() {
    let scratch = example();
    let expected = [
        "copy 55 55",
        "eval 20 35",
        "sweep 15 15",
        "main 10 80",
        "parse 0 40",
        "start 0 15",
        "[truncated] 0 5",
    ];
    assert_eq!(outline(&scratch, ""), expected);
    assert_eq!(outline(&scratch, "--sort total -n 2"), ["main 10 80", "copy 55 55"]);
    assert_eq!(outline(&scratch, "--min-percent 50"), ["copy 55 55", "main 10 80"]);
    assert_eq!(scratch.report("")["total"], 100 * MS);
}

#[test]
fn trees_run_from_the_roots_and_from_the_leaves() {
    let scratch = example();
    let down = ["main 10 80", " parse 0 40", "  copy 40 40", " eval 0 30", "  eval 0 20", "   eval 20 20"];
    assert_eq!(outline(&scratch, "--tree --min-percent 20"), down);
    let up = ["copy 55 55", " parse 0 40", "  main 0 40", " eval 0 15", "  main 0 10", "  [truncated] 0 5"];
    assert_eq!(outline(&scratch, "--callers")[..6], up);
    assert_eq!(outline(&scratch, "--callers=eval"), ["eval 0 35", " main 0 30", " [truncated] 0 5"]);
}

#[test]
fn a_name_means_the_functions_that_match_it_most_closely() {
    let mut recording = Synthetic::new();
    for (count, name, line) in
        [(1, "run", 1), (2, "run", 9), (3, "App.stop", 20), (4, "App.stop", 30), (5, "run_until_stop", 40)]
    {
        let frame = recording.guest_frame(name, line);
        recording.add_frames(count, &[frame]);
    }
    let scratch = recording.save();
    assert_eq!(outline(&scratch, "--callers=run"), ["run (line 9) 2 2", "run (line 1) 1 1"]);
    assert_eq!(outline(&scratch, "--callers=stop"), ["App.stop (line 30) 4 4", "App.stop (line 20) 3 3"]);
    assert_eq!(outline(&scratch, "--callers=until"), ["run_until_stop 5 5"]);
    assert_eq!(outline(&scratch, "--callers=^run.*9"), ["run (line 9) 2 2"]);

    let said = scratch.tickscope("report --focus run").succeeds().stderr;
    assert_eq!(said, "tickscope: 'run' also matches run_until_stop; for that one name, write '^run$'\n");
    assert_eq!(scratch.report("--focus ^run$")["total"], 3 * MS);
    assert_eq!(scratch.tickscope("report --focus stop").succeeds().stderr, "");
}

#[test]
fn rows_can_be_lines_modules_threads_or_processes() {
    let scratch = example();
    let line = json!({"name": "copy", "kind": "native", "module": "demo", "file": "/src/demo.c", "line": 30, "self": 55 * MS, "total": 55 * MS});
    assert_eq!(scratch.rows("--by line")[0], line);
    assert_eq!(outline(&scratch, "--by module"), ["demo 100 100", "[truncated] 0 5"]);
    assert_eq!(outline(&scratch, "--by thread"), ["main 70 70", "helper 15 15", "sweeper 15 15"]);
    assert_eq!(outline(&scratch, "--by process"), ["demo 85 85", "helper 15 15"]);
    assert_eq!(
        outline(&scratch, "--by process --tree --process 20"),
        ["helper 0 15", " main 10 10", " [truncated] 0 5", "  eval 0 5", "   copy 5 5"]
    );
}

#[test]
fn filters_keep_exactly_what_they_say() {
    let scratch = example();
    for (filter, samples) in [
        ("--thread sweep", 15),
        ("--thread 10 --thread 11", 85),
        ("--process helper", 15),
        ("--from 0.035 --to 0.045", 10),
        ("--focus eval", 35),
        ("--focus ^(parse|sweep)$", 55),
        ("--focus copy --ignore eval", 40),
        ("--focus copy --process demo --from 0.04", 10),
    ] {
        assert_eq!(scratch.report(filter)["samples"], samples, "{filter}");
        assert_eq!(scratch.folded(filter).total(), samples * MS, "{filter}");
    }
    scratch.tickscope("report --thread nobody").run().refused(1, "its threads are helper, main, sweeper");
    scratch.tickscope("report --callers eval").run().refused(2, "--callers=eval");
    scratch.tickscope("report --callers=nothing").run().refused(1, "no sampled function matches");
}

#[test]
fn a_range_of_time_takes_its_share_of_a_sleepers_sample() {
    let mut recording = Synthetic::new();
    recording.tick =
        SampleHeader { time_ns: 50 * MS, weight_ns: 0, wall_ns: 50 * MS, repeats: 49, ..recording.tick };
    recording.add(1, &["sleep"]);
    let scratch = recording.save();
    for (range, samples) in [("--from 0.01 --to 0.02", 10), ("--to 0.005", 5), ("--from 0.03", 20), ("", 50)]
    {
        assert_eq!(scratch.report(range)["samples"], samples, "{range}");
    }
}

#[test]
fn regions_have_ticks_by_address_and_nameless_neighbours_merge() {
    let scratch = example();
    let regions = scratch.rows("--by region --process demo");
    let ticks = |name| ["exclusive_ticks", "inclusive_ticks"].map(|key| number(&named(&regions, name)[key]));
    assert_eq!([ticks("eval"), ticks("main"), ticks("copy")], [[20, 30], [0, 70], [50, 50]]);
    assert_eq!(
        named(&regions, "eval")["addresses"],
        json!([{"address": "0x50000300", "exclusive_ticks": 20, "inclusive_ticks": 30}])
    );

    let mut recording = Synthetic::new();
    for (count, address, in_module) in [
        (1, 0x9000, false),
        (2, 0x9010, false),
        (4, 0x9100, false),
        (8, 0xa000, false),
        (16, 0x5000_7000, true),
    ] {
        recording.add_frames(count, &[Frame::new(address, in_module).0]);
    }
    let expected =
        ["[native demo+0x7000-0x7001] 16 16", "[unknown 0xa000-0xa001] 8 8", "[unknown 0x9000-0x9101] 7 7"];
    assert_eq!(outline(&recording.save(), ""), expected);
}

#[test]
fn the_text_report_is_this() {
    let expected = "\
demo
100 ms of CPU time (0.0% in the kernel) over 100 ms: 100 samples from 3 threads in 2 processes

        Total           Self  Function     Module
80.0% 80.0 ms  10.0% 10.0 ms  main         demo
40.0% 40.0 ms              ·    ├─parse    demo
40.0% 40.0 ms  40.0% 40.0 ms    │ copy     demo
30.0% 30.0 ms              ·    └─eval     demo
20.0% 20.0 ms  20.0% 20.0 ms      ├─eval ×2  demo
10.0% 10.0 ms  10.0% 10.0 ms      └─copy   demo
";
    let text = example().tickscope("report --tree").succeeds().stdout;
    let squeezed = |text: &str| {
        text.lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n")
            .collect::<String>()
    };
    assert!(squeezed(&text).starts_with(&squeezed(expected)), "{text}");
    assert!(text.contains("95.0% whole, 5 cut at the depth limit") && !text.contains('\x1b'), "{text}");
}

#[test]
fn text_fits_the_width_and_is_coloured_on_request() {
    let mut recording = Synthetic::new();
    recording.add(1, &["main", &format!("begin{}end", "界".repeat(100))]);
    let scratch = recording.save();
    for width in [40, 60, 80, 120] {
        for view in ["", "--tree", "--callers", "--by region"] {
            let text = scratch.tickscope(&format!("report {view} --width {width}")).succeeds().stdout;
            let columns = |line: &str| line.chars().count() + line.matches('界').count();
            assert!(text.lines().all(|line| columns(line) <= width), "{width}:\n{text}");
            assert!(
                width < 80 || text.lines().any(|line| line.contains("begin") && line.contains("end")),
                "{text}"
            );
        }
    }
    assert!(scratch.tickscope("report --color always").succeeds().stdout.contains("\x1b["));
}

#[test]
fn a_reader_that_stops_early_is_no_error() {
    let mut recording = Synthetic::new();
    (0..3000)
        .for_each(|number| recording.add(1, &[&format!("function_with_a_rather_long_name_{number:060}")]));
    let scratch = recording.save();
    for words in ["report", "report --json", "export -f flamegraph"] {
        let mut child =
            scratch.tickscope(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let ran = Ran::from(child.wait_with_output().unwrap());
        assert!(ran.status == 0 && !ran.stderr.contains("pipe"), "{ran:?}");
    }
}

#[test]
fn verbose_gives_each_stages_counts() {
    let stages = example().tickscope("report -v").succeeds().stderr;
    for counts in ["100 samples", "9 regions", "280 frames"] {
        assert!(stages.contains(counts), "no '{counts}' in {stages}");
    }
}

#[test]
fn a_goroutine_s_stack_is_whole() {
    for (outermost, is_whole) in [("runtime.goexit.abi0", true), ("bare", false)] {
        let mut recording = Synthetic::new();
        recording.tick.end = tickscope_wire::event::WalkEnd::NoUnwindInfo;
        recording.add(10, &[outermost, "work"]);
        let scratch = recording.save();
        assert_eq!(scratch.quality()["advice"].to_string().contains("Give that code unwind"), !is_whole);
        assert_eq!(scratch.folded("").through(&["[incomplete]"]) == 0, is_whole);
    }
}

#[test]
fn a_build_is_summed_by_program_and_a_process_has_its_programs_in_order() {
    let mut recording = Synthetic::new();
    for (pid, program, samples) in
        [(20, "sh", 1), (20, "cc", 30), (21, "sh", 2), (21, "cc", 20), (22, "ld", 9)]
    {
        recording.process(pid, program);
        recording.add(samples, &["main"]);
    }
    for program in ["cc", "a", "b", "c", "d", "e", "f", "cc"] {
        recording.process(23, program);
    }
    recording.add(2, &["main"]);
    let scratch = recording.save();
    assert_eq!(outline(&scratch, "--by program"), ["cc 52 52", "ld 9 9", "sh 3 3"]);
    assert_eq!(
        outline(&scratch, "--by process"),
        ["sh → cc 31 31", "sh → cc 22 22", "ld 9 9", "cc → … → d → e → f → cc 2 2"]
    );
}

#[test]
fn a_name_in_brackets_is_no_pattern() {
    let mut recording = Synthetic::new();
    recording.add(3, &["[kernel]"]);
    recording.add(4, &["parse"]);
    assert_eq!(outline(&recording.save(), "--focus [kernel]"), ["[kernel] 3 3"]);
}

//! CRuby.

use tickscope_testkit::{Folded, Run, in_parallel, skip};

use super::checks::{Subject, assert_few_gaps, subjects};
use crate::{named, number};

const CHAIN: [&str; 3] = ["Object#outer", "Object#middle", "Object#inner"];
const WORK: &str = "Object#work";

/// Loading RubyGems would take longer than some of the cases.
fn rubies() -> impl Iterator<Item = Subject> {
    subjects("ruby", "rb").map(|mut ruby| {
        ruby.options.push("--disable-gems".into());
        ruby
    })
}

/// Asserts that `callee` was sampled, and always under all of `callers`, in their order.
#[track_caller]
fn assert_only_under(folded: &Folded, callers: &[&str], callee: &str) {
    let all = folded.through(&[callee]);
    assert!(all > 0 && folded.through(&[callers, &[callee]].concat()) == all, "{callee} in\n{folded}");
}

/// The lines of a function that have samples, each with their number.
fn sampled_lines(ruby: &Subject, function: &str) -> Vec<(u64, u64)> {
    let version = ruby.scratch.versions(function).remove(0);
    let lines = version["lines"].as_array().unwrap().iter().filter(|line| line["line"].is_u64());
    let counted =
        lines.map(|line| (number(&line["line"]), number(&line["ticks"]) + number(&line["call_ticks"])));
    counted.filter(|&(line, ticks)| line > 0 && ticks > 0).collect()
}

#[test]
fn the_chain_shows() {
    in_parallel();
    for ruby in rubies() {
        ruby.check_chain("<main>", CHAIN);
        let annotated = ruby.scratch.tickscope("annotate Object#inner").succeeds().stdout;
        assert!(annotated.contains("x = (((x * 33) + 12_345)"), "{annotated}");
    }
}

#[test]
fn callers_have_their_true_times_and_the_hottest_line_is_the_true_one() {
    for ruby in rubies() {
        ruby.check_split(
            WORK,
            &[
                (
                    "Object#by_method",
                    &["Object#by_method", "Geometry::Shape.measure", "Geometry::Shape#area"],
                ),
                ("Object#in_fiber", &["Object#in_fiber", "Object#produce"]),
                ("Object#by_exception", &["Object#by_exception", "Object#failing"]),
                ("Object#by_callback", &["Object#by_callback", "Array#sort", "Geometry::Shape#<=>"]),
            ],
        );
        // Each round jumps over this line, and lands just after it.
        let lines = sampled_lines(&ruby, WORK);
        assert!(lines.iter().all(|&(line, _)| line != ruby.line_marked("never")), "{lines:?}");
    }
}

#[test]
fn freed_code_keeps_its_name_file_and_line_though_the_process_is_killed() {
    for ruby in rubies() {
        assert_eq!(ruby.check_freed_code().status, 128 + libc::SIGKILL);
        let rows = ruby.scratch.rows("-n 2000");
        let made = rows.iter().filter(|row| row["name"].as_str().unwrap().starts_with("made_"));
        ruby.check_freed_calls(2, |serial| format!("made_{serial}.rb"));
        // The code around each method has the same name every time, so only its file tells it from the others.
        for method in made {
            let is_around = |row: &serde_json::Value| {
                row["name"] == "block in Object#freed" && row["file"] == method["file"]
            };
            assert!(rows.iter().any(is_around), "{method}");
        }
    }
}

#[test]
fn allocations_have_ruby_s_frames() {
    in_parallel();
    for ruby in rubies() {
        ruby.check_allocations(&["<main>", "block in Object#allocating", "Object#allocate", "String#*"]);
    }
}

#[test]
fn stacks_stay_sound_through_loading_collections_forks_thread_exits_and_shutdown() {
    for ruby in rubies() {
        ruby.check_stress(&[
            ("Object#produce", "Object#in_fiber"),
            ("Object#failing", "Object#by_exception"),
            ("Geometry::Shape#<=>", "Array#sort"),
            ("Object#by_exception", "Object#in_thread"),
        ]);
    }
}

#[test]
fn names_are_those_of_ruby_s_backtraces_and_threads_have_theirs() {
    in_parallel();
    for ruby in rubies() {
        ruby.record_case("", "names named_threads").succeeds();
        let folded = ruby.scratch.folded("");
        let backtrace = [
            "<main>",
            "block in <main>",
            "Object#names",
            "Names::Speaker#speak",
            "Array#each",
            "block in Names::Speaker#speak",
            "Array#map",
            "block (2 levels) in Names::Speaker#speak",
            "block in <class:Speaker>",
            "Names::Loud#shout",
            "Names.evaluate",
            "Kernel#eval",
            "Names.evaluate",
            "Array#each",
            "block in Names.evaluate",
        ];
        assert_only_under(&folded, &backtrace, "Names::Late#spin");
        // A rescue clause is a part of its block, and no frame of its own.
        assert_eq!(folded.through(&[backtrace[7], backtrace[7]]), 0, "{folded}");
        let threads = ruby.scratch.rows("--by thread");
        named(&threads, "a name longer than the kernel keeps");
        named(&threads, "größe 線 🧵 größe 線 🧵");
    }
}

#[test]
fn frames_are_in_their_true_order_through_c() {
    in_parallel();
    for ruby in rubies() {
        ruby.record_case("", "through_c").succeeds();
        let folded = ruby.scratch.folded("");
        assert_only_under(
            &folded,
            &["Array#sort", "qsort_r", "Array#<=>", "rb_ary_cmp"],
            "Geometry::Shape#<=>",
        );
        assert_only_under(&folded, &["Object#through_c", "Zlib.deflate"], "deflate");
    }
}

#[test]
fn a_fiber_has_its_own_frames_also_while_it_is_switched_to() {
    in_parallel();
    for ruby in rubies() {
        ruby.record_case("--rate 10000", "switching").succeeds();
        let folded = ruby.scratch.folded("");
        assert_few_gaps(&folded);
        assert_only_under(&folded, &["Object#ping"], "Fiber.yield");
        assert_only_under(&folded, &["Object#pong"], "Fiber#resume");
        assert_eq!(folded.through(&["ruby_run_node", "Object#ping"]), 0, "{folded}");
        assert_eq!(folded.through(&["rb_fiber_start", "Object#pong"]), 0, "{folded}");
    }
}

#[test]
fn names_survive_compaction() {
    in_parallel();
    for ruby in rubies() {
        ruby.record_case("--rate 10000", "compacting").succeeds();
        let folded = ruby.scratch.folded("");
        let mut after_moves = 0;
        for number in 0..5 {
            let method = format!("Mover{number}#move");
            after_moves += folded.through(&[&method, &format!("block in {method}"), WORK]);
        }
        assert!(after_moves > 0 && after_moves == folded.through(&[WORK]), "{folded}");
        assert!(folded.through(&["Object#compacting", "GC.compact"]) > 0, "{folded}");
    }
}

#[test]
fn under_yjit_stacks_reach_the_root_and_lines_are_right_or_absent() {
    in_parallel();
    let mut has_run = false;
    for mut ruby in rubies() {
        ruby.options.extend(["--yjit", "--yjit-exec-mem-size=8"].map(String::from));
        let version = ruby.scratch.command(&ruby.interpreter).args(&ruby.options).arg("-v").succeeds();
        if !version.stdout.contains("+YJIT") {
            continue;
        }
        has_run = true;
        ruby.check_chain("<main>", CHAIN);

        ruby.record_case("--rate 10000", "compiled").succeeds();
        let folded = ruby.scratch.folded("");
        assert_few_gaps(&folded);
        assert_only_under(&folded, &["__libc_start_main", "Array#sort", "qsort_r"], "Geometry::Shape#<=>");
        assert_only_under(&folded, &["__libc_start_main", "Object#by_exception"], "Object#failing");
        assert_only_under(&folded, &["Object#in_fiber"], "Object#produce");
        let ticks_on = |function, word| {
            let lines = sampled_lines(&ruby, function);
            lines.iter().find(|&&(line, _)| line == ruby.line_marked(word)).map_or(0, |&(_, ticks)| ticks)
        };
        let (in_loop, stale) =
            (ticks_on("Object#compiled_round", "counts"), ticks_on("Object#count_down", "stale"));
        assert!(in_loop > 4 * stale, "{stale} of {in_loop} samples have the line of the last call");
    }
    if !has_run {
        skip::<()>("no Ruby has YJIT", ".ci/interpreters ruby");
    }
}

#[test]
fn a_deep_stack_keeps_its_innermost_frames_or_with_room_all() {
    in_parallel();
    let Some(ruby) = rubies().next() else { return };
    for (flags, outermost) in [("", "[truncated]"), ("--depth 30000", "<main>")] {
        ruby.record_case(flags, "deep").succeeds();
        let folded = ruby.scratch.folded("");
        let levels = if flags.is_empty() { 150 } else { 3001 };
        assert_only_under(&folded, &[vec![outermost], vec!["Object#recurse"; levels]].concat(), WORK);
    }
}

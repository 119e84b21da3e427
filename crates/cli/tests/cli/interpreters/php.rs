//! PHP.

use serde_json::Value;
use tickscope_testkit::{Run, in_parallel};

use super::checks::{Subject, assert_few_gaps, subjects};
use crate::number;

const CHAIN: [&str; 3] = ["outer", "middle", "inner"];

fn phps() -> impl Iterator<Item = Subject> {
    subjects("php", "php")
}

/// `mode` is a value of `opcache.jit`.
fn use_opcache(php: &mut Subject, mode: &str) {
    php.options = vec!["-n".into()];
    let mut is_built_in = php.scratch.command(&php.interpreter);
    if is_built_in.args(["-n", "-r", "echo extension_loaded('Zend OPcache');"]).succeeds().stdout != "1" {
        php.options.push("-dzend_extension=opcache".into());
    }
    // Opcache would leave alone a script that has only just been written.
    for setting in ["enable_cli=1", "file_update_protection=0", "jit_buffer_size=16M", &format!("jit={mode}")]
    {
        php.options.push(format!("-dopcache.{setting}"));
    }
}

/// The lines of a function that were sampled, with the samples in each and in what it called.
fn lines(version: &Value) -> Vec<(u64, u64)> {
    let ticks = |line: &Value| number(&line["ticks"]) + number(&line["call_ticks"]);
    let all = version["lines"].as_array().unwrap().iter().map(|line| (number(&line["line"]), ticks(line)));
    all.filter(|&(line, ticks)| line != 0 && ticks != 0).collect()
}

#[test]
fn the_chain_shows() {
    in_parallel();
    for php in phps() {
        php.check_chain("{main}", CHAIN);
        let annotated = php.scratch.tickscope("annotate inner").succeeds().stdout;
        assert!(annotated.contains("$x = (($x * 33 + 12345)"), "{annotated}");
    }
}

#[test]
fn callers_have_their_true_times_and_the_hottest_line_is_the_true_one() {
    for php in phps() {
        let closure = format!("{{closure:cases.php:{}}}", php.line_marked("closure"));
        php.check_split(
            "work",
            &[
                ("by_method", &["by_method", "Shape::area"]),
                ("by_generator", &["by_generator", "outer_relay", "relay", "numbers"]),
                ("by_fiber", &["by_fiber", "{fiber}", "in_fiber"]),
                ("by_exception", &["by_exception", "failing"]),
                ("by_callback", &["by_callback", "array_map", "zend_call_function", "execute_ex", &closure]),
            ],
        );
        assert!(php.scratch.quality()["whole_share"].as_f64().unwrap() > 0.98, "a fiber's stack is whole");
    }
}

#[test]
fn the_line_is_true_while_c_code_has_taken_its_register() {
    in_parallel();
    for php in phps() {
        php.record_case("--rate 4000", "comparing").succeeds();
        let lines = lines(&php.scratch.versions("compare").remove(0));
        let total: u64 = lines.iter().map(|&(_, ticks)| ticks).sum();
        let comparison = php.line_marked("comparison");
        assert!(lines.iter().any(|&(line, ticks)| line == comparison && 10 * ticks > 9 * total), "{lines:?}");
    }
}

#[test]
fn generated_code_is_unwound_and_has_no_false_line() {
    in_parallel();
    for mut php in phps() {
        for mode in ["function", "tracing"] {
            use_opcache(&mut php, mode);
            php.record_case("--rate 4000", "each_briefly").succeeds();
            let folded = php.scratch.folded("");
            assert_few_gaps(&folded);
            let paths: [&[&str]; 4] = [
                &["by_method", "Shape::area"],
                &["by_generator", "zend_generator_resume", "execute_ex", "outer_relay", "relay", "numbers"],
                &["by_exception", "failing"],
                &["by_callback", "array_map", "zend_call_function", "execute_ex"],
            ];
            let by_path = paths.map(|path| {
                folded.through(&[&["__libc_start_main", "execute_ex", "{main}"], path, &["work"]].concat())
            });
            assert!(
                !by_path.contains(&0) && by_path.iter().sum::<u64>() == folded.through(&["work"]),
                "{folded}"
            );

            // Samples with no line are shown on the function's first. A stale line would be that of the call in the loop.
            let lines_of_work = lines(&php.scratch.versions("work").remove(0));
            let hottest = lines_of_work.iter().max_by_key(|&&(_, ticks)| ticks).unwrap();
            assert_eq!(hottest.0, php.line_marked("declaration"), "{lines_of_work:?}");
            let callers = lines(&php.scratch.versions("by_callback").remove(0));
            assert!(callers.iter().any(|&(line, _)| line == php.line_marked("closure")), "{callers:?}");
        }
    }
}

#[test]
fn functions_keep_their_names_files_and_lines_from_request_to_request_of_forked_workers() {
    for php in phps() {
        assert_eq!(php.check_freed_code().status, 0);
        let rows = php.scratch.rows("-n 1000");
        let made = rows.iter().filter(|row| row["name"].as_str().unwrap().starts_with("made_"));
        for row in made.step_by(40) {
            let name = row["name"].as_str().unwrap();
            assert_eq!(row["file"], php.scratch.path(&format!("{name}.php")).to_str().unwrap());
            let lines = lines(&php.scratch.versions(name).remove(0));
            assert_eq!(lines.len(), 1);
            assert_eq!(lines[0].0, 2 + name["made_".len()..].parse::<u64>().unwrap() % 7);
        }
    }
}

#[test]
fn closures_from_eval_keep_their_names_though_the_process_is_killed() {
    for php in phps() {
        let ran = php.record_case("--rate 10000", "freed_closures").run();
        assert_eq!(ran.status, 128 + libc::SIGKILL, "{ran:?}");
        let rows = php.scratch.rows("-n 1000");
        let closures =
            rows.iter().filter(|row| row["name"].as_str().unwrap().starts_with("{closure:")).count();
        // A closure that took the name of the last one at its address would leave only a few names.
        let quality = php.scratch.quality();
        assert!(
            closures as u64 >= number(&quality["samples"]).min(300) / 2,
            "{closures} closures in {quality}"
        );
    }
}

#[test]
fn allocations_have_php_s_frames() {
    in_parallel();
    for mut php in phps() {
        // PHP's own allocator takes its memory from mmap.
        let interpreter = std::mem::replace(&mut php.interpreter, "env".into());
        php.options = vec!["USE_ZEND_ALLOC=0".into(), interpreter.to_str().unwrap().into()];
        php.check_allocations(&["{main}", "allocating", "allocate", "str_repeat"]);
    }
}

#[test]
fn stacks_stay_sound_through_includes_collections_forks_and_shutdown() {
    for php in phps() {
        php.check_stress(&[
            ("numbers", "relay"),
            ("relay", "outer_relay"),
            ("outer_relay", "by_generator"),
            ("in_fiber", "{fiber}"),
            ("failing", "by_exception"),
            ("by_callback", "{eval}"),
            ("by_method", "{include:included.php}"),
            ("by_exception", "churn"),
        ]);
    }
}

#[test]
fn frames_are_in_their_true_order_while_a_callback_s_variables_are_freed() {
    in_parallel();
    for php in phps() {
        php.record_case("--rate 4000", "through_c").succeeds();
        let folded = php.scratch.folded("");
        let entry = ["zend_call_function", "execute_ex"];
        let in_callback = [&["execute_ex", "{main}", "array_map"], &entry[..]].concat();

        let freeing = folded.through(&["array_map", "zend_array_destroy"]);
        let freeing_in_callback = folded.through(&[&in_callback[..], &["zend_array_destroy"]].concat());
        assert!(freeing > 0 && 10 * freeing_in_callback > 9 * freeing, "{folded}");
        assert_eq!(folded.through(&["zend_call_function", "{main}"]), 0, "{folded}");

        let in_destructor =
            folded.through(&[&in_callback[..], &entry, &["Slow::__destruct", "work"]].concat());
        assert!(in_destructor > 0 && in_destructor == folded.through(&["work"]), "{folded}");
    }
}

#[test]
fn names_that_are_not_utf_8_stay_apart() {
    in_parallel();
    let Some(php) = subjects("php", "php").next() else { return };
    let body = b"() { for ($x = 0; $x < 2e7; $x++); } ";
    php.scratch.write(
        "latin.php",
        [b"<?php function caf\xe9", &body[..], b"function caf\xe8", body, b"caf\xe9(); caf\xe8();"].concat(),
    );
    php.record("", "latin.php").succeeds();
    let rows = php.scratch.rows("");
    for name in [r"caf\xe9", r"caf\xe8"] {
        crate::named(&rows, name);
    }
}

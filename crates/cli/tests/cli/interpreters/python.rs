//! CPython.

use tickscope_testkit::{Run, Sandbox, in_parallel, library, program, skip, tool};

use super::checks::{Subject, assert_few_gaps, subjects};
use crate::{named, number};

const CHAIN: [&str; 3] = ["outer", "middle", "inner"];

fn pythons() -> impl Iterator<Item = Subject> {
    subjects("python3", "py")
}

fn evaluate(python: &Subject, expression: &str) -> String {
    let script = format!("import sys, sysconfig, importlib.util; print({expression}, end='')");
    python.scratch.command(&python.interpreter).args(["-c", &script]).succeeds().stdout
}

#[test]
fn the_chain_shows_also_in_isolated_mode() {
    in_parallel();
    for mut python in pythons() {
        python.options.push("-I".into());
        python.check_chain("<module>", CHAIN);
        let annotated = python.scratch.tickscope("annotate inner").succeeds().stdout;
        assert!(annotated.contains("x = ((x * 33 + 12345)"), "{annotated}");
    }
}

#[test]
fn the_flag_leaves_only_native_frames() {
    in_parallel();
    let Some(python) = pythons().next() else { return };
    let ran = python.record("--no-interpreters", "chain.py 0.3").succeeds();
    let folded = python.scratch.folded("");
    assert!(
        folded.through(&["_PyEval_EvalFrameDefault"]) > 0 && folded.through(&["<module>"]) == 0,
        "{folded}"
    );
    assert!(!ran.stderr.contains("the frames of"), "{ran:?}");
}

#[test]
fn our_own_binaries_are_not_taken_for_the_interpreters_that_they_look_for() {
    in_parallel();
    let scratch = crate::scratch();
    scratch.record("-- true");
    scratch.record("--heap=1 -o outer.tks -- ./tickscope report");
    assert_eq!(scratch.report("outer.tks")["interpreters"], serde_json::json!([]));
    assert!(scratch.folded("outer.tks --metric alloc-bytes").total() > 0);
}

#[test]
fn callers_have_their_true_times_and_the_hottest_line_is_the_true_one() {
    for python in pythons() {
        python.check_split(
            "work",
            &[
                ("by_method", &["by_method", "Shape.area"]),
                ("by_generator", &["by_generator", "numbers"]),
                ("by_exception", &["by_exception", "failing"]),
                ("by_callback", &["by_callback", "sort_key"]),
            ],
        );
    }
}

#[test]
fn freed_code_keeps_its_name_file_and_line_though_the_process_is_killed() {
    for python in pythons() {
        assert_eq!(python.check_freed_code().status, 128 + libc::SIGKILL);
        python.check_freed_calls(2, |serial| format!("made_{serial}.py"));
    }
}

#[test]
fn a_function_that_is_made_again_with_other_lines_has_its_own() {
    in_parallel();
    for python in pythons() {
        python.record_case("", "edited").succeeds();
        let versions = python.scratch.versions("edited_function");
        let lines = versions.iter().flat_map(|version| version["lines"].as_array().unwrap());
        let calls = |wanted: u64| -> u64 {
            lines.clone().filter(|line| line["line"] == wanted).map(|line| number(&line["call_ticks"])).sum()
        };
        assert!(calls(2) < 3 * calls(3) && calls(3) < 3 * calls(2), "{versions:?}");
    }
}

#[test]
fn an_allocation_waits_until_all_its_new_names_have_been_sent() {
    in_parallel();
    let Some(python) = pythons().next() else { return };
    python.record_case("--heap=4K --depth 4000", "many_names").succeeds();
    let folded = python.scratch.folded("--metric alloc-bytes");
    assert!(folded.through(&["level_599", "level_1", "allocate"]) >= 1 << 20, "{folded}");
}

#[test]
fn no_sample_takes_addresses_that_the_program_has_just_unmapped() {
    in_parallel();
    let Some(python) = pythons().next() else { return };
    python.record_case("", "remapping").succeeds();
    assert!(python.scratch.folded("").through(&["remapping", "by_method"]) > 0);
}

#[test]
fn allocations_have_python_s_frames() {
    in_parallel();
    for python in pythons() {
        // The free-threaded builds take their memory from an allocator of their own.
        if evaluate(&python, "sysconfig.get_config_var('Py_GIL_DISABLED')") != "1" {
            python.check_allocations(&["<module>", "allocating", "allocate"]);
        }
    }
}

#[test]
fn stacks_stay_sound_through_imports_collections_forks_thread_exits_and_shutdown() {
    for python in pythons() {
        python.check_stress(&[
            ("numbers", "by_generator"),
            ("failing", "by_exception"),
            ("by_exception", "stress.<locals>.in_thread"),
        ]);
    }
}

#[test]
fn frames_are_in_their_true_order_through_c_and_threads_have_their_names() {
    in_parallel();
    for python in pythons() {
        python.record_case("", "through_c named_threads constructors").succeeds();
        let folded = python.scratch.folded("");
        let in_callback = folded.through(&["compare"]);
        let order = ["through_c.<locals>.sort", "qsort_r", "_PyEval_EvalFrameDefault", "compare"];
        assert!(in_callback > 0 && folded.through(&order) == in_callback, "{folded}");
        let in_zlib = folded.through(&["deflate"]);
        assert!(
            in_zlib > 0 && folded.through(&["through_c.<locals>.squeeze", "deflate"]) == in_zlib,
            "{folded}"
        );
        assert!(folded.through(&["Größe.run", "work"]) > 0, "{folded}");
        let in_work = folded.through(&["constructors", "work"]);
        assert!(
            in_work > 0 && folded.through(&["constructors", "Order.__init__", "work"]) == in_work,
            "{folded}"
        );
        let threads = python.scratch.rows("--by thread");
        named(&threads, "a name longer than the kernel keeps");
        named(&threads, "größe 線 🧵");
    }
}

#[test]
fn a_deep_stack_keeps_its_innermost_frames_or_with_room_all() {
    in_parallel();
    for python in pythons() {
        for (flags, outermost) in [("", "[truncated]"), ("--depth 30000", "_start")] {
            python.record_case(flags, "deep").succeeds();
            let folded = python.scratch.folded("");
            let is_right = |stack: &[String]| {
                let levels = stack.iter().filter(|frame| *frame == "recurse").count();
                stack[0] == outermost && if flags.is_empty() { levels > 150 } else { levels == 3001 }
            };
            let in_work = |stack: &[String]| stack.iter().any(|frame| frame == "work");
            let right = folded.weight_where(|stack| in_work(stack) && is_right(stack));
            assert!(right > 0 && right == folded.weight_where(in_work), "{folded}");
        }
    }
}

#[test]
fn the_user_s_own_perf_trampolines_add_no_frames_and_break_no_stack() {
    in_parallel();
    for mut python in pythons() {
        if evaluate(&python, "sysconfig.get_config_var('PY_HAVE_PERF_TRAMPOLINE')") != "1" {
            continue;
        }
        python.options.push("-Xperf".into());
        python.check_chain("<module>", CHAIN);
        for process in python.scratch.rows("--by process") {
            std::fs::remove_file(format!("/tmp/perf-{}.map", process["pid"])).unwrap();
        }
        let folded = python.scratch.folded("");
        assert_eq!(folded.through(&["inner", "inner"]), 0, "{folded}");
    }
}

#[test]
fn a_greenlet_has_its_own_frames_and_none_of_another_s() {
    in_parallel();
    let Some(python) =
        pythons().find(|python| evaluate(python, "importlib.util.find_spec('greenlet')") != "None")
    else {
        skip::<()>("no Python has greenlet", "apt install python3-greenlet");
        return;
    };
    python.record_case("--rate 10000", "greenlets").succeeds();
    let folded = python.scratch.folded("");
    assert_few_gaps(&folded);
    let [ping, pong] = ["greenlets.<locals>.ping", "greenlets.<locals>.pong"];
    for (callee, own, other) in [("by_method", ping, pong), ("by_generator", pong, ping)] {
        let all = folded.through(&[callee]);
        assert!(
            all > 0 && folded.through(&[own, callee]) == all && folded.through(&[other, callee]) == 0,
            "{folded}"
        );
    }
}

#[test]
fn a_sandbox_that_refuses_or_punishes_the_kernel_s_copies_leaves_names_or_says_why_not() {
    in_parallel();
    let Some(python) = pythons().next() else { return };
    let has_chain = || python.scratch.folded("").through(&CHAIN) > 0;
    python.record("", "chain.py 0.3").killed_by(&[libc::SYS_process_vm_writev]).succeeds();
    assert!(has_chain());
    python.record_case("", "sandboxed").succeeds();
    let folded = python.scratch.folded("");
    assert!(
        folded.through(&["sandboxed", "by_generator"]) > 0 && folded.through(&["constructors"]) > 0,
        "{folded}"
    );
    let both = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
    python.record("", "chain.py 0.3").refusing(&both).succeeds();
    assert!(has_chain());
    let ran = python.record_case("", "named_threads").refusing(&both).succeeds();
    assert!(ran.stderr.contains("a sandbox refuses process_vm_readv"), "{ran:?}");
}

#[test]
fn a_python_that_a_host_loads_by_dlopen_is_read() {
    in_parallel();
    let Some(mut python) = pythons().next() else { return };
    let Some(own) = tool("python3") else { return };
    python.interpreter = own;
    let name = evaluate(&python, "sysconfig.get_config_var('INSTSONAME')");
    let Some(path) = library(&name, "libpython3-dev") else { return };
    let source = program("interpreters/python_host.c");
    python
        .scratch
        .command("cc")
        .args(["-Wall", "-Wextra", "-Werror", "-ohost"])
        .arg(source)
        .arg("-ldl")
        .succeeds();
    python.interpreter = python.scratch.path("host");
    python.options = vec![path];
    python.check_chain("<module>", CHAIN);
}

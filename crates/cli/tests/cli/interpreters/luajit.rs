//! LuaJIT, with its JIT on unless a test says otherwise. It runs Lua's programs, and `luajit_cases.lua`.

use tickscope_testkit::{Folded, Pause, Run, in_parallel, library, program, skip};

use super::checks::{Subject, assert_few_gaps, subjects};
use crate::number;

const CHAIN: [&str; 3] = ["outer", "middle", "inner"];
const CALLERS: [(&str, &[&str]); 4] = [
    ("by_method", &["by_method", "Shape:area"]),
    ("by_coroutine", &["by_coroutine", "coroutine.resume", "numbers"]),
    ("by_error", &["by_error", "pcall", "failing"]),
    ("by_callback", &["by_callback", "string.gsub", "replace"]),
];
const OWN_CASES: &str = "luajit_cases.lua";

fn luajits() -> impl Iterator<Item = Subject> {
    let is_read = cfg!(target_arch = "x86_64");
    if !is_read {
        skip::<()>("LuaJIT is not read on this processor", "run the tests on x86-64");
    }
    is_read.then(|| subjects("luajit", "lua")).into_iter().flatten()
}

fn record_own(luajit: &Subject, flags: &str, cases: &str) -> Folded {
    std::fs::copy(program(&format!("interpreters/{OWN_CASES}")), luajit.scratch.path(OWN_CASES)).unwrap();
    luajit.record(flags, &format!("{OWN_CASES} {cases}")).succeeds();
    luajit.scratch.folded("")
}

fn own_line_marked(luajit: &Subject, word: &str) -> u64 {
    let source = String::from_utf8(luajit.scratch.read(OWN_CASES)).unwrap();
    (1..).zip(source.lines()).find(|(_, line)| line.ends_with(&format!("-- {word}"))).unwrap().0
}

/// Every stack with the last function of `path` has the whole path, and there is one.
#[track_caller]
fn assert_only_through(folded: &Folded, path: &[&str]) {
    let all = folded.through(&path[path.len() - 1..]);
    assert!(all > 0 && folded.through(path) == all, "{path:?} in\n{folded}");
}

#[test]
fn the_chain_shows_in_traces() {
    in_parallel();
    for luajit in luajits() {
        luajit.check_chain("main chunk", CHAIN);
    }
}

#[test]
fn callers_have_their_true_times_in_traces() {
    for luajit in luajits() {
        let _pause = Pause::begin();
        luajit.check_callers("work", &CALLERS, &[]);
    }
}

/// The interpreter's code is the same in every version, so one is enough.
#[test]
fn callers_have_their_true_times_and_the_hottest_line_is_the_true_one_in_the_interpreter() {
    let Some(mut luajit) = luajits().next() else { return };
    luajit.options.push("-joff".into());
    luajit.check_split("work", &CALLERS);
}

#[test]
fn a_trace_shows_its_inlined_frames_and_blames_no_function_or_line_that_did_not_run() {
    in_parallel();
    for luajit in luajits() {
        let folded = record_own(&luajit, "--rate 5000", "inlined siblings");
        let closure = format!("function at {OWN_CASES}:{}", own_line_marked(&luajit, "closure"));
        for caller in ["with_one_closure", "with_new_closures"] {
            let inlined = folded.directly(&[caller, "apply_all", "wrapper", &closure]);
            assert!(2 * inlined > folded.through(&[caller]), "{caller} in\n{folded}");
        }
        let in_loop = folded.through(&["one_after_another"]);
        assert!(20 * folded.through(&["cheap"]) < in_loop, "{folded}");

        let never = own_line_marked(&luajit, "never");
        for version in luajit.scratch.versions(&format!("{OWN_CASES}:")) {
            for line in version["lines"].as_array().unwrap() {
                assert!(line["line"] != never || number(&line["ticks"]) == 0, "{version}");
            }
        }
    }
}

#[test]
fn the_native_walk_reaches_the_root_from_callbacks_helpers_and_the_collector_in_a_trace() {
    in_parallel();
    for luajit in luajits() {
        let folded = record_own(&luajit, "--rate 5000", "calling_back in_the_runtime");
        assert_only_through(
            &folded,
            &["__libc_start_main", "cases.calling_back", "sort", "qsort_r", "compare"],
        );
        for function in ["make_tables", "divide"] {
            assert_only_through(&folded, &["__libc_start_main", "cases.in_the_runtime", function]);
        }
        folded.assert_share(folded.through(&["__libc_start_main", "main chunk"]), 0.9);
        assert!(luajit.scratch.quality()["whole_share"].as_f64().unwrap() > 0.995, "{folded}");
        assert_few_gaps(&folded);
    }
}

/// Lua's own objects come from LuaJIT's allocator, and not from `malloc`.
#[test]
fn allocations_that_a_trace_makes_through_the_ffi_have_lua_s_frames() {
    in_parallel();
    for luajit in luajits() {
        record_own(&luajit, "--heap", "allocating");
        let folded = luajit.scratch.folded("--metric alloc-bytes");
        let path = ["__libc_start_main", "main chunk", "cases.allocating", "allocate_in_a_trace"];
        assert!(folded.through(&path) > 1900 << 20, "{folded}");
    }
}

#[test]
fn freed_code_keeps_its_name_and_line() {
    for luajit in luajits() {
        luajit.check_freed_code();
        luajit.check_freed_calls(3, |_| "[string \"local run = ......\"]".into());
    }
}

const ONLY_CALLERS: [(&str, &str); 3] =
    [("numbers", "by_coroutine"), ("failing", "by_error"), ("by_callback", "churn")];

#[test]
fn stacks_stay_sound_through_loading_compiling_collecting_and_shutdown() {
    for luajit in luajits() {
        luajit.check_stress(&ONLY_CALLERS);
    }
}

/// Debian's LuaJIT, in a program that is linked with this library of it.
fn host(file: &str, flags: &[&str]) -> Option<Subject> {
    let mut host = luajits().next()?;
    let library = library(file, "libluajit-5.1-dev")?;
    let mut build = host.scratch.command("cc");
    build.args(["-I/usr/include/luajit-2.1", "-ohost"]).arg(program("interpreters/lua_host.c"));
    build.args([&library, "-lm", "-ldl", "-pthread"]).args(flags).succeeds();
    host.interpreter = host.scratch.path("host");
    Some(host)
}

#[test]
fn frames_are_in_their_true_order_through_a_host_s_functions_states_and_threads() {
    let Some(host) = host("libluajit-5.1.so", &[]) else { return };
    host.record_case("", "through_c threads").succeeds();
    let folded = host.scratch.folded("");
    let resumed = ["cases.through_c", "coroutine.resume", "resumed", "pcall", "protected"];
    assert_only_through(&folded, &["cases.through_c", "host_call_aside", "called_aside"]);
    for rest in [
        ["host_call_back", "called_back"],
        ["host_call_on_main", "called_on_main"],
        ["host_run", "cases.nested"],
    ] {
        assert_only_through(&folded, &[&resumed[..], &rest].concat());
    }
    assert!(folded.through(&["cases.first", "work"]) > 0 && folded.through(&["cases.second", "work"]) > 0);
    assert!(folded.through(&["host_bystander"]) > 0, "{folded}");
    for other in ["host_bystander", "cases.first", "cases.second"] {
        assert_eq!(folded.through(&["cases.threads", other]) + folded.through(&[other, "cases.threads"]), 0);
    }
    // Under a host, the stress also forks and ends threads.
    host.check_stress(&ONLY_CALLERS);
}

#[test]
fn a_stripped_program_with_luajit_linked_into_it_is_read() {
    in_parallel();
    let Some(host) = host("libluajit-5.1.a", &["-s"]) else { return };
    // The collector searches the program once a sample has met its code, so the first cases give it time.
    let folded = record_own(&host, "", "in_the_runtime in_the_runtime calling_back siblings");
    assert_only_through(&folded, &["__libc_start_main", "main chunk", "cases.siblings", "one_after_another"]);
}

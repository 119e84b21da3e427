//! PUC Lua, on its own and embedded.

use std::path::Path;

use tickscope_testkit::{Folded, Run, in_parallel, program, skip, tool};

use super::checks::{Subject, assert_few_gaps, subjects};
use crate::number;

const CHAIN: [&str; 3] = ["outer", "middle", "inner"];

const STRESS_PAIRS: [(&str, &str); 4] = [
    ("numbers", "by_coroutine"),
    ("failing", "by_error"),
    ("replace", "by_callback"),
    ("grow_stack", "churn"),
];

fn luas() -> impl Iterator<Item = Subject> {
    subjects("lua", "lua")
}

/// Builds `lua_host.c` as `host`. `flags` say where Lua's headers and library are.
fn build_host(lua: &Subject, flags: &str) {
    let mut cc = lua.scratch.command("cc");
    cc.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-ohost"])
        .arg(program("interpreters/lua_host.c"));
    cc.args(flags.split_whitespace()).args(["-lm", "-ldl"]).succeeds();
}

/// What pkg-config says of one of the system's Luas, such as `lua5.4`.
fn system_flags(lua: &Subject, options: &str, package: &str) -> Option<String> {
    let ran = lua.scratch.command(tool("pkg-config")?).args(options.split(' ')).arg(package).run();
    if ran.status != 0 {
        return skip(
            &format!("{package}'s headers are not installed"),
            &format!("apt install lib{package}-dev"),
        );
    }
    Some(ran.stdout)
}

/// Each Lua, as the library of a host.
fn hosts() -> impl Iterator<Item = Subject> {
    luas().filter_map(|mut lua| {
        let interpreter = lua.interpreter.canonicalize().unwrap();
        let prefix = interpreter.parent().and_then(Path::parent).unwrap();
        let flags = if prefix.join("include/lua.h").exists() {
            format!("-I{0}/include -L{0}/lib -Wl,-rpath,{0}/lib -llua", prefix.display())
        } else {
            system_flags(&lua, "--cflags --libs", interpreter.file_name()?.to_str()?)?
        };
        build_host(&lua, &flags);
        lua.interpreter = lua.scratch.path("host");
        Some(lua)
    })
}

/// Asserts that `function` was sampled, and only under these callers.
#[track_caller]
fn assert_only_under(folded: &Folded, function: &str, callers: &[&str]) {
    let all = folded.through(&[function]);
    assert!(all > 0 && folded.through(&[callers, &[function]].concat()) == all, "{function} in\n{folded}");
}

/// The ticks of each of a function's lines, with those of what it calls there.
fn ticks_by_line(lua: &Subject, function: &str) -> Vec<(u64, u64)> {
    let version = lua.scratch.versions(function).remove(0);
    let lines = version["lines"].as_array().unwrap().iter();
    lines.map(|line| (number(&line["line"]), number(&line["ticks"]) + number(&line["call_ticks"]))).collect()
}

#[test]
fn the_chain_shows() {
    in_parallel();
    for lua in luas() {
        lua.check_chain("main chunk", CHAIN);
        let annotated = lua.scratch.tickscope("annotate inner").succeeds().stdout;
        assert!(annotated.contains("x = (x * 33 + 12345)"), "{annotated}");
    }
}

#[test]
fn callers_have_their_true_times_and_the_hottest_line_is_the_true_one() {
    for lua in luas() {
        lua.check_split(
            "work",
            &[
                ("by_method", &["by_method", "Shape:area"]),
                ("by_coroutine", &["by_coroutine", "coroutine.resume", "numbers"]),
                ("by_error", &["by_error", "pcall", "failing"]),
                ("by_callback", &["by_callback", "string.gsub", "replace"]),
            ],
        );
        let never = lua.line_marked("never");
        let lines = ticks_by_line(&lua, "work");
        assert!(lines.iter().all(|&(line, ticks)| line != never || ticks == 0), "{lines:?}");
    }
}

#[test]
fn freed_code_keeps_its_name_and_line() {
    for lua in luas() {
        lua.check_freed_code();
        lua.check_freed_calls(3, |_| "[string \"local run = ......\"]".into());
    }
}

#[test]
fn allocations_have_lua_s_frames_and_lines() {
    in_parallel();
    for lua in luas() {
        lua.check_allocations(&["main chunk", "cases.allocating", "allocate", "string.rep"]);
        let lines = ticks_by_line(&lua, "--metric alloc-bytes make_tables");
        let allocating = Vec::from_iter(lines.iter().filter(|(_, ticks)| *ticks > 0).map(|&(line, _)| line));
        assert_eq!(allocating, [lua.line_marked("table")], "{lines:?}");
    }
}

#[test]
fn stacks_stay_sound_through_loading_collections_forks_thread_exits_and_shutdown() {
    for host in hosts() {
        host.check_stress(&STRESS_PAIRS);
    }
}

#[test]
fn states_and_coroutines_that_call_each_other_through_c_are_in_their_true_order() {
    in_parallel();
    for host in hosts() {
        host.record_case("--rate 5000", "through_c threads").succeeds();
        let folded = host.scratch.folded("");
        assert_few_gaps(&folded);
        let in_coroutine = ["cases.through_c", "coroutine.resume", "resumed", "pcall", "protected"];
        for (function, callers) in [
            ("called_back", &["host.call_back", "host_call_back"][..]),
            ("called_on_main", &["host.call_on_main", "host_call_on_main"]),
            ("cases.nested", &["host.run", "host_run", "host_run_script", "main chunk"]),
        ] {
            // The few instructions that fill in a call are left out, by asking for the function's callee.
            assert_only_under(&folded, function, &in_coroutine);
            let working = folded.through(&[function, "work_briefly"]);
            let path = [&in_coroutine, callers, &[function, "work_briefly"]].concat();
            assert!(working > 0 && folded.through(&path) == working, "{function} in\n{folded}");
        }
        assert_only_under(
            &folded,
            "called_aside",
            &["cases.through_c", "host.call_aside", "host_call_aside"],
        );
        assert_eq!(folded.through(&["suspended", "work"]), 0, "{folded}");

        // A thread has the frames of its own state, and of no other.
        for function in ["cases.first", "cases.second"] {
            assert_only_under(&folded, function, &["host_run_script", "main chunk"]);
        }
        let has = |stack: &[String], name: &str| stack.iter().any(|frame| frame == name);
        let cases_in = |stack: &[String]| {
            ["first", "second", "threads"].map(|case| has(stack, &format!("cases.{case}")))
        };
        assert_eq!(
            folded.weight_where(|stack| cases_in(stack).iter().filter(|&&is_in| is_in).count() > 1),
            0
        );
        let bystander = folded.through(&["host_bystander"]);
        let alone = folded.weight_where(|stack| has(stack, "host_bystander") && !has(stack, "main chunk"));
        assert!(bystander > 0 && alone == bystander, "{folded}");
    }
}

#[test]
fn a_deep_stack_keeps_its_innermost_frames_or_with_room_all() {
    in_parallel();
    for lua in luas() {
        for (flags, least_levels) in [("", 150), ("--depth 30000", 3001)] {
            lua.record_case(flags, "deep").succeeds();
            let folded = lua.scratch.folded("");
            let in_work = |stack: &[String]| stack.iter().any(|frame| frame == "work");
            let levels = |stack: &[String]| stack.iter().filter(|frame| *frame == "recurse").count();
            let right =
                folded.weight_where(|stack| in_work(stack) && (least_levels..=3001).contains(&levels(stack)));
            assert!(right > 0 && right == folded.weight_where(in_work), "{folded}");
        }
    }
}

#[test]
fn lua_is_found_however_a_host_has_linked_or_loaded_it() {
    in_parallel();
    let Some(mut lua) = luas().next() else { return };
    let Some(headers) = system_flags(&lua, "--cflags", "lua5.4") else { return };
    lua.interpreter = lua.scratch.path("host");
    let mut ways = vec!["-l:liblua5.4.a -rdynamic -s", "-l:liblua5.4.a", "-llua5.4-c++"];
    if cfg!(target_arch = "x86_64") {
        ways.push("-l:liblua5.4.a -s");
    }
    let check = |lua: &Subject, way: &str| {
        lua.record("", "chain.lua 0.3").succeeds();
        let folded = lua.scratch.folded("");
        // Without exported symbols, the frames begin only when the collector has looked.
        let in_chain = folded.through(&[&["main chunk"], &CHAIN[..]].concat());
        assert!(2 * in_chain > folded.total(), "{way}:\n{folded}");
        assert_few_gaps(&folded);
    };
    for way in ways {
        build_host(&lua, &format!("{headers} {way}"));
        check(&lua, way);
    }

    build_host(&lua, &format!("{headers} -llua5.4 -shared -fPIC"));
    let loader = program("interpreters/lua_loader.c");
    lua.scratch
        .command("cc")
        .args(["-Wall", "-Wextra", "-Werror", "-oloader"])
        .arg(loader)
        .arg("-ldl")
        .succeeds();
    lua.options = vec!["./host".into()];
    lua.interpreter = lua.scratch.path("loader");
    check(&lua, "dlopen");
}

#[test]
fn tickscope_itself_is_not_taken_for_lua_though_it_holds_the_texts_that_it_looks_for() {
    in_parallel();
    let Some(mut lua) = luas().next() else { return };
    lua.record("-o inner.tks", "chain.lua 0.1").succeeds();
    lua.interpreter = env!("CARGO_BIN_EXE_tickscope").into();
    let ran = lua.record("--rate 10000", "report inner.tks").succeeds();
    assert!(!ran.stderr.contains("Lua"), "{ran:?}");
}

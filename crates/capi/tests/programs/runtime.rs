//! Guest functions' names and places, marks on the timeline, exits, and static programs.

use serde_json::{Value, json};
use tickscope_testkit::{Ran, Run, Scratch, assert_near};

use crate::{ROOT, SHARED, STATIC, assert_all_there, linked};

/// Runs a case of `runtime.c` with a session that it never stops. Its process's profile becomes `own.tks`.
fn run_to_exit(scratch: &Scratch, program: &str, case: &str) -> Ran {
    let _ = std::fs::remove_dir_all(scratch.path("out"));
    let ran =
        scratch.command("timeout").args(["-sKILL", "60", program, case]).env("TICKSCOPE_DIR", "out").run();
    let files = std::fs::read_dir(scratch.path("out")).into_iter().flatten().map(|file| file.unwrap().path());
    if let Some(file) = files.min_by_key(|file| file.as_os_str().len()) {
        std::fs::rename(file, scratch.path("own.tks")).unwrap();
    }
    ran
}

/// Checks a case in the program's own session, and under `record`.
fn check_both_ways(case: &str, check: impl Fn(&Scratch, &str, &Ran)) {
    let scratch = linked("runtime.c", SHARED);
    check(&scratch, "own.tks", &run_to_exit(&scratch, "./runtime", case));
    check(&scratch, "tickscope.tks", &scratch.record(&format!("-- ./runtime {case}")));
}

#[test]
fn a_guest_frame_lies_between_the_helper_that_pushed_it_and_its_callees_when_all_are_inlined() {
    check_both_ways("helpers", |scratch, file, ran| {
        let found = scratch.folded(file).directly(&["dispatch", "run_call", "script", "builtin", "burn"]);
        assert_near("the builtin", found, ran.truth("builtin"), 0.1);
    });
}

#[test]
fn namesakes_in_one_file_are_apart_and_keep_their_names_once_retired() {
    check_both_ways("namesakes", |scratch, file, ran| {
        let folded = scratch.folded(file);
        for (name, truth) in [("(anonymous) (line 1)", "first"), ("(anonymous) (line 9)", "second")] {
            assert_near(name, folded.directly(&["call", name]), ran.truth(truth), 0.1);
            assert!(scratch.rows(file).iter().any(|row| row["name"] == name));
            assert!(scratch.tickscope(&format!("annotate {file} (anonymous)")).run().stderr.contains(name));
        }
    });
}

#[test]
fn memory_follows_the_live_functions() {
    check_both_ways("evals", |scratch, file, ran| {
        // Half a million functions would take over 100 MB.
        assert!(ran.truth("grown") < 16 << 20, "{ran:?}");
        assert!(scratch.read(file).len() < 1 << 20, "functions that were never sampled were recorded");
        assert_near("the last", scratch.folded(file).directly(&["call", "last"]), ran.truth("last"), 0.1);
    });
}

#[test]
fn marks_are_in_the_traces_and_on_the_timeline() {
    check_both_ways("marks", |scratch, file, ran| {
        scratch.tickscope(&format!("export {file} -f chrome -o trace.json")).succeeds();
        let trace: Value = serde_json::from_slice(&scratch.read("trace.json")).unwrap();
        let field_of = |name: &str, pointer: &str| -> Vec<Value> {
            let events =
                trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == name);
            events.map(|event| event.pointer(pointer).unwrap().clone()).collect()
        };
        assert_eq!(field_of("heap size", "/args/value"), [100, 200, 300, 400, 500]);
        assert_eq!(field_of("<deopt> \"x\"", "/ph"), ["i"; 5]);
        let spans = field_of("collection", "/dur");
        let microseconds: f64 = spans.iter().map(|length| length.as_f64().unwrap()).sum();
        assert_eq!(spans.len(), 5);
        assert_near("the spans", (microseconds * 1e3) as u64, ran.truth("spans"), 0.1);
        if file == "own.tks" {
            return;
        }
        scratch.share();
        scratch.tickscope("export -f firefox -o firefox.json").succeeds();
        if let Some((_, seen)) = scratch.read_with("firefox", "firefox.json") {
            assert!(
                ["collection", "<deopt>", "heap size"].iter().all(|name| seen.to_string().contains(name)),
                "{seen}"
            );
        }
        scratch.tickscope("export -f html -o page.html").succeeds();
        if let Some(tracks) = scratch.browse("tracks", "page.html", Value::Null) {
            assert!(tracks[1].as_str().unwrap().starts_with("collection|5 in "), "{tracks}");
            assert_eq!([&tracks[0], &tracks[2]], [&json!("<deopt> \"x\"|5"), &json!("heap size|500")]);
        }
    });
}

#[test]
fn a_program_that_exits_keeps_its_profiles_and_its_status() {
    let scratch = linked("runtime.c", SHARED);
    let ran = run_to_exit(&scratch, "./runtime", "exits");
    assert_eq!((ran.status, &*ran.stderr), (7, ""));
    let isolates =
        Vec::from_iter(std::fs::read_dir(scratch.path("out")).unwrap().map(|file| file.unwrap().path()));
    assert!(matches!(&isolates[..], [file] if file.to_str().unwrap().ends_with("-vm-1.tks")), "{isolates:?}");
    for file in ["own.tks", isolates[0].to_str().unwrap()] {
        assert_near(file, scratch.folded(file).through(&["before_exit"]), ran.truth("before_exit"), 0.1);
    }
    for _ in 0..3 {
        assert_eq!(run_to_exit(&scratch, "./runtime", "exits-in-handler").status, 7);
    }
}

#[test]
fn the_profile_is_written_before_exit_handlers_run_but_not_when_only_the_main_thread_ends() {
    for flags in [SHARED, &format!("-static {STATIC} -Wl,--gc-sections")] {
        let scratch = linked("runtime.c", flags);
        assert_eq!(run_to_exit(&scratch, "./runtime", "freed").truth("profiles"), 1, "{flags}");
        let ran = run_to_exit(&scratch, "./runtime", "main-ends");
        assert_near(flags, scratch.folded("own.tks").through(&["on_thread"]), ran.truth("on_thread"), 0.1);
    }
}

#[test]
fn a_fully_static_program_has_whole_stacks_on_threads_and_fibers() {
    // The linker warns of glibc's functions that load libraries, which Rust's own library refers to.
    for flags in ["-static", "-static-pie"].map(|mode| format!("{mode} {STATIC} -Wl,--gc-sections")) {
        let scratch = linked("embedding.c", &flags);
        let ran = scratch.command("./embedding").arg("own-session").succeeds();
        assert_all_there(&scratch, "own.tks", &ran);
        scratch.build("runtime.c", &format!("-Iinclude {flags}"));
        let ran = run_to_exit(&scratch, "./runtime", "threads");
        let folded = scratch.folded("own.tks");
        assert_near(
            "the thread",
            folded.directly(&["on_thread", "call", "script"]),
            ran.truth("on_thread"),
            0.1,
        );
        assert_eq!(folded.through(&["[incomplete]"]), 0, "{folded}");
    }
}

#[test]
#[ignore = "it needs examples/quickjs/build, which downloads QuickJS"]
fn quickjs_has_true_times_and_its_collections() {
    let (folder, built) = (format!("{ROOT}/../../examples/quickjs"), format!("{ROOT}/../../target/quickjs"));
    let scratch = linked(
        &format!("{folder}/host.c"),
        &format!("-isystem {built} {built}/libquickjs.a {STATIC} -o host"),
    );
    let ran = run_to_exit(&scratch, "./host", &format!("{folder}/chain.js"));
    let guests = scratch.folded("own.tks --hide-native");
    for (truth, path) in [
        ("inner", &["timed", "outer", "inner", "spin"][..]),
        ("first", &["timed", "(anonymous) (line 40)", "spin"]),
        ("second", &["timed", "(anonymous) (line 41)", "spin"]),
        ("generator", &["timed", "generator", "spin"]),
        ("litter", &["timed", "litter"]),
    ] {
        assert_near(truth, guests.directly(path), ran.truth(truth), 0.1);
    }
    let mixed = scratch.folded("own.tks").through(&["outer", "js_array_every", "inner"]);
    assert_near("through a builtin", mixed, ran.truth("inner"), 0.1);
    let trace = scratch.tickscope("export own.tks -f chrome -o -").succeeds().stdout;
    assert!(trace.contains(r#""name":"collection""#) && trace.contains(r#""name":"heap bytes""#));
}

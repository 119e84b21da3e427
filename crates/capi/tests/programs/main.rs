//! C programs that use the library, alone and under `tickscope record`.

mod harm;
mod header;
mod observers;
mod runtime;
mod serving;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tickscope_testkit::{
    Ran, Run, SAMPLED_HEAP_TOLERANCE, Sandbox, Scratch, assert_near, in_parallel, skip, tool,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A Cargo command for the whole workspace, which uses again what was built for the tests.
fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch what Cargo sets for a test, and would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
        {
            cargo.env_remove(name);
        }
    }
    cargo
        .args([subcommand, "--workspace", "--features", "tickscope-capi/serve,tickscope-capi/push"])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .current_dir(ROOT);
    cargo
}

/// Cargo builds neither a C library nor another package's program for a test.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    // With a test among the targets, the dependencies get the features that they were just built with.
    cargo("build").args(["--lib", "--bins", "--test", "programs"]).succeeds();
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
});

/// The crates have `doctest = false`, since Cargo would run these after the list of skipped tests.
#[test]
fn the_examples_in_the_rust_documentation_work() {
    let _turn = Scratch::empty().alone();
    cargo("test").arg("--doc").succeeds();
}

fn linked(source: &str, flags: &str) -> Scratch {
    let scratch = Scratch::with(BUILT.join("tickscope"));
    std::os::unix::fs::symlink(Path::new(ROOT).join("include"), scratch.path("include")).unwrap();
    std::os::unix::fs::symlink(&*BUILT, scratch.path("lib")).unwrap();
    scratch.build(source, &format!("-Iinclude {flags}"));
    scratch
}

const SHARED: &str = "-Llib -ltickscope -Wl,-rpath,$ORIGIN/lib";
const STATIC: &str = "lib/libtickscope.a -ldl -lm";

#[test]
fn the_stack_is_exact_at_every_instruction() {
    in_parallel();
    for flags in ["", "-fno-omit-frame-pointer", "-O0 -fcf-protection", "-no-pie -Wl,-z,now"] {
        let ran = linked("stepping.c", &format!("{SHARED} {flags}")).command("./stepping").succeeds();
        assert!(
            ran.truth("wrong") == 0 && ran.truth("steps") > 3000 && ran.truth("steps_in_generated") > 80,
            "{flags}: {ran:?}"
        );
    }
}

#[test]
fn mistakes_give_errors() {
    in_parallel();
    assert_eq!(linked("misuse.c", SHARED).command("./misuse").succeeds().stderr, "");
}

#[test]
fn the_header_is_valid_in_old_c_and_in_cpp() {
    let header = Path::new(ROOT).join("include/tickscope.h");
    for (compiler, flags) in [("cc", "-xc -std=c99"), ("c++", "-xc++ -std=c++11")] {
        let Some(compiler) = tool(compiler) else { continue };
        let strict = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", "-include"];
        Command::new(compiler)
            .args(flags.split(' '))
            .args(strict)
            .arg(&header)
            .args(["-include", "stdio.h", "/dev/null"])
            .succeeds();
    }
}

#[track_caller]
fn assert_all_there(scratch: &Scratch, file: &str, ran: &Ran) {
    let folded = scratch.folded(file);
    for name in ["early", "late"] {
        assert_near(name, folded.directly(&["run_for", name]), ran.truth(name), 0.1);
    }
    let unclaimed = folded.weight_where(|stack| stack.last().unwrap().starts_with("[collected 0x"));
    assert_near("unclaimed", unclaimed, ran.truth("unclaimed"), 0.1);
    assert_near(
        "script",
        folded.directly(&["main", "interpret", "script", "stub", "native_helper"]),
        ran.truth("script"),
        0.1,
    );
    assert_near("walked", folded.through(&["on_fiber", "walked"]), ran.truth("walked"), 0.1);
    assert_near("sweep", folded.directly(&["[not walked]", "sweep"]), ran.truth("sweep"), 0.1);
    assert!(
        folded.through(&["script", "sweep"]) == 0 && folded.through(&["[incomplete]", "on_fiber"]) == 0,
        "{folded}"
    );

    let total = |words: &str| scratch.folded(&format!("{file} {words}")).total();
    assert_near("an isolate", total("--isolate first"), 900_000_000, 0.1);
    assert_near("a label", total("--label tenant=acme"), ran.truth("script"), 0.1);
    assert_near("a state", total("--state running"), 1_500_000_000, 0.1);
    let names = |words: &str| -> Vec<_> {
        scratch
            .rows(&format!("{file} {words}"))
            .iter()
            .map(|row| row["name"].as_str().unwrap().to_owned())
            .collect()
    };
    assert_eq!(names("--by state --focus ^sweep$"), ["collecting garbage"]);
    assert_eq!(names("--by label --key tenant --focus native_helper"), ["tenant=acme"]);
    assert_eq!(names("--by isolate --focus ^walked$"), ["../second one"]);
    assert_eq!(
        names("--tree --hide-native --split-tiers --focus native_helper"),
        ["script [interpreted]", "stub [jit]"]
    );

    let rows = scratch.rows(&format!("{file} --by line"));
    let row = |name: &str| rows.iter().find(|row| row["name"] == name).unwrap();
    assert!(
        row("early")["kind"] == "collected" && row("late")["kind"] == "guest" && row("script")["line"] == 12
    );
    let isolates = scratch.report(file)["isolates"].take();
    assert!(
        isolates[0]["name"] == "first" && isolates[0]["entries"] == 1 && isolates[1]["exits"] == 1,
        "{isolates}"
    );
}

#[test]
fn a_runtime_under_record_gives_one_recording_with_all_its_names() {
    for (flags, mode) in [(SHARED, "many"), (STATIC, "fork")] {
        let scratch = linked("embedding.c", flags);
        let ran = scratch.record(&format!("-- ./embedding {mode}"));
        assert_all_there(&scratch, "tickscope.tks", &ran);
        let records = tickscope_testkit::recording::records(&scratch.read("tickscope.tks"));
        assert!(records.len() < 1 << 20, "code that was never sampled was recorded");
    }
}

#[test]
fn a_runtimes_own_session_works_alone_and_beside_record() {
    let scratch = linked("embedding.c", STATIC);
    let ran = scratch.command("./embedding").arg("own-session").succeeds();
    assert_all_there(&scratch, "own.tks", &ran);
    let ran = scratch.record("-- ./embedding own-session");
    assert_all_there(&scratch, "own.tks", &ran);
    assert_all_there(&scratch, "tickscope.tks", &ran);

    scratch.record("--isolates-only -- ./embedding");
    assert_eq!(scratch.folded("").through(&["outside"]), 0);
    assert!(scratch.quality()["unsampled_ns"].as_u64().unwrap() < 100_000_000);
}

#[test]
fn a_stopped_collector_delays_a_runtime_only_briefly() {
    let scratch = linked("embedding.c", SHARED);
    scratch.write("q.sh", "kill -STOP $PPID; ./embedding many; kill -CONT $PPID");
    assert!(scratch.record("-- sh q.sh").stderr.contains("names of generated code may be missing"));
}

#[test]
fn variables_switch_profiling_on_and_each_isolate_writes_its_own_file() {
    let scratch = linked("embedding.c", SHARED);
    let variables = [("TICKSCOPE_DIR", "out/profiles"), ("TICKSCOPE_RATE", "2000"), ("TICKSCOPE_TRACE", "1")];
    let ran = scratch.command("./embedding").envs(variables).succeeds();
    let files = std::fs::read_dir(scratch.path("out/profiles"))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut files: Vec<String> = files.collect();
    files.sort();
    let stem = files[2].strip_suffix(".tks").unwrap();
    assert!(
        stem.starts_with("embedding-")
            && files[..2] == [format!("{stem}-___second_one-2.tks"), format!("{stem}-first-1.tks")],
        "{files:?}"
    );
    assert_all_there(&scratch, &format!("out/profiles/{stem}.tks"), &ran);
    let first = scratch.folded(&format!("out/profiles/{}", files[1]));
    assert_near("the first isolate", first.total(), 900_000_000, 0.1);
    assert!(first.through(&["early"]) > 0 && first.through(&["script"]) == 0);
    for words in ["isolate 'first' is set up", "isolate 'first' shuts down", "read symbols", "rate: 2000"] {
        assert!(ran.stderr.contains(words), "no '{words}' in {}", ran.stderr);
    }
    let refused =
        scratch.command("./embedding").envs([("TICKSCOPE_PROFILE", "1"), ("TICKSCOPE_CLOCK", "moon")]).run();
    assert!(refused.stderr.contains("TICKSCOPE_CLOCK is 'moon'; give one of cpu, wall"), "{refused:?}");
}

#[test]
fn a_session_passes_signals_on_survives_a_fork_and_leaves_nothing_behind() {
    let scratch = linked("hosting.c", SHARED);
    let ran = scratch.command("./hosting").arg("manners").succeeds();
    assert_near("the child", scratch.folded("").through(&["in_child"]), ran.truth("in_child"), 0.1);
}

#[test]
fn sessions_start_and_stop_at_any_time() {
    linked("hosting.c", SHARED).command("./hosting").arg("churn").succeeds();
}

#[test]
fn forks_beside_other_threads_and_handlers_neither_hang_nor_crash() {
    linked("hosting.c", SHARED).command("./hosting").arg("forks").succeeds();
}

#[test]
fn a_session_regains_its_signal_and_closes_only_its_own_descriptors() {
    let scratch = linked("hosting.c", SHARED);
    let ran = scratch.command("./hosting").arg("interference").succeeds();
    assert_near("afterwards", scratch.folded("").through(&["in_child"]), ran.truth("in_child"), 0.2);
}

#[test]
fn a_session_lists_the_threads_only_when_they_change() {
    linked("hosting.c", SHARED).command("./hosting").arg("steady").succeeds();
}

#[test]
fn a_session_can_run_inside_a_librarys_constructor() {
    let scratch = linked("hosting.c", &format!("{SHARED} -shared -fPIC -DNAME -o libhosting.so"));
    scratch.build("plugins.c", "");
    scratch.shell_words("timeout 60 ./plugins ./libhosting.so");
}

#[test]
fn later_libraries_are_named_on_an_old_loader_and_without_perf() {
    let scratch = linked("hosting.c", &format!("{} {SHARED}", tickscope_testkit::old_loader()));
    scratch.build("plugin.c", "-shared -fPIC -DNAME=late -o liblate.so");
    let mut command = scratch.command("./hosting");
    let ran = command.arg("late-library").refusing(&[libc::SYS_perf_event_open]).succeeds();
    assert_near("late", scratch.folded("").through(&["main", "work", "late"]), ran.truth("late"), 0.3);
    assert_eq!(scratch.quality()["engine"], "cpu-timer");
}

#[test]
fn a_session_falls_back_under_a_filter_that_kills() {
    let scratch = linked("hosting.c", SHARED);
    scratch.build("plugin.c", "-shared -fPIC -DNAME=late -o liblate.so");
    let mut command = scratch.command("./hosting");
    let calls = [libc::SYS_perf_event_open, libc::SYS_process_vm_readv];
    let ran = command.arg("late-library").killed_by(&calls).succeeds();
    assert_near("late", scratch.folded("").through(&["main", "work", "late"]), ran.truth("late"), 0.3);
    assert_eq!(scratch.quality()["engine"], "cpu-timer");
}

#[test]
fn a_wall_session_keeps_its_time_under_limits_and_filters_that_kill() {
    let scratch = linked("hosting.c", SHARED);
    scratch.build("plugin.c", "-shared -fPIC -DNAME=late -o liblate.so");
    for index in 0..40 {
        scratch.write(&format!("lib{index}.so"), scratch.read("liblate.so"));
    }
    for call in [libc::SYS_memfd_create, libc::SYS_process_vm_readv, libc::SYS_get_robust_list] {
        let mut command = scratch.command("./hosting");
        let ran = command.arg("sleeps").limited(libc::RLIMIT_FSIZE, 1 << 20).killed_by(&[call]).succeeds();
        assert_near(
            "slept",
            scratch.folded("--wait timer --wait run-queue").total(),
            ran.truth("slept"),
            0.05,
        );
    }
}

#[test]
fn output_goes_through_callbacks() {
    let text = linked("hosting.c", SHARED).command("./hosting").arg("callbacks").succeeds().stdout;
    for words in ["opened hosting-", "-vm-1.folded\n", ";in_child", "closed\n", "pushed out of the window"] {
        assert!(text.contains(words), "no '{words}' in {text}");
    }
}

#[test]
fn the_guides_c_program_works() {
    let (sources, guide) = (Scratch::empty(), include_str!("../../../../docs/embedding.md"));
    sources.write("guide.c", guide.split("```c\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap());
    let scratch = linked(sources.path("guide.c").to_str().unwrap(), &format!("{SHARED} -o guide"));
    scratch.command("./guide").succeeds();
    let folded = scratch.folded("vm.tks --isolate worker");
    folded.assert_share(folded.directly(&["interpret", "fib"]), 0.9);
}

#[test]
fn lua_functions_show_above_and_below_a_c_callback() {
    let flags =
        tool("pkg-config").map(|tool| Command::new(tool).args(["--cflags", "--libs", "lua5.4"]).run());
    let Some(flags) = flags
        .filter(|flags| flags.status == 0)
        .or_else(|| skip("Lua 5.4's headers are not installed", "apt install liblua5.4-dev pkg-config"))
    else {
        return;
    };
    let folder = Path::new(ROOT).join("../../examples/lua");
    let scratch =
        linked(folder.join("host.c").to_str().unwrap(), &format!("{SHARED} {} -o host", flags.stdout));
    scratch.command("./host").arg(folder.join("chain.lua")).arg("tickscope.tks").succeeds();
    let guests = scratch.folded("--hide-native");
    let (direct, below) =
        (guests.directly(&["main chunk", "outer", "middle", "inner"]), guests.directly(&["middle", "inner"]));
    let folded = scratch.folded("");
    let through_c = folded.through(&["run_script", "outer", "middle", "host_each", "inner", "lua_pcallk"]);
    assert!(direct == below && guests.through(&["fail", "inner"]) == 0, "{guests}");
    folded.assert_share(through_c, 0.17);
    folded.assert_share(folded.through(&["run_script", "outer", "middle", "inner"]) - through_c, 0.65);
}

#[test]
fn pools_and_managed_heaps_are_true_with_the_shared_library() {
    check_pools_and_managed_heaps(SHARED);
}

#[test]
fn pools_and_managed_heaps_are_true_with_the_static_library() {
    check_pools_and_managed_heaps(STATIC);
}

/// Checks them in a session, under `record`, and in both at once.
fn check_pools_and_managed_heaps(flags: &str) {
    in_parallel();
    let scratch = linked("objects.c", flags);
    let ran = scratch.command("./objects").arg("own.tks").succeeds();
    assert_eq!(scratch.assert_heap_true("own.tks", &ran), 3);
    assert_eq!(scratch.folded("live.tks"), scratch.folded("own.tks --metric live-bytes"));
    let ran = scratch.record("--heap=2K -- ./objects");
    scratch.assert_heap_true("", &ran);
    let ran = scratch.record("--heap=2K -- ./objects own.tks");
    for file in ["own.tks", "tickscope.tks"] {
        scratch.assert_heap_true(file, &ran);
        assert_eq!(scratch.folded(&format!("{file} --class Rare --metric alloc-objects")).total(), 7);
        let rows = scratch.rows(&format!("{file} --by class --metric live-bytes"));
        assert_eq!([&rows[0]["name"], &rows[1]["name"]], ["Slot", "Pair"]);
        assert_near("the pool", rows[0]["total"].as_u64().unwrap(), 20_000_000, SAMPLED_HEAP_TOLERANCE);
    }
}

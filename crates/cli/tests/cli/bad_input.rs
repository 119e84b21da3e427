//! Each mistake gets one line that says what to do, and costs nothing.

use std::os::unix::fs::PermissionsExt;

use tickscope_testkit::{Run, Sandbox, Scratch, in_parallel, needs_cc_flags, skip};

use crate::synthetic::example;
use crate::{built, scratch};

fn set_mode(scratch: &Scratch, name: &str, mode: u32) {
    std::fs::set_permissions(scratch.path(name), std::fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn programs_that_cannot_be_run_are_refused_and_the_last_recording_stays() {
    in_parallel();
    let Some(()) = needs_cc_flags("-static") else { return };
    let scratch = example();
    let earlier = scratch.read("tickscope.tks");
    scratch.build("split.c", "-static -o static");
    scratch.write("data", "text");
    scratch.write("orphan", "#!/no/such/shell\n");
    set_mode(&scratch, "orphan", 0o755);
    scratch.build("split.c", "-Wl,--dynamic-linker=/no/such/loader -o unloadable");
    for (program, status, words) in [
        ("no-such-program", 127, "not in PATH"),
        ("./nothing", 127, "no such file"),
        ("static", 127, "write ./static"),
        ("./data", 126, "chmod +x"),
        ("/tmp", 126, "is a folder"),
        ("./orphan", 127, "/no/such/shell is missing"),
        ("./unloadable", 127, "check that it runs by itself"),
    ] {
        scratch.tickscope("record --").arg(program).run().refused(status, words);
        assert!(scratch.read("tickscope.tks") == earlier && !scratch.path("tickscope.tks.old").exists());
    }
}

#[test]
fn a_setuid_program_runs_as_it_does_alone_and_is_named() {
    in_parallel();
    if std::fs::read_to_string("/proc/self/status").unwrap().contains("NoNewPrivs:\t1") {
        let remedy = "run the tests without no_new_privs, which some containers set";
        return skip("setuid has no effect here", remedy).unwrap_or(());
    }
    let Some(program) = ["/usr/bin/passwd", "/usr/bin/su"]
        .into_iter()
        .find(|path| std::fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o4000 != 0))
        .or_else(|| skip("there is no setuid program", "apt install passwd"))
    else {
        return;
    };
    let scratch = scratch();
    let plain = scratch.command(program).arg("--help").unprivileged().run();
    let recorded = scratch.tickscope("record -q --").args([program, "--help"]).unprivileged().run();
    assert_eq!(recorded.behaviour(), plain.behaviour());
    assert!(recorded.stderr.contains("setuid"), "{recorded:?}");
}

#[test]
fn bad_options_and_paths_are_refused_before_the_program_starts() {
    in_parallel();
    let scratch = scratch();
    scratch.write("notes", "mine");
    scratch.write("notes.old", "mine too");
    for (options, status, words) in [
        ("--rate 0", 2, "from 1 to 10000"),
        ("--rate 1000000", 2, "from 1 to 10000"),
        ("--rate -5", 2, "from 1 to 10000"),
        ("--depth 0", 2, "from 1 to 65536"),
        ("--depth 99999999999999", 2, "from 1 to 65536"),
        ("--duration NaN", 2, "seconds above 0"),
        ("-o no/such/folder.tks", 1, "create its folder"),
        ("-o /tmp", 1, "choose another file"),
        ("-o /dev/full", 1, "free some space"),
        ("-o notes", 1, "notes.old is not a recording"),
        ("-o tickscope", 1, "it is a program"),
        ("--debug-dir nowhere", 2, "not a folder"),
        ("--heap 16K", 2, "write --heap=16K"),
        ("-p 1", 2, "either --pid or a program"),
        ("--listen 0 --token-file nowhere", 2, "there is no such file"),
    ] {
        scratch.tickscope(&format!("record {options} -- echo started")).run().refused(status, words);
    }
    scratch
        .tickscope("record -o /x.tks -- echo started")
        .unprivileged()
        .run()
        .refused(1, "Permission denied");
    let mut insisting = scratch.tickscope("record --engine perf -- echo started");
    insisting.refusing(&[libc::SYS_perf_event_open]).run().refused(1, "leave out --engine");
    assert_eq!(scratch.read("notes.old"), b"mine too");
}

#[test]
fn files_that_are_no_recording_are_refused() {
    let scratch = example();
    let mut newer = scratch.read("tickscope.tks");
    scratch.write("stub", &newer[..14]);
    newer[8] = 99;
    scratch.write("newer", newer);
    scratch.write("empty", "");
    for (file, words) in [
        ("missing", "no such file"),
        ("empty", "not a Tickscope recording"),
        ("tickscope", "not a Tickscope recording"),
        ("/dev/zero", "not a Tickscope recording"),
        ("/tmp", "Is a directory"),
        ("stub", "cut short"),
        ("newer", "upgrade Tickscope"),
    ] {
        scratch.tickscope("report").arg(file).run().refused(1, words);
        scratch.tickscope("export -f folded").arg(file).run().refused(1, words);
    }
}

#[test]
fn an_export_never_replaces_a_recording_and_reports_a_full_disk() {
    let scratch = example();
    scratch.tickscope("export -f folded -o tickscope.tks").run().refused(1, "would be lost");
    let ran = scratch.tickscope("export -f folded -o /dev/full").run();
    assert!(ran.status == 1 && ran.stderr.contains("free some space"), "{ran:?}");
}

#[test]
fn an_empty_profile_says_so() {
    in_parallel();
    let scratch = built("endings.c");
    assert!(scratch.record("--rate 1 --duration 0.000001 -- sleep 0.1").stderr.contains("tickscope: "));
    assert!(scratch.tickscope("report").succeeds().stdout.contains("No samples"));
    assert!(scratch.tickscope("export -f flamegraph").succeeds().stderr.contains("no samples"));
}

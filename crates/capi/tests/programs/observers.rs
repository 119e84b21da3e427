//! Code observers, checked with perf, gdb and binutils.

use tickscope_testkit::{Ran, Run, Scratch, assert_near, in_parallel, needs_perf, tool};

use crate::{SHARED, STATIC, linked};

fn under_perf(logs: &str) -> Option<(Scratch, Ran)> {
    needs_perf().and(tool("perf"))?;
    let scratch = linked("observed.c", SHARED);
    let words = "record -q -N -g -k mono -e cpu-clock:u -o perf.data -- ./observed";
    let ran = scratch.command("perf").args(words.split(' ')).env("TICKSCOPE_CODE_LOGS", logs).succeeds();
    Some((scratch, ran))
}

fn perf(scratch: &Scratch, words: &str) -> String {
    scratch.command("perf").args(words.split(' ')).env("HOME", scratch.path("")).succeeds().stdout
}

#[track_caller]
fn assert_split(scratch: &Scratch, ran: &Ran) {
    let folded = scratch.folded("");
    ["jit_first", "jit_second"]
        .into_iter()
        .for_each(|name| assert_near(name, folded.at_leaf(name), ran.truth(name), 0.15));
}

#[test]
fn perf_reads_the_map() {
    let Some((scratch, ran)) = under_perf("perf-map") else { return };
    let report = perf(&scratch, "report -i perf.data --stdio --no-children -g none --sort sym");
    std::fs::remove_file(format!("/tmp/perf-{}.map", ran.truth("pid"))).unwrap();
    assert!(report.contains("] jit_second") && !report.contains("] 0x00007"), "{report}");
}

#[test]
fn perf_injects_and_annotates_the_jitdump_and_we_import_it() {
    let Some((scratch, ran)) = under_perf("jitdump") else { return };
    perf(&scratch, "inject --jit -i perf.data -o injected.data");
    let report = perf(&scratch, "report -i injected.data --stdio --no-children -g none --sort sym,srcline");
    let has = |name: &str| report.lines().any(|line| line.contains(name) && line.contains("demo.src:11"));
    assert!(has("jit_first [optimized]") && has("jit_second"), "{report}");
    let listing = perf(&scratch, "annotate -i injected.data --stdio -s jit_second");
    assert!(listing.contains("dec ") && listing.contains("jne "), "{listing}");
    scratch.tickscope("import perf.data").succeeds();
    assert_split(&scratch, &ran);
    let listing = scratch.tickscope("annotate jit_second").succeeds().stdout;
    assert!(listing.contains("demo.src:11") && !listing.contains("version"), "{listing}");
}

#[test]
fn our_low_level_log_imports_with_reuse_and_moves() {
    let Some((scratch, ran)) = under_perf("low-level") else { return };
    let name = format!("code-{}.log.ll", ran.truth("pid"));
    assert!(scratch.read(&name).starts_with(b"x64\0C\x0a\0\0\0\0\0\0\0"));
    let imported = scratch.tickscope(&format!("import perf.data --code-log {name}")).succeeds();
    assert_eq!(imported.stderr.lines().count(), 1, "{imported:?}");
    assert_split(&scratch, &ran);
    assert_eq!(scratch.rows("")[0]["tiers"][0], "optimized");
}

#[test]
fn gdb_names_generated_code_in_a_backtrace() {
    in_parallel();
    let Some(gdb) = tool("gdb") else { return };
    for flags in [SHARED, STATIC] {
        let scratch = linked("observed.c", flags);
        let words = [
            "-nx",
            "-q",
            "-batch",
            "-iex",
            "set debuginfod enabled off",
            "-ex",
            "run",
            "-ex",
            "bt",
            "--args",
            "./observed",
            "trap",
        ];
        let shown = scratch.command(&gdb).args(words).env("TICKSCOPE_CODE_LOGS", "gdb").succeeds().stdout;
        let frames: Vec<&str> = shown.lines().filter(|line| line.starts_with('#')).collect();
        assert!(
            frames[0].contains("in trapped ()")
                && frames[1].contains("trapping")
                && frames[2].contains("main"),
            "{shown}"
        );
    }
}

#[test]
fn nm_reads_the_symbol_file_and_a_recording_has_the_code_once() {
    let scratch = linked("observed.c", SHARED);
    let ran = scratch
        .tickscope("record -- ./observed")
        .env("TICKSCOPE_CODE_LOGS", "elf-symbols, jitdump,nonsense")
        .succeeds();
    assert!(ran.stderr.contains("TICKSCOPE_CODE_LOGS has 'nonsense'"), "{}", ran.stderr);
    let listed = scratch.shell_words(&format!("nm -nS code-{}.elf", ran.truth("pid")));
    assert_eq!(
        (listed.stdout.matches("000000000000000b T jit_second\n").count(), &*listed.stderr),
        (2, ""),
        "{listed:?}"
    );
    assert_split(&scratch, &ran);
    assert!(scratch.path(&format!("jit-{}.dump", ran.truth("pid"))).exists());
}

#[test]
fn a_runtime_supplies_the_files_and_listens_itself() {
    in_parallel();
    let scratch = linked("observed.c", SHARED);
    let ran = scratch.command("./observed").arg("callbacks").succeeds();
    assert!(ran.stdout.ends_with("\n+jit_first >jit_first -jit_first +f -f "), "{ran:?}");
    let name = format!("perf-{}.map", ran.truth("pid"));
    let text = String::from_utf8(scratch.read(&name)).unwrap();
    let names: Vec<&str> = text.lines().map(|line| line.split_once(" b ").unwrap().1).collect();
    assert_eq!(names, ["jit_first [optimized]", "jit_first [optimized]", "f()"]);
    assert!(!std::path::Path::new("/tmp").join(name).exists());
}

#[test]
fn no_log_is_written_through_a_link() {
    in_parallel();
    let scratch = linked("observed.c", SHARED);
    scratch.write("precious", "mine");
    let script = "ln -s precious jit-$$.dump; ln precious code-$$.elf; exec ./observed";
    let ran = scratch
        .command("sh")
        .args(["-c", script])
        .env("TICKSCOPE_CODE_LOGS", "jitdump,elf-symbols")
        .succeeds();
    assert_eq!((ran.stderr.matches("it is a link").count(), scratch.read("precious")), (2, b"mine".into()));
}

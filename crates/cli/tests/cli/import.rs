//! `tickscope import`, on what the real perf records. The C library's tests import our own logs.

use tickscope_testkit::{Run, Scratch, assert_near, in_parallel, needs_perf, tool};

use crate::{built, number, scratch};

fn perf_record(scratch: &Scratch, words: &str) -> Option<tickscope_testkit::Ran> {
    needs_perf().and(tool("perf"))?;
    Some(scratch.shell_words(&format!("perf record -q -N -o perf.data {words}")))
}

/// Each round's functions are compiled where the last round's were, and run only in their own round.
const ROUNDS: &str = "
for (let round = 0; round < 6; round++) {
  for (let index = 0; index < 40; index++) {
    const made = new Function(`return function round${round}(n) { let x = ${index}; for (let k = 0; k < n; k++) x = x * 31 + k | 0; return x }`)();
    for (let call = 0; call < 20; call++) made(100000);
  }
  gc();
}";

#[test]
fn node_s_low_level_log_is_put_in_time_by_its_markers() {
    let (Some(node), scratch) = (tool("node"), scratch()) else { return };
    scratch.write("rounds.js", ROUNDS);
    let flags = format!(
        "--expose-gc --ll-prof --logfile=v8.log --no-logfile-per-isolate --gc-fake-mmap={}",
        scratch.path("marker").display()
    );
    let Some(_) =
        perf_record(&scratch, &format!("-g -e cpu-clock:u -- {} {flags} rounds.js", node.display()))
    else {
        return;
    };
    let ran = scratch.tickscope("import perf.data --code-log v8.log.ll").succeeds();
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
    let folded = scratch.folded("");
    let rounds: Vec<u64> = (0..6).map(|round| folded.through(&[&format!("round{round}")])).collect();
    folded.assert_share(rounds.iter().sum(), 0.4);
    assert!(rounds.iter().all(|&time| 12 * time > rounds.iter().sum()), "{rounds:?}");
    let versions = scratch.versions("round5");
    assert!(
        versions[0]["tier"] == "optimized"
            && versions
                .iter()
                .all(|version| version["tier"] != "interpreted"
                    || version["not_disassembled"] == "interpreted")
    );
}

#[test]
fn a_jitdump_is_found_and_dated_on_either_clock() {
    let scratch = built("reuse.c");
    for clock in ["-k mono", ""] {
        let Some(ran) = perf_record(&scratch, &format!("{clock} -e cpu-clock:u -- ./reuse dump")) else {
            return;
        };
        scratch.tickscope("import perf.data").succeeds();
        let folded = scratch.folded("");
        let [first, second] =
            ["jit_first", "jit_second"].map(|name| 1000 * folded.at_leaf(name) / ran.truth(name));
        assert_near("one's share of its truth against the other's", first, second, 0.15);
    }
}

#[test]
fn a_compressed_file_is_read() {
    in_parallel();
    let scratch = built("split.c");
    let Some(_) = perf_record(&scratch, "-z -e cpu-clock:u -- ./split 1 0.3") else { return };
    scratch.tickscope("import perf.data").succeeds();
    let folded = scratch.folded("");
    folded.assert_share(folded.at_leaf("burn"), 0.8);
}

#[test]
fn any_event_is_read_per_instruction() {
    in_parallel();
    let scratch = built("heap.c");
    let Some(_) = perf_record(
        &scratch,
        "-e cpu-clock:u -e page-faults:u -c 1000000 -e minor-faults/period=1/u -- ./heap full",
    ) else {
        return;
    };
    scratch.tickscope("import perf.data --event minor-faults").succeeds();
    let (report, hottest) = (scratch.report(""), scratch.versions("").remove(0));
    assert!(
        report["metric"] == "events" && report["total"] == report["samples"] && number(&report["total"]) > 20,
        "{report:#}"
    );
    assert!(
        hottest["instructions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|instruction| number(&instruction["ticks"]) > 0 && instruction["text"] != "")
    );
    scratch.tickscope("import perf.data --event cycles").run().refused(1, "choose one of cpu-clock");
}

#[test]
fn bad_files_are_refused_and_the_earlier_recording_stays() {
    in_parallel();
    let scratch = built("reuse.c");
    let Some(_) = perf_record(&scratch, "-e cpu-clock:u -- true") else { return };
    let whole = scratch.read("perf.data");
    scratch.write("tickscope.tks", "earlier");
    scratch.write("cut.data", &whole[..200]);
    for (words, status, message) in [
        ("missing.data", 1, "No such file"),
        ("reuse", 1, "not a perf.data"),
        ("cut.data", 1, "cut short"),
        ("perf.data --code-log missing.ll", 1, "check --code-log"),
        ("perf.data --code-log tickscope.tks", 1, "no low-level log"),
        ("perf.data -o perf.data", 2, "being imported"),
    ] {
        scratch.tickscope(&format!("import {words}")).run().refused(status, message);
    }
    assert_eq!((scratch.read("tickscope.tks"), scratch.read("perf.data")), (b"earlier".into(), whole));
}

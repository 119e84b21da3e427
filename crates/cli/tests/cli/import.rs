//! `tickscope import`, on what the real perf records. The C library's tests import our own logs.

use tickscope_testkit::{Run, Sandbox, Scratch, assert_near, in_parallel, needs_perf, tool};

use crate::{built, needs_kernel_frames, number, scratch};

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
fn copies_of_stacks_are_walked_and_a_cut_one_is_marked() {
    let scratch = built("events.c");
    let Some(ran) = perf_record(&scratch, "-e cpu-clock:u --call-graph dwarf -- ./events time deep") else {
        return;
    };
    let said = scratch.tickscope("import perf.data").succeeds().stderr;
    let folded = scratch.folded("");
    for name in ["heavy", "light"] {
        assert_near(name, folded.through(&["_start", "main", name]), ran.truth(name), 0.1);
    }
    assert_eq!(
        folded.through(&["[truncated]", "descend", "descend"]),
        folded.through(&["descend"]),
        "{folded}"
    );
    assert!(folded.through(&["descend"]) > 0 && said.contains("dwarf,65528"), "{said}");
}

#[test]
fn every_event_is_kept_and_a_group_s_counts_are_read() {
    let scratch = built("events.c");
    for events in [
        "cpu-clock:u,page-faults/period=101/u",
        "{cpu-clock,page-faults}:Su",
        "cpu-clock:k,page-faults/period=101/u,cpu-clock:u",
    ] {
        if events.contains(":k") && needs_kernel_frames().is_none() {
            continue;
        }
        let Some(ran) = perf_record(&scratch, &format!("-e {events} -- ./events faults time")) else {
            return;
        };
        let said = scratch.tickscope("import perf.data").succeeds().stderr;
        assert!(said.contains("for --metric: page-faults"), "{said}");
        let (time, faults) = (scratch.folded(""), scratch.folded("--metric page-faults"));
        for name in ["heavy", "light"] {
            assert_near(events, time.through(&[name]), ran.truth(name), 0.1);
        }
        for name in ["touch_many", "touch_few"] {
            assert_near(events, faults.through(&[name]), ran.truth(name), 0.1);
        }
        assert_eq!(scratch.folded("--metric events tickscope.tks tickscope.tks").total(), 2 * faults.total());
    }
}

#[test]
fn a_rebuilt_program_is_found_in_perf_s_cache() {
    in_parallel();
    let (Some(perf), scratch) = (needs_perf().and(tool("perf")), built("events.c")) else { return };
    let words = "record -q -o perf.data -e cpu-clock:u --call-graph dwarf -- ./events time";
    scratch.command(perf).args(words.split(' ')).env("HOME", scratch.path("")).succeeds();
    scratch.build("split.c", "-o events");
    for (home, is_found) in [("", true), ("elsewhere", false)] {
        scratch.tickscope("import perf.data").env("HOME", scratch.path(home)).succeeds();
        let folded = scratch.folded("");
        assert_eq!(2 * folded.directly(&["main", "heavy"]) > folded.total(), is_found, "{folded}");
    }
}

#[test]
fn kernel_frames_are_named_only_for_the_running_kernel() {
    let (Some(()), scratch) = (needs_kernel_frames(), built("events.c")) else { return };
    let Some(ran) = perf_record(&scratch, "-e cpu-clock --call-graph dwarf -- ./events kernel") else {
        return;
    };
    scratch.tickscope("import perf.data").succeeds();
    assert_near(
        "named",
        scratch.folded("").through(&["main", "read_zeros", "vfs_read"]),
        ran.truth("read_zeros"),
        0.1,
    );

    let assert_left_out = |said: String, why: &str| {
        let folded = scratch.folded("");
        assert!(said.contains(why) && folded.through(&["vfs_read"]) == 0, "{said}");
        assert_near(why, folded.through(&["main", "read_zeros"]), ran.truth("read_zeros"), 0.1);
    };
    if std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim() == "2" {
        scratch.shell_words("chmod a+r perf.data");
        scratch.shell_words("rm tickscope.tks");
        assert_left_out(
            scratch.tickscope("import perf.data").unprivileged().succeeds().stderr,
            "hides its addresses",
        );
    }
    // After a restart the kernel lies elsewhere. Its address is the third word of its mapping.
    let mut bytes = scratch.read("perf.data");
    let name = bytes.windows(18).position(|window| window == b"[kernel.kallsyms]_").unwrap();
    let start = name - if bytes[name - 1] == 0xff { 24 } else { 56 };
    bytes[start + 16 + 3] ^= 1;
    scratch.write("moved.data", bytes);
    assert_left_out(scratch.tickscope("import moved.data").succeeds().stderr, "only the running kernel");
}

#[test]
fn no_size_or_count_in_a_header_is_trusted() {
    in_parallel();
    let scratch = scratch();
    let Some(_) = perf_record(&scratch, "-g -e cpu-clock:u -- true") else { return };
    let whole = scratch.read("perf.data");
    let word = |at: usize| u64::from_le_bytes(whole[at..at + 8].try_into().unwrap()) as usize;
    let table = word(40) + word(48);
    let section_of =
        |feature: u32| word(table + 16 * (word(72) & ((1 << feature) - 1)).count_ones() as usize);
    let (command_line, descriptions) = (section_of(11), section_of(12));
    let id_count = descriptions + 8 + word(16) - 16;
    for at in [table + 14, command_line + 3, descriptions + 3, id_count + 3, id_count + 7, 38, 62] {
        let mut bytes = whole.clone();
        bytes[at] = 127;
        scratch.write("bad.data", bytes);
        scratch.tickscope("import bad.data").run().refused(1, "cut short or damaged");
    }
    // The first record becomes one that announces a trace of a petabyte.
    let mut bytes = whole.clone();
    bytes[word(40)] = 71;
    bytes[word(40) + 8..][..8].copy_from_slice(&(1_u64 << 50).to_le_bytes());
    scratch.write("bad.data", bytes);
    scratch.tickscope("import bad.data").run().refused(1, "cut short or damaged");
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

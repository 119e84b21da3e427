//! Following perf maps and jitdumps while a program runs.

use std::path::PathBuf;

use tickscope_testkit::{Ran, Run, Scratch, assert_near, skip};

use crate::{built, number};

/// The map of the process that was recorded, which is the program's own and so has to be still there.
fn remove_map(scratch: &Scratch) {
    std::fs::remove_file(PathBuf::from(format!("/tmp/perf-{}.map", scratch.rows("--by process")[0]["pid"])))
        .unwrap();
}

#[test]
fn a_reused_address_splits_by_name_and_its_time_is_at_the_div() {
    let scratch = built("reuse.c");
    for mode in ["map", "dump"] {
        let ran = scratch.record(&format!("-- ./reuse {mode}"));
        if mode == "map" {
            remove_map(&scratch);
        }
        for name in ["jit_first", "jit_second"] {
            assert_near(name, scratch.folded("").directly(&["main", "run", name]), ran.truth(name), 0.1);
            let [version] = &scratch.versions(name)[..] else { panic!("not one version") };
            let instructions = version["instructions"].as_array().unwrap();
            let div = instructions.iter().position(|instruction| instruction["text"] == "div rcx").unwrap();
            let at_div: u64 =
                instructions[div..div + 2].iter().map(|instruction| number(&instruction["ticks"])).sum();
            assert!(10 * at_div > 7 * number(&version["ticks"]), "{version:#}");
            assert_eq!(
                (&version["loops"][0]["first"], version["until_ns"].is_null()),
                (&3.into(), name == "jit_second")
            );
        }
    }
}

fn record_maps(words: &str, prepare: impl FnOnce(&Scratch)) -> (Scratch, Ran, f64) {
    let scratch = built("maps.c");
    prepare(&scratch);
    let ran = scratch.record(&format!("-- ./maps {words}"));
    remove_map(&scratch);
    let folded = scratch.folded("");
    assert_eq!(folded.at_leaf("stale"), 0);
    let share = folded.weight_where(|stack| stack.last().unwrap().starts_with("named")) as f64
        / folded.total() as f64;
    (scratch, ran, share)
}

#[test]
fn a_map_that_comes_at_the_end_names_earlier_samples() {
    let (scratch, _, share) = record_maps("at-exit", |_| {});
    assert!(share > 0.9, "{share}");
    assert!(!scratch.versions("named")[0]["instructions"].as_array().unwrap().is_empty());
}

#[test]
fn an_earlier_process_s_lines_are_passed_over() {
    let (_, _, share) = record_maps("stale", |_| {});
    assert!((0.35..0.65).contains(&share), "{share}");
}

#[test]
fn links_and_other_users_files_are_not_trusted() {
    // SAFETY: it has no arguments and cannot fail.
    let as_root = (unsafe { libc::geteuid() } == 0)
        .then_some("foreign")
        .or_else(|| skip("only root can give a file away", "run the tests as root"));
    for mode in [Some("link"), as_root].into_iter().flatten() {
        let (_, ran, share) = record_maps(mode, |_| {});
        assert!(share == 0.0 && ran.stderr.contains("1 perf map or jitdump was a link"), "{}", ran.stderr);
    }
}

#[test]
fn what_is_good_in_a_dirty_map_is_used_and_the_rest_counted() {
    let text = b"\xef\xbb\xbf\r\nnonsense\r\n200 ffffffffffffffff wraps\n\n0x100000000\t0xB  named \x1b[2J\xff;\r\n300 10";
    let (scratch, ran, share) = record_maps("file dirty.map", |scratch| scratch.write("dirty.map", text));
    assert!(
        share > 0.9 && ran.stderr.contains("3 lines or records") && !ran.stderr.contains('\x1b'),
        "{share} {}",
        ran.stderr
    );
    assert!(!scratch.tickscope("annotate named").succeeds().stdout.contains('\x1b'));
}

#[test]
fn a_line_that_a_later_one_overlaps_keeps_the_rest_of_its_code() {
    let text = b"100000000 10 named\n10000000b 20 next\n";
    let (_, _, share) = record_maps("file overlaps.map", |scratch| scratch.write("overlaps.map", text));
    assert!(share > 0.9, "{share}");
}

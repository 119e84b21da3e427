//! Several recordings as one, and one recording in pieces.

use std::os::unix::fs::PermissionsExt;

use tickscope_analysis::metric::Metric;
use tickscope_format::Recording;
use tickscope_testkit::{Run, assert_near, wait_until};

use crate::service::Service;
use crate::synthetic::{MS, Synthetic, tenants};
use crate::{named, number};

#[test]
fn runs_add_up_without_the_time_between_them() {
    let scratch = tenants().save();
    let mut later = Synthetic::with(|start| {
        (start.heap_interval, start.unix_time_ns) = (1, start.unix_time_ns + 86_400_000 * MS)
    });
    later.add(7, &["main", "eval", "copy"]);
    later.allocate(1200, &["main"]);
    scratch.write("later.tks", later.bytes());
    let report = scratch.report("later.tks tickscope.tks");
    assert_eq!([&report["samples"], &report["duration_ns"]], [107, 113 * MS]);
    assert_eq!(
        [&report["heap"]["live_bytes"], &report["heap"]["peak_bytes"], &report["heap"]["alloc_bytes"]],
        [1900, 1500, 2900]
    );
    assert_eq!(scratch.folded("later.tks tickscope.tks --metric samples").at_leaf("copy"), 67);
    assert_eq!(
        scratch.folded("later.tks tickscope.tks --metric samples --from 0.105").to_string(),
        "main;eval;copy 7\n"
    );
    assert_eq!(named(&scratch.rows("later.tks tickscope.tks --by isolate"), "acme")["total"], 50 * MS);

    let mut plain = Synthetic::new();
    plain.add(1, &["main"]);
    scratch.write("plain.tks", plain.bytes());
    assert!(
        scratch
            .tickscope("report plain.tks later.tks")
            .succeeds()
            .stderr
            .contains("later.tks has alloc-bytes, which is left out")
    );
    scratch.write(
        "heap.tks",
        Synthetic::with(|start| (start.heap_interval, start.engine) = (1, "none".into())).bytes(),
    );
    scratch.tickscope("report plain.tks heap.tks").run().refused(1, "nothing that they all measured");
}

#[test]
fn the_pieces_of_a_run_merge_into_what_it_was_wherever_it_was_cut() {
    let scratch = tenants().save();
    let whole = Recording::from_bytes(scratch.read("tickscope.tks")).unwrap();
    let metrics = Vec::from_iter(Metric::ALL.into_iter().filter(|metric| metric.is_in(&whole.contents)));
    for cuts in [[10, 32], [33, 60], [54, 100]] {
        for (file, times) in
            [("a", 0..cuts[0] * MS), ("b", cuts[0] * MS..cuts[1] * MS), ("c", cuts[1] * MS..u64::MAX)]
        {
            tickscope_analysis::subset(&whole, times, |_, _| Some(0))
                .unwrap()
                .copy_to(&mut std::fs::File::create(scratch.path(file)).unwrap())
                .unwrap();
        }
        for metric in metrics.iter().map(|metric| metric.name()) {
            assert_eq!(
                scratch.folded(&format!("c a b --metric {metric}")),
                scratch.folded(&format!("--metric {metric}")),
                "{metric}, cut at {cuts:?}"
            );
        }
        assert_eq!(scratch.rows("c a b --by thread"), scratch.rows("--by thread"));
        assert_eq!(scratch.tickscope("report c a b").succeeds().stderr, "");
    }
    assert!(scratch.tickscope("report a tickscope.tks").succeeds().stderr.contains("counts twice"));
    // With a piece missing, a block is still one block, and one that was freed meanwhile is gone.
    for (file, times) in [("a", 0..40 * MS), ("c", 60 * MS..u64::MAX)] {
        tickscope_analysis::subset(&whole, times, |_, _| Some(0))
            .unwrap()
            .copy_to(&mut std::fs::File::create(scratch.path(file)).unwrap())
            .unwrap();
    }
    assert_eq!(scratch.folded("a c --metric live-bytes"), scratch.folded("--metric live-bytes"));
}

#[test]
fn a_bounded_recording_keeps_its_newest_samples_and_every_live_block() {
    let mut service = Service::start("--max-size 1M --heap=1");
    service.tell("keep 100");
    service.tell("first 100");
    let size = |service: &Service, file: &str| {
        service.scratch.path(file).metadata().map_or(0, |metadata| metadata.len())
    };
    let mut sizes = Vec::new();
    wait_until("it has turned over three times", || {
        service.tell("churn 2000");
        sizes.push(size(&service, "tickscope.tks"));
        sizes.windows(2).filter(|pair| pair[1] < pair[0] / 2).count() >= 3
    });
    service.tell("release 30");
    let truth = service.tell("second 1500");
    let (scratch, ran) = service.finish();
    assert!(ran.stderr.contains("tickscope report tickscope.tks.earlier tickscope.tks"), "{ran:?}");
    let files = ["tickscope.tks", "tickscope.tks.earlier"].map(|file| scratch.path(file).metadata().unwrap());
    assert!(files.iter().all(|file| file.permissions().mode() & 0o777 == 0o600));
    // A piece is checked each time that the collector looks, so it can be over by what one look finds.
    assert!(files.iter().all(|file| file.len() < (1 << 20) * 45 / 100 + (300 << 10)), "{files:?}");

    let both = "tickscope.tks.earlier tickscope.tks";
    assert_eq!(scratch.folded(&format!("{both} --metric live-bytes")).at_leaf("keep"), 70_000);
    assert_eq!(scratch.folded(&format!("{both} --metric alloc-bytes")).at_leaf("keep"), 0);
    assert_eq!(scratch.folded("tickscope.tks.earlier --metric live-bytes").at_leaf("keep"), 100_000);
    assert_eq!(scratch.folded(both).through(&["first"]), 0);
    assert_near("second", scratch.folded(both).through(&["main", "second"]), truth, 0.15);
    let report = scratch.report(both);
    assert!(report["quality"]["complete"] == true && number(&report["duration_ns"]) > truth);
    let piece = scratch.read("tickscope.tks.earlier");
    scratch.record("--max-size 1M -- true");
    assert!(
        !scratch.path("tickscope.tks.earlier").exists() && scratch.read("tickscope.tks.old.earlier") == piece
    );
    scratch.record("-- true");
    assert!(!scratch.path("tickscope.tks.old.earlier").exists());
    scratch.tickscope("record --max-size 1M -o /dev/null -- true").run().refused(2, "plain file");
}

#[test]
fn a_short_piece_counts_no_cpu_time_from_before_it() {
    for _ in 0..3 {
        let mut service = Service::start("--max-size 256K --heap=1");
        service.tell("first 250");
        service.tell("churn 50000");
        let report = service.finish().0.report("");
        // It has one thread. The kernel's account of a running one is up to a tick old.
        let (cpu_ns, duration_ns) = (
            report["quality"]["counters"]["process_cpu_ns"].as_u64().unwrap_or(0),
            number(&report["duration_ns"]),
        );
        assert!(cpu_ns <= duration_ns + 20 * MS, "{cpu_ns} ns of CPU time in {duration_ns}");
    }
}

#[test]
fn interpreters_survive_cuts_and_merges_and_each_refused_one_has_one_note() {
    let mut recording = Synthetic::new();
    recording.interpreter("Ruby", "3.3.1", "");
    recording.add(10, &["main"]);
    for pid in [20, 30] {
        recording.process(pid, "old");
        recording.interpreter("CPython", "2.7.18", "this version's layout is not known");
        recording.add(10, &["main"]);
    }
    let scratch = recording.save();
    let whole = Recording::from_bytes(scratch.read("tickscope.tks")).unwrap();
    let pieces = [0..15 * MS, 15 * MS..u64::MAX]
        .map(|times| tickscope_analysis::subset(&whole, times, |_, _| Some(0)).unwrap());
    let merged = Recording::merge(&pieces, tickscope_format::Runs::Join).unwrap();
    assert_eq!(merged.contents.interpreters, whole.contents.interpreters);

    let report = scratch.report("");
    let pids =
        report["interpreters"].as_array().unwrap().iter().map(|interpreter| number(&interpreter["pid"]));
    assert_eq!(Vec::from_iter(pids), [10, 20, 30]);
    let text = scratch.tickscope("report").succeeds().stdout;
    assert_eq!(text.matches("native stacks only").count(), 1, "{text}");
    assert!(
        text.contains("CPython 2.7.18 has native stacks only, because this version's layout is not known.")
    );
}

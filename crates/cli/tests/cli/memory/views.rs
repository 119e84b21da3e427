//! Growth, lifetimes, garbage and the account of the resident set, on injected samples.

use serde_json::json;
use tickscope_format::records::Resident;
use tickscope_recorder::Update;
use tickscope_testkit::Run;
use tickscope_wire::event::{BlockKind, Frame};

use crate::synthetic::{MS, Synthetic};
use crate::viewer::{assert_tables_agree, browse};

/// In each of 60 turns: a leak, a cache that is full after 40, one that turns over, and a block that is freed at once.
fn service() -> Synthetic {
    let (mut recording, mut queue) = (Synthetic::with_heap(), Vec::new());
    for turn in 0..60 {
        recording.tick.time_ns = turn * 20 * MS;
        recording.allocate(100, &["main", "leak"]);
        if turn < 40 {
            recording.allocate(1000, &["main", "cache"]);
        }
        queue.push(recording.allocate(500 + turn, &["main", "queue"]));
        if turn >= 20 {
            recording.free(queue.remove(0));
        }
        let block = recording.allocate(2000, &["main", "scratch"]);
        recording.tick.time_ns -= MS / 2;
        recording.free(block);
    }
    recording
}

/// Two collections free all that `churn` made before them. Then both functions allocate again.
fn collected() -> Synthetic {
    let mut recording = Synthetic::with_heap();
    recording.kind = BlockKind::Collected;
    for round in 0..3 {
        recording.allocate(300, &["main", "leak"]);
        let halves = [(); 2].map(|()| recording.allocate(400, &["main", "halves"]));
        let garbage = [halves[0], recording.allocate(5000, &["main", "churn"])];
        for block in garbage.into_iter().filter(|_| round < 2) {
            recording.free(block);
            recording.tick.time_ns -= MS;
        }
        recording.tick.time_ns += 10 * MS;
    }
    recording.kind = BlockKind::Mapping;
    let unmapped = recording.allocate(8192, &["main", "maps"]);
    recording.allocate(4096, &["main", "maps"]);
    recording.free(unmapped);
    recording
}

#[test]
fn leaks_lead_with_what_keeps_rising_and_not_with_a_cache() {
    let scratch = service().save();
    let rows = scratch.rows("--leaks");
    let found =
        Vec::from_iter(rows.iter().map(|row| json!([row["name"], row["live_bytes"], row["growth_bytes"]])));
    assert_eq!(json!(found), json!([["cache", 40_000, 0], ["queue", 10_990, 0], ["leak", 6000, 3000]]));
    let text = scratch.tickscope("report --leaks").succeeds().stdout;
    let order =
        ["Still growing", "2.93 KiB more in the last", " leak ", "Held, with no steady growth", " cache "];
    assert!(order.map(|words| text.find(words).expect(words)).is_sorted(), "{text}");
}

#[test]
fn lifetimes_divide_each_site_s_bytes() {
    let scratch = service().save();
    let columns =
        ["name", "temporary_bytes", "under_100_ms_bytes", "under_10_s_bytes", "longer_bytes", "live_bytes"];
    let found = Vec::from_iter(
        scratch.rows("--lifetimes").iter().map(|row| columns.map(|column| row[column].clone())),
    );
    let expected = json!([
        ["scratch", 120_000, 0, 0, 0, 0],
        ["cache", 0, 0, 0, 0, 40_000],
        ["queue", 0, 0, 20_780, 0, 10_990],
        ["leak", 0, 0, 0, 0, 6000]
    ]);
    assert_eq!(json!(found), expected);
    assert_eq!(scratch.folded("--metric temporary-objects").to_string().trim(), "main;scratch 60");
    let text = scratch.tickscope("report --lifetimes --focus queue").succeeds().stdout;
    assert!(text.contains(" 31.0 KiB          ·       ·   65.4%       ·  34.6%  queue  demo.c:40"), "{text}");
}

#[test]
fn what_no_collection_has_seen_lives_as_its_site_s_older_objects_did() {
    let scratch = collected().save();
    let of = |metric: &str| {
        let folded = scratch.folded(&format!("--metric {metric}"));
        ["leak", "halves", "churn", "maps"].map(|name| folded.through(&[name]))
    };
    assert_eq!(of("live-bytes"), [900, 1200, 0, 0]);
    assert_eq!(of("temporary-bytes"), [0, 800, 10_000, 0]);
    assert_eq!(of("peak-bytes"), [900, 1600, 5000, 0]);
    assert_eq!(of("mapped-bytes"), [0, 0, 0, 4096]);
    let metrics = ["live-bytes", "temporary-bytes", "mapped-bytes"]
        .map(|name| (format!("metric={name}"), format!("--metric {name}")));
    assert_tables_agree(&scratch, "", &metrics.each_ref().map(|(state, words)| (&**state, &**words)));
}

#[test]
fn young_objects_go_by_their_guest_lines_and_new_code_is_not_judged_by_other_code() {
    let mut recording = Synthetic::with(|start| start.heap_interval = 100);
    recording.kind = BlockKind::Collected;
    let [leak, churn, new, rare] = ["leak", "churn", "new", "rare"]
        .map(|name| Frame::interpreted(recording.define(&[name, "a.js"]) as u32, 1).0);
    let [slow_path, fast_path] = ["slow_path", "fast_path"].map(|name| recording.frame(name));
    recording.allocate_frames(1000, &[leak, slow_path]);
    let garbage = recording.allocate_frames(9000, &[churn, slow_path]);
    recording.free(garbage);
    for (size, function) in [(1000, leak), (9000, churn), (5 << 20, new), (300, rare)] {
        recording.allocate_frames(size, &[function, fast_path]);
    }
    let scratch = recording.save();
    let live = scratch.folded("--metric live-bytes");
    assert_eq!(["leak", "churn", "new", "rare"].map(|name| live.through(&[name])), [2000, 0, 5 << 20, 30]);
    let text = scratch.tickscope("report --leaks").succeeds().stdout;
    assert!(text.contains("5.00 MiB that counts as live may be garbage"), "{text}");
}

#[test]
fn malloc_s_pages_are_divided_by_what_was_live_at_each_reading() {
    let mut recording = service();
    for (time_ns, malloc) in [(10 * MS, 1000), (1190 * MS, 100_000)] {
        let resident = Resident {
            time_ns,
            total: malloc + 50_100,
            malloc,
            managed: 20_000,
            files: 30_000,
            ..Resident::default()
        };
        recording.recorder.apply(recording.process, &Update::Resident(resident));
    }
    recording.tick.time_ns = 1200 * MS;
    let scratch = recording.save();
    let readings = scratch.rows("--memory")[0]["readings"].take();
    let parts = |index: usize| {
        ["malloc_live", "malloc_held", "remainder", "total"].map(|part| readings[index][part].clone())
    };
    assert_eq!(json!([parts(0), parts(1)]), json!([[1000, 0, 100, 51_100], [56_990, 43_010, 100, 150_100]]));
    let text = scratch.tickscope("report --memory").succeeds().stdout;
    assert!(text.contains("28.7% 42.0 KiB  ░ malloc, freed but held"), "{text}");
    scratch.tickscope("report --memory --process other").run().refused(1, "passes the filters");
    service().save().tickscope("report --memory").run().refused(1, "no reading of resident memory");
    browse(&scratch, "memory", json!(null));
}

//! The formats that have an axis of time, and `profile-json`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tickscope_export::Format;
use tickscope_testkit::{Run, Scratch};

use crate::exports::{ODD_NAMES, oddly_named};
use crate::synthetic::{MS, Synthetic, example, tenants};
use crate::{named, number};

/// Checks that a reader finds what `report` does, in units of `scale`. Returns what else it saw.
#[track_caller]
fn agrees(scratch: &Scratch, (reader, format): (&str, &str), words: &str, scale: f64) -> Option<Value> {
    let file = if format == "cpuprofile" { "out.cpuprofile" } else { "out.json" };
    scratch.tickscope(&format!("export -f {format} -o {file} {words}")).succeeds();
    let (seen, rest) = scratch.read_with(reader, file)?;
    for row in scratch.rows(words) {
        let (name, truth) = (
            row["name"].as_str().unwrap(),
            [&row["self"], &row["total"]].map(|amount| number(amount) as f64 / scale),
        );
        let is_near = |found: &[f64; 2]| {
            found
                .iter()
                .zip(truth)
                .all(|(found, truth)| (found - truth).abs() < 0.001 + tolerance(reader, format) * truth)
        };
        assert!(
            seen.get(name).is_some_and(is_near),
            "{reader} on {format} {words}: {name} is {truth:?}, and it saw {seen:?}"
        );
    }
    Some(rest)
}

/// DevTools spreads a .cpuprofile's duration evenly over its samples, of which the last only ends the one before.
fn tolerance(reader: &str, format: &str) -> f64 {
    if (reader, format) == ("devtools", "cpuprofile") { 0.011 } else { 0.0 }
}

/// Samples of unequal weight, with pauses between them.
fn uneven() -> Scratch {
    let mut recording = Synthetic::new();
    for round in 0..40 {
        (recording.tick.time_ns, recording.tick.weight_ns) = (20 * MS * round + MS, MS / 2);
        recording.add(6, &["main", "light"]);
        (recording.tick.time_ns, recording.tick.weight_ns) = (recording.tick.time_ns + 5 * MS, 4 * MS);
        recording.add(1, &["main", "heavy"]);
    }
    recording.save()
}

#[test]
fn speedscope_reads_three_formats_with_the_same_names_and_totals() {
    let (example, tenants, odd, uneven) = (example(), tenants().save(), oddly_named(), uneven());
    for (format, per_unit) in [("speedscope", 1.0), ("chrome", 1000.0), ("cpuprofile", 1000.0)] {
        let reader = ("speedscope", format);
        let Some(threads) = agrees(&example, reader, "", per_unit) else { return };
        assert!(
            format == "cpuprofile"
                || threads.as_array().unwrap().iter().any(|name| name.as_str().unwrap().contains("sweeper")),
            "{threads}"
        );
        agrees(&odd, reader, "", per_unit);
        agrees(&uneven, reader, "", per_unit);
        agrees(&tenants, reader, "--from 0.01 --to 0.07 --ignore parse", per_unit);
        agrees(&tenants, reader, "--metric live-bytes", 1.0);
    }
}

#[test]
fn devtools_reads_the_same_names_and_totals() {
    let Some(threads) = agrees(&tenants().save(), ("devtools", "chrome"), "", 1000.0) else { return };
    assert_eq!(threads, json!(["main", "main state", "main labels", "sweeper", "main isolates"]));
    agrees(&oddly_named(), ("devtools", "chrome"), "", 1000.0);
    agrees(&example(), ("devtools", "cpuprofile"), "", 1000.0);
}

#[test]
fn the_firefox_profiler_reads_the_same_names_and_totals() {
    let Some(seen) = agrees(&tenants().save(), ("firefox", "firefox"), "", 1e6) else { return };
    for words in ["sweeper [tid 11]", "Memory", "acme", "avg=53", "zenith", "compiling", "tenant=acme"] {
        assert!(seen.as_str().unwrap().contains(words), "no {words} in {}", seen.as_str().unwrap());
    }
    agrees(&tenants().save(), ("firefox", "firefox"), "--metric alloc-bytes", 1.0);
    agrees(&oddly_named(), ("firefox", "firefox"), "", 1e6);
}

fn exported(scratch: &Scratch, words: &str) -> Value {
    serde_json::from_str(&scratch.tickscope(&format!("export -f {words}")).succeeds().stdout).unwrap()
}

#[test]
fn a_trace_has_nested_slices_in_order_and_isolates_and_counters() {
    let trace = exported(&tenants().save(), "chrome");
    let events = trace["traceEvents"].as_array().unwrap();
    let of = |phases: &[&str], describe: &dyn Fn(&Value) -> String| {
        Vec::from_iter(
            events.iter().filter(|event| phases.iter().any(|phase| event["ph"] == *phase)).map(describe),
        )
        .join(", ")
        .replace('"', "")
    };
    let ms = |value: &Value| value.as_f64().unwrap() / 1000.0;
    assert_eq!(
        of(&["B", "E"], &|event| format!("{}{} {}", event["ph"], event["name"], ms(&event["ts"])))
            .split(", Ecopy 84")
            .next()
            .unwrap(),
        "Bmain 0, Beval 0, Bcopy 0, Ecopy 30, Eeval 30, Emain 30, Bmain 32, Beval 32, Beval 32, Eeval 52, Eeval 52, Emain 52, Bmain 54, Bparse 54, Bcopy 54"
    );
    assert_eq!(
        of(&["X"], &|event| format!("{} {}+{}", event["name"], ms(&event["ts"]), ms(&event["dur"]))),
        "running 0+30, running 32+20, compiling 54+30, tenant=acme 0+30, tenant=acme 32+20, tenant=zenith 54+30, acme 1+53, zenith 54+31"
    );
    assert_eq!(
        of(&["M"], &|event| event["args"]["name"].to_string()),
        "demo, main, sweeper, main state, main labels, main isolates"
    );
    let counter = |key: &str| {
        Vec::from_iter(
            events.iter().filter_map(|event| Some((ms(&event["ts"]), event["args"][key].as_f64()?))),
        )
    };
    let cpu_ms: f64 = counter("cores").windows(2).map(|pair| pair[0].1 * (pair[1].0 - pair[0].0)).sum();
    assert!((cpu_ms - 100.0).abs() < 0.1, "{:?}", counter("cores"));
    assert_eq!(
        Vec::from_iter(counter("bytes").iter().map(|&(_, bytes)| bytes)),
        [1000.0, 1500.0, 1500.0, 500.0, 700.0]
    );
}

#[test]
fn a_trace_nests_no_deeper_than_perfetto_reads_and_keeps_both_ends_of_a_stack() {
    for (depth, has_mark) in [(512, false), (513, true), (900, true)] {
        let mut recording = Synthetic::new();
        recording.add(1, &[vec!["main"], vec!["recurse"; depth - 2], vec!["leaf"]].concat());
        let trace = exported(&recording.save(), "chrome");
        let begun = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "B");
        let names = Vec::from_iter(begun.map(|event| event["name"].as_str().unwrap()));
        assert_eq!((names.len(), names[0], names[511]), (512, "main", "leaf"));
        assert_eq!(names.contains(&"[frames left out]"), has_mark);
    }
}

#[test]
fn nothing_that_a_filter_dropped_is_named() {
    let scratch = tenants().save();
    for format in ["chrome", "cpuprofile", "speedscope", "firefox", "profile-json"] {
        for filter in ["--isolate acme", "--label tenant=acme", "--focus eval"] {
            let text = exported(&scratch, &format!("{format} {filter}")).to_string();
            assert!(
                text.contains("eval") && ["zenith", "sweep", "parse"].iter().all(|name| !text.contains(name)),
                "{format} {filter}: {text}"
            );
        }
    }
}

#[test]
fn samples_that_were_written_out_of_order_come_in_order() {
    let mut recording = Synthetic::new();
    for (time, name) in [(3, "third"), (1, "first"), (2, "second")] {
        recording.tick.time_ns = time * MS;
        recording.add(1, &[name]);
    }
    let trace = exported(&recording.save(), "chrome");
    let begun = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "B");
    assert_eq!(Vec::from_iter(begun.map(|event| &event["name"])), ["first", "second", "third"]);
}

#[test]
fn profile_json_has_each_region_with_its_ticks() {
    let scratch = tenants().save();
    let profile = exported(&scratch, "profile-json");
    let codes = profile["codes"].as_array().unwrap();
    assert!(
        profile["type"] == "Profile"
            && profile["samples"] == 100
            && profile["counters"]["lost_ring_full"] == 0
    );
    let ticks = BTreeMap::from_iter(codes.iter().map(|code| {
        (code["name"].as_str().unwrap(), [&code["exclusive_ticks"], &code["inclusive_ticks"]].map(number))
    }));
    let expected = [
        ("main", [0, 80]),
        ("eval", [20, 50]),
        ("copy", [60, 60]),
        ("parse", [0, 30]),
        ("start", [0, 20]),
        ("sweep", [20, 20]),
    ];
    assert_eq!(ticks, expected.into());
    let eval = named(codes, "eval");
    assert_eq!([&eval["kind"], &eval["start"], &eval["end"]], ["native", "0x50000100", "0x50000200"]);
    assert_eq!(
        eval["addresses"],
        json!([{"address": "0x50000100", "exclusive_ticks": 20, "inclusive_ticks": 50}])
    );
    let of_heap = exported(&scratch, "profile-json --metric alloc-bytes");
    let eval = named(of_heap["codes"].as_array().unwrap(), "eval");
    assert_eq!(
        [&of_heap["samples"], &eval["inclusive_ticks"], &eval["self"], &eval["total"]],
        [3, 2, 1000, 1500]
    );
    assert_eq!(
        named(exported(&oddly_named(), "profile-json")["codes"].as_array().unwrap(), ODD_NAMES[4])["exclusive_ticks"],
        5
    );
}

#[test]
fn a_recording_with_no_samples_still_gives_valid_files() {
    let scratch = Synthetic::new().save();
    for format in Format::ALL.into_iter().filter(|format| format.media_type() == "application/json") {
        assert!(exported(&scratch, format.name()).is_object());
    }
}

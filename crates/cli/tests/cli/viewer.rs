//! The viewer, in a real browser.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use serde_json::{Value, json};
use tickscope_analysis::metric::Metric;
use tickscope_analysis::sources::AllowedSources;
use tickscope_format::Contents;
use tickscope_testkit::{Client, Run, Scratch, program, signal, tool, wait_until};
use tickscope_text::{inert, percent};

use crate::exports::{ODD_NAMES, oddly_named};
use crate::mixed::python;
use crate::number;
use crate::synthetic::{MS, Synthetic, tenants};

pub fn browse(scratch: &Scratch, scenario: &str, given: Value) -> Option<Value> {
    scratch.tickscope("export -f html -o page.html").succeeds();
    scratch.browse(scenario, "page.html", given)
}

fn browse_in_both(scratch: &Scratch, scenario: &str) {
    scratch.tickscope("export -f html -o page.html").succeeds();
    scratch.browse_in_both(scenario, "page.html");
}

#[test]
fn it_works_with_the_mouse() {
    browse_in_both(&tenants().save(), "mouse");
}

#[test]
fn it_works_from_the_keyboard_in_light_and_dark() {
    browse_in_both(&tenants().save(), "keyboard");
}

#[test]
fn it_answers_at_once_says_what_it_lacks_and_takes_what_people_type() {
    let mut recording = tenants();
    recording.recorder.set_counter(tickscope_wire::Counter::LostRingFull, 3);
    for (pid, name) in [(20, "[kernel]"), (21, "operator+"), (22, "operator-")] {
        recording.process(pid, "cc");
        recording.add(10, &["main", name]);
    }
    let scratch = recording.save();
    scratch.write("demo.c", "line\n".repeat(100));
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(60);
    std::fs::File::open(scratch.path("demo.c")).unwrap().set_modified(later).unwrap();
    scratch.tickscope("export -f html -o page.html --source-dir . --to 0.125").succeeds();
    scratch.browse_in_both("answers", "page.html");
}

#[test]
fn names_stay_text() {
    let scratch = oddly_named();
    browse(&scratch, "names", json!(ODD_NAMES.map(inert)));
    let mut recording =
        Synthetic::with(|start| start.command = vec!["</title><img src=x onerror=alert(1)>".into()]);
    recording.thread(10, "<img src=x onerror=alert(2)>");
    recording.inside("<img src=x onerror=alert(3)>", "__proto__", |recording| {
        recording.add(2, &["constructor", "<!--<script>"])
    });
    browse(&recording.save(), "names", json!(["<!--<script>", "constructor"]));
}

/// Each case is the viewer's state, and the options that mean the same to `report`.
#[track_caller]
pub fn assert_tables_agree(scratch: &Scratch, export: &str, cases: &[(&str, &str)]) {
    scratch.tickscope(&format!("export -f html -o page.html {export}")).succeeds();
    let Some(tables) =
        scratch.browse("tables", "page.html", json!(Vec::from_iter(cases.iter().map(|(state, _)| state))))
    else {
        return;
    };
    for (table, (state, words)) in tables.as_array().unwrap().iter().zip(cases) {
        let report = scratch.report(words);
        let metric = Metric::ALL.into_iter().find(|metric| report["metric"] == metric.name()).unwrap();
        let cell = |amount: u64| {
            if amount == 0 {
                String::new()
            } else {
                format!("{} {}", metric.show(amount), percent(amount, number(&report["total"])))
            }
        };
        let rows = report["rows"].as_array().unwrap().iter();
        let mut expected = Vec::from_iter(rows.map(|row| {
            let place = match row["file"].as_str() {
                Some(file) => format!("{file} (interpreted)"),
                None => row["module"].as_str().unwrap_or_default().to_owned(),
            };
            format!(
                "{}|{}|{}|{place}",
                cell(number(&row["self"])),
                cell(number(&row["total"])),
                row["name"].as_str().unwrap()
            )
        }));
        let mut shown = Vec::from_iter(
            table["rows"].as_array().unwrap().iter().map(|row| row.as_str().unwrap().to_owned()),
        );
        expected.sort();
        shown.sort();
        assert!(!shown.is_empty() && shown == expected, "{state}: {shown:#?} and not {expected:#?}");
        let (summary, samples) = (table["summary"].as_str().unwrap(), number(&report["samples"]));
        assert!(
            !metric.is_of_heap()
                || metric == Metric::MappedBytes
                || summary.contains(&format!(" in {samples} sample")),
            "{state}: {summary} and not {samples}"
        );
    }
}

#[test]
fn its_figures_are_those_of_report_under_every_metric_and_filter() {
    let mut recording = tenants();
    let first = recording.process;
    recording.recorder.end_process(first, recording.tick.time_ns);
    recording.tick.time_ns += MS;
    recording.process(20, "helper");
    recording.allocate(910, &["main", "sweep"]);
    recording.add(3, &["main"]);
    let of_metrics = Vec::from_iter(
        Metric::ALL
            .into_iter()
            .filter(|metric| {
                ["alloc", "live", "peak", "samples"].iter().any(|kind| metric.name().starts_with(kind))
            })
            .map(|metric| (format!("metric={}", metric.name()), format!("--metric {}", metric.name()))),
    );
    let mut cases = vec![
        ("", ""),
        ("from=0.02&to=0.06", "--from 0.02 --to 0.06"),
        ("isolate=acme", "--isolate acme"),
        ("state=compiling", "--state compiling"),
        ("label=tenant%3Dzenith&metric=peak-bytes", "--label tenant=zenith --metric peak-bytes"),
        ("thread=11", "--thread 11"),
        ("process=20", "--process 20"),
        ("metric=alloc-bytes&from=0.032", "--metric alloc-bytes --from 0.032"),
        ("metric=live-bytes&from=0.035&to=0.04", "--at 0.04"),
        ("metric=live-bytes&to=0.109", "--at 0.109"),
    ];
    cases.extend(of_metrics.iter().map(|(state, words)| (&**state, &**words)));
    assert_tables_agree(&recording.save(), "", &cases);

    let mut recording = Synthetic::with(|start| start.wall_clock = true);
    recording.tick.wall_ns = MS;
    recording.add(10, &["main", "work"]);
    (recording.tick.time_ns, recording.tick.weight_ns, recording.tick.wall_ns, recording.tick.repeats) =
        (49 * MS, 0, 40 * MS, 39);
    recording.add(1, &["main", "sleep"]);
    assert_tables_agree(
        &recording.save(),
        "",
        &[
            ("", ""),
            ("metric=off-cpu", "--metric off-cpu"),
            ("metric=cpu", "--metric cpu"),
            ("from=0.005&to=0.03", "--from 0.005 --to 0.03"),
        ],
    );

    let cases = [
        ("", ""),
        ("idle=1", "--idle"),
        ("wait=lock", "--wait lock"),
        ("metric=samples", "--metric samples"),
        ("metric=run-queue", "--metric run-queue"),
        ("metric=lock-wait", "--metric lock-wait"),
        ("metric=lock-blame", "--metric lock-blame"),
    ];
    assert_tables_agree(&crate::waiting::reports::contended(1).save(), "", &cases);
}

#[test]
fn its_switch_unfolds_the_runtime_and_both_forms_agree_with_report() {
    let scratch = python();
    scratch.tickscope("export -f html -o page.html --source-dir .").succeeds();
    scratch.browse_in_both("folding", "page.html");
    let cases = [
        ("guest=1", "--hide-native"),
        ("metric=alloc-bytes", "--metric alloc-bytes"),
        ("from=0.035&to=0.08", "--from 0.035 --to 0.08"),
        ("runtime=1&from=0.045", "--show-runtime --from 0.045"),
    ];
    assert_tables_agree(&scratch, "", &cases);
    let cases = [("from=0.045", "--show-runtime --from 0.045"), ("runtime=", "")];
    assert_tables_agree(&scratch, "--show-runtime", &cases);
}

#[test]
fn peaks_are_exact_however_brief_and_under_a_focus() {
    let mut recording = Synthetic::with_heap();
    for (thread, name, size) in [(10, "brief", 100), (11, "other", 500)] {
        recording.thread(thread, name);
        let block = recording.allocate(size, &[name]);
        recording.tick.time_ns -= MS - 1;
        recording.free(block);
    }
    recording.allocate(10, &["brief"]);
    recording.allocate(600, &["other"]);
    recording.tick.time_ns += 60_000 * MS;
    let scratch = recording.save();
    assert_tables_agree(&scratch, "", &[("metric=peak-bytes&thread=10", "--metric peak-bytes --thread 10")]);
    assert_tables_agree(
        &scratch,
        "--focus brief",
        &[("metric=peak-bytes", "--metric peak-bytes --focus brief")],
    );
}

#[test]
fn node_s_source_and_instructions_are_a_click_away_with_annotate_s_ticks() {
    let (Some(_), scratch) = (tool("node"), crate::scratch()) else { return };
    scratch.write("chain.js", std::fs::read(program("chain.js")).unwrap());
    scratch.record("--heap -- node chain.js 0.8");
    let Some(seen) = browse(&scratch, "runtime", json!({"hot": "inner", "tracks": ["Live heap", "node"]}))
    else {
        return;
    };
    let ticks = |row: &Value| {
        row.as_str().unwrap().split('|').next().unwrap().replace(',', "").parse().unwrap_or(0_u64)
    };
    let hottest = seen["source"].as_array().unwrap().iter().max_by_key(|row| ticks(row)).unwrap();
    assert!(hottest.as_str().unwrap().contains("|8|for (let i = 0; i < n; i++)"), "{seen}");
    let version = &scratch.versions("inner")[0];
    let sampled =
        version["instructions"].as_array().unwrap().iter().filter(|instruction| instruction["ticks"] != 0);
    let expected = Vec::from_iter(
        sampled.map(|instruction| (number(&instruction["ticks"]), instruction["text"].as_str().unwrap())),
    );
    let shown = Vec::from_iter(seen["instructions"].as_array().unwrap().iter().filter(|row| ticks(row) > 0));
    assert!(shown.len() == expected.len() && !shown.is_empty(), "{shown:?} {expected:?}");
    assert!(
        shown
            .iter()
            .zip(&expected)
            .all(|(row, (count, text))| ticks(row) == *count && row.as_str().unwrap().contains(text)),
        "{shown:?} {expected:?}"
    );
    assert!(
        seen["isHottestGreen"] == true
            && ["optimized", "interpreted", "native"]
                .iter()
                .all(|kind| seen["legend"].as_str().unwrap().contains(kind)),
        "{seen}"
    );
}

#[test]
fn only_source_files_inside_the_allowed_folders_can_be_shown() {
    let scratch = Scratch::empty();
    ["project/src", "project/.git"]
        .iter()
        .for_each(|folder| std::fs::create_dir_all(scratch.path(folder)).unwrap());
    for file in [
        "outside.c",
        "project/src/a.c",
        "project/b.tiny",
        "project/secrets.yaml",
        "project/.git/c.c",
        "project/.d.c",
    ] {
        scratch.write(file, "text");
    }
    symlink("../outside.c", scratch.path("project/link.c")).unwrap();
    symlink("secrets.yaml", scratch.path("project/renamed.c")).unwrap();
    symlink("/dev/zero", scratch.path("project/device.c")).unwrap();
    let (allowed, outside) =
        (AllowedSources::new(vec![scratch.path("project")], vec![".tiny".into()]), scratch.path("outside.c"));
    for file in ["src/a.c", "/built/elsewhere/src/a.c", r"C:\built\src\a.c", "b.tiny"] {
        assert_eq!(allowed.read(&Contents::default(), file).unwrap().lines, ["text"]);
    }
    for file in [
        outside.to_str().unwrap(),
        "../outside.c",
        "src/../../outside.c",
        "link.c",
        "secrets.yaml",
        "renamed.c",
        "device.c",
        ".git/c.c",
        ".d.c",
    ] {
        assert!(allowed.read(&Contents::default(), file).is_err(), "{file}");
    }
}

#[test]
fn the_current_folder_is_shown_only_for_a_recording_that_was_made_here() {
    for (is_own, words, is_shown) in
        [(true, "", true), (true, "--no-source", false), (false, "", false), (false, "--source-dir .", true)]
    {
        let mut recording = Synthetic::with(|start| start.maker ^= u64::from(!is_own));
        recording.file = "src/demo.c";
        recording.add(1, &["main"]);
        let scratch = recording.save();
        std::fs::create_dir(scratch.path("src")).unwrap();
        scratch.write("src/demo.c", "line\n".repeat(20));
        let ran = scratch.tickscope(&format!("export -f html {words}")).succeeds();
        assert_eq!(
            ran.stderr.contains("lines of 1 source file"),
            is_shown,
            "{is_own} {words}: {}",
            ran.stderr
        );
    }
}

#[test]
fn view_serves_the_exported_page_and_gives_the_browser_a_ticket_that_works_once() {
    let scratch = tenants().save();
    scratch.write("browser", "#!/bin/sh\necho \"$1\" >opening && mv opening opened");
    std::fs::set_permissions(scratch.path("browser"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut view = scratch
        .tickscope("view")
        .env("BROWSER", "./browser")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let client = Client::at(&BufReader::new(view.stdout.take().unwrap()).lines().next().unwrap().unwrap());
    assert!(client.address.starts_with("127.0.0.1:") && client.token.len() == 32);
    assert!(client.get("/").body == scratch.tickscope("export -f html").succeeds().stdout.as_bytes());
    client.get("/../tickscope.tks").refused(404, "unknown-route");

    wait_until("the browser is started", || scratch.path("opened").exists());
    let (opened, stranger) = (
        String::from_utf8(scratch.read("opened")).unwrap(),
        Client { token: "none".into(), ..client.clone() },
    );
    let ticket = opened.trim().split_once(&client.address).unwrap().1;
    assert!(
        !opened.contains(&client.token)
            && stranger.get(ticket).head.contains(&format!("Location: /?token={}\r", client.token))
    );
    stranger.get(ticket).refused(401, "unauthorized");
    assert!(stranger.get(ticket).json()["message"].as_str().unwrap().contains("only once"));
    signal(view.id(), libc::SIGINT);
    assert_eq!(view.wait().unwrap().code(), Some(0));
}

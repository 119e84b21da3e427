//! `tickscope annotate`.

use std::sync::Arc;

use serde_json::{Value, json};
use tickscope_format::records::{CodeInfo, Definition, Inlined};
use tickscope_format::{Recording, Runs};
use tickscope_recorder::catalog::{Catalog, CodeSite, CodeSource, Date, READ_CODE_IDS, ReadCode, Reference};
use tickscope_testkit::{Run, Scratch, in_parallel};
use tickscope_wire::event::{Frame, Tags};

use crate::synthetic::{MS, Synthetic};
use crate::{built, number};

/// push rbp; call +0x100; a byte of data; dec rdi; jne back to that; ret
const CODE: &[u8] = b"\x55\xe8\xfa\x00\x00\x00\xb8\x48\xff\xcf\x75\xfb\xc3";

fn example() -> Scratch {
    let (mut recording, mut catalog) = (Synthetic::new(), Catalog::default());
    let mut step = |placed: &[(u64, &str, &str)], stacks: &[(u64, &[u64])]| {
        for &(start, name, tier) in placed {
            let inlined =
                vec![Inlined { start: 7, end: 10, name: "less".into(), file: "m.js".into(), call_line: 3 }];
            let info = CodeInfo {
                name: name.into(),
                tier: tier.into(),
                file: "a.js".into(),
                line: 1,
                lines: vec![(7, 9), (10, 3)],
                inlined,
                bytes: CODE.into(),
                announced_ns: 0,
                is_heap: false,
            };
            catalog.announce(
                CodeSource::Log,
                start..start + CODE.len() as u64,
                Date::Exact(recording.tick.time_ns),
                info,
            );
        }
        for &(count, addresses) in stacks {
            let (frames, mut uses) =
                (Vec::from_iter(addresses.iter().map(|&address| Frame::new(address, false).0)), Vec::new());
            for _ in 0..count {
                catalog.find_references(Tags::default(), &frames, recording.tick.time_ns, &mut uses);
                recording.recorder.add_sample(recording.process, &recording.tick, &frames, &uses);
                recording.tick.time_ns += MS;
            }
        }
    };
    step(
        &[(0x1100, "Util.step", "baseline"), (0x1000, "work", "baseline"), (0x3000, "never_sampled", "")],
        &[(2, &[0x1007]), (3, &[0x1005, 0x1100])],
    );
    step(
        &[(0x1000, "work", "optimized"), (0x2000, "work", "interpreted"), (0x1200, "Other.step", "")],
        &[(8, &[0x1007]), (4, &[0x100a]), (1, &[0x2001]), (1, &[0x1200])],
    );
    recording.save()
}

fn column(version: &Value, key: &str) -> Value {
    version["instructions"].as_array().unwrap().iter().map(|instruction| instruction[key].clone()).collect()
}

#[test]
fn each_version_is_apart_with_exact_ticks() {
    let scratch = example();
    let [optimized, baseline, interpreted] = &scratch.versions("work")[..] else {
        panic!("not three versions")
    };
    assert_eq!(
        column(optimized, "text"),
        json!(["push rbp", "call 0x1100", "(data)", "dec rdi", "jne 0x1007", "ret"])
    );
    assert_eq!(
        [column(optimized, "ticks"), column(baseline, "ticks"), column(baseline, "call_ticks")],
        [json!([0, 0, 0, 8, 4, 0]), json!([0, 0, 0, 2, 0, 0]), json!([0, 3, 0, 0, 0, 0])]
    );
    assert_eq!(
        json!([baseline["kind"], baseline["until_ns"], optimized["from_ns"], optimized["loops"]]),
        json!(["collected", 5 * MS, 5 * MS, [{"first": 3, "last": 4}]])
    );
    assert_eq!(optimized["instructions"][1]["target"], "Util.step");
    assert_eq!(
        optimized["instructions"][3]["source"],
        json!([{"function": "work", "file": "a.js", "line": 3}, {"function": "less", "file": "m.js", "line": 9}])
    );
    assert_eq!([&interpreted["instructions"], &interpreted["ticks"]], [&json!([]), &json!(1)]);
    assert_eq!(
        scratch.versions("less").iter().map(|version| number(&version["ticks"])).collect::<Vec<_>>(),
        [8, 2]
    );
    assert_eq!(scratch.versions("work --syntax att")[0]["instructions"][3]["text"], "dec %rdi");
    let holds = |name: &[u8]| tickscope_testkit::recording::holds(&scratch.read("tickscope.tks"), name);
    assert!(holds(b"work") && !holds(b"never_sampled"));
}

/// Two pieces of code that readers met at one address, and that took turns. The bytes of the first come late, and those
/// of the second never.
fn read_at_samples() -> Scratch {
    let function = |id: u64, name: &str, file: &str| {
        Arc::new(Definition { id, texts: vec![name.into(), file.into()], line: 1, ..Definition::default() })
    };
    let (work, less, other) =
        (function(1, "work", "a.js"), function(2, "less", "m.js"), function(3, "other", "a.js"));
    let code = |id: u32, name: &str, time_ns: u64| {
        Arc::new(ReadCode {
            id: READ_CODE_IDS.start + id,
            addresses: 0x1000..0x1000 + CODE.len() as u64,
            info: CodeInfo {
                name: name.into(),
                tier: "turbofan".into(),
                file: "a.js".into(),
                ..CodeInfo::default()
            },
            first_sampled_ns: time_ns.into(),
            ..ReadCode::default()
        })
    };
    let (first, second) = (code(0, "work", MS), code(1, "other", 9 * MS));
    let mut recording = Synthetic::new();
    recording.tick.time_ns = MS;
    let mut add = |count: u64, code: &Arc<ReadCode>, offset: u32, calls: &[(&Arc<Definition>, u32)]| {
        let calls = calls.iter().map(|&(function, line)| (Arc::clone(function), line)).collect();
        let site = Arc::new(CodeSite { code: Arc::clone(code), offset, calls, ..CodeSite::default() });
        recording.uses = vec![Reference::Site(Arc::clone(&site))];
        recording.add_frames(count, &[site.frame().0]);
    };
    add(8, &first, 7, &[(&work, 3), (&less, 9)]);
    add(2, &second, 7, &[(&other, 20)]);
    first.bytes.set(CODE.into()).unwrap();
    add(4, &first, 10, &[(&work, 4)]);
    recording.save()
}

#[test]
fn code_that_was_read_at_samples_goes_by_its_id_also_when_merged_or_cut() {
    let scratch = read_at_samples();
    let check = |ticks: [u64; 6]| {
        let [work] = &scratch.versions("work")[..] else { panic!("not one version") };
        assert_eq!([&work["tier"], &column(work, "ticks")], [&json!("turbofan"), &json!(ticks)]);
        assert_eq!(
            column(work, "source"),
            json!([[], [], [],
                [{"function": "work", "file": "a.js", "line": 3}, {"function": "less", "file": "m.js", "line": 9}],
                [{"function": "work", "file": "a.js", "line": 4}], []])
        );
    };
    check([0, 0, 0, 8, 4, 0]);
    let folded = scratch.tickscope("export -f folded --metric samples").succeeds().stdout;
    assert_eq!(folded, "other 2\nwork 4\nwork;less 8\n");

    let whole = Recording::from_bytes(scratch.read("tickscope.tks")).unwrap();
    let pieces = [0..5 * MS, 5 * MS..11 * MS, 11 * MS..20 * MS]
        .map(|times| tickscope_analysis::subset(&whole, times, |_, _| Some(0)).unwrap());
    let bytes_of = |recording: &Recording| {
        let mut bytes = Vec::new();
        recording.copy_to(&mut bytes).unwrap();
        bytes
    };
    let names_other = |piece: &Recording| tickscope_testkit::recording::holds(&bytes_of(piece), b"other");
    assert_eq!(pieces.each_ref().map(names_other), [false, true, false]);
    scratch.write("tickscope.tks", bytes_of(&Recording::merge(&pieces, Runs::Join).unwrap()));
    check([0, 0, 0, 8, 4, 0]);
}

#[test]
fn the_listing_has_source_targets_and_loops() {
    let scratch = example();
    scratch.write("m.js", "\n".repeat(8) + "\treturn n - 1; \x1b[2J");
    let text = scratch.tickscope("annotate tickscope.tks work").succeeds().stdout;
    for part in [
        "work  optimized · a.js",
        "call    Util.step",
        "↳ less m.js:9  return n - 1; \\u{1b}",
        "66.7%      8  +0x7 ┌   dec",
        "└   jne     +0x7",
        "until 0.005 s, collected",
    ] {
        assert!(text.contains(part), "no '{part}' in\n{text}");
    }
}

#[test]
fn ambiguous_and_unknown_names_list_candidates() {
    let scratch = example();
    for (name, expected) in [
        ("step", ["matches 2 functions", "Util.step", "Other.step"]),
        ("wrok", ["no sampled function", "work", "a.js"]),
        ("work --in nowhere", ["check --in", "work", "a.js"]),
    ] {
        let ran = scratch.tickscope(&format!("annotate {name}")).run();
        assert!(
            ran.status == 1 && ran.stdout.is_empty() && expected.iter().all(|part| ran.stderr.contains(part)),
            "{ran:?}"
        );
    }
    assert_eq!(
        [&scratch.versions("Util")[0]["name"], &scratch.versions("")[0]["name"]],
        ["Util.step", "work"]
    );
    let [usual, reversed] = ["tickscope.tks work", "work tickscope.tks"]
        .map(|words| scratch.tickscope(&format!("annotate {words}")).succeeds().stdout);
    assert_eq!(usual, reversed);
    scratch.tickscope("annotate missing.tks").run().refused(1, "no such file");
}

#[test]
fn native_code_is_annotated_as_objdump_has_it_after_its_file_is_gone() {
    in_parallel();
    let scratch = built("split.c");
    scratch.record("-- ./split 1 0.5");
    let theirs = scratch.shell_words("objdump --disassemble=burn --no-show-raw-insn split").stdout;
    std::fs::remove_file(scratch.path("split")).unwrap();
    let burn = scratch.versions("burn").remove(0);
    let addresses = theirs
        .lines()
        .filter_map(|line| line.split_once(":\t"))
        .map(|(address, _)| json!(format!("0x{}", address.trim())));
    assert_eq!(column(&burn, "address"), addresses.collect::<Value>());
    assert_eq!(
        number(&burn["ticks"]),
        column(&burn, "ticks").as_array().unwrap().iter().map(number).sum::<u64>()
    );
    assert!(
        !burn["loops"].as_array().unwrap().is_empty()
            && burn["instructions"][0]["source"][0]["file"].as_str().unwrap().ends_with("split.c")
    );
    let major = scratch.versions("major").remove(0);
    let call = major["instructions"]
        .as_array()
        .unwrap()
        .iter()
        .max_by_key(|instruction| number(&instruction["call_ticks"]))
        .unwrap();
    assert_eq!([&call["target"], &call["ticks"]], [&json!("burn"), &json!(0)]);
}

#[test]
fn an_indirect_call_names_its_callees_heaviest_first() {
    let scratch = crate::built("indirect.c");
    scratch.record("-- ./indirect");
    let version = &scratch.versions("dispatch")[0];
    let targets = version["instructions"].as_array().unwrap().iter().filter_map(|at| at["target"].as_str());
    let words = Vec::from_iter(targets.flat_map(|target| target.split(' ')));
    // Both end in a tail call of `fflush`, which a sample can catch.
    let words = match words[..] {
        [ref first @ .., "fflush", _] => first,
        ref all => all,
    };
    assert!(matches!(words[..], ["often", most, "seldom", _] if most.starts_with('7')), "{words:?}");
}

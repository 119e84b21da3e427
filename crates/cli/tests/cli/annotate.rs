//! `tickscope annotate`.

use serde_json::{Value, json};
use tickscope_format::records::{CodeInfo, Inlined};
use tickscope_recorder::catalog::{Catalog, CodeSource, Date};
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

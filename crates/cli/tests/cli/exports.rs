//! Exports, checked with their real readers where there is one.

use tickscope_export::Format;
use tickscope_testkit::{Run, Scratch, in_parallel, tool};

use crate::synthetic::{Synthetic, example};

pub const ODD_NAMES: [&str; 5] = [
    "<alloc::vec::Vec<T> as core::ops::Drop>::drop",
    "[Stub] call (slow)",
    "copy<[u8; 32]>",
    "</text><script>alert(\"&'\")</script>]]>",
    "two\nlines\x1b[2J\u{9b}",
];

pub fn oddly_named() -> Scratch {
    let mut recording = Synthetic::new();
    recording.thread(10, "a\x1b]0;b\x07\n");
    (1..).zip(ODD_NAMES).for_each(|(count, name)| recording.add(count, &["main", name]));
    recording.save()
}

#[test]
fn folded_stacks_are_exact() {
    let expected = "\
[truncated];eval;copy 5
main 10
main;eval;copy 10
main;eval;eval;eval 20
main;parse;copy 40
start;sweep 15
";
    assert_eq!(example().tickscope("export --format folded --metric samples").succeeds().stdout, expected);
}

#[test]
fn names_stay_inert_everywhere() {
    let scratch = oddly_named();
    let folded = scratch.folded("--metric samples");
    assert!(folded.0.iter().all(|(stack, _)| stack.len() == 2) && folded.total() == 15, "{folded}");
    let exports = Format::ALL
        .into_iter()
        .filter(|format| !format.is_binary())
        .map(|format| format!("export -f {}", format.name()));
    let mut other = Synthetic::new();
    other.add(1, &["main"]);
    scratch.write("other.tks", other.bytes());
    let others = [
        "report",
        "report --by thread --tree",
        "report --json",
        "annotate --json two",
        "diff --all other.tks tickscope.tks",
        "diff --json other.tks tickscope.tks",
    ];
    for words in exports.chain(others.map(String::from)) {
        let text = scratch.tickscope(&words).succeeds().stdout;
        assert!(!text.contains(['\x1b', '\x07', '\u{9b}']) && !text.contains("two\nlines"), "{text}");
    }
    let names: Vec<_> = scratch.rows("").iter().map(|row| row["name"].as_str().unwrap().to_owned()).collect();
    assert!(ODD_NAMES.iter().all(|name| names.iter().any(|shown| shown == name)));

    let svg = scratch.tickscope("export -f flamegraph").succeeds().stdout;
    let document = roxmltree::Document::parse(&svg).unwrap();
    assert_eq!(document.descendants().filter(|node| node.has_tag_name("script")).count(), 1);
    assert!(document.descendants().any(|node| node.text() == Some(ODD_NAMES[3])));
}

#[test]
fn flame_graph_boxes_nest_in_proportion() {
    let scratch = example();
    scratch.tickscope("export -f flamegraph -o graph.svg").succeeds();
    let svg = String::from_utf8(scratch.read("graph.svg")).unwrap();
    let document = roxmltree::Document::parse(&svg).unwrap();
    let describe = |node: roxmltree::Node<'_, '_>| {
        let number = |name| node.attribute(name).unwrap().trim_end_matches('%').parse::<f64>().unwrap();
        format!(
            "{} {} {}+{}",
            number("y") / 18.0,
            node.last_child().unwrap().text().unwrap(),
            number("x"),
            number("width")
        )
    };
    let boxes: Vec<_> =
        document.descendants().filter(|node| node.has_attribute("data-total")).map(describe).collect();
    let expected = [
        "0 all 0+100",
        "1 [truncated] 0+5",
        "2 eval 0+5",
        "3 copy 0+5",
        "1 main 5+80",
        "2 eval 5+30",
        "3 copy 5+10",
    ];
    assert_eq!(boxes[..7], expected);
    assert_eq!(boxes[9..], ["2 parse 35+40", "3 copy 35+40", "1 start 85+15", "2 sweep 85+15"]);
}

/// Its output, with runs of spaces squeezed.
pub fn pprof(scratch: &Scratch, words: &str) -> Option<String> {
    let mut go = scratch.command(tool("go")?);
    scratch.tickscope("export -f pprof -o profile.pb.gz").succeeds();
    go.envs([("GOTOOLCHAIN", "local"), ("GOPROXY", "off"), ("PPROF_TMPDIR", ".")]);
    let ran = go.args(["tool", "pprof"]).args(words.split(' ')).arg("profile.pb.gz").succeeds();
    assert_eq!(ran.stderr, "");
    Some(
        ran.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect(),
    )
}

#[test]
fn pprof_reads_the_same_names_and_totals() {
    in_parallel();
    let scratch = example();
    let Some(top) = pprof(&scratch, "-top") else { return };
    for line in [
        "File: demo",
        "Type: cpu",
        "Total samples = 100ms",
        "55ms 55.00% 55.00% 55ms 55.00% copy",
        "20ms 20.00% 75.00% 35ms 35.00% eval",
        "[truncated]",
    ] {
        assert!(top.contains(line), "no '{line}' in {top}");
    }
    assert!(
        pprof(&scratch, "-top -lines -sample_index=samples")
            .unwrap()
            .contains("55 55.00% 55.00% 55 55.00% copy /src/demo.c:30")
    );
    assert!(pprof(&scratch, "-top -tagfocus=thread=sweeper").unwrap().contains("accounting for 15ms"));
    assert!(pprof(&scratch, "-raw").unwrap().contains("PeriodType: cpu nanoseconds"));

    let top = pprof(&oddly_named(), "-top").unwrap();
    assert!(ODD_NAMES[..4].iter().all(|name| top.contains(name)) && !top.contains('\x1b'), "{top}");
}

#[test]
fn pprof_sees_inlined_calls_of_a_real_program() {
    in_parallel();
    let Some(_) = tool("c++") else { return };
    let scratch = crate::built("inlined.cc");
    scratch.record("-- ./inlined");
    let Some(traces) = pprof(&scratch, "-traces") else { return };
    assert!(
        traces.contains("innermost (inline)\nmiddle (inline)\ndemo::Worker<long>::run(long)\nmain\n"),
        "{traces}"
    );
    assert!(traces.starts_with("File: inlined"), "{traces}");
}

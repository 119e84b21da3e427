//! The readers of perf maps, jitdumps and low-level logs, and what the catalog makes of entries that are late or out of order.

use std::sync::Arc;

use tickscope_format::records::{CodeInfo, Start};
use tickscope_fuzzkit::code_logs::{self, jitdump, low_level_log, record};
use tickscope_fuzzkit::words;
use tickscope_recorder::catalog::{Catalog, CodeSource, Date, Reference};
use tickscope_recorder::{Recorder, Update};
use tickscope_runtimes::{LogEvent, LogFormat};
use tickscope_wire::event::{Frame, Tags};

fn read(bytes: &[u8], piece: usize) -> (Vec<LogEvent>, u64) {
    code_logs::read(LogFormat::of(bytes), bytes, piece)
}

fn described(found: &[LogEvent]) -> Vec<String> {
    let describe = |logged: &LogEvent| match logged {
        LogEvent::Code { info, .. } => {
            format!("{} {} {:?} {}", info.name, info.tier, info.lines, info.bytes.len())
        }
        other => format!("{other:x?}"),
    };
    found.iter().map(describe).collect()
}

#[test]
fn a_jitdump_has_true_lines_with_or_without_v8_s_bias_and_a_length_that_lies_costs_one_record() {
    let (found, skipped) = read(&jitdump(), 1);
    let expected = [
        "f  [(0, 5), (2, 6)] 3",
        "Move { time_ns: Some(4d), from: 1000, to: 2000 }",
        "Builtin:B builtin [] 3",
        "g optimized [(0, 5), (2, 6)] 3",
    ];
    assert_eq!((described(&found), skipped), (expected.map(String::from).into(), 1));
}

#[test]
fn v8_s_lines_outlast_a_file_s_name_from_freed_memory_and_its_baseline_code_has_none() {
    let last = |name: &str, files: [&[u8]; 3]| {
        let start = 0x7efd_8005_b800;
        let load = record(0, &[&words(&[0, start, start, 3, 0]), name.as_bytes(), b"\0"]);
        let entry = |index: usize| {
            [&words(&[start + 0x40 + index as u64, 5 + index as u64]), files[index], b"\0"].concat()
        };
        let lines = record(2, &[&words(&[start, 3]), &entry(0), &entry(1), &entry(2), &[0; 5]]);
        let (mut found, skipped) = read(&[jitdump(), lines, load].concat(), 7);
        let Some(LogEvent::Code { info, .. }) = found.pop() else { panic!("{found:?}") };
        assert_eq!(skipped, read(&jitdump(), 7).1);
        format!("{} {:?}", info.file, info.lines)
    };
    for freed in
        [&b"\x8f\xa7\x19Y\x05\0\0\0\xacJ\xd4\xbaA\x8f\x896s"[..], b"\0\0\0", b"\x8f\xa7\x19Y\x05\0\0"]
    {
        assert_eq!(last("JS:*g a.js:4:1", [freed; 3]), "a.js [(0, 5), (1, 6), (2, 7)]");
        assert_eq!(last("JS:*g a.js:4:1", [freed, b"\xff", b"\xff"]), "a.js [(0, 5), (1, 6), (2, 7)]");
        assert_eq!(last("JS:*g a.js:4:1", [freed, b"b.js", freed]), "a.js [(0, 5), (1, 0), (2, 7)]");
        assert_eq!(last("JS:*g :4:1", [freed; 3]), " [(0, 5), (1, 6), (2, 7)]");
    }
    assert_eq!(last("JS:^g a.js:4:1", [b"a.js"; 3]), "a.js []");
}

/// The lines of the last function in a jitdump. Each function is a length, and the offsets that the file gives for lines 1, 2
/// and so on.
fn last_lines(functions: &[(u64, &[i64])]) -> Vec<(u32, u32)> {
    let mut log = jitdump()[..40].to_vec();
    for (start, &(length, offsets)) in (0x1000_u64..).step_by(0x1000).zip(functions) {
        let mut lines = words(&[start, offsets.len() as u64]);
        for (line, &offset) in (1..).zip(offsets) {
            lines.extend([&words(&[start.wrapping_add_signed(offset), line])[..], b"hot.c\0"].concat());
        }
        log.extend(record(2, &[&lines]));
        log.extend(record(0, &[&words(&[0, start, start, length, 0]), b"f\0"]));
    }
    let Some(LogEvent::Code { info, .. }) = read(&log, 9).0.pop() else { panic!("no code") };
    info.lines
}

#[test]
fn llvm_s_lines_are_64_bytes_late_and_those_of_a_writer_that_has_shown_otherwise_are_not() {
    let from_lli = (114, &[64, 102, 130, 160, 175][..]);
    assert_eq!(last_lines(&[from_lli]), [(0, 1), (38, 2), (66, 3), (96, 4), (111, 5)]);
    assert_eq!(last_lines(&[from_lli, (20, &[70])]), [(6, 1)]);
    assert_eq!(last_lines(&[(114, &[0, 64]), (114, &[64, 102])]), [(64, 1), (102, 2)]);
    assert_eq!(last_lines(&[(114, &[70, 102])]), [(70, 1), (102, 2)]);
}

#[test]
fn erlang_s_first_line_begins_before_its_function_and_its_last_is_only_an_end() {
    assert_eq!(last_lines(&[(192, &[-48, 48, 97, 153, 192])]), [(0, 1), (48, 2), (97, 3), (153, 4)]);
}

#[test]
fn a_low_level_log_s_padding_is_ignored_and_its_bytecode_dropped() {
    let expected = [
        "f optimized [] 2",
        "Marker",
        "Move { time_ns: None, from: 1000, to: 2000 }",
        "Delete { start: 2000 }",
        "g interpreted [] 0",
    ];
    assert_eq!(described(&read(&low_level_log(), 3).0), expected);
    assert_eq!(read(&[&low_level_log()[..], b"?CCC"].concat(), 3).1, 1);
}

#[test]
fn a_log_that_is_cut_anywhere_gives_what_came_before() {
    for log in [jitdump(), low_level_log()] {
        let (whole, _) = read(&log, log.len());
        (8..log.len()).for_each(|length| assert!(whole.starts_with(&read(&log[..length], 5).0), "{length}"));
    }
}

#[test]
fn an_endless_line_is_one_bad_line() {
    let text = [&[b'1'; 300_000][..], b" 1 long\n10 1 short"].concat();
    let (found, skipped) = read(&text, 4096);
    assert_eq!((described(&found), skipped), (vec!["short  [] 0".into()], 1));
}

#[test]
fn code_that_is_told_of_late_and_out_of_order_finds_its_samples() {
    let (mut catalog, frame, mut uses) =
        (Catalog::default().for_other_process(), Frame::new(0x1004, false), Vec::new());
    [15, 25]
        .into_iter()
        .for_each(|time_ns| catalog.find_references(Tags::default(), &[frame.0], time_ns, &mut uses));
    for (name, time_ns) in [("second", 20), ("first", 10), ("unsampled", 30)] {
        catalog.announce(
            CodeSource::Log,
            0x1000..0x1010,
            Date::Exact(time_ns),
            CodeInfo { name: name.into(), ..CodeInfo::default() },
        );
    }
    catalog.find_late_code(&mut uses);
    let names: Vec<&str> = uses
        .iter()
        .filter_map(|used| if let Reference::Code(placed) = used { Some(&*placed.info.name) } else { None })
        .collect();
    assert_eq!(names, ["second", "first"]);
    assert_eq!(
        [15, 25, 35].map(|time_ns| catalog.code_at(frame, time_ns).unwrap().info.name.clone()),
        ["first", "second", "unsampled"]
    );
}

/// The first letter of the name at each of the addresses from 0 to `end`, at times 5 and 1000, given a map whose lines are
/// dated 10, 20 and so on.
fn named_by_map(lines: &[(u64, u64, &str)], end: u64) -> [String; 2] {
    let mut catalog = Catalog::default().for_other_process();
    for (likely_ns, &(start, length, name)) in (10..).step_by(10).zip(lines) {
        let info = CodeInfo { name: name.into(), ..CodeInfo::default() };
        let date = Date::Unknown { earliest_ns: 1, likely_ns };
        catalog.announce(CodeSource::PerfMap, start..start + length, date, info);
    }
    [5, 1000].map(|time_ns| {
        let code_at = |address| catalog.code_at(Frame::new(address, false), time_ns);
        (0..end).map(|address| code_at(address).map_or(".", |code| &code.info.name[..1])).collect()
    })
}

#[test]
fn a_line_that_begins_on_the_jump_of_the_last_takes_only_that_and_has_always_had_it() {
    // Ruby's YJIT wrote lines of these offsets and lengths.
    let lines = [(0, 10, "a"), (5, 13, "b"), (13, 5, "c"), (18, 5, "d"), (18, 10, "e"), (23, 12, "f")];
    assert_eq!(named_by_map(&lines, 36), ["aaaaabbbbbbbbccccceeeeeffffffffffff."; 2]);
}

#[test]
fn a_line_that_overlaps_more_takes_those_addresses_from_its_time_and_leaves_the_rest() {
    let runs =
        |runs: &[(&str, usize)]| String::from_iter(runs.iter().map(|&(name, count)| name.repeat(count)));
    let across = named_by_map(&[(0, 40, "a"), (20, 40, "b")], 60);
    assert_eq!(across, [runs(&[("a", 40), ("b", 20)]), runs(&[("a", 20), ("b", 40)])]);
    let within = named_by_map(&[(0, 60, "a"), (20, 10, "b"), (40, 10, "c")], 60);
    assert_eq!(within, [runs(&[("a", 60)]), runs(&[("a", 20), ("b", 10), ("a", 10), ("c", 10), ("a", 10)])]);
    let around = named_by_map(&[(20, 20, "a"), (0, 60, "b")], 60);
    assert_eq!(around, [runs(&[("b", 20), ("a", 20), ("b", 20)]), runs(&[("b", 60)])]);
    assert_eq!(named_by_map(&[(0, 8, "a"), (0, 8, "b")], 8), ["aaaaaaaa", "bbbbbbbb"]);
}

#[test]
fn the_code_of_a_process_that_has_gone_is_let_go() {
    let (mut catalog, mut uses) = (Catalog::default().for_other_process(), Vec::new());
    catalog.announce(CodeSource::Log, 0x1000..0x1010, Date::Exact(1), CodeInfo::default());
    catalog.find_references(Tags::default(), &[Frame::new(0x1004, false).0], 2, &mut uses);
    let placed = Arc::downgrade(catalog.code_in(0x1000..0x1010).next().unwrap());
    let mut recorder = Recorder::new(Vec::new(), &Start::default());
    let process = recorder.add_process(1, 0, String::new());
    recorder.apply(process, &Update::LateCode(&uses));
    drop((catalog, uses));
    assert_eq!(placed.strong_count(), 1);
    recorder.apply(process, &Update::ProcessEnded(None));
    assert_eq!(placed.strong_count(), 0);
}

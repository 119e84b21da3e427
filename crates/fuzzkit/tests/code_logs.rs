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

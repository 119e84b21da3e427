//! Checks the readers of perf maps, jitdumps and low-level logs, and gives a seed for each.

use tickscope_runtimes::{Dialect, LogEvent, LogFormat, LogReader};

use crate::bytes::words;

/// What is found in a log that comes `piece` bytes at a time, and how many records are skipped.
pub fn read(format: LogFormat, bytes: &[u8], piece: usize) -> (Vec<LogEvent>, u64) {
    let mut reader = LogReader::new(format, Dialect::Unknown);
    let mut found = Vec::new();
    for piece in bytes.chunks(piece) {
        reader.feed(piece, false, &mut found);
    }
    reader.feed(&[], true, &mut found);
    (found, reader.skipped)
}

/// Checks that the events are sound, however the file is cut into pieces. Returns how many there were.
fn check(format: LogFormat, input: &[u8]) -> usize {
    let whole = read(format, input, usize::MAX);
    assert_eq!(read(format, input, input.len() % 61 + 1), whole, "it matters how the file grew");
    for logged in &whole.0 {
        if let LogEvent::Code { start, length, info, .. } = logged {
            assert!(*length > 0 && start + length <= 1 << 62 && info.bytes.len() as u64 <= *length);
            assert!(info.lines.is_sorted_by_key(|&(offset, _)| offset));
        }
    }
    whole.0.len()
}

pub fn check_perf_map(input: &[u8]) -> usize {
    check(LogFormat::PerfMap, input)
}

pub fn check_jitdump(input: &[u8]) -> usize {
    check(LogFormat::Jitdump, input)
}

pub fn check_low_level_log(input: &[u8]) -> usize {
    check(LogFormat::LowLevelLog, input)
}

pub fn perf_map() -> Vec<u8> {
    "8 1 py::f:/a.py\n0x10 0x20 JS:*f /a.js:1:2\r\n30 1 [Stub] x\n40 1 *a_::_b@1é\n50 1 Builtin:B".into()
}

/// A jitdump's record of any kind, at time 77.
pub fn record(kind: u64, body: &[&[u8]]) -> Vec<u8> {
    [words(&[kind | (16 + body.concat().len() as u64) << 32, 77]), body.concat()].concat()
}

/// A jitdump's record of three bytes of code at 0x1000, which claims that there are `length`.
pub fn load(name: &str, length: u64) -> Vec<u8> {
    record(0, &[&words(&[0, 0x1000, 0x1000, length, 0]), name.as_bytes(), b"\0\x90\x90\xc3"])
}

pub fn jitdump() -> Vec<u8> {
    let lines = |bias: u64| {
        record(
            2,
            &[&words(&[0x1000, 2, 0x1000 + bias, 5]), b"a.js\0", &words(&[0x1002 + bias, 6]), b"\xff\0"],
        )
    };
    let moved = record(1, &[&words(&[0, 0x2000, 0x1000, 0x2000, 3, 0])]);
    [
        // The header: magic and version, size and machine, pid 9, time, flags.
        words(&[0x1_4a69_5444, 40 | 62 << 32, 9 << 32, 0, 0]),
        lines(0),
        load("f", 3),
        record(9, &[b"later kind"]),
        load("lies", 1 << 40),
        moved,
        load("Builtin:B", 3),
        lines(0x40),
        load("JS:*g a.js:4:1", 3),
    ]
    .concat()
}

pub fn low_level_log() -> Vec<u8> {
    // The padding after each length is 0xbad.
    let create = |name: &str| {
        [
            b"C",
            &words(&[name.len() as u64 | 0xbad << 32, 0x1000, 2 | 0xbad << 32])[..],
            name.as_bytes(),
            b"\x90\xc3",
        ]
        .concat()
    };
    [
        b"x64\0".to_vec(),
        create("*f"),
        b"GM".into(),
        words(&[0x1000, 0x2000]),
        b"D".into(),
        words(&[0x2000]),
        b"P".into(),
        words(&[0, 0]),
        create("JS:~g a.js:1:2"),
    ]
    .concat()
}

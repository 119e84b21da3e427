//! Small files that stand for something enormous, under a cap on memory and on time.

use tickscope_format::ChunkWriter;
use tickscope_format::records::*;
use tickscope_fuzzkit::code_logs::{jitdump, load, record};
use tickscope_fuzzkit::words;
use tickscope_testkit::{Ran, Run, Sandbox, Scratch, needs_perf, tool};
use tickscope_wire::event::Frame;

use crate::{number, scratch};

const MEMORY_BYTES: u64 = 1 << 30;
const CPU_SECONDS: u64 = 10;
/// The deepest stack that a recording may have.
const DEEPEST: u32 = 131_072;
const EXPANDS: &str = "expand past the limit of 32 frames for each of its bytes";

type Out = ChunkWriter<Vec<u8>>;

/// With a process, a thread, a module at its own addresses and the text "f".
fn recording(add: impl FnOnce(&mut Out)) -> Scratch {
    let scratch = scratch();
    let mut out = ChunkWriter::new(Vec::new());
    out.put(&Start { architecture: "x86_64".into(), heap_interval: 1, ..Start::default() });
    out.put(&Process::default());
    out.put(&Thread::default());
    out.put(&Module { end: 1 << 40, ..Module::default() });
    out.put(&Load::default());
    out.put(&Text { text: "f".into() });
    add(&mut out);
    out.put(&End::default());
    let bytes = out.finish().unwrap();
    assert!(bytes.len() < 3 << 20, "{} bytes is not small", bytes.len());
    scratch.write("tickscope.tks", bytes);
    scratch
}

fn capped(scratch: &Scratch, command: &str) -> Ran {
    scratch
        .tickscope(command)
        .limited(libc::RLIMIT_AS, MEMORY_BYTES)
        .limited(libc::RLIMIT_CPU, CPU_SECONDS)
        .run()
}

#[track_caller]
fn assert_refused(scratch: &Scratch, words: &str) {
    for command in ["report --by thread", "export -f html"] {
        capped(scratch, command).refused(1, words);
    }
}

#[track_caller]
fn report(scratch: &Scratch) -> serde_json::Value {
    let ran = capped(scratch, "report --json");
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    serde_json::from_str(&ran.stdout).unwrap()
}

/// From address 0, each frame `step` above its caller.
fn stack(out: &mut Out, depth: u32, step: i64) {
    out.put(&Stack { frame_steps: vec![step; depth as usize], ..Stack::default() });
}

fn sample(stack: u32) -> Sample {
    Sample { stack, time_step: 1, weight_step: 1, ..Sample::default() }
}

#[test]
fn a_stack_past_the_depth_limit_is_refused_also_if_it_comes_in_pieces() {
    assert_refused(&recording(|out| stack(out, 2_000_000, 0)), "past the limit of 131072 frames");
    let pieces = recording(|out| {
        stack(out, DEEPEST, 0);
        out.put(&Stack { process: 0, parent: DEEPEST, frame_steps: vec![0] });
    });
    assert_refused(&pieces, "past the limit of 131072 frames");
}

#[test]
fn the_deepest_stack_opens_with_the_most_repeats_of_a_failed_walk_at_every_depth() {
    let scratch = recording(|out| {
        stack(out, DEEPEST, 0);
        (1..=DEEPEST).for_each(|leaf| out.put(&Sample { repeats: u32::MAX, flags: 4 << 3, ..sample(leaf) }));
    });
    assert_eq!(number(&report(&scratch)["samples"]), u64::from(DEEPEST) << 32);
}

#[test]
fn what_writes_stacks_out_in_full_refuses_too_many_frames_and_takes_a_part() {
    let scratch = recording(|out| {
        stack(out, DEEPEST, 0);
        for leaf in (1..=DEEPEST).step_by(4) {
            [leaf, 1].into_iter().for_each(|leaf| out.put(&Sample { time_step: 1000, ..sample(leaf) }));
            out.put(&Allocation { stack: leaf, size: 1, ..Allocation::default() });
        }
    });
    let exports = ["folded", "pprof", "speedscope"].map(|name| format!("export -o out -f {name}"));
    for command in exports.iter().map(String::as_str).chain(["annotate f", "report --leaks"]) {
        capped(&scratch, command).refused(1, "written out in full, are past the limit of 64 frames");
    }
    // `chrome` cuts its stacks to Perfetto's depth, and they then fit.
    for command in [
        "export -o out -f chrome",
        "export -o out -f folded --to 0.0001",
        "export -o out -f firefox",
        "export -o out -f html",
    ] {
        assert_eq!(capped(&scratch, command).status, 0, "{command}");
    }
}

#[test]
fn a_deep_stack_under_code_that_keeps_changing_is_refused() {
    let scratch = recording(|out| {
        out.put(&Unload { time_ns: 1, ..Unload::default() });
        stack(out, DEEPEST, 0);
        (0..10_000).for_each(|turn| out.put(&Sample { time_step: 1 - turn % 2 * 2, ..sample(DEEPEST) }));
    });
    assert_refused(&scratch, EXPANDS);
}

#[test]
fn a_deep_stack_in_many_threads_is_refused() {
    let scratch = recording(|out| {
        stack(out, DEEPEST, 0);
        for thread in 1..10_000 {
            out.put(&Thread { tid: thread, ..Thread::default() });
            out.put(&Sample { thread, ..sample(DEEPEST) });
        }
    });
    assert_refused(&scratch, EXPANDS);
}

#[test]
fn deep_inlining_at_many_frames_is_refused() {
    let scratch = recording(|out| {
        out.put(&Lines { lines: vec![Line { name: 1, ..Line::default() }; 10_000], ..Lines::default() });
        stack(out, 10_000, 0);
        out.put(&sample(10_000));
    });
    assert_refused(&scratch, EXPANDS);
}

#[test]
fn deep_inlining_at_many_instructions_is_refused() {
    let scratch = recording(|out| {
        let inlined = vec![Inlined { end: 100_000, ..Inlined::default() }; 20_000];
        let info = CodeInfo { bytes: vec![0x90; 100_000], inlined, ..CodeInfo::default() };
        out.put(&Code { length: 100_000, info, ..Code::default() });
        stack(out, 1, Frame::new(0, false).0 as i64);
        out.put(&sample(1));
    });
    assert_refused(&scratch, EXPANDS);
}

#[test]
fn one_long_name_in_many_modules_is_refused() {
    let scratch = recording(|out| {
        out.put(&Text { text: "n".repeat(64 << 10) });
        for module in 1..=20_000 {
            out.put(&Module { end: 1, ..Module::default() });
            out.put(&Load { module, bias: module.into(), ..Load::default() });
            out.put(&Symbol { module, length: 1, name: 2, ..Symbol::default() });
            stack(out, 1, module.into());
            out.put(&sample(module));
        }
    });
    assert_refused(&scratch, EXPANDS);
}

#[test]
fn an_enormous_name_is_cut_and_a_deep_stack_of_it_refused() {
    let at_depth = |depth: u32| {
        recording(|out| {
            out.put(&Text { text: "n".repeat(1 << 20) });
            out.put(&Symbol { length: 1, name: 2, ..Symbol::default() });
            stack(out, depth, 0);
            out.put(&sample(depth));
        })
    };
    assert_eq!(report(&at_depth(1))["rows"][0]["name"].as_str().unwrap().len(), 64 << 10);
    assert_refused(&at_depth(DEEPEST), "past the limit of 256 MiB");
}

#[test]
fn code_is_cut_to_its_symbol() {
    let scratch = recording(|out| {
        out.put(&Symbol { start: 1 << 20, length: 8, name: 1, ..Symbol::default() });
        out.put(&Body { start: 1 << 20, bytes: vec![0; 1 << 20], ..Body::default() });
        stack(out, 1, 1 << 20);
        out.put(&sample(1));
    });
    let ran = capped(&scratch, "annotate --json f");
    let annotated: serde_json::Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    assert_eq!(annotated["versions"][0]["instructions"].as_array().unwrap().len(), 4);
}

#[test]
fn a_process_may_end_any_number_of_times() {
    let scratch = recording(|out| {
        stack(out, 50_000, 0);
        (1..=50_000).for_each(|stack| out.put(&Allocation { stack, size: 1, ..Allocation::default() }));
        (0..200_000).for_each(|_| out.put(&ProcessEnd::default()));
    });
    assert_eq!(number(&report(&scratch)["heap"]["peak_bytes"]), 50_000);
}

/// A stack whose list says that it has 2^63 frames.
struct Liar;

impl Record for Liar {
    const TAG: u64 = Stack::TAG;

    fn put_fields(&self, out: &mut Vec<u8>) {
        out.extend(b"\0\0\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01\0");
    }

    fn parse(_: &[u8]) -> Option<Self> {
        None
    }
}

#[test]
fn a_count_or_a_chunk_s_length_that_lies_ends_the_recording_there() {
    let with_ending = |end: fn(&mut Out)| {
        recording(|out| {
            out.put(&sample(0));
            out.flush();
            end(out);
        })
    };
    let (long_chunk, bomb) = (with_ending(|_| {}), with_ending(|_| {}));
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::best());
    // Records of no known kind, which a reader skips, and then the end.
    std::io::Write::write_all(&mut encoder, &[[99, 0].repeat(1 << 20), vec![2, 0]].concat()).unwrap();
    let (stored, mut bytes) = (encoder.finish().unwrap(), bomb.read("tickscope.tks"));
    let mut checksum = flate2::Crc::new();
    checksum.update(&stored);
    bytes.truncate(bytes.len() - 10);
    bytes.extend([stored.len() as u32 | 1 << 31, checksum.sum()].map(u32::to_le_bytes).concat());
    bomb.write("tickscope.tks", [bytes, stored].concat());
    let mut bytes = long_chunk.read("tickscope.tks");
    // The last chunk has only the end, which is two bytes.
    bytes.last_chunk_mut::<10>().unwrap()[..4].fill(0xff);
    long_chunk.write("tickscope.tks", bytes);
    for scratch in [with_ending(|out| out.put(&Liar)), long_chunk, bomb] {
        let report = report(&scratch);
        assert_eq!((number(&report["samples"]), report["quality"]["complete"].as_bool()), (1, Some(false)));
    }
}

#[test]
fn enormous_entries_of_code_logs_are_skipped_or_cut() {
    let (Some(_), scratch) = (needs_perf().and(tool("perf")).and(tool("perl")), scratch()) else { return };
    scratch.shell_words("perf record -q -N -o perf.data -e cpu-clock:u -F 10000 -- perl -e 1for(1..1e6)");
    scratch.tickscope("import perf.data").succeeds();
    let import = format!("import perf.data --code-log log --pid {}", scratch.rows("--by process")[0]["pid"]);
    let skipped = |log: &[&[u8]]| {
        scratch.write("log", log.concat());
        let ran = capped(&scratch, &import);
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        scratch.quality()["counters"]["code_log_entries_skipped"].as_u64().unwrap_or(0)
    };
    let header = &jitdump()[..40];
    assert_eq!(skipped(&[b"10 1 ", &vec![b'n'; 1 << 20], b"\n20 100000001 wide\n30 1 f\n"]), 2);
    assert_eq!(skipped(&[header, &load("f", 3), &words(&[u64::MAX << 32, 0])]), 1);
    assert_eq!(skipped(&[b"x64\0GC", &words(&[u64::MAX; 3])]), 1);
    // Each of these lines is in the file that the first one names.
    let line = |file: &[u8]| [&words(&[0x1000, 1]), file, b"\0"].concat();
    let lines =
        record(2, &[&words(&[0x1000, 200_001]), &line(&vec![b'n'; 4 << 20]), &line(b"\xff").repeat(200_000)]);
    assert_eq!(skipped(&[header, &lines, &load("f", 3)]), 0);
}

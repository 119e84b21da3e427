//! Draining an arena that the profiled program writes nonsense into.
//!
//! The input is a list of steps: a byte that says what to do, a byte for a length, and that many bytes.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_analysis::model::{Filter, Profile};
use tickscope_collector::inside::{ArenaEvent, ArenaReader};
use tickscope_format::records::*;
use tickscope_format::{Ending, Recording};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{Recorder, Update};
use tickscope_wire::event::{Frame, NoticePart};
use tickscope_wire::ring::Writer;
use tickscope_wire::{Arena, ArenaLayout};

use crate::recording::within_limits;
use crate::{to_words, words};

/// The lanes are small, so that they wrap.
const GEOMETRY: ArenaLayout = ArenaLayout { lanes: 2, lane_words: 64, blocks: 0 };
/// The header, the lanes and the start of the notices.
const SCRIBBLED_WORDS: usize = 1024;

// The low four bits of a step's first byte. Any other value writes a record of that kind, to the ring that the high four choose.
const DRAIN: u8 = 0;
const NOTICE: u8 = 8;
/// Its first word says where the others go.
const SCRIBBLE: u8 = 9;

/// Returns how many samples were recorded.
pub fn check(mut input: &[u8]) -> u64 {
    let memory = Vec::from_iter((0..GEOMETRY.words()).map(|_| AtomicU64::new(0)));
    let arena = Arena::new(&memory, GEOMETRY);
    let rings = [arena.ring(0), arena.ring(1), arena.notices()].map(Option::unwrap);
    let mut writers: [Writer; 3] = Default::default();
    arena.mark_lane_used(1);

    let mut recorder = Recorder::new(Vec::new(), &Start { heap_interval: 1, ..Start::default() });
    let process = recorder.add_process(1, 0, "scribbler".into());
    let (catalog, mut reader) = (Mutex::new(Catalog::default().for_other_process()), ArenaReader::new(0));
    let (mut buffer, mut samples) = (vec![0; 256], 0);
    let mut collect = || {
        reader.read(arena, &mut buffer, &catalog, 1000, |event| {
            let ArenaEvent::Update(update) = event else { return };
            samples += u64::from(matches!(update, Update::Sample(..)));
            recorder.apply(process, &update);
        });
        recorder.write_counters();
    };
    while let [step, length, ref rest @ ..] = *input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(length.into()));
        let (values, ring) = (to_words(bytes), usize::from(step >> 4) % rings.len());
        match (step & 15, &values[..]) {
            (DRAIN, _) => collect(),
            (NOTICE, _) => {
                _ = NoticePart { is_first: true, is_last: true, bytes }.write(&mut writers[2], rings[2])
            }
            (SCRIBBLE, &[at, ref values @ ..]) => {
                let places = memory[at as usize % SCRIBBLED_WORDS..].iter();
                places.zip(values).for_each(|(place, &value)| place.store(value, Relaxed));
            }
            (kind, values) => {
                if let Some(mut draft) = writers[ring].begin(rings[ring], kind.into(), values.len()) {
                    draft.put_all(values);
                    draft.publish();
                }
            }
        }
    }
    collect();

    // Whatever was in the arena, the recording is well formed.
    let recording = Recording::from_bytes(recorder.finish(2000).unwrap()).unwrap();
    assert_eq!((recording.contents.ending, recording.contents.sample_count), (Ending::Whole, samples));
    within_limits(Profile::build(&recording, &Filter::default(), &mut |_| {}));
    samples
}

fn step(action: u8, bytes: &[u8]) -> Vec<u8> {
    [&[action, bytes.len().try_into().unwrap()], bytes].concat()
}

fn notice(record: &impl Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    step(NOTICE, &bytes)
}

/// Each kind of event and notice, with three samples.
pub fn seed() -> Vec<u8> {
    let event = |kind: u8, values: &[u64]| step(kind, &words(values));
    let (native, generated) = (Frame::new(0x1010, true).0, Frame::new(0x9004, false).0);
    let info = CodeInfo { name: "f".into(), bytes: b"\xe8\xfb\x0f\0\0\xc3".into(), ..CodeInfo::default() };
    let (tagged, with_block) = (1 << 48, 1 << 49);
    [
        notice(&Definition { process: 0, id: 9, texts: vec!["key".into(), "value".into()], line: 3 }),
        notice(&Register { id: 1, time_ns: 1, start: 0x9000, length: 6, info }),
        // A thread, a load and a switch.
        event(2, &[7, 1, 1, u64::from(b't'), 0]),
        event(3, &[1, 0x1000, 0x2000, 0, 0, 1 | 2 << 32, 0xab, 0x612f]),
        event(5, &[7, 2, 9 << 1 | 1]),
        event(1, &[10, 1000, 7, 0, generated, native, 1 << 40]),
        event(1, &[20, 1000, 7, 1 | tagged, 9, 9, 1, Frame::interpreted(9, 4).0, 0]),
        step(DRAIN, &[]),
        notice(&Move { id: 1, time_ns: 25, from: 0x9000, to: 0xa000 }),
        // In the other lane: a sample, an allocation, its free and an unload.
        event(0x11, &[30, 1000, 8, 0, generated + 0x1000, generated + 0x2000, 0]),
        event(0x11, &[40, 0, 8, with_block, 5, 100, 4096, native, 0]),
        event(0x17, &[5, 50]),
        event(0x14, &[60, 0x1000]),
        notice(&Retire { id: 1, time_ns: 70, start: 0xa000 }),
        notice(&Forget { id: 9, time_ns: 90 }),
        notice(&OwnLogs { time_ns: 90 }),
        step(DRAIN, &[]),
        // The first lane's head, and a counter.
        event(SCRIBBLE, &[64, 50]),
        event(SCRIBBLE, &[16, 1]),
    ]
    .concat()
}

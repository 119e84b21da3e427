//! The rings, and the arena that holds them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::prelude::*;
use tickscope_wire::event::{Event, Load, Sample, Source, Thread, ThreadKey, Unload, WalkEnd};
use tickscope_wire::ring::{Reader, Ring, Writer};
use tickscope_wire::{Arena, Hello, Invitation, Settings};

fn zeros(count: usize) -> Vec<AtomicU64> {
    (0..count).map(|_| AtomicU64::new(0)).collect()
}

fn ring(memory: &[AtomicU64]) -> Ring<'_> {
    Ring::new(&memory[0], &memory[1], &memory[2..]).unwrap()
}

const SETTINGS: Settings = Settings {
    samples_time: true,
    heap_interval: 4096,
    heap_interval_grows: true,
    heap_blocks: 1000,
    period_ns: 983_771,
    depth: 1024,
    lanes: 32,
    signal: 23,
    perf_fd: 9,
    perf: true,
    interrupter: true,
    isolates_only: false,
};

proptest! {
    #[test]
    fn behaves_like_a_bounded_queue(steps in prop::collection::vec(prop::option::of(prop::collection::vec(any::<u64>(), 0..20)), 0..200)) {
        let memory = zeros(2 + 16);
        let ring = ring(&memory);
        let (mut writer, mut reader, mut model) = (Writer::default(), Reader::default(), VecDeque::<Vec<u64>>::new());
        for step in steps {
            if let Some(record) = step {
                let used: usize = model.iter().map(|queued| queued.len() + 1).sum();
                let draft = writer.begin(ring, 7, record.len());
                prop_assert_eq!(draft.is_some(), used + record.len() < 16);
                if let Some(mut draft) = draft {
                    draft.put_all(&record);
                    draft.publish();
                    model.push_back(record);
                }
            } else {
                reader.catch_up(ring);
                let got = reader.next(ring, &mut [0; 16]).unwrap().map(|(kind, words)| (kind, words.to_vec()));
                prop_assert_eq!(got, model.pop_front().map(|words| (7, words)));
            }
        }
    }

    #[test]
    fn works_again_after_any_scribble(scribbles in prop::collection::vec((0..18_usize, prop_oneof![any::<u64>(), 0..40_u64]), 1..8)) {
        let memory = zeros(2 + 16);
        let ring = ring(&memory);
        let (mut writer, mut reader) = (Writer::default(), Reader::default());
        writer.begin(ring, 1, 3).unwrap().publish();
        scribbles.iter().for_each(|&(index, value)| memory[index].store(value, Relaxed));
        let mut last = None;
        for round in 0..40 {
            reader.catch_up(ring);
            let mut records = 0;
            while let Some(record) = reader.next(ring, &mut [0; 16]).transpose() {
                last = record.ok().map(|(_, words)| words.to_vec());
                records += 1;
                prop_assert!(records <= 16);
            }
            if let Some(mut draft) = writer.begin(ring, 1, 1) {
                draft.put(round);
                draft.publish();
            }
        }
        prop_assert_eq!(last, Some(vec![38]));
    }

    #[test]
    fn any_words_decode_or_are_refused(kind in 0..6_u32, words in prop::collection::vec(prop_oneof![any::<u64>(), 0..9_u64], 0..12)) {
        if let Some(Event::Load(load)) = Event::decode(kind, &words) {
            prop_assert!(load.start < load.end && load.path.iter().count() <= words.len() * 8);
        }
    }
}

#[test]
fn an_unpublished_record_is_invisible() {
    let memory = zeros(2 + 8);
    let (mut writer, mut reader) = (Writer::default(), Reader::default());
    writer.begin(ring(&memory), 1, 2).unwrap().put(5);
    reader.catch_up(ring(&memory));
    assert_eq!(reader.next(ring(&memory), &mut [0; 8]), Ok(None));
}

#[test]
fn events_come_back_as_written() {
    let memory = zeros(SETTINGS.layout().words());
    let ring = Arena::new(&memory, SETTINGS.layout()).ring(31).unwrap();
    let (mut writer, mut reader, mut buffer) = (Writer::default(), Reader::default(), [0; 64]);
    let key = ThreadKey { tid: 4_000_000, serial: 3 };
    let sample = Sample {
        block: Some(tickscope_wire::event::Block {
            id: 1,
            size: 2,
            interval: 3,
            kind: tickscope_wire::event::BlockKind::Managed,
        }),
        tags: tickscope_wire::event::Tags { class: 9, isolate: 1 << 40, labels: 5, state: 6 },
        time_ns: 1,
        weight_ns: 2,
        thread: key,
        source: Source::KernelTick,
        end: WalkEnd::Depth,
        shared_frames: 9,
        new_frames: &[10, 11],
        rule_misses: 1,
    };
    let thread = Thread { wants_timer: true, key, time_ns: 5, name: *b"fifteen letters\0" };
    let unload = Unload { time_ns: 8, start: 4096 };
    let (build_id, path) = (&[1, 2, 3][..], &b"/lib/libexample.so"[..]);
    sample.write(&mut writer, ring, || 77).unwrap();
    thread.write(&mut writer, ring).unwrap();
    unload.write(&mut writer, ring).unwrap();
    Load { time_ns: 1, start: 2, end: 3, bias: 4, headers: 5, build_id, path }
        .write(&mut writer, ring)
        .unwrap();

    reader.catch_up(ring);
    for expected in [Event::Sample { sample, cost_ns: 77 }, Event::Thread(thread), Event::Unload(unload)] {
        let (kind, words) = reader.next(ring, &mut buffer).unwrap().unwrap();
        assert_eq!(Event::decode(kind, words), Some(expected));
    }
    let (kind, words) = reader.next(ring, &mut buffer).unwrap().unwrap();
    let Some(Event::Load(load)) = Event::decode(kind, words) else { panic!("not a load") };
    assert_eq!((load.time_ns, load.start, load.end, load.bias, load.headers), (1, 2, 3, 4, 5));
    assert!(load.build_id.iter().eq(build_id.iter().copied()) && load.path.iter().eq(path.iter().copied()));
}

#[test]
fn every_depth_fits_a_lane() {
    for depth in [1, 1024, 4778, 4779, 7168, 7169, *Settings::DEPTHS.end()] {
        let settings = Settings { depth, ..SETTINGS };
        assert!(settings.layout().lane_words > settings.sample_words(), "depth {depth}");
    }
}

#[test]
fn the_handshake_survives_the_trip() {
    let invitation = Invitation {
        reads_interpreters: true,
        reads_tasks: false,
        wall_clock: true,
        kernel_may_copy: false,
        filters_that_allow_gathering: 2,
        runtime_options: true,
        socket: 0xabc,
        token: u64::MAX,
        collector_pid: 7,
        settings: SETTINGS,
    };
    assert_eq!(Invitation::parse(invitation.to_string().as_bytes()), Some(invitation));
    assert_eq!(&invitation.socket_name(), b"tickscope-0000000000000abc");
    for bad in ["", "1:2", "2:1:1:1:1:1:1:1:1", "1:1:1:1:0:1:1:1:1", "1:1:1:1:1:999999:1:1:1"] {
        assert_eq!(Invitation::parse(bad.as_bytes()), None, "{bad}");
    }
    for obstacle in [None, Some(tickscope_wire::Obstacle::Static)] {
        let name = *b"redis-server\0\0\0\0";
        let hello = Hello {
            token: 1,
            time_ns: 2,
            pid: 3,
            forked_from: 4,
            name,
            signal: 28,
            context_offset: 5,
            has_go: true,
            obstacle,
        };
        assert_eq!(Hello::from_words(hello.to_words()), hello);
    }
}

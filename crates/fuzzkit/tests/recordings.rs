//! Recordings of injected samples: what comes back, and what damage does.

use std::collections::BTreeMap;

use proptest::prelude::*;
use tickscope_analysis::model::{CodeKind, Filter, Profile};
use tickscope_format::records::{CodeInfo, Move, Register, Retire};
use tickscope_format::{Ending, Recording};
use tickscope_fuzzkit::recording::{check, use_fully};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{Recorder, SampleHeader, start_record};
use tickscope_wire::event::{Frame, Tags};

const SPACE: u64 = 600;

#[derive(Clone, Debug)]
enum Step {
    Register { start: u64, length: u64 },
    Move { which: usize, to: u64 },
    Retire { which: usize },
    Sample(Vec<u64>),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => (0..SPACE, 1..60_u64).prop_map(|(start, length)| Step::Register { start, length }),
        1 => (any::<usize>(), 0..SPACE).prop_map(|(which, to)| Step::Move { which, to }),
        1 => any::<usize>().prop_map(|which| Step::Retire { which }),
        6 => prop::collection::vec(0..SPACE, 1..5).prop_map(Step::Sample),
    ];
    prop::collection::vec(step, 1..150)
}

/// The recording, with a chunk for each step, and each name's true exclusive and inclusive ticks.
fn play(steps: &[Step]) -> (Vec<u8>, BTreeMap<String, [u64; 2]>) {
    let (mut recorder, mut catalog) =
        (Recorder::new(Vec::new(), &start_record(0, 0, 1000, 64)), Catalog::default());
    let process = recorder.add_process(1, 0, "demo".into());
    let (mut live, mut truth) = (Vec::<(u64, u64, u64)>::new(), BTreeMap::<String, [u64; 2]>::new());
    for (time_ns, step) in (1..).zip(steps) {
        let mut take = |which: usize| (!live.is_empty()).then(|| live.swap_remove(which % live.len()));
        let placed = match *step {
            Step::Register { start, length } => {
                let info = CodeInfo { name: format!("f{time_ns}"), ..CodeInfo::default() };
                catalog.register(Register { id: time_ns, time_ns, start, length, info });
                Some((time_ns, start, length))
            }
            Step::Move { which, to } => take(which).map(|(id, from, length)| {
                assert!(catalog.relocate(&Move { id, time_ns, from, to }));
                (id, to, length)
            }),
            Step::Retire { which } => {
                take(which).filter(|&(id, start, _)| !catalog.retire(&Retire { id, time_ns, start }))
            }
            Step::Sample(ref addresses) => {
                let (frames, mut uses) = (
                    addresses.iter().map(|&address| Frame::new(address, false).0).collect::<Vec<_>>(),
                    Vec::new(),
                );
                catalog.find_references(Tags::default(), &frames, time_ns, &mut uses);
                recorder.add_sample(
                    process,
                    &SampleHeader { time_ns, weight_ns: 1, ..SampleHeader::default() },
                    &frames,
                    &uses,
                );
                let holder = |address: &u64| {
                    live.iter().find(|(_, start, length)| (*start..start + length).contains(address))
                };
                for code in
                    live.iter().filter(|&code| addresses.iter().any(|address| holder(address) == Some(code)))
                {
                    let ticks = truth.entry(format!("f{}", code.0)).or_default();
                    *ticks =
                        [ticks[0] + u64::from(holder(addresses.last().unwrap()) == Some(code)), ticks[1] + 1];
                }
                None
            }
        };
        if let Some(new @ (_, start, length)) = placed {
            live.retain(|&(_, old, old_length)| old >= start + length || start >= old + old_length);
            live.push(new);
        }
        recorder.flush();
    }
    (recorder.finish(1000).unwrap(), truth)
}

proptest! {
    #[test]
    fn regions_are_sorted_never_overlap_and_have_their_true_ticks(steps in steps()) {
        let (bytes, truth) = play(&steps);
        let recording = Recording::from_bytes(bytes).unwrap();
        let profile = Profile::build(&recording, &Filter::default(), &mut |_| {}).unwrap();
        prop_assert!(profile.regions.is_sorted_by_key(|region| (region.addresses.start, region.times.start)));
        let mut ticks = BTreeMap::<String, [u64; 2]>::new();
        for (index, region) in profile.regions.iter().enumerate() {
            let apart = |other: &tickscope_analysis::model::Region<'_>| {
                other.addresses.end <= region.addresses.start || other.times.end <= region.times.start || region.times.end <= other.times.start
            };
            prop_assert!(profile.regions[..index].iter().all(apart), "{:?}", region);
            if region.kind != CodeKind::Unknown {
                let sum = ticks.entry(profile.functions[region.function as usize].name.clone()).or_default();
                *sum = [sum[0] + region.ticks.exclusive, sum[1] + region.ticks.inclusive];
            }
        }
        prop_assert_eq!(ticks, truth);
    }

    #[test]
    fn damage_never_panics_and_never_passes_unseen(steps in steps(), changes in prop::collection::vec((any::<usize>(), 1..=255_u8), 1..4)) {
        let (mut bytes, _) = play(&steps);
        let (whole, length) = (bytes.clone(), bytes.len());
        changes.iter().for_each(|(place, flipped)| bytes[place % length] ^= flipped);
        if let Ok(recording) = Recording::from_bytes(bytes.clone()) {
            prop_assert!(recording.contents.ending != Ending::Whole || bytes == whole);
        }
        check(&bytes);
    }
}

#[test]
fn a_recording_cut_at_any_byte_opens_with_what_came_before() {
    let steps: Vec<_> = (0..20)
        .flat_map(|turn| [Step::Register { start: turn, length: 5 }, Step::Sample(vec![turn, 99])])
        .collect();
    let (bytes, _) = play(&steps);
    let count_at = |length: usize| {
        let recording = Recording::from_bytes(bytes[..length].to_vec()).ok()?;
        use_fully(&recording);
        assert_eq!(
            recording.contents.ending,
            if length == bytes.len() { Ending::Whole } else { Ending::Unfinished }
        );
        Some(recording.contents.sample_count)
    };
    let mut counts: Vec<_> = (0..=bytes.len()).map(count_at).collect();
    counts.dedup();
    assert_eq!(counts, [None].into_iter().chain((0..=20).map(Some)).collect::<Vec<_>>());
}

#[test]
fn no_sample_is_too_odd_to_count_when_nothing_is_filtered() {
    let mut recorder = Recorder::new(Vec::new(), &start_record(0, 0, 1000, 64));
    let process = recorder.add_process(1, 0, "demo".into());
    for (time_ns, wall_ns, repeats) in [(u64::MAX, 0, 0), (1, 1000, 9)] {
        recorder.add_sample(
            process,
            &SampleHeader { time_ns, wall_ns, repeats, ..SampleHeader::default() },
            &[1],
            &[],
        );
    }
    use_fully(&Recording::from_bytes(recorder.finish(0).unwrap()).unwrap());
}

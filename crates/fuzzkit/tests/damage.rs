//! Each parser takes its seed in full, and survives damage to it.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, TestRunner};
use tickscope_fuzzkit::{code_logs, extremes, recording, ring, unwind_tables};
use tickscope_unwind::{Host, Processor};
use tickscope_wire::event::WalkEnd;

/// Extreme numbers, as words and in LEB128. Chance would hardly ever make them.
const EXTREMES: [&[u8]; 6] = [
    &[0; 8],
    &[0xff; 4],
    &[0xff; 8],
    b"\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"\xff\xff\xff\xff\x0f",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

/// The checks assert for themselves.
fn survives_damage<T>(seed: Vec<u8>, cases: u32, check: fn(&[u8]) -> T) {
    let patch = prop_oneof![
        2 => any::<u8>().prop_map(|byte| vec![byte]),
        2 => (0..24_u8).prop_map(|byte| vec![byte]),
        1 => select(&EXTREMES[..]).prop_map(Vec::from),
    ];
    let damaged = prop::collection::vec((any::<Index>(), patch), 1..5).prop_map(|patches| {
        let mut bytes = seed.clone();
        for (place, patch) in patches {
            bytes[place.index(seed.len())..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = new);
        }
        bytes
    });
    let mut runner = TestRunner::new(Config { cases, failure_persistence: None, ..Config::default() });
    let outcome = runner.run(&damaged, |bytes| {
        check(&bytes);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn recordings() {
    assert_eq!(recording::check(&recording::seed()), Some(13));
    assert_eq!(recording::check(&extremes::recording_with(&[])), Some(13));
    survives_damage(recording::seed(), 500, recording::check);
}

proptest! {
    #![proptest_config(Config { cases: 1500, failure_persistence: None, ..Config::default() })]

    #[test]
    fn recordings_with_extreme_numbers(changes in prop::collection::vec((0..extremes::number_count(), select(&extremes::VALUES[..])), 1..4)) {
        recording::check(&extremes::recording_with(&changes));
    }
}

#[test]
fn rings() {
    assert_eq!(ring::check(&ring::seed()), 3);
    survives_damage(ring::seed(), 2000, ring::check);
}

#[test]
fn perf_maps() {
    assert_eq!(code_logs::check_perf_map(&code_logs::perf_map()), 5);
    survives_damage(code_logs::perf_map(), 2000, code_logs::check_perf_map);
}

#[test]
fn jitdumps() {
    assert_eq!(code_logs::check_jitdump(&code_logs::jitdump()), 4);
    survives_damage(code_logs::jitdump(), 2000, code_logs::check_jitdump);
}

#[test]
fn low_level_logs() {
    assert_eq!(code_logs::check_low_level_log(&code_logs::low_level_log()), 5);
    survives_damage(code_logs::low_level_log(), 2000, code_logs::check_low_level_log);
}

#[test]
fn an_index_of_unwind_tables_that_claims_more_entries_than_memory_has_is_not_used() {
    let mut input = unwind_tables::seed();
    let index = &mut input[8 * Host::REGISTER_COUNT..];
    // The count becomes eight bytes long.
    index[2] = 4;
    index[8..16].fill(0xff);
    assert_eq!(unwind_tables::check(&input), Some((1, WalkEnd::NoUnwindInfo)));
}

#[test]
fn unwind_tables() {
    assert_eq!(unwind_tables::check(&unwind_tables::seed()), Some((5, WalkEnd::Root)));
    survives_damage(unwind_tables::seed(), 5000, unwind_tables::check);
}

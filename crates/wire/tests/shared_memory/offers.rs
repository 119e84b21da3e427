//! The table of interpreters that the collector offers to the agent.

use std::sync::atomic::AtomicU64;

use tickscope_wire::interpreters::MAX_INTERPRETERS;
use tickscope_wire::{Arena, ArenaLayout};

#[test]
fn each_table_replaces_the_last_and_has_a_generation_of_its_own() {
    let layout = ArenaLayout { lanes: 1, lane_words: 64, blocks: 0 };
    let words = Vec::from_iter((0..layout.words()).map(|_| AtomicU64::new(0)));
    let offers = Arena::new(&words, layout).offers().unwrap();
    assert_eq!(offers.generation(), 0);
    for (generation, count) in (1..).zip([2, 9, 1, 0]) {
        offers.set((1..=count).map(|number| [number; 60]));
        let expected =
            (1..=MAX_INTERPRETERS as u64).map(|number| [if number <= count { number } else { 0 }; 60]);
        assert_eq!(
            (offers.generation(), Vec::from_iter(offers.slots())),
            (generation, Vec::from_iter(expected))
        );
    }
}

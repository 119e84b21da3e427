//! The table of interpreters that the collector offers to an agent.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_wire::interpreters::InterpreterWords;
use tickscope_wire::{Arena, ArenaLayout};

const LAYOUT: ArenaLayout = ArenaLayout { lanes: 1, lane_words: 512, blocks: 0 };

fn memory() -> Vec<AtomicU64> {
    (0..LAYOUT.words()).map(|_| AtomicU64::new(0)).collect()
}

fn offer(number: u64) -> InterpreterWords {
    std::array::from_fn(|index| (number + 1) * 1000 + index as u64)
}

#[test]
fn an_agent_gets_each_offer_once_and_only_the_last_eight_if_it_falls_behind() {
    let memory = memory();
    let offers = Arena::new(&memory, LAYOUT).offers().unwrap();
    assert_eq!(offers.numbers_from(0), 0..0);
    for number in 0..20 {
        offers.add(&offer(number));
        assert_eq!(offers.count(), number + 1);
        assert_eq!(offers.numbers_from(number), number..number + 1);
        assert_eq!(offers.numbers_from(0), number.saturating_sub(7)..number + 1);
        assert!(offers.numbers_from(0).all(|kept| offers.get(kept) == Some(offer(kept))));
    }
}

#[test]
fn a_count_that_the_program_has_overwritten_gives_at_most_eight_numbers() {
    let memory = memory();
    let offers = Arena::new(&memory, LAYOUT).offers().unwrap();
    for word in &memory {
        word.store(u64::MAX, Relaxed);
    }
    assert_eq!(offers.numbers_from(3).filter_map(|number| offers.get(number)).count(), 8);
    offers.add(&offer(0));
    assert_eq!(offers.numbers_from(3).count(), 0);
}

#[test]
fn an_arena_that_is_cut_short_has_no_offers() {
    assert!(Arena::new(&memory()[..LAYOUT.words() - 512], LAYOUT).offers().is_none());
}

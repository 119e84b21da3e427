//! The code table against a model that only scans.

use std::ops::Range;

use proptest::prelude::*;
use tickscope_analysis::code_table::{FOREVER, History, Span};

#[derive(Clone, Debug)]
enum Event {
    Add(Range<u64>),
    Remove(u64),
}

/// Mostly small spans, so that there are many slots, and some that are wide enough for the upper levels.
fn events() -> impl Strategy<Value = Vec<(u64, Event)>> {
    let add = (0..2000_u64, prop_oneof![20 => 0..6_u64, 1 => 0..2000_u64])
        .prop_map(|(start, length)| Event::Add(start..start + length));
    prop::collection::vec(
        (0..3_u64, prop_oneof![4 => add, 1 => (0..2000_u64).prop_map(Event::Remove)]),
        0..900,
    )
}

fn overlap(first: &Range<u64>, second: &Range<u64>) -> bool {
    first.start.max(second.start) < first.end.min(second.end)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn every_lookup_agrees_with_the_model(events in events(), probes in prop::collection::vec((0..4100_u64, 0..1000_u64), 300)) {
        let (mut history, mut model, mut time) = (History::default(), Vec::<Span<usize>>::new(), 0);
        for (value, (step, event)) in events.into_iter().enumerate() {
            time += step;
            let ends = |span: &Span<usize>| match &event {
                Event::Add(addresses) => overlap(addresses, &span.addresses),
                Event::Remove(start) => span.addresses.start == *start,
            };
            model.iter_mut().filter(|span| span.times.end == FOREVER && ends(span)).for_each(|span| span.times.end = time);
            match event {
                Event::Add(addresses) => {
                    history.add(time, addresses.clone(), value);
                    model.push(Span { addresses, times: time..FOREVER, value });
                }
                Event::Remove(start) => history.remove(time, start),
            }
        }
        let table = history.into_table();
        for (index, span) in table.spans().iter().enumerate() {
            let clashes = |other: &Span<usize>| overlap(&span.addresses, &other.addresses) && overlap(&span.times, &other.times);
            prop_assert!(!table.spans()[..index].iter().any(clashes));
        }
        let scan = |address: u64, time: u64| model.iter().find(|span| span.addresses.contains(&address) && span.times.contains(&time));
        for (address, time) in probes {
            let found = table.find(address, time);
            prop_assert!(found.times.contains(&time));
            for time in [time, found.times.start, found.times.end - 1] {
                prop_assert_eq!(found.span.map(|span| &table.spans()[span]), scan(address, time));
            }
        }
    }
}

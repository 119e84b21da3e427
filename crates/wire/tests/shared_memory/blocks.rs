//! The table of live blocks.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use tickscope_wire::blocks::Blocks;

fn memory(capacity: u32) -> Vec<AtomicU64> {
    (0..Blocks::words_for(capacity)).map(|_| AtomicU64::new(0)).collect()
}

#[test]
fn it_holds_exactly_its_capacity_in_memory_that_follows_the_count() {
    for (capacity, stride) in [(1, 16), (2047, 16), (4095, 4096), (262_143, 1 << 21), (262_144, 48)] {
        let words = memory(capacity);
        let blocks = Blocks::new(&words, capacity).unwrap();
        for count in 0..u64::from(capacity) {
            assert!(blocks.insert(0, count * stride).is_some(), "{count} of {capacity}");
            if count == 20_000 {
                assert!(words.iter().rposition(|word| word.load(Relaxed) != 0).unwrap() < 8 * 20_000);
            }
        }
        assert_eq!((blocks.insert(0, 8), blocks.iter().count()), (None, capacity as usize));
        blocks.remove(blocks.take(0, 0).unwrap()).unwrap();
        assert!(blocks.insert(0, 8).is_some());
    }
}

#[test]
fn threads_never_get_each_others_blocks() {
    let words = memory(4000);
    let blocks = Blocks::new(&words, 4000).unwrap();
    std::thread::scope(|scope| {
        for heap in 0..4 {
            scope.spawn(move || {
                for _ in 0..200 {
                    let ids: Vec<u64> =
                        (0..1000).map(|address| blocks.insert(heap, address).unwrap()).collect();
                    assert!(
                        (0..1000)
                            .map(|address| blocks.remove(blocks.take(heap, address).unwrap()).unwrap())
                            .eq(ids)
                    );
                }
            });
        }
    });
    assert_eq!((blocks.outstanding(), blocks.iter().count()), (0, 0));
}

proptest! {
    #[test]
    fn it_behaves_as_a_map(steps in prop::collection::vec((0..2_u32, 0..40_u64, prop::option::of(0..40_u64)), 0..300)) {
        let (words, mut model) = (memory(100), BTreeMap::new());
        let blocks = Blocks::new(&words, 100).unwrap();
        for (heap, address, to) in steps {
            match (blocks.take(heap, address), model.remove(&(heap, address)), to.filter(|&to| !model.contains_key(&(heap, to)))) {
                (None, None, _) => _ = model.insert((heap, address), blocks.insert(heap, address).unwrap()),
                (Some(taken), Some(id), Some(to)) => _ = blocks.put_back(taken, to).map(|()| model.insert((heap, to), id)),
                (Some(taken), id, _) => prop_assert_eq!(blocks.remove(taken), id),
                (None, ..) => prop_assert!(false, "it is missing"),
            }
        }
        let listed: BTreeMap<_, _> = blocks.iter().map(|(tag, address)| ((tag.heap(), address.unwrap()), tag.id())).collect();
        prop_assert_eq!(listed, model);
    }
}

//! Sessions that sample allocations.

use std::hint::black_box;

use tickscope::{
    Class, ErrorKind, Format, Function, Heap, Isolate, Metric, Options, Profile, Session, Timestamp,
};
use tickscope_testkit::{Folded, assert_near};

use crate::{Caller, alone};

fn folded(profile: &Profile, metric: Metric) -> Folded {
    let mut text = Vec::new();
    profile.export_metric(Format::Folded, metric, &mut text).unwrap();
    Folded::parse(&String::from_utf8(text).unwrap())
}

/// Allocated and live.
fn bytes_of(profile: &Profile, site: &str) -> [u64; 2] {
    [Metric::AllocBytes, Metric::LiveBytes].map(|metric| folded(profile, metric).through(&[site]))
}

#[inline(never)]
fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

#[test]
fn an_allocation_has_its_mixed_stack_and_its_tags_and_none_of_our_frames() {
    let _alone = alone();
    let (isolate, script, caller) = (Isolate::new("vm"), Function::new("script", "a.js", 1), Caller::new());
    let _code = caller.described("compiled").register().unwrap();
    let session = Options::new().heap_interval(1).start().unwrap();
    let (_inside, _label, _frame) = (isolate.enter(), tickscope::label("tenant", "acme"), script.enter());
    let mut grown = caller.call(|| block(1234));
    grown.reserve_exact(4321);
    let (profile, mut seen) = (session.stop().unwrap(), Vec::new());
    profile
        .for_each_allocation(|sample, allocation| {
            if [1234, 4321].contains(&allocation.size) {
                assert_eq!(
                    (sample.isolate_name(), sample.labels().next()),
                    (Some("vm"), Some(("tenant", "acme")))
                );
                assert!(
                    sample.is_whole()
                        && sample.frames().all(|frame| !frame.file.contains("tickscope/src/allocator")),
                    "{sample:?}"
                );
                seen.push((allocation.bytes, allocation.freed.is_some()));
            }
        })
        .unwrap();
    assert_eq!(seen, [(1234, true), (4321, false)]);
    assert_eq!(folded(&profile, Metric::AllocBytes).through(&["script", "compiled", "block"]), 1234);
}

#[test]
fn live_blocks_outlast_windows_clearing_ranges_and_changes_of_engine() {
    let _alone = alone();
    for options in [Options::new(), Options::new().window(10), Options::new().window_per_isolate(10)] {
        let session = options.heap_interval(1).start().unwrap();
        let (kept, dropped) = (block(1000), block(200));
        (0..1000).for_each(|_| drop(black_box(Box::new(1_u8))));
        tickscope_testkit::burn(30);
        drop(Options::new().rate(5000).depth(2000).start().unwrap());
        assert_eq!(bytes_of(&session.live_heap().unwrap(), "block"), [0, 1200]);
        let middle = Timestamp::now();
        session.pause().unwrap();
        let unseen = std::thread::spawn(move || (drop(dropped), block(7))).join().unwrap();
        session.resume().unwrap();
        let profile = session.snapshot().unwrap();
        assert_eq!(bytes_of(&profile, "block")[1], 1000);
        assert_eq!(bytes_of(&profile.between(middle..).unwrap(), "block"), [0, 1000]);
        session.clear().unwrap();
        let later = block(30);
        assert_eq!(bytes_of(&session.stop().unwrap(), "block"), [30, 1030]);
        drop((kept, unseen, later));
    }
}

#[test]
fn a_profile_up_to_a_moment_has_what_was_live_then() {
    let _alone = alone();
    let session = Options::new().heap_interval(1).cpu(false).start().unwrap();
    let (brief, middle) = (block(5 << 20), Timestamp::now());
    drop(brief);
    let profile = session.stop().unwrap();
    assert_eq!(bytes_of(&profile, "block"), [5 << 20, 0]);
    assert_eq!(bytes_of(&profile.between(..=middle).unwrap(), "block"), [5 << 20; 2]);
    assert_eq!(folded(&profile, Metric::PeakBytes).through(&["block"]), 5 << 20);
    assert_eq!(
        profile.export_metric(Format::Folded, Metric::Cpu, Vec::new()).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[test]
fn sampling_is_unbiased_and_a_later_session_starts_afresh() {
    let _alone = alone();
    let session = Options::new().heap_interval(1 << 14).start().unwrap();
    let kept: Vec<_> = (0..400_000).map(|index| block(64 + index % 2 * 192)).step_by(2).collect();
    drop(Options::new().heap_interval(1 << 15).start().unwrap());
    let [allocated, live] = bytes_of(&session.stop().unwrap(), "block");
    assert_near("allocated", allocated, 200_000 * 320, 0.1);
    assert_near("live", live, 200_000 * 64, 0.15);
    let session = Options::new().heap_interval(1).start().unwrap();
    drop(kept);
    let _small = block(1);
    assert_eq!(bytes_of(&session.stop().unwrap(), "block"), [1, 1]);
}

#[test]
fn a_sweep_can_move_objects_onto_each_other() {
    let _alone = alone();
    let (heap, other, class) = (Heap::new(), Heap::new(), Class::new("Cell"));
    let session = Options::new().heap_interval(1).cpu(false).start().unwrap();
    (0..20_000).for_each(|slot| heap.allocated(8 * slot, slot as usize, class, 0));
    other.allocated(8, 1 << 30, class, 0);
    heap.sweep(|address| Some(address + 8));
    heap.freed_range(0..8 * 19_998);
    heap.moved(8 * 19_998, 8 * 19_999);
    let mut sizes = Vec::new();
    let visit = |sample: tickscope::Sample<'_>, allocation: tickscope::Allocation<'_>| {
        if allocation.class.is_some() {
            assert!(sample.frames().next().unwrap().file.ends_with("library/heap.rs"), "{sample:?}");
            sizes.push(allocation.size);
        }
    };
    session.live_heap().unwrap().for_each_allocation(visit).unwrap();
    assert_eq!(sizes, [19_997, 19_999, 1 << 30]);
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let _alone = alone();
    for options in [
        Options::new().cpu(false),
        Options::new().heap_interval(u64::MAX),
        Options::new().heap_interval(1).heap_blocks(0),
    ] {
        assert_eq!(options.start().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(Session::start().unwrap().live_heap().unwrap_err().kind(), ErrorKind::InvalidInput);
}

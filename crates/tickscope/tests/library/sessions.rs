//! Sessions, windows and tags.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use tickscope::*;
use tickscope_testkit::{Folded, assert_near, burn};

use crate::{Caller, alone};

macro_rules! phases {
    ($($name:ident = $mark:literal),*) => {$(
        #[inline(never)]
        fn $name(milliseconds: u64) -> u64 {
            // The mark keeps the compiler from merging them.
            black_box((burn(milliseconds), $mark)).0
        }
    )*};
}

phases!(first = 1, second = 2, third = 3);

/// Under Wine one sample can be 30 ms, so what is held to a tenth has to run so many times as long.
const LONGER: u64 = if cfg!(windows) { 5 } else { 1 };

fn folded(profile: &Profile) -> Folded {
    let mut text = Vec::new();
    profile.export(Format::Folded, &mut text).unwrap();
    let folded = Folded::parse(&String::from_utf8(text).unwrap());
    if cfg!(windows) { folded.without_wines_dispatcher() } else { folded }
}

fn count_by<K: Ord>(profile: &Profile, key: impl Fn(Sample<'_>) -> K) -> BTreeMap<K, u64> {
    let mut counts = BTreeMap::new();
    profile.for_each_sample(|sample| *counts.entry(key(sample)).or_default() += sample.count()).unwrap();
    counts
}

#[test]
fn threads_from_before_and_after_the_start_are_found() {
    let (_alone, started) = (alone(), Barrier::new(2));
    thread::scope(|scope| {
        let earlier = thread::Builder::new().name("earlier".into()).spawn_scoped(scope, || {
            third(50);
            started.wait();
            started.wait();
            first(400 * LONGER)
        });
        started.wait();
        let session = Session::start().unwrap();
        started.wait();
        let truths =
            [earlier.unwrap(), scope.spawn(|| second(1000 * LONGER))].map(|thread| thread.join().unwrap());
        let (scratch, profile) = (tempfile::tempdir().unwrap(), session.stop().unwrap());
        profile.save(scratch.path().join("saved.tks")).unwrap();
        let stacks = folded(&Profile::open(scratch.path().join("saved.tks")).unwrap());
        assert_near("first", stacks.through(&["first", "burn"]), truths[0], 0.1);
        assert_near("second", stacks.through(&["second", "burn"]), truths[1], 0.1);
        assert_eq!(stacks.through(&["third"]) + stacks.through(&["[incomplete]"]), 0);
        let threads = count_by(&profile, |sample| sample.thread_name().to_owned());
        assert!(threads.contains_key("earlier") && !threads.contains_key("tickscope"), "{threads:?}");
        assert!(profile.to_string().contains("samples per CPU-second"));
    });
}

#[test]
fn a_pause_leaves_out_exactly_its_time() {
    let (_alone, session) = (alone(), Session::start().unwrap());
    let mut truth = 0;
    // Both before and after the timers have been stopped.
    for paused_for in [20, 300] {
        session.pause().unwrap();
        second(paused_for);
        session.resume().unwrap();
        truth += first(300 * LONGER);
    }
    let stacks = folded(&session.stop().unwrap());
    assert_near("first", stacks.through(&["first"]), truth, 0.1);
    assert_eq!(stacks.through(&["second"]), 0);
}

#[test]
#[cfg(target_os = "linux")]
fn overlapping_sessions_each_have_their_own_time_rate_and_depth() {
    let (Some(()), _alone) = (tickscope_testkit::needs_perf(), alone()) else { return };
    let (began, slow) = (Instant::now(), Options::new().rate(200).start().unwrap());
    let before = first(400);
    let fast = Options::new().rate(5000).depth(4).start().unwrap();
    let both = second(400);
    let (slow, elapsed) = (slow.stop().unwrap(), began.elapsed());
    let after = third(400);
    let fast = fast.stop().unwrap();
    let own = |profile: &Profile| count_by(profile, |sample| sample.thread())[&ThreadId::current()];

    assert_near("first", folded(&slow).through(&["first"]), before, 0.1);
    assert_near("second", folded(&slow).through(&["second"]), both, 0.1);
    tickscope_testkit::assert_rate("the slow rate", own(&slow), 200, before + both, elapsed);
    assert_eq!(folded(&slow).through(&["third"]) + folded(&fast).through(&["first"]), 0);
    assert_near("third", folded(&fast).through(&["[truncated]", "third"]), after, 0.1);
    assert!(own(&fast) > 3400, "{fast}");
}

#[test]
fn samples_carry_isolates_states_and_labels() {
    let (_alone, session) = (alone(), Options::new().isolates_only(true).start().unwrap());
    let (outer, inner) = (Isolate::new("outer"), Isolate::new("inner"));
    third(100);
    let tenant = Labels::new([("tenant", "acme"), ("request", "0")]);
    let in_outer = {
        let (_outer, _labels, _state) = (outer.enter(), tenant.enter(), State::new("parsing").enter());
        {
            let (_inner, _request) = (inner.enter(), label("request", "1"));
            second(200);
        }
        first(300 * LONGER)
    };
    let moved = thread::scope(|scope| {
        scope.spawn(|| (inner.enter().then(|| second(200)), ThreadId::current())).join().unwrap().1
    });
    let (ids, here) = ([outer.id(), inner.id()], ThreadId::current());
    drop((outer, inner, tenant));
    let profile = session.stop().unwrap();

    let tags = count_by(&profile, |sample| {
        let phase = sample.frames().find_map(|frame| {
            frame.name.strip_prefix("library::sessions::").filter(|name| name.len() <= 6).map(str::to_owned)
        });
        let labels: Vec<_> = sample.labels().map(|(key, value)| format!("{key}={value}")).collect();
        phase.map(|phase| {
            format!("{phase} {} {:?} {}", sample.isolate_name().unwrap(), sample.state(), labels.join(","))
        })
    });
    let expected = [
        r#"first outer Some("parsing") request=0,tenant=acme"#,
        "second inner None ",
        r#"second inner Some("parsing") request=1,tenant=acme"#,
    ];
    assert_eq!(tags.into_keys().flatten().collect::<Vec<_>>(), expected);

    let mut events = Vec::new();
    profile
        .for_each_isolate_event(|event| {
            events.extend(ids.contains(&event.isolate).then_some((
                event.thread,
                event.isolate,
                event.entered,
            )))
        })
        .unwrap();
    let [outer, inner] = ids;
    assert_eq!(
        events,
        [
            (here, outer, true),
            (here, inner, true),
            (here, inner, false),
            (here, outer, false),
            (moved, inner, true),
            (moved, inner, false)
        ]
    );

    let (of_outer, mut bytes) = (profile.isolate(outer).unwrap(), Vec::new());
    assert_near("one isolate", folded(&of_outer).total(), in_outer, 0.1);
    of_outer.export(Format::Recording, &mut bytes).unwrap();
    assert!(tickscope_testkit::recording::holds(&bytes, b"\x05outer"));
    assert!(!tickscope_testkit::recording::holds(&bytes, b"\x05inner"), "another isolate's name was copied");
}

trait Then: Sized {
    fn then<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }
}

impl Then for IsolateGuard<'_> {}

#[test]
fn a_window_keeps_the_newest_samples_with_their_names() {
    let (_alone, caller) = (alone(), Caller::new());
    let code = caller.described("gone").register().unwrap();
    let session = Options::new().rate(200).window(40).isolates_only(true).start().unwrap();
    let isolate = Isolate::new("vm");
    let middle = isolate.enter().then(|| {
        first(500);
        caller.call(|| second(250));
        let middle = Timestamp::now();
        third(100);
        middle
    });
    drop(code);
    (0..300_000).for_each(|_| drop(caller.described("later").register().unwrap()));

    let snapshot = session.snapshot().unwrap();
    assert_eq!(snapshot.sample_count(), 40);
    assert_near("overwritten", snapshot.overwritten(), 130, 0.15);
    let (before, after) = (snapshot.between(..middle).unwrap(), snapshot.between(middle..).unwrap());
    assert_eq!(before.sample_count() + after.sample_count(), 40);
    folded(&before).assert_share(folded(&before).through(&["gone", "second"]), 0.9);
    folded(&after).assert_share(folded(&after).through(&["third"]), 0.9);

    session.clear().unwrap();
    assert_eq!(
        (session.snapshot().unwrap().sample_count(), session.snapshot().unwrap().overwritten()),
        (0, 0)
    );
    isolate.enter().then(|| first(100));
    assert!(folded(&session.stop().unwrap()).through(&["first"]) > 0);
}

#[test]
fn a_noisy_isolate_evicts_anothers_samples_only_from_a_shared_window() {
    let _alone = alone();
    let [shared, private] = [Options::window, Options::window_per_isolate]
        .map(|window| window(Options::new().rate(200), 50).start().unwrap());
    let whole = Options::new().rate(200).start().unwrap();
    let (quiet, noisy) = (Isolate::new("quiet"), Isolate::new("noisy"));
    quiet.enter().then(|| first(100));
    noisy.enter().then(|| second(500));
    let counts = |session: &Session| count_by(&session.snapshot().unwrap(), |sample| sample.isolate());
    assert_eq!(counts(&shared).get(&Some(quiet.id())), None);
    assert_eq!(counts(&private)[&Some(quiet.id())], counts(&whole)[&Some(quiet.id())].min(50));
    assert_eq!(counts(&private)[&Some(noisy.id())], 50);
}

#[test]
fn wall_time_is_sampled_beside_a_cpu_session() {
    #[inline(never)]
    fn asleep() -> u64 {
        let began = Instant::now();
        thread::sleep(Duration::from_millis(600 * LONGER));
        began.elapsed().as_nanos() as u64
    }
    let _alone = alone();
    let (cpu, wall) = (Session::start().unwrap(), Options::new().clock(Clock::Wall).start().unwrap());
    let (slept, worked) = (asleep(), first(600 * LONGER));
    let (wall, cpu) = (wall.stop().unwrap(), folded(&cpu.stop().unwrap()));
    assert_near("asleep", folded(&wall).through(&["asleep"]), slept, 0.1);
    assert_near("on the CPU", cpu.through(&["first"]), worked, 0.1);
    assert!(cpu.through(&["asleep"]) < slept / 50);
    let mut text = Vec::new();
    wall.export_metric(Format::Folded, Metric::Cpu, &mut text).unwrap();
    assert_near(
        "the wall session's CPU time",
        Folded::parse(&String::from_utf8(text).unwrap()).through(&["first"]),
        worked,
        0.1,
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_sleeper_is_never_woken_and_keeps_its_isolate_and_interpreted_frames() {
    #[inline(never)]
    fn polling() -> u64 {
        let began = Instant::now();
        // SAFETY: it is given no descriptors.
        assert_eq!(unsafe { libc::poll(std::ptr::null_mut(), 0, 600) }, 0);
        began.elapsed().as_nanos() as u64
    }
    let _alone = alone();
    let isolate = Isolate::new("tenant");
    let session = Options::new().clock(Clock::Wall).engine(Engine::Interrupter).start().unwrap();
    let slept = {
        let (_entered, _frame) = (isolate.enter(), Function::new("script", "demo.src", 1).enter());
        polling()
    };
    let profile = session.stop().unwrap();
    assert_near(
        "polling",
        folded(&profile.isolate(isolate.id()).unwrap()).through(&["script", "polling"]),
        slept,
        0.05,
    );
}

/// Rust's locks sleep in glibc's `syscall`, which on aarch64 keeps its return address in a register.
#[test]
#[cfg(target_os = "linux")]
fn a_sleeper_in_a_frameless_function_has_its_callers() {
    #[inline(never)]
    fn parked() -> u64 {
        let began = Instant::now();
        thread::park_timeout(Duration::from_millis(300));
        began.elapsed().as_nanos() as u64
    }
    let _alone = alone();
    let session = Options::new().clock(Clock::Wall).start().unwrap();
    let slept = parked();
    assert_near("parked", folded(&session.stop().unwrap()).through(&["parked", "syscall"]), slept, 0.1);
}

#[test]
fn brief_threads_that_register_are_counted() {
    let _alone = alone();
    #[cfg(unix)]
    let _pause = tickscope_testkit::Pause::begin();
    let session = Session::start().unwrap();
    let brief = || {
        register_thread();
        first(6)
    };
    let truth = (0..200).map(|_| thread::spawn(brief).join().unwrap()).sum();
    assert_near("brief threads", folded(&session.stop().unwrap()).through(&["first"]), truth, 0.2);
}

#[test]
fn an_allocator_can_set_a_counter() {
    let (_alone, session) = (alone(), Session::start().unwrap());
    crate::HEAP_COUNTER.store(Counter::new("live bytes").as_raw(), std::sync::atomic::Ordering::Relaxed);
    thread::spawn(|| black_box(vec![first(200)])).join().unwrap();
    let profile = session.stop().unwrap();
    crate::HEAP_COUNTER.store(0, std::sync::atomic::Ordering::Relaxed);
    let mut trace = Vec::new();
    profile.export(Format::Chrome, &mut trace).unwrap();
    assert!(String::from_utf8(trace).unwrap().contains(r#""name":"live bytes""#));
}

//! The example programs' profiles.

use std::collections::{BTreeMap, BTreeSet};

use tickscope::{CodeKind, Format, Listen, Metric, Options, Profile};
use tickscope_testkit::{Folded, Scratch, assert_near};
use tiny::Vm;

fn profile_of(file: &str, source: &str) -> (Profile, Folded) {
    let session = Options::new().isolates_only(true).start().unwrap();
    let vm = Vm::new(file, source).unwrap();
    vm.run("main").unwrap();
    let (whole, mut isolate, mut text) = (session.stop().unwrap(), None, Vec::new());
    whole
        .for_each_sample(|sample| {
            isolate = sample.isolate().filter(|_| sample.isolate_name() == Some(file)).or(isolate)
        })
        .unwrap();
    let profile = whole.isolate(isolate.unwrap()).unwrap();
    profile.export(Format::Folded, &mut text).unwrap();
    (profile, Folded::parse(&String::from_utf8(text).unwrap()))
}

#[test]
fn both_tiers_compute_the_same() {
    let program = "(fn fib (n) (if (< n 2) n (+ (fib (- n 1)) (fib (- n 2))))) (cold main () (fib 20))";
    for source in [program.to_owned(), program.replace("(fn", "(cold")] {
        assert_eq!(Vm::new("fib", &source).unwrap().run("main"), Ok(6765));
    }
}

#[test]
fn interpreted_compiled_and_native_frames_come_in_true_order() {
    let (profile, folded) = profile_of("tiers.tiny", include_str!("../programs/tiers.tiny"));
    let in_burn = folded.through(&[
        "tiny::vm::Vm::run",
        "interpret",
        "main",
        "each",
        "outer",
        "interpret",
        "middle",
        "burn",
    ]);
    let in_count = folded.through(&["interpret", "main", "each", "outer", "count"]);
    folded.assert_share(in_burn, 0.1);
    folded.assert_share(in_count, 0.1);
    folded.assert_share(in_burn + in_count, 0.8);
    assert_eq!(folded.through(&["[incomplete]"]), 0, "{folded}");

    let (mut seen, mut states) = (BTreeSet::new(), BTreeSet::new());
    profile
        .for_each_sample(|sample| {
            let guests = sample.frames().filter(|frame| frame.kind == CodeKind::Guest);
            seen.extend(
                guests.map(|frame| format!("{} {} {}:{}", frame.name, frame.tier, frame.file, frame.line)),
            );
            states.extend(sample.state().map(str::to_owned));
        })
        .unwrap();
    for frame in [
        "main interpreted tiers.tiny:4",
        "outer cranelift tiers.tiny:7",
        "middle interpreted tiers.tiny:10",
        "count interpreted tiers.tiny:15",
    ] {
        assert!(seen.contains(frame), "no {frame} in {seen:#?}");
    }
    assert!(seen.iter().any(|frame| frame.starts_with("count cranelift")) && states.contains("running"));
}

#[test]
fn functions_that_take_turns_at_one_address_keep_their_own_time() {
    let (profile, _) = profile_of("reuse.tiny", include_str!("../programs/reuse.tiny"));
    let (mut time, mut pages, mut compiling) = (BTreeMap::<String, u64>::new(), BTreeSet::new(), 0);
    profile
        .for_each_sample(|sample| {
            compiling += u64::from(sample.state() == Some("compiling"));
            if let Some(leaf) = sample.frames().next().filter(|leaf| leaf.tier == "cranelift") {
                assert_eq!(leaf.kind, CodeKind::Collected);
                *time.entry(leaf.name).or_default() += sample.cpu_time().as_nanos() as u64;
                pages.insert(leaf.address / 4096);
            }
        })
        .unwrap();
    assert!(pages.len() == 1 && compiling > 0);
    assert_near("the first's share", time["first"], (time["first"] + time["second"]) * 7 / 10, 0.07);
}

#[test]
fn objects_keep_their_site_and_class_through_a_moving_collector() {
    let session = Options::new().heap_interval(8192).cpu(false).start().unwrap();
    let vm = Vm::new("objects.tiny", include_str!("../programs/objects.tiny")).unwrap();
    assert_eq!(vm.run("main"), Ok(100_000));
    let (profile, mut live_by_class) = (session.stop().unwrap(), BTreeMap::<String, u64>::new());
    let [allocated, live] = [Metric::AllocBytes, Metric::LiveBytes].map(|metric| {
        let mut text = Vec::new();
        profile.export_metric(Format::Folded, metric, &mut text).unwrap();
        Folded::parse(&String::from_utf8(text).unwrap())
    });
    assert_near("tokens", allocated.through(&["main", "request", "tokenize"]), 320_000_000, 0.05);
    assert_near("entries", live.through(&["main", "request", "remember"]), 25_600_000, 0.1);
    assert_eq!([live.through(&["tokenize"]), live.through(&["configure"])], [0, 120]);
    assert_eq!(live.through(&["remember"]), allocated.through(&["remember"]));
    profile
        .for_each_allocation(|_, allocation| {
            if allocation.freed.is_none() {
                *live_by_class.entry(allocation.class.unwrap().into()).or_default() += allocation.bytes
            }
        })
        .unwrap();
    assert_eq!(
        live_by_class,
        BTreeMap::from([("Config".into(), 120), ("Entry".into(), live.through(&["remember"]))])
    );
}

#[test]
fn the_viewer_shows_the_running_vm_with_its_source_and_instructions() {
    let (session, scratch) = (Options::new().isolates_only(true).start().unwrap(), Scratch::empty());
    let (server, routes) = (session.listen(Listen::on(0)).unwrap(), session.routes().unwrap());
    routes.allow_source_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/programs"));
    routes.allow_source_suffix("tiny");
    let vm = Vm::new("tiers.tiny", include_str!("../programs/tiers.tiny")).unwrap();
    vm.run("main").unwrap();
    let given = r#"{"hot": "count", "tracks": ["Isolate tiers.tiny"]}"#.parse().unwrap();
    let Some(seen) = scratch.browse("runtime", server.url(), given) else { return };
    let has = |part: &str, text: &str| seen[part].to_string().contains(text);
    assert!(has("source", "%|15|(set x (+ (* x 31) n))") && has("instructions", "ret"), "{seen}");
    assert!(has("legend", "cranelift") && has("legend", "interpreted") && has("legend", "native"), "{seen}");
}

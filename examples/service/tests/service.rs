//! Labels follow tasks, async functions have their own names, and benchmarks are profiled.

use std::hint::black_box;
use std::sync::Mutex;

use criterion::profiler::Profiler;
use tickscope::{CriterionProfiler, Format, LabelLayer, Labels, Profile, Session};
use tickscope_testkit::{Folded, assert_near, burn};
use tokio::task::{JoinHandle, LocalSet, spawn, spawn_local};
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::SubscriberExt;

/// A session samples the whole process.
static ALONE: Mutex<()> = Mutex::new(());
const TENANTS: [(&str, u64); 3] = [("acme", 32), ("bolt", 8), ("zenith", 15)];

async fn parse(milliseconds: u64) -> u64 {
    let mut took = 0;
    for _ in 0..20 {
        took += burn(milliseconds);
        tokio::task::yield_now().await;
    }
    took
}

async fn render(milliseconds: u64) -> u64 {
    tokio::task::yield_now().await;
    black_box(burn(milliseconds))
}

fn folded(profile: &Profile) -> Folded {
    let mut text = Vec::new();
    profile.export(Format::Folded, &mut text).unwrap();
    Folded::parse(&String::from_utf8(text).unwrap())
}

/// Runs a task for each tenant, and checks the time of the samples that have its label and `also`. `start` starts one.
fn check_tenants(also: (&str, &str), start: impl Fn(&'static str, u64) -> JoinHandle<u64>) {
    let _alone = ALONE.lock();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let session = Session::start().unwrap();
    let truths = LocalSet::new().block_on(&runtime, async {
        let mut truths = Vec::new();
        for task in TENANTS.map(|(tenant, milliseconds)| start(tenant, milliseconds)) {
            truths.push(task.await.unwrap());
        }
        truths
    });
    let profile = session.stop().unwrap();
    for ((tenant, _), truth) in TENANTS.into_iter().zip(truths) {
        let mut found = 0;
        profile
            .for_each_sample(|sample| {
                if [("tenant", tenant), also].iter().all(|pair| sample.labels().any(|label| label == *pair)) {
                    found += sample.cpu_time().as_nanos() as u64;
                }
            })
            .unwrap();
        assert_near(tenant, found, truth, 0.1);
    }
}

#[test]
fn attached_labels_and_the_guards_inside_them_follow_their_task() {
    check_tenants(("route", "/"), |tenant, milliseconds| {
        spawn_local(Labels::new([("route", "/")]).attach(async move {
            let _held_across_await = tickscope::label("tenant", tenant);
            parse(milliseconds).await
        }))
    });
}

#[test]
fn spans_become_labels_beside_those_that_are_attached() {
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(LabelLayer::new().field("tenant")),
    )
    .unwrap();
    check_tenants(("span", "parse"), |tenant, milliseconds| {
        let request = async move { parse(milliseconds).instrument(info_span!("parse")).await };
        spawn(request.instrument(info_span!("request", tenant)))
    });
    check_tenants(("span", "parse"), |tenant, milliseconds| {
        spawn(Labels::new([("tenant", tenant)]).attach(parse(milliseconds).instrument(info_span!("parse"))))
    });
}

#[test]
fn async_functions_have_the_names_that_they_were_given() {
    let _alone = ALONE.lock();
    let (runtime, session) =
        (tokio::runtime::Builder::new_current_thread().build().unwrap(), Session::start().unwrap());
    let truths = runtime.block_on(async { [("parse", parse(10).await), ("render", render(400).await)] });
    let folded = folded(&session.stop().unwrap());
    for (name, truth) in truths {
        // One that is not inlined has the name of its symbol.
        let symbol = format!("{name}::{{{{closure}}}}");
        assert_near(name, folded.directly(&[name, "burn"]) + folded.directly(&[&symbol, "burn"]), truth, 0.1);
    }
}

#[test]
fn a_benchmark_gets_a_recording_and_a_flame_graph() {
    let (_alone, folder) = (ALONE.lock(), tempfile::tempdir().unwrap());
    let (mut profiler, folder) = (CriterionProfiler::default(), folder.path().join("sum/profile"));
    profiler.start_profiling("sum", &folder);
    let truth = burn(300);
    profiler.stop_profiling("sum", &folder);
    assert_near(
        "it",
        folded(&Profile::open(folder.join("profile.tks")).unwrap()).through(&["burn"]),
        truth,
        0.1,
    );
    assert!(std::fs::read_to_string(folder.join("flamegraph.svg")).unwrap().contains("burn"));
}

#[test]
fn a_future_that_is_dropped_has_its_labels_for_that() {
    struct Costly;
    impl Drop for Costly {
        fn drop(&mut self) {
            burn(400);
        }
    }
    let (_alone, session, costly) = (ALONE.lock(), Session::start().unwrap(), Costly);
    drop(Labels::new([("tenant", "acme")]).attach(async move { drop(costly) }));
    let mut found = 0;
    let profile = session.stop().unwrap();
    profile
        .for_each_sample(|sample| {
            if sample.labels().eq([("tenant", "acme")]) {
                found += sample.cpu_time().as_nanos() as u64;
            }
        })
        .unwrap();
    assert_near("acme", found, 400_000_000, 0.1);
}

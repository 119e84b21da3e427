//! What a runtime's own calls cost.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tickscope::{Code, Frame, Function, Isolate, Labels, Options, Sampler, State, ThreadId};

use crate::measure::{Bench, Series, figure, seconds};

/// In MiB.
fn resident() -> f64 {
    figure(&std::fs::read_to_string("/proc/self/status").expect("our own status"), "VmRSS:") / 1024.0
}

pub fn tags(bench: &Bench) {
    tags_when(bench, "no session");
    let _session = Options::new().window(10_000).start().expect("a session");
    tags_when(bench, "in a session");
}

/// The rings have room for a burst, so every event is written.
fn time_bursts(bench: &Bench, what: &str, work: impl Fn()) {
    bench.show(what, "ns", || {
        let burst = |_| {
            std::thread::sleep(Duration::from_millis(35));
            let began = Instant::now();
            (0..1000).for_each(|_| work());
            began.elapsed().as_nanos() as f64 / 1000.0
        };
        let bursts = (20.0 * bench.effort).ceil();
        (0..bursts as u32).map(burst).sum::<f64>() / bursts
    });
}

fn tags_when(bench: &Bench, when: &str) {
    let (function, isolate, labels) =
        (Function::new("f", "", 0), Isolate::new("vm"), Labels::new([("tenant", "acme")]));
    bench.time(&format!("Setting a state, {when}"), 100_000_000, || _ = black_box(State::RUNNING).set());
    bench.time(&format!("Pushing and popping a shadow frame, {when}"), 100_000_000, || {
        drop(black_box(function).enter())
    });
    bench.time(&format!("Entering and leaving labels, {when}"), 10_000_000, || drop(labels.enter()));
    bench.time(&format!("Making, entering and dropping a label, {when}"), 500_000, || {
        drop(tickscope::label("request", "12345"))
    });
    let marker = tickscope::Marker::new("collection");
    time_bursts(bench, &format!("Entering and leaving an isolate, {when}"), || drop(isolate.enter()));
    time_bursts(bench, &format!("A span, {when}"), || drop(black_box(marker).span()));
    time_bursts(bench, &format!("An instant, {when}"), || black_box(marker).instant());
    let (mut live, mut turn, before) = (Vec::new(), 0, resident());
    let mut timed_rounds = |counts_retiring: bool| {
        let (mut spent, rounds) = (Duration::ZERO, (20.0 * bench.effort).ceil());
        for _ in 0..rounds as u32 {
            let began = Instant::now();
            live.extend((turn..turn + 10_000).map(|turn: u64| {
                Code::builder("function", 0x1000_0000 + turn * 7919 % 20_011 * 256, 256)
                    .tier("jit")
                    .bytes(&[0x90; 256])
                    .register()
            }));
            let registered = Instant::now();
            live.clear();
            spent += if counts_retiring { registered.elapsed() } else { registered - began };
            turn += 10_000;
        }
        spent.as_nanos() as f64 / (rounds * 10_000.0)
    };
    bench.show(&format!("Registering 256 bytes of code, {when}"), "ns", || timed_rounds(false));
    bench.show(&format!("Retiring it, {when}"), "ns", || timed_rounds(true));
    println!("{:72} {:10.2} MiB", format!("Growth in memory over {turn} of those"), resident() - before);
}

/// The benchmark's own program is the large one here. `CARGO_PROFILE_BENCH_DEBUG=full` gives it full debug information.
pub fn stop(bench: &Bench) {
    let session = Options::new().start().expect("a session");
    crate::slowdown::work_in_threads(bench.scaled(300));
    let scratch = crate::measure::scratch();
    let taken =
        seconds(|| session.stop().and_then(|profile| profile.save(scratch.path("own.tks"))).expect("a file"));
    // Only a process's first session has to read its files.
    Series(vec![1e3 * taken]).print("Stopping a session and saving its profile", "ms");
}

#[inline(never)]
fn at_depth(depth: usize, work: &mut dyn FnMut()) {
    if depth == 0 {
        work()
    } else {
        at_depth(black_box(depth - 1), work)
    }
    black_box(());
}

pub fn on_demand(bench: &Bench) {
    let (sampler, mut buffer) = (Sampler::new(), [Frame::default(); 256]);
    at_depth(32, &mut || {
        bench.time("This thread's sample, 32 frames", 1_000_000, || {
            _ = black_box(sampler.this_thread(0, &mut buffer[..32]))
        })
    });

    let (done, (sender, receiver)) = (AtomicBool::new(false), std::sync::mpsc::channel());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _ = sender.send(ThreadId::current());
            at_depth(24, &mut || while !black_box(&done).load(Relaxed) {});
        });
        let target = receiver.recv().expect("its id");
        bench.show("Another thread's samples, 32 frames", "per s", || {
            let (began, count) = (Instant::now(), 10_000.0 * bench.effort);
            (0..count as u32).for_each(|_| {
                _ = sampler.thread(target, Duration::from_secs(60), &mut buffer).expect("an answer")
            });
            count / began.elapsed().as_secs_f64()
        });
        done.store(true, Relaxed);
    });
}

//! What Tickscope costs. `cargo bench -- PART` runs one of the parts in `main`.
//! Run it on a quiet machine: `cargo bench`. With `-- --quick` it only shows that it runs.

mod viewer;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use tickscope::{Allocator, Code, Frame, Function, Isolate, Labels, Options, Sampler, State, ThreadId};
use tickscope_testkit::{Run, Sandbox, Scratch, needs_perf, program, thread_cpu_ns, tool};

struct Bench {
    runs: usize,
    /// Scales the length of each run.
    effort: f64,
}

impl Bench {
    /// Prints the median of several runs, and their range.
    fn show(&self, what: &str, unit: &str, mut run: impl FnMut() -> f64) {
        let mut results: Vec<f64> = (0..self.runs).map(|_| run()).collect();
        results.sort_by(f64::total_cmp);
        println!(
            "{what:64} {:10.2} {unit:6} ({:.2} to {:.2})",
            results[self.runs / 2],
            results[0],
            results[self.runs - 1]
        );
    }

    fn time(&self, what: &str, count: u64, mut operation: impl FnMut()) {
        let count = (count as f64 * self.effort) as u64;
        self.show(what, "ns", || {
            let began = Instant::now();
            (0..count).for_each(|_| operation());
            began.elapsed().as_nanos() as f64 / count as f64
        });
    }
}

/// A field of `/proc/PID/status`, in MiB.
fn mebibytes(status: &str, field: &str) -> f64 {
    let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("the field");
    line.trim().trim_end_matches(" kB").parse::<f64>().expect("a number") / 1024.0
}

fn resident() -> f64 {
    mebibytes(&std::fs::read_to_string("/proc/self/status").expect("our own status"), "VmRSS:")
}

fn command(bench: &Bench) {
    let (scratch, seconds) = (Scratch::with(env!("CARGO_BIN_EXE_tickscope")), bench.effort);
    ["pause.c", "split.c"].iter().for_each(|source| scratch.build(source, ""));
    let figure = |name: &str| scratch.quality()[name].as_f64().unwrap_or(f64::NAN);
    let pause = |output: String| {
        output.split_whitespace().nth(1).and_then(|word| word.parse().ok()).unwrap_or(f64::NAN)
    };
    bench.show("Handler's time, 64 frames, 10 kHz", "ns", || {
        scratch.record(&format!("--rate 10000 -- ./pause 57 {seconds}"));
        figure("handler_median_ns")
    });
    bench.show("Thread's pause for a sample, against an empty handler's", "times", || {
        let floor = pause(
            scratch.command("./pause").args(format!("57 {seconds} floor 10000").split(' ')).run().stdout,
        );
        pause(scratch.record(&format!("--rate 10000 -- ./pause 57 {seconds}")).stdout) / floor
    });
    bench.show("Samples per CPU-second at 10 kHz, with perf", "", || {
        scratch.record(&format!("--rate 10000 -- ./split 1 {seconds}"));
        figure("rate")
    });
    bench.show("Recording's size", "B/each", || {
        scratch.read("tickscope.tks").len() as f64 / figure("samples")
    });
    bench.show("Samples per CPU-second at 10 kHz, by the interrupter", "", || {
        let words = format!("record --engine interrupter --rate 10000 -- ./split 1 {seconds}");
        scratch.tickscope(&words).refusing(&[libc::SYS_perf_event_open]).succeeds();
        figure("rate")
    });
    let script = format!(
        "my %h; $h{{$_ % 1000}} = sprintf('%.2f', $_) for 1..{}; open my $f, '/proc/self/status'; print <$f>",
        5e6 * seconds
    );
    bench.show("Our memory resident in perl, at 10 kHz", "MiB", || {
        let profiled = scratch.tickscope("record --rate 10000 -- perl -e").arg(&script).succeeds().stdout;
        mebibytes(&profiled, "VmRSS:")
            - mebibytes(&scratch.command("perl").args(["-e", &script]).succeeds().stdout, "VmRSS:")
    });
    bench.show("tickscope record -- true", "ms", || {
        let began = Instant::now();
        scratch.record("-- true");
        began.elapsed().as_secs_f64() * 1e3
    });
}

/// Mixed sizes with 1,024 blocks live. Returns the nanoseconds for a pair.
#[inline(never)]
fn allocation_pairs(allocator: &impl GlobalAlloc, count: usize) -> f64 {
    let (mut slots, mut random, began) =
        ([(std::ptr::null_mut::<u8>(), Layout::new::<u8>()); 1024], 1_u32, thread_cpu_ns());
    for turn in 0..count + slots.len() {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let (block, layout) = &mut slots[turn % 1024];
        // SAFETY: each block is freed once, with the layout that it was made with.
        unsafe {
            if !block.is_null() {
                allocator.dealloc(*block, *layout);
            }
            *layout = Layout::from_size_align_unchecked(16 + (random >> 24) as usize, 8);
            *block = if turn < count { black_box(allocator.alloc(*layout)) } else { std::ptr::null_mut() };
        }
    }
    (thread_cpu_ns() - began) as f64 / count as f64
}

fn heap(bench: &Bench) {
    let scratch = Scratch::with(env!("CARGO_BIN_EXE_tickscope"));
    scratch.build("pairs.c", "");
    let rounds = (200.0 * bench.effort) as usize;
    for threads in [1, 2] {
        bench.show(
            &format!("malloc and free under --heap, against plain; threads: {threads}"),
            "times",
            || {
                scratch
                    .record(&format!("--heap -- ./pairs {threads} {rounds}"))
                    .stdout
                    .trim()
                    .parse()
                    .unwrap_or(f64::NAN)
            },
        );
    }
    let wrapped = Allocator::new(System);
    let added = || {
        let mut rounds: Vec<f64> = (0..rounds)
            .map(|_| allocation_pairs(&wrapped, 100_000) - allocation_pairs(&System, 100_000))
            .collect();
        rounds.sort_by(f64::total_cmp);
        rounds[rounds.len() / 2]
    };
    bench.show("A plain pair", "ns", || allocation_pairs(&System, 1_000_000));
    bench.show("What the wrapper adds to a pair, no session", "ns", added);
    let _session = Options::new().heap(Options::DEFAULT_HEAP_INTERVAL).cpu(false).start().expect("a session");
    bench.show("What the wrapper adds to a pair, in a session", "ns", added);
}

/// Milliseconds from the moment at which a shell's command touched `exited`, until now.
fn since_exit(scratch: &Scratch) -> f64 {
    let exited =
        std::fs::metadata(scratch.path("exited")).and_then(|file| file.modified()).expect("the mark");
    SystemTime::now().duration_since(exited).expect("a steady clock").as_secs_f64() * 1e3
}

fn annotate(bench: &Bench) {
    if needs_perf().and(tool("perf")).and(tool("node")).is_none() {
        return;
    }
    let (chain, seconds) = (program("chain.js"), 0.2 + 2.0 * bench.effort);
    let script = |flags: &str| format!("node {flags} '{}' {seconds}; : >exited", chain.display());
    let ours = || {
        let scratch = Scratch::with(env!("CARGO_BIN_EXE_tickscope"));
        scratch.tickscope("record -- sh -c").arg(script("")).succeeds();
        assert!(scratch.tickscope("annotate inner").succeeds().stdout.contains("imul"));
        since_exit(&scratch)
    };
    let perfs = || {
        let scratch = Scratch::with(env!("CARGO_BIN_EXE_tickscope"));
        let perf = |words: &str| {
            let mut command = scratch.command("perf");
            command.args(words.split(' ')).env("HOME", scratch.path(""));
            command
        };
        perf("record -q -N -F 1000 -k mono -e cpu-clock:u -o perf.data -- sh -c")
            .arg(script("--perf-prof"))
            .succeeds();
        // Only these two commands count: neither perf's own ending, nor finding out its name for the function.
        scratch.write("exited", "");
        perf("inject --jit -i perf.data -o injected.data").succeeds();
        let injecting = since_exit(&scratch);
        let report = perf("report -i injected.data --stdio -q --sort sym").succeeds().stdout;
        let name = report
            .lines()
            .filter_map(|line| line.split_once("[.] "))
            .find(|(_, name)| name.contains("*inner"));
        scratch.write("exited", "");
        let listing =
            perf("annotate -i injected.data --stdio -s").arg(name.expect("inner").1.trim()).succeeds();
        assert!(listing.stdout.contains("imul"));
        injecting + since_exit(&scratch)
    };
    bench.show("From Node's exit to an annotated listing", "ms", ours);
    bench.show("How much sooner that is than perf inject and annotate", "times", || perfs() / ours());
}

fn tags(bench: &Bench, when: &str) {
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
    // In bursts that the rings have room for, so that every event is written.
    bench.show(&format!("Entering and leaving an isolate, {when}"), "ns", || {
        let burst = |_| {
            std::thread::sleep(Duration::from_millis(35));
            let began = Instant::now();
            (0..1000).for_each(|_| drop(isolate.enter()));
            began.elapsed().as_nanos() as f64 / 1000.0
        };
        let bursts = (20.0 * bench.effort).ceil();
        (0..bursts as u32).map(burst).sum::<f64>() / bursts
    });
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
    println!("{:64} {:10.2} MiB", format!("Growth in memory over {turn} of those"), resident() - before);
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

fn on_demand(bench: &Bench) {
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

fn main() {
    let is_quick = std::env::args().any(|word| word == "--quick") || cfg!(debug_assertions);
    let bench = if is_quick { Bench { runs: 1, effort: 0.05 } } else { Bench { runs: 5, effort: 1.0 } };
    let in_a_runtime: fn(&Bench) = |bench| {
        tags(bench, "no session");
        let _session = Options::new().window(10_000).start().expect("a session");
        tags(bench, "in a session");
    };
    let parts = [
        ("command", command as fn(&Bench)),
        ("heap", heap),
        ("annotate", annotate),
        ("viewer", viewer::run),
        ("runtime", in_a_runtime),
        ("on-demand", on_demand),
    ];
    let named: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    parts
        .iter()
        .filter(|(name, _)| named.is_empty() || named.iter().any(|word| word == name))
        .for_each(|(_, part)| part(&bench));
}

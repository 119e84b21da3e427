//! The viewer on a million samples.

use std::time::Instant;

use tickscope_profile::Frame;
use tickscope_profile::collect::{Recorder, Tick, start_record};
use tickscope_profile::recording::records::{CodeInfo, Register};
use tickscope_profile::runtime::Catalog;
use tickscope_testkit::{Run, Scratch};
use tickscope_wire::event::{Source, ThreadKey, WalkEnd};

use crate::Bench;

const FUNCTIONS: u64 = 20_000;
const DEPTH: usize = 32;
const BYTES: [u8; 16] = [0x90; 16];

/// Eight threads, each of which keeps a random part of its last stack and goes on by a few likely callees.
fn recording(samples: u64) -> Vec<u8> {
    let (mut recorder, mut catalog) =
        (Recorder::new(Vec::new(), &start_record(0, 0, 1000, 64)), Catalog::default());
    let process = recorder.add_process(1, 0, "large".into());
    for id in 0..FUNCTIONS {
        let (name, tier) = (
            format!("module{}::f{}_{id}", id % 97, id % 13),
            ["interpreted", "baseline", "optimized"][id as usize % 3].into(),
        );
        let info = CodeInfo {
            name,
            tier,
            file: format!("m{}.js", id % 97),
            line: 1,
            bytes: BYTES.into(),
            ..CodeInfo::default()
        };
        catalog.register(Register { id, time_ns: 0, start: 16 * id, length: 16, info });
    }
    let mut seed = 1_u64;
    let mut random = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        seed >> 33
    };
    let mut stack_like = |earlier: &[u64]| {
        let mut stack = earlier[..earlier.len().min(random() as usize % DEPTH)].to_vec();
        while stack.len() < DEPTH {
            let caller = stack.last().map_or(0, |&frame| Frame(frame).address() / 16);
            let choice = u64::from((random() | 1 << 6).trailing_zeros()) / 2;
            stack
                .push(Frame::new(16 * ((caller * 31 + choice * 7919 + 1) % FUNCTIONS) + 1 + choice, false).0);
        }
        stack
    };
    let mut stacks = vec![stack_like(&[])];
    (1..samples / 20).for_each(|index| stacks.push(stack_like(&stacks[index as usize / 2])));
    let mut uses = Vec::new();
    for index in 0..samples {
        let stack = &stacks[(random() % (1 + random() % stacks.len() as u64)) as usize];
        let (thread, time_ns) = (ThreadKey { tid: 1 + index as u32 % 8, serial: 0 }, 125_000 * index + 1);
        uses.clear();
        catalog.uses(Default::default(), stack, time_ns, &mut uses);
        let tick = Tick {
            thread,
            time_ns,
            weight_ns: 984_000,
            source: Source::Perf,
            end: WalkEnd::Root,
            ..Tick::default()
        };
        recorder.add_sample(process, &tick, stack, &uses);
    }
    recorder.finish(125_000 * samples).expect("memory")
}

pub fn run(bench: &Bench) {
    let scratch = Scratch::with(env!("CARGO_BIN_EXE_tickscope"));
    scratch.write("tickscope.tks", recording((1e6 * bench.effort) as u64));
    bench.show("Making the viewer's page for a million samples", "s", || {
        let began = Instant::now();
        scratch.tickscope("export -f html -o page.html").succeeds();
        began.elapsed().as_secs_f64()
    });
    bench.show("Its size", "MiB", || scratch.read("page.html").len() as f64 / f64::from(1 << 20));
    let Some(runs) =
        (0..bench.runs).map(|_| scratch.browse("speed", "page.html", ().into())).collect::<Option<Vec<_>>>()
    else {
        return;
    };
    for (key, what) in [
        ("paint", "Its first paint"),
        ("zoom", "Its slowest zoom, with the code"),
        ("search", "Its slowest search"),
        ("range", "Choosing a range in it"),
        ("invert", "Inverting it"),
    ] {
        let mut times = runs.iter().filter_map(|run| run[key].as_f64());
        bench.show(what, "ms", || times.next().expect("a time"));
    }
}

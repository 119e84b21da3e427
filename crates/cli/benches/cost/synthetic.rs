//! Large recordings of generated code.

use tickscope_format::records::{CodeInfo, Register};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{Recorder, SampleHeader, start_record};
use tickscope_wire::event::{Frame, Source, ThreadKey, WalkEnd};

const DEPTH: usize = 32;
const BYTES: [u8; 16] = [0x90; 16];

/// Eight threads, each of which keeps a random part of its last stack and goes on by a few likely callees.
pub fn recording(samples: u64, functions: u64, distinct_stacks: u64) -> Vec<u8> {
    let (mut recorder, mut catalog) =
        (Recorder::new(Vec::new(), &start_record(0, 0, 1000, 64)), Catalog::default());
    let process = recorder.add_process(1, 0, "large".into());
    for id in 0..functions {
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
                .push(Frame::new(16 * ((caller * 31 + choice * 7919 + 1) % functions) + 1 + choice, false).0);
        }
        stack
    };
    let mut stacks = vec![stack_like(&[])];
    (1..distinct_stacks).for_each(|index| stacks.push(stack_like(&stacks[index as usize / 2])));
    let (mut uses, mut is_known) = (Vec::new(), vec![false; stacks.len()]);
    for index in 0..samples {
        let number = (random() % (1 + random() % stacks.len() as u64)) as usize;
        let stack = &stacks[number];
        let (thread, time_ns) = (ThreadKey { tid: 1 + index as u32 % 8, serial: 0 }, 125_000 * index + 1);
        uses.clear();
        if !std::mem::replace(&mut is_known[number], true) {
            catalog.find_references(Default::default(), stack, time_ns, &mut uses);
        }
        let tick = SampleHeader {
            thread,
            time_ns,
            weight_ns: 984_000,
            source: Source::Perf,
            end: WalkEnd::Root,
            ..SampleHeader::default()
        };
        recorder.add_sample(process, &tick, stack, &uses);
    }
    recorder.finish(125_000 * samples).expect("memory")
}

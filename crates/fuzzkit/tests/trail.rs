//! A walk that follows a trail gives the stack that one without would.

use proptest::prelude::*;
use tickscope_unwind::{
    Aarch64, EhTables, FrameRegisters, ListedModule, Module, ModuleList, NoGuest, ProcessStack, Processor,
    Region, RuleCache, Snapshot, Trail, Unwinder, X86_64,
};

const CODE: u64 = 0x1_0000;
const INDEX: u32 = 0x2_0000;
const FRAMES: u32 = 0x3_0000;
const TOP: u64 = 0x100_0000;
/// Functions of 256 bytes each.
const FUNCTIONS: u32 = 6;
/// How far into each function its call returns.
const RETURN_OFFSET: u64 = 12;

/// One of the libraries that are loaded at one address in turn. Each gives its functions frames of other sizes.
struct Library {
    cache_id: u16,
    index: Vec<u8>,
    frames: Vec<u8>,
}

fn frame_words(cache_id: u16, function: u32) -> u32 {
    1 + (function + u32::from(cache_id)) % 4
}

impl Library {
    fn new<P: Processor>(cache_id: u16) -> Self {
        let pc = P::PC as u8;
        let sp = P::SP as u8;
        // Addresses are absolute, in four bytes. The return address lies just below the CFA.
        let mut frames =
            [&b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78"[..], &[pc, 1, 3, 0x0c, sp, 8, 0x80 | pc, 1, 0, 0]]
                .concat();
        let mut index = [[1, 3, 3, 3], FRAMES.to_le_bytes(), FUNCTIONS.to_le_bytes()].concat();
        for function in 0..FUNCTIONS {
            let start = CODE as u32 + 256 * function;
            let at = frames.len() as u32;
            index.extend([start, FRAMES + at].map(u32::to_le_bytes).concat());
            frames.extend([16, at + 4, start, 256].map(u32::to_le_bytes).concat());
            frames.extend([0, 0x0e, 8 * frame_words(cache_id, function) as u8, 0]);
        }
        Self { cache_id, index, frames }
    }

    /// Walks `stack`, which is given from the top down.
    fn walk<P: Processor>(&self, pc: u64, stack: &[u64], cache: &RuleCache, trail: &mut Trail) -> Vec<u64> {
        let bytes: Vec<u8> = stack.iter().rev().flat_map(|word| word.to_le_bytes()).collect();
        let sp = TOP - bytes.len() as u64;
        let index = Region { address: INDEX.into(), bytes: &self.index };
        let frames = Region { address: FRAMES.into(), bytes: &self.frames };
        let memory = &Snapshot(&[Region { address: sp, bytes: &bytes }, index, frames]);
        let addresses = |region: Region<'_>| region.address..region.address + region.bytes.len() as u64;
        let tables = EhTables { source: memory, index: addresses(index), frames: addresses(frames) };
        let module = Module { start: CODE, end: CODE + 256 * u64::from(FUNCTIONS), cache_id: self.cache_id };
        let unwinder = Unwinder {
            memory: &mut ProcessStack { memory, bounds: sp..TOP, signature_mask: 0 },
            modules: &mut ModuleList(&[ListedModule { module, tables: Some(tables) }]),
            guest: &mut NoGuest,
            cache,
            trail: Some(trail),
        };
        let mut found = vec![0; 4000];
        let walk = unwinder.walk(&FrameRegisters::<P>::minimal(pc, sp, 0), 0, &mut found);
        found.truncate(walk.depth);
        found
    }
}

/// What happens between two walks. It can be in the middle of the stack, so that both ends stay as they were.
#[derive(Debug)]
struct Change {
    /// Counted in calls from the root.
    place: usize,
    removed: usize,
    added: Vec<u32>,
    /// The library that is loaded afterwards.
    cache_id: u16,
}

fn change() -> impl Strategy<Value = Change> {
    let added = proptest::collection::vec(0..FUNCTIONS, 1..300);
    let cache_id = prop_oneof![3 => Just(1), 1 => Just(2)];
    (0..700_usize, 0..4_usize, added, cache_id).prop_map(|(place, removed, added, cache_id)| Change {
        place,
        removed,
        added,
        cache_id,
    })
}

fn check<P: Processor>(changes: &[Change]) {
    let cache = RuleCache::new();
    let mut trail = Trail::default();
    let mut calls = Vec::new();
    for change in changes {
        let place = change.place.min(calls.len());
        calls.splice(place..(place + change.removed).min(calls.len()), change.added.iter().copied());
        let mut stack = Vec::new();
        let mut expected = Vec::new();
        let mut pc = 0;
        for &function in &calls {
            stack.push(pc);
            // The rest of each frame looks like return addresses, so that a wrong rule gives a wrong stack.
            stack.extend((1..frame_words(change.cache_id, function)).map(|_| CODE + RETURN_OFFSET));
            pc = CODE + 256 * u64::from(function) + RETURN_OFFSET;
            expected.insert(0, pc - 1);
        }
        expected[0] = pc;
        assert_eq!(Library::new::<P>(change.cache_id).walk::<P>(pc, &stack, &cache, &mut trail), expected);
    }
}

proptest! {
    #[test]
    fn changing_stacks_and_libraries_are_walked_exactly(changes in proptest::collection::vec(change(), 1..12)) {
        check::<X86_64>(&changes);
        check::<Aarch64>(&changes);
    }
}

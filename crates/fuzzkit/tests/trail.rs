//! A walk that follows a trail gives the stack that one without would.

use proptest::prelude::*;
use tickscope_fuzzkit::unwind_tables::{NoRuntime, Sections};
use tickscope_unwind::{EhTables, Memory, Module, Modules, Registers, RuleCache, Trail, Trust, Unwinder};

const CODE: u64 = 0x1_0000;
const INDEX: u32 = 0x2_0000;
const FRAMES: u32 = 0x3_0000;
const TOP: u64 = 0x100_0000;
/// Functions of 256 bytes each.
const FUNCTIONS: u32 = 6;

/// Libraries that are loaded at one address in turn. Each gives its functions frames of other sizes.
struct Library {
    cache_id: u16,
    index: Vec<u8>,
    frames: Vec<u8>,
}

fn frame_words(cache_id: u16, function: u32) -> u32 {
    1 + (function + u32::from(cache_id)) % 4
}

impl Library {
    fn new(cache_id: u16) -> Self {
        let pc = tickscope_unwind::arch::PC as u8;
        let sp = tickscope_unwind::arch::SP as u8;
        // Addresses are absolute, in four bytes. The return address lies just below the CFA.
        let mut frames =
            [&b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78"[..], &[pc, 1, 3, 0x0c, sp, 8, 0x80 | pc, 1, 0, 0]]
                .concat();
        let mut index = [[1, 3, 3, 3], FRAMES.to_le_bytes(), FUNCTIONS.to_le_bytes()].concat();
        for function in 0..FUNCTIONS {
            let (start, at) = (CODE as u32 + 256 * function, frames.len() as u32);
            index.extend([start, FRAMES + at].map(u32::to_le_bytes).concat());
            frames.extend([16, at + 4, start, 256].map(u32::to_le_bytes).concat());
            frames.extend([0, 0x0e, 8 * frame_words(cache_id, function) as u8, 0]);
        }
        Self { cache_id, index, frames }
    }
}

impl<'a> Modules for &'a Library {
    type Tables = EhTables<Sections<'a>>;

    fn find(&mut self, address: u64, _: Trust) -> Option<Module> {
        Some(Module { start: CODE, end: CODE + 256 * u64::from(FUNCTIONS), cache_id: self.cache_id })
            .filter(|module| module.contains(address))
    }

    fn tables(&self, _: &Module) -> Option<EhTables<Sections<'a>>> {
        Some(Sections([(INDEX.into(), &self.index), (FRAMES.into(), &self.frames)]).tables())
    }
}

/// Words, from the top down.
struct Stack(Vec<u64>);

impl Memory for Stack {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.read_directly(address)
    }

    fn read_directly(&self, address: u64) -> Option<u64> {
        self.0.get(((TOP - 8).checked_sub(address)? / 8) as usize).copied()
    }

    fn read_code(&mut self, _: u64) -> Option<u64> {
        None
    }

    fn could_be_frame(&self, _: u64, _: u64) -> bool {
        false
    }

    fn is_stack_top(&self, _: u64) -> bool {
        false
    }
}

proptest! {
    #[test]
    fn changing_stacks_and_libraries_are_walked_exactly(
        changes in proptest::collection::vec((0..700_usize, 0..4_usize, proptest::collection::vec(0..FUNCTIONS, 1..300), 0..8_u16), 1..12),
    ) {
        let (cache, mut trail, mut calls) = (RuleCache::new(), Trail::default(), Vec::new());
        for (place, removed, added, library) in changes {
            // Both ends of the stack can stay as they were.
            let place = place.min(calls.len());
            calls.splice(place..(place + removed).min(calls.len()), added);
            let library = Library::new(1 + library / 6);
            let (mut stack, mut pc, mut expected) = (Stack(Vec::new()), 0, Vec::new());
            for &function in &calls {
                stack.0.push(pc);
                stack.0.extend((1..frame_words(library.cache_id, function)).map(|_| CODE + 9));
                pc = CODE + 256 * u64::from(function) + 9;
                expected.insert(0, pc - 1);
            }
            expected[0] = pc;
            let (registers, mut frames) = (Registers::minimal(pc, TOP - 8 * stack.0.len() as u64, 0), [0; 4000]);
            let unwinder = Unwinder { memory: &mut stack, modules: &mut &library, guest: &mut NoRuntime, cache: &cache, trail: Some(&mut trail) };
            let walk = unwinder.walk(&registers, 0, &mut frames);
            prop_assert_eq!(&frames[..walk.depth], expected);
        }
    }
}

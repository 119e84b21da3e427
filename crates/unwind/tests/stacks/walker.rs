//! Walking a saved stack, and checking the result in every state of the cache and the trail.

use std::marker::PhantomData;
use std::ops::Range;

use tickscope_unwind::{
    EhTables, FrameRegisters, ListedModule, Module, ModuleList, NoGuest, ProcessStack, Processor, Region,
    RuleCache, Snapshot, Trail, Unwinder,
};
use tickscope_wire::event::{Frame, WalkEnd};

use crate::file::{Case, Program};

#[derive(Debug, PartialEq)]
pub struct Stack {
    pub frames: Vec<u64>,
    pub end: WalkEnd,
}

pub struct Walker<P> {
    pub program: Program,
    pub max_depth: usize,
    pub skip: usize,
    /// The addresses for which the walk is given no tables.
    hidden_tables: Range<u64>,
    cache: Box<RuleCache>,
    /// It is kept from case to case, so that each also meets the trail of another stack.
    trail: Trail,
    processor: PhantomData<P>,
}

impl<P: Processor> Walker<P> {
    pub fn new(text: &str) -> Self {
        Self {
            program: Program::parse(text),
            max_depth: 64,
            skip: 0,
            hidden_tables: 0..0,
            cache: Box::default(),
            trail: Trail::default(),
            processor: PhantomData,
        }
    }

    /// Makes these addresses a module with no tables. Cache ids then stand for other code, so this clears the cache.
    pub fn hide_tables(&mut self, addresses: Range<u64>) {
        self.hidden_tables = addresses;
        self.cache.clear();
    }

    /// Returns the stack, and how often the tables were read.
    pub fn walk(&mut self, case: &Case, with_trail: bool) -> (Stack, u32) {
        let program = &self.program;
        let saved = program.memory.iter().chain(&case.memory);
        let regions: Vec<_> =
            saved.map(|saved| Region { address: saved.address, bytes: &saved.bytes }).collect();
        let memory = &Snapshot(&regions);
        let tables = EhTables {
            source: memory,
            index: program.eh_frame_hdr.clone(),
            frames: program.eh_frame.clone(),
        };
        let Range { start, end } = program.module;
        let hidden = self.hidden_tables.start.clamp(start, end)..self.hidden_tables.end.clamp(start, end);
        let modules = [
            ListedModule {
                module: Module { start, end: hidden.start, cache_id: 1 },
                tables: Some(tables.clone()),
            },
            ListedModule {
                module: Module { start: hidden.start, end: hidden.end, cache_id: 2 },
                tables: None,
            },
            ListedModule { module: Module { start: hidden.end, end, cache_id: 3 }, tables: Some(tables) },
        ];
        let mut values = P::ZEROS;
        values.as_mut().copy_from_slice(&case.registers);

        let unwinder = Unwinder {
            memory: &mut ProcessStack {
                memory,
                bounds: program.stack.clone(),
                signature_mask: program.signature_mask,
            },
            modules: &mut ModuleList(&modules),
            guest: &mut NoGuest,
            cache: &self.cache,
            trail: with_trail.then_some(&mut self.trail),
        };
        let mut frames = vec![0; self.max_depth];
        let walk = unwinder.walk(&FrameRegisters::<P>::all(values), self.skip, &mut frames);
        frames.truncate(walk.depth);
        (Stack { frames, end: walk.end }, walk.rule_misses)
    }

    /// Asserts that every way of walking `case` gives exactly these addresses and this end.
    pub fn check(&mut self, case: &Case, addresses: &[u64], end: WalkEnd) {
        let frame = |address: &u64| Frame::new(*address, self.program.module.contains(address)).0;
        let expected = Stack { frames: addresses.iter().map(frame).collect(), end };
        let assert_exact = |(found, _): (Stack, u32), state: &str| {
            assert!(
                found == expected,
                "{}, {state}:\n   found {found:x?}\nexpected {expected:x?}",
                case.name
            );
        };
        assert_exact(self.walk(case, true), "after another stack");
        self.cache.clear();
        assert_exact(self.walk(case, false), "with a cold cache");
        assert_exact(self.walk(case, false), "with a warm cache");
        assert_exact(self.walk(case, true), "laying a trail");
        assert_exact(self.walk(case, true), "following the trail");
        assert_exact(self.walk(case, true), "following the trail's copy");
    }
}

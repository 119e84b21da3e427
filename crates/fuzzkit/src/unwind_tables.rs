//! Walking a stack when the unwind tables, the registers and the stack itself can be anything.
//!
//! The input is the registers, `.eh_frame_hdr`, `.eh_frame` and the stack. The first three have fixed sizes, so that
//! damage to one does not move the others.

use tickscope_unwind::arch::{FP, PC, REGISTER_COUNT, SP};
use tickscope_unwind::{
    EhTables, Guest, Hint, Memory, Module, Modules, Registers, RuleCache, TableSource, Tables, Trail, Trust,
    Unwinder, eh_frame_address,
};
use tickscope_wire::event::{Frame, WalkEnd};

use crate::{to_words, words};

const INDEX_BYTES: usize = 64;
const FRAMES_BYTES: usize = 256;
// Addresses. The module begins with its code.
const CODE: u64 = 0x1_0000;
const INDEX: u64 = 0x1_1000;
const FRAMES: u64 = 0x1_2000;
const MODULE_END: u64 = 0x1_3000;
const STACK: u64 = 0x7000;
const DEPTH: usize = 32;

struct Stack<'a>(&'a [u8]);

impl Memory for Stack<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.read_directly(address)
    }

    fn read_directly(&self, address: u64) -> Option<u64> {
        self.0.get(address.checked_sub(STACK)? as usize..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    /// The stack's bytes serve as code too.
    fn read_code(&mut self, pc: u64) -> Option<u64> {
        self.read(STACK + pc % 256)
    }

    fn could_be_frame(&self, _: u64, address: u64) -> bool {
        self.read_directly(address).is_some()
    }

    fn is_stack_top(&self, sp: u64) -> bool {
        sp == STACK + self.0.len() as u64
    }
}

/// An `.eh_frame_hdr` and an `.eh_frame`, each with its address.
#[derive(Clone, Copy)]
pub struct Sections<'a>(pub [(u64, &'a [u8]); 2]);

impl Sections<'_> {
    pub fn tables(self) -> EhTables<Self> {
        let [index, frames] = self.0.map(|(start, bytes)| start..start + bytes.len() as u64);
        EhTables { source: self, index, frames }
    }
}

impl TableSource for Sections<'_> {
    fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let within = |&(start, bytes): &(u64, &'_ [u8])| {
            buffer.copy_from_slice(bytes.get(address.checked_sub(start)? as usize..)?.get(..buffer.len())?);
            Some(())
        };
        let copied = self.0.iter().find_map(within);
        assert!(copied.is_some(), "{address:#x} is outside the tables");
        copied
    }
}

struct OneModule<T>(Module, T);

impl<T: Tables + Clone> Modules for OneModule<T> {
    type Tables = T;

    fn find(&mut self, address: u64, _: Trust) -> Option<Module> {
        self.0.contains(address).then_some(self.0)
    }

    fn tables(&self, _: &Module) -> Option<T> {
        Some(self.1.clone())
    }
}

pub struct NoRuntime;

impl Guest for NoRuntime {
    fn rewind(&mut self) {}

    fn next_position(&self) -> u64 {
        u64::MAX
    }

    fn take(&mut self) -> Frame {
        panic!("there is no interpreter frame to take")
    }

    fn is_walkable(&self) -> bool {
        true
    }

    fn is_frameless(&self, _: u64) -> bool {
        false
    }

    fn has_trampolines(&self) -> bool {
        false
    }

    fn hints(&self, _: u64, _: u64, _: bool) -> [Option<Hint>; 2] {
        [None; 2]
    }
}

/// Returns the walk's depth and its end, unless the input is too short.
pub fn check(mut input: &[u8]) -> Option<(usize, WalkEnd)> {
    let values: [u64; REGISTER_COUNT] = to_words(input.split_off(..8 * REGISTER_COUNT)?).try_into().unwrap();
    let (index, frames) = (input.split_off(..INDEX_BYTES)?, input.split_off(..FRAMES_BYTES)?);
    eh_frame_address(INDEX, *index.first_chunk()?);
    // The same stack serves as a Windows module: its first 48 bytes list the functions.
    #[cfg(target_arch = "x86_64")]
    walk(
        values,
        input,
        STACK,
        tickscope_unwind::arch::PeTables { base: STACK, functions: STACK..STACK + 48, root: 0 },
    );
    Some(walk(values, input, CODE, Sections([(INDEX, index), (FRAMES, frames)]).tables()))
}

fn walk(
    values: [u64; REGISTER_COUNT],
    input: &[u8],
    start: u64,
    tables: impl Tables + Clone,
) -> (usize, WalkEnd) {
    let module = Module { start, end: MODULE_END, cache_id: 1 };
    let (cache, mut trail) = (RuleCache::new(), Trail::default());
    // The second walk finds the first one's rules in the cache, and the third follows the second's trail.
    let [first, second, third] = [(); 3].map(|()| {
        let (memory, modules, mut stack) =
            (&mut Stack(input), &mut OneModule(module, tables.clone()), [0; DEPTH]);
        let unwinder =
            Unwinder { memory, modules, guest: &mut NoRuntime, cache: &cache, trail: Some(&mut trail) };
        let walk = unwinder.walk(&Registers::all(values), 0, &mut stack);
        assert!((1..=DEPTH).contains(&walk.depth) && (walk.end != WalkEnd::Depth || walk.depth == DEPTH));
        assert_eq!(Frame(stack[0]).address(), Frame::new(values[usize::from(PC)], true).address());
        ((walk.depth, walk.end), stack)
    });
    assert_eq!(second, third);
    first.0
}

/// Five functions of 256 bytes, each called by the next.
pub fn seed() -> Vec<u8> {
    let programs: [&[u8]; 5] = [
        // After a byte the frame is 16 bytes, with rbp in it. Then remember, change and restore that.
        b"\x41\x0e\x10\x86\x02\x41\x0a\x0e\x08\x41\x0b",
        // From rbp, with rbx saved.
        b"\x0c\x06\x10\x83\x02",
        // From rbx, which takes the thorough walk.
        b"\x0c\x03\x08",
        // Expressions: the frame ends at rsp + 4 + 4, and the return address is 8 below that.
        b"\x0f\x04\x77\x04\x34\x22\x16\x10\x03\x38\x1c\x06",
        // The root has no return address.
        b"\x07\x10",
    ];
    let number = |value: u64| (value as u32).to_le_bytes();
    let entry = |body: &[&[u8]]| [&number(body.concat().len() as u64)[..], &body.concat()].concat();
    // The common entry: pointers are relative, the frame is 8 bytes, and the return address is in it.
    let mut frames = entry(&[b"\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01"]);
    let mut index =
        [*b"\x01\x1b\x03\x3b", number(FRAMES - INDEX - 4), number(programs.len() as u64)].concat();
    for (start, program) in (CODE..).step_by(256).zip(programs) {
        let offset = frames.len() as u64;
        index.extend([start, FRAMES + offset].map(|address| number(address.wrapping_sub(INDEX))).concat());
        let relative = number(start.wrapping_sub(FRAMES + offset + 8));
        frames.extend(entry(&[&number(offset + 4), &relative, &number(256), b"\0", program]));
    }
    index.resize(INDEX_BYTES, 0);
    frames.resize(FRAMES_BYTES, 0);
    let mut registers = [0; REGISTER_COUNT];
    for (number, value) in [(PC, CODE + 8), (SP, STACK), (FP, 0)] {
        registers[usize::from(number)] = value;
    }
    let inside = |function: u64| CODE + 256 * function + 8;
    let stack = [STACK + 16, inside(1), STACK + 32, inside(2), inside(3), inside(4), 0, 0];
    [words(&registers), index, frames, words(&stack)].concat()
}

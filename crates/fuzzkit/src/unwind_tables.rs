//! Walking a stack when the unwind tables, the registers and the stack itself can be anything.
//!
//! The input is the registers, `.eh_frame_hdr`, `.eh_frame` and the stack. The first three have fixed sizes, so that
//! damage to one does not move the others. The registers are in the host's order, and every processor's walk is run on them.

use tickscope_unwind::{
    Aarch64, EhTables, FrameRegisters, Host, ListedModule, Memory, Module, ModuleList, NoGuest, PeTables,
    ProcessMemory, Processor, Region, RuleCache, Snapshot, TableSource, Tables, Trail, Unwinder, X86_64,
    eh_frame_address,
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

/// A module's `.eh_frame_hdr` and `.eh_frame`. The probe may read them in place, so a read outside them is a fault.
#[derive(Clone, Copy)]
struct Sections<'a>(Snapshot<'a>);

impl TableSource for Sections<'_> {
    fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        assert_eq!(self.0.read(address, buffer), buffer.len(), "{address:#x} is outside the tables");
        Some(())
    }
}

/// Returns the depth and the end of x86-64's walk by `.eh_frame`, unless the input is too short.
pub fn check(mut input: &[u8]) -> Option<(usize, WalkEnd)> {
    let values = to_words(input.split_off(..8 * Host::REGISTER_COUNT)?);
    let index = input.split_off(..INDEX_BYTES)?;
    let frames = input.split_off(..FRAMES_BYTES)?;
    let stack = input;
    eh_frame_address(INDEX, *index.first_chunk()?);

    // The same stack serves as a Windows module: its first 48 bytes list the functions.
    walk::<X86_64>(&values, stack, STACK, PeTables { base: STACK, functions: STACK..STACK + 48, root: 0 });

    let regions = [Region { address: INDEX, bytes: index }, Region { address: FRAMES, bytes: frames }];
    let tables = EhTables {
        source: Sections(Snapshot(&regions)),
        index: INDEX..INDEX + INDEX_BYTES as u64,
        frames: FRAMES..FRAMES + FRAMES_BYTES as u64,
    };
    walk::<Aarch64>(&values, stack, CODE, tables.clone());
    Some(walk::<X86_64>(&values, stack, CODE, tables))
}

/// The host's register values as those of `P`. Each keeps its number, but for pc, sp and fp, which keep their roles.
fn registers_for<P: Processor>(values: &[u64]) -> FrameRegisters<P> {
    let mut registers = FrameRegisters::all(P::ZEROS);
    for (number, &value) in (0..).zip(values.iter().cycle().take(P::REGISTER_COUNT)) {
        registers.set(number, value);
    }
    for (number, hosts_number) in [(P::PC, Host::PC), (P::SP, Host::SP), (P::FP, Host::FP)] {
        registers.set(number, values[usize::from(hosts_number)]);
    }
    registers
}

fn walk<P: Processor>(
    values: &[u64],
    stack: &[u8],
    module_start: u64,
    tables: impl Tables<P> + Clone,
) -> (usize, WalkEnd) {
    let module = Module { start: module_start, end: MODULE_END, cache_id: 1 };
    let modules = [ListedModule { module, tables: Some(tables) }];
    let registers = registers_for::<P>(values);
    let cache = RuleCache::new();
    let mut trail = Trail::default();
    let mut walk_once = || {
        let unwinder = Unwinder {
            memory: &mut Stack(stack),
            modules: &mut ModuleList(&modules),
            guest: &mut NoGuest,
            cache: &cache,
            trail: Some(&mut trail),
        };
        let mut frames = [0; DEPTH];
        let walk = unwinder.walk(&registers, 0, &mut frames);
        assert!((1..=DEPTH).contains(&walk.depth) && (walk.end != WalkEnd::Depth || walk.depth == DEPTH));
        assert_eq!(Frame(frames[0]).address(), Frame::new(values[usize::from(Host::PC)], true).address());
        (walk.depth, walk.end, frames)
    };
    let (depth, end, _) = walk_once();
    // The second walk finds the first one's rules in the cache, and the third follows the second's trail.
    assert_eq!(walk_once(), walk_once());
    (depth, end)
}

/// Five x86-64 functions of 256 bytes, each called by the next.
pub fn seed() -> Vec<u8> {
    let programs: [&[u8]; 5] = [
        // After a byte the frame is 16 bytes, with rbp in it. Then remember, change and restore that.
        b"\x41\x0e\x10\x86\x02\x41\x0a\x0e\x08\x41\x0b",
        // From rbp, with rbx saved.
        b"\x0c\x06\x10\x83\x02",
        // From rbx, which takes the walk's second pass.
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
    let mut registers = [0; Host::REGISTER_COUNT];
    for (number, value) in [(Host::PC, CODE + 8), (Host::SP, STACK), (Host::FP, 0)] {
        registers[usize::from(number)] = value;
    }
    let inside = |function: u64| CODE + 256 * function + 8;
    let stack = [STACK + 16, inside(1), STACK + 32, inside(2), inside(3), inside(4), 0, 0];
    [words(&registers), index, frames, words(&stack)].concat()
}

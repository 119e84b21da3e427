//! Baseline code, which has a piece of machine code for each bytecode, and a table of those pieces' lengths.

use super::bytes::Bytes;
use super::code::Code;
use super::functions::{FUNCTION_DATA, Place};
use super::heap::Heap;
use super::return_path::{self, Shape, Sort};
use crate::instructions::{Action, decode};

/// Baseline code begins by calling a builtin, which builds its frame.
pub fn shape_at(heap: &Heap<'_>, code: &Code, pc: u64) -> Shape {
    let mut prologue = [0; 64];
    let offset = pc.wrapping_sub(code.start) as usize;
    if offset < prologue.len() {
        heap.thread.read(code.start, &mut prologue);
        let mut done = prologue.get(..offset).unwrap_or_default();
        while let Some(instruction) = decode(done).filter(|found| !matches!(found.action, Action::Call(_))) {
            done = done.get(instruction.length as usize..).unwrap_or_default();
        }
        if done.is_empty() {
            return Shape::AT_ENTRY;
        }
    }
    return_path::shape_at(heap.thread, pc, Sort::Function)
}

/// Whether this is the function's baseline code.
pub fn belongs_to(heap: &Heap<'_>, code: &Code, shared: u64) -> bool {
    heap.field(shared, FUNCTION_DATA).is_some_and(|data| data.address == code.object)
}

/// The place in the function of an offset in its code.
pub fn place(heap: &Heap<'_>, code: &Code, offset: u64) -> Option<Place> {
    const INTERPRETER_DATA_BYTECODE: u64 = 8;
    const WIDE: u8 = 0;
    const EXTRA_WIDE: u8 = 1;
    let mut array = heap.field(code.object, heap.known.code.data)?;
    if array.instance_type != heap.layout.bytecode_array_type {
        array = heap.field(array.address, INTERPRETER_DATA_BYTECODE)?;
    }
    let first_bytecode = array.address.wrapping_add(heap.layout.bytecode_header);
    let mut bytecodes = Bytes::of_table(heap.thread, first_bytecode, heap.length(array)?).enumerate();
    let mut lengths = heap.bytes(heap.field(code.object, heap.known.code.positions)?)?;

    // The first piece is the prologue.
    let mut end = lengths.variable_length_number()?;
    if offset < end {
        return Some(Place::Start);
    }
    // Code that is seldom run can follow the last piece.
    while let Some(length) = lengths.variable_length_number() {
        let (bytecode_offset, mut bytecode) = bytecodes.next()?;
        end = end.wrapping_add(length);
        if offset < end {
            return Some(Place::in_bytecode(heap, array.address, bytecode_offset as u64));
        }
        let widening = match bytecode {
            WIDE => 1,
            EXTRA_WIDE => 3,
            _ => 0,
        };
        if widening > 0 {
            (_, bytecode) = bytecodes.next()?;
        }
        let digits: &[u8; 2] = heap.known.bytecode_lengths.as_chunks().0.get(usize::from(bytecode))?;
        let [narrow_length, scalable] = digits.map(|digit| digit & 0xf);
        for _ in 1..narrow_length.wrapping_add(scalable.wrapping_mul(widening)) {
            bytecodes.next()?;
        }
    }
    Some(Place::Start)
}

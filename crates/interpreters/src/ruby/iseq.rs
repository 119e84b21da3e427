//! An iseq's names, and the line of a position in its bytecode.

use tickscope_reader::Fields;

use super::objects::{Bytes, Internal, Object};
use super::vm::Vm;

const BODY_KIND: u64 = 0;
const BODY_SIZE: u64 = 4;
const BODY_BYTECODE: u64 = 8;
const BODY_PATH: u64 = 64;

const BODY_LABEL: u64 = 80;
const BODY_FIRST_LINE: u64 = 88;
const LINE_ENTRY_BYTES: u64 = 12;

const KIND_METHOD: u32 = 1;
const KIND_BLOCK: u32 = 2;
/// A file, a method, a class's body and the main script, from `enum rb_iseq_type`.
const OUTERMOST_KINDS: [u32; 4] = [0, KIND_METHOD, 3, 7];
const MAX_NESTING: usize = 256;

/// The parts of a name such as `block (2 levels) in area`.
pub struct Label {
    pub block_levels: u32,
    /// The name of the method, or one such as `<main>` or `<class:Shape>`.
    pub base: Bytes,
    pub is_method: bool,
}

pub struct Iseq {
    /// An `rb_iseq_constant_body`, which never moves.
    body: u64,
}

impl Iseq {
    pub fn read(vm: &Vm<'_>, address: u64) -> Option<Self> {
        let object = Object::read(vm, address).filter(|object| object.is(Internal::Iseq))?;
        Some(Self { body: object.words[2] })
    }

    /// An iseq's own label will not do, because from 3.4 that of evaluated code is always `<compiled>`.
    pub fn label(&self, vm: &Vm<'_>) -> Option<Label> {
        let mut body = self.body;
        let mut block_levels = 0_u32;
        for _ in 0..MAX_NESTING {
            let kind = vm.thread.u32_at(body, BODY_KIND)?;
            let parent = if OUTERMOST_KINDS.contains(&kind) {
                0
            } else {
                vm.thread.u64_at(body, vm.offsets.body_parent)?
            };
            if parent == 0 {
                let base = Bytes::of_string(vm, vm.thread.u64_at(body, BODY_LABEL)?)?;
                return Some(Label { block_levels, base, is_method: kind == KIND_METHOD });
            }
            block_levels = block_levels.wrapping_add((kind == KIND_BLOCK).into());
            body = Self::read(vm, parent)?.body;
        }
        None
    }

    /// The absolute path if there is one, or else the path as it was given.
    pub fn path(&self, vm: &Vm<'_>) -> Option<Bytes> {
        let paths = Object::read(vm, vm.thread.u64_at(self.body, BODY_PATH)?)?;
        if let Some(only) = paths.string(vm) {
            return Some(only);
        }
        let absolute = paths.element(vm, 1)?;
        Bytes::of_string(vm, if absolute == vm.offsets.nil { paths.element(vm, 0)? } else { absolute })
    }

    pub fn first_line(&self, vm: &Vm<'_>) -> Option<u32> {
        let field = vm.thread.u32_at(self.body, BODY_FIRST_LINE)? as i32;
        Some(shown_line(if vm.offsets.is_first_line_tagged { field >> 1 } else { field }))
    }

    /// The line of the instruction that includes the word at `position`. It is zero if the iseq has no such word.
    pub fn line(&self, vm: &Vm<'_>, position: u64) -> Option<u32> {
        let size = vm.thread.u32_at(self.body, BODY_SIZE)?;
        let start = vm.thread.u64_at(self.body, BODY_BYTECODE)?;
        // A frame that has not begun is at the word before its first.
        let index = if position.wrapping_add(8) == start { 0 } else { position.wrapping_sub(start) / 8 };
        if index >= size.into() {
            return Some(0);
        }
        let [entries, _, count, ranks] = vm.words(self.body.checked_add(vm.offsets.body_line_table)?)?;
        let count = u64::from(count as u32);
        let number = if count <= 1 { count } else { rank(vm, ranks, index)? };
        if number == 0 || number > count {
            return Some(0);
        }
        let line = vm.thread.u32_at(entries, number.checked_sub(1)?.checked_mul(LINE_ENTRY_BYTES)?)?;
        Some(shown_line(line as i32))
    }
}

/// `eval` allows lines below 1, which count as unknown.
fn shown_line(line: i32) -> u32 {
    u32::try_from(line).unwrap_or(0)
}

/// How many entries of the line table begin at or before the word at `index`.
///
/// A `succ_index_table` holds the answers for the first 54 words, nine to a `u64`. The other words have a bit each, in
/// blocks of 512. A block begins with the count before it, and the count before each of its `u64`s but the first.
fn rank(vm: &Vm<'_>, table: u64, index: u64) -> Option<u64> {
    const DIRECT_INDEXES: u64 = 54;
    const BLOCK_WORDS: u64 = 10;
    let Some(index) = index.checked_sub(DIRECT_INDEXES) else {
        return Some((vm.word(table, index / 9)? >> (index % 9).checked_mul(7)?) & 0x7f);
    };
    let block = (index / 512).checked_mul(BLOCK_WORDS)?.checked_add(DIRECT_INDEXES / 9)?;
    let [before_block, before_parts, parts @ ..] =
        vm.words::<{ BLOCK_WORDS as usize }>(table.checked_add(block.checked_mul(8)?)?)?;
    let part = index % 512 / 64;
    let before_part = match part.checked_sub(1) {
        Some(previous) => (before_parts >> previous.checked_mul(9)?) & 0x1ff,
        None => 0,
    };
    let in_part = (parts.get(part as usize)? << 63_u64.checked_sub(index % 64)?).count_ones();
    u64::from(before_block as u32).checked_add(before_part)?.checked_add(in_part.into())
}

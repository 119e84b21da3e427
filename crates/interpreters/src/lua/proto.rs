//! A prototype: the code of a Lua function, which all its closures share.

use tickscope_reader::{Fields, digest};

use super::bytecode::Instruction;
use super::heap::{Heap, Record, element};
use super::layout::{INSTRUCTION_BYTES, TAG};

#[derive(Clone, Copy)]
pub struct Proto {
    pub address: u64,
    pub code: u64,
    /// In instructions.
    pub code_length: u32,
    /// The name of its chunk. It is null in a chunk that was stripped.
    pub source: u64,
    pub first_line: u32,
    pub is_moved_by_varargs: bool,
    /// A digest of the fields that differ between most functions.
    pub shape: u64,
    lines: u64,
}

impl Proto {
    #[inline]
    pub fn read(heap: Heap<'_>, address: u64) -> Option<Self> {
        let offsets = &heap.offsets.proto;
        let record = Record::<128>::read(heap.thread, address, offsets.bytes)?;
        if record.u8(TAG)? != offsets.tag {
            return None;
        }
        // Lua 5.5 can run code where it lies in the host's memory, which need not be aligned like a pointer.
        let code = record.u64(offsets.code)?;
        let code_length = record.u32(offsets.code_length)?;
        let sizes = u64::from(code_length) << 32 | u64::from(record.u32(offsets.constant_count)?);
        Some(Self {
            address,
            code,
            code_length,
            source: record.u64(offsets.source)?,
            first_line: record.u32(offsets.first_line)?,
            // Lua 5.5 has two kinds of variadic function, and another flag in that byte.
            is_moved_by_varargs: offsets
                .is_vararg
                .and_then(|offset| record.u8(offset))
                .is_some_and(|flags| flags & 3 != 0),
            shape: digest(&[code, sizes, record.u64(offsets.first_line)?]),
            lines: record.u64(offsets.lines)?,
        })
    }

    /// How many instructions lie before `pc`, if it points into the code or at its end.
    #[inline]
    pub fn count_before(&self, pc: u64) -> Option<u32> {
        let bytes = pc.checked_sub(self.code)?;
        let count = u32::try_from(bytes / INSTRUCTION_BYTES).ok()?;
        if bytes.is_multiple_of(INSTRUCTION_BYTES) && count <= self.code_length { Some(count) } else { None }
    }

    #[inline]
    pub fn instruction(&self, heap: Heap<'_>, index: u32) -> Option<Instruction> {
        if index >= self.code_length {
            return None;
        }
        let word = heap.thread.u32_at(element(self.code, index, INSTRUCTION_BYTES), 0)?;
        Some(Instruction::new(word, heap.offsets))
    }

    /// The line of an instruction, or zero in a chunk that was stripped.
    pub fn line(&self, heap: Heap<'_>, index: u32) -> Option<u32> {
        if index >= self.code_length {
            None
        } else if self.lines == 0 {
            Some(0)
        } else if heap.offsets.minor < 4 {
            heap.thread.u32_at(element(self.lines, index, 4), 0)
        } else {
            self.line_from_deltas(heap, index)
        }
    }

    /// From 5.4, each instruction has the difference from the line before. At least every 128th has its line in full, in
    /// a second table.
    fn line_from_deltas(&self, heap: Heap<'_>, index: u32) -> Option<u32> {
        const CHECKPOINT_COUNT: u64 = 40;
        const CHECKPOINTS: u64 = 96;
        const MAX_DELTAS: usize = 256;
        let checkpoints = heap.thread.u64_at(self.address, CHECKPOINTS)?;
        let (mut first_delta, mut line) = (0, self.first_line);
        let (mut low, mut high) = (0_u32, heap.thread.u32_at(self.address, CHECKPOINT_COUNT)?);
        while low < high {
            let middle = low.midpoint(high);
            let checkpoint = Record::<8>::read(heap.thread, element(checkpoints, middle, 8), 8)?;
            if checkpoint.u32(0)? <= index {
                (first_delta, line) = (checkpoint.u32(0)?.checked_add(1)?, checkpoint.u32(4)?);
                low = middle.checked_add(1)?;
            } else {
                high = middle;
            }
        }
        let count = u64::from(index.checked_add(1)?.checked_sub(first_delta)?);
        let deltas = Record::<MAX_DELTAS>::read(heap.thread, element(self.lines, first_delta, 1), count)?;
        for offset in 0..count {
            line = line.checked_add_signed((deltas.u8(offset)? as i8).into())?;
        }
        Some(line)
    }

    /// Whether one of the instructions within `reach` of the one at `index` is a jump to it.
    pub fn is_jump_target(&self, heap: Heap<'_>, index: u32, reach: u32) -> bool {
        let end = index.saturating_add(reach).min(self.code_length);
        (index.saturating_sub(reach)..end).any(|from| self.jump_from(heap, from) == Some(index))
    }

    /// Where the instruction at `index` leads, if it is a jump.
    pub fn jump_from(&self, heap: Heap<'_>, index: u32) -> Option<u32> {
        index.checked_add(1)?.checked_add_signed(self.instruction(heap, index)?.jump()?)
    }
}

//! Finding the `CodeBlob` that holds an address, and reading its header (`heap.cpp`, `codeBlob.hpp`, `nmethod.hpp`).

use core::ops::Range;

use tickscope_reader::{Fields, Text};

use super::jvm::{Jvm, Known};
use super::tables::Row;

/// A piece of generated code with its header: a compiled method (an `nmethod`), the interpreter, or one or more stubs.
#[derive(Clone)]
pub struct Blob {
    pub address: u64,
    pub code: Range<u64>,
}

impl Blob {
    /// A heap is divided into segments. Its map has a byte for each, which says how far to go back towards the first
    /// segment of the block.
    pub fn holding(jvm: &Jvm<'_>, pc: u64) -> Option<Self> {
        const FREE: u8 = 0xff;
        // Blocks that were joined can take many short hops.
        const MAX_HOPS: usize = 4096;
        let heap = jvm.heap_at(pc)?;
        let mut segment = pc.wrapping_sub(heap.reserved.start).checked_shr(heap.segment_shift)?;
        for _ in 0..MAX_HOPS {
            match jvm.thread.u8_at(heap.segment_map, segment)? {
                FREE => return None,
                0 => {
                    let block = heap.reserved.start.wrapping_add(segment.wrapping_shl(heap.segment_shift));
                    let blob = Self::at(jvm, jvm.address(block, Row::BlockHeaderSize)?)?;
                    let is_found = jvm.u8(block, Row::BlockIsUsed)? != 0 && blob.code.contains(&pc);
                    return is_found.then_some(blob);
                }
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }

    pub fn at(jvm: &Jvm<'_>, address: u64) -> Option<Self> {
        let code = if jvm.get(Row::BlobCodeBegin).is_some() {
            jvm.u64(address, Row::BlobCodeBegin)?..jvm.u64(address, Row::BlobCodeEnd)?
        } else {
            jvm.offset_from(address, address, Row::BlobCodeOffset)?
                ..jvm.offset_from(address, address, Row::BlobDataOffset)?
        };
        Some(Self { address, code })
    }

    /// No other kind of blob has so large a header. Its size has had 16 bits since Java 23, and always fitted in them.
    pub fn is_nmethod(&self, jvm: &Jvm<'_>) -> Option<bool> {
        Some(u64::from(jvm.u16(self.address, Row::BlobHeaderSize)?) == jvm.get(Row::NmethodSize)?)
    }

    pub fn name(&self, jvm: &Jvm<'_>) -> Option<Text<64>> {
        let mut name = Text::default();
        name.push_c_string(jvm.thread, jvm.u64(self.address, Row::BlobName)?)?;
        Some(name)
    }

    /// The size of its frame with the return address, or zero if it declares none.
    pub fn frame_bytes(&self, jvm: &Jvm<'_>) -> Option<u64> {
        let words = jvm.u32(self.address, Row::BlobFrameWords)? as i32;
        Some(u64::try_from(words).unwrap_or(0).wrapping_mul(8))
    }

    /// Where its prologue has built the frame. This offset too has had 16 bits since Java 23.
    pub fn frame_complete(&self, jvm: &Jvm<'_>) -> Option<u64> {
        self.code.start.checked_add_signed((jvm.u16(self.address, Row::BlobFrameComplete)? as i16).into())
    }

    /// An nmethod's two handlers for deoptimisation: the usual one, and that for calls of method handles.
    pub fn deopt_handlers(&self, jvm: &Jvm<'_>) -> [Option<u64>; 2] {
        [
            (Row::NmethodDeoptBegin, Row::NmethodDeoptOffset),
            (Row::NmethodHandleDeoptBegin, Row::NmethodHandleDeoptOffset),
        ]
        .map(|(begin, offset)| {
            let handler =
                jvm.u64(self.address, begin).or_else(|| jvm.offset_from(self.address, self.address, offset));
            handler.filter(|handler| self.code.contains(handler))
        })
    }
}

#[inline]
pub fn is_in_interpreter(jvm: &Jvm<'_>, pc: u64) -> bool {
    (jvm.known(Known::InterpreterStart)..jvm.known(Known::InterpreterEnd)).contains(&pc)
}

/// Notes the interpreter's extent if `blob` is its. It is final by the time that a thread runs there.
pub fn learn_interpreter(jvm: &mut Jvm<'_>, blob: &Blob) -> Option<()> {
    if jvm.known(Known::InterpreterEnd) == 0 {
        let queue = jvm.pointer(0, Row::InterpreterQueue)?;
        let start = jvm.u64(queue, Row::QueueBuffer)?;
        if blob.code.contains(&start) {
            jvm.learn(Known::InterpreterStart, start);
            jvm.learn(Known::InterpreterEnd, jvm.offset_from(start, queue, Row::QueueEnd)?);
        }
    }
    Some(())
}

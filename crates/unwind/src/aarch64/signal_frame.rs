//! Linux's signal frame on aarch64, whose trampoline has no usable table.
//!
//! The frame begins at the trampoline's stack pointer, and its size depends on the processor's vector registers. Just
//! above it the kernel puts a frame record with the interrupted x29 and x30, and points the frame pointer at that.

use crate::memory::Memory;

/// `mov x8, #139; svc #0`: `rt_sigreturn`.
const TRAMPOLINE: u64 = 0xd400_0001_d280_1168;
/// Where x0 to x30, sp and pc are in the frame. That is DWARF's order too.
const REGISTERS_AT: u64 = 312;
const X29_AT: u64 = REGISTERS_AT + 29 * 8;
const X30_AT: u64 = REGISTERS_AT + 30 * 8;
/// The vector registers follow, under a header that is always the same: `FPSIMD_MAGIC`, and their size.
const VECTORS_AT: u64 = 592;
const VECTORS_HEADER: u64 = 528 << 32 | 0x4650_8001;
const MIN_FRAME_BYTES: u64 = 4688;
/// Enough for the longest scalable vectors.
const MAX_SEARCHED_BYTES: u64 = 16 << 10;

#[inline]
pub fn is_trampoline(pc: u64, sp: u64, fp: u64, memory: &mut impl Memory) -> bool {
    // Few other frames are as large, which spares reading their code.
    fp.saturating_sub(sp) >= MIN_FRAME_BYTES
        && (memory.read(pc) == Some(TRAMPOLINE) || memory.read(pc.wrapping_sub(4)) == Some(TRAMPOLINE))
}

/// The registers of the interrupted code, if `pc` is in the trampoline.
#[inline]
pub fn saved_registers(pc: u64, sp: u64, fp: u64, memory: &mut impl Memory) -> Option<[u64; 33]> {
    if !is_trampoline(pc, sp, fp, memory) {
        return None;
    }
    // A handler may have changed the saved registers, so that they no longer match the frame record.
    let start = find_start(sp, fp, memory).unwrap_or(sp);
    let mut values = [0; 33];
    for (value, address) in values.iter_mut().zip((start.checked_add(REGISTERS_AT)?..u64::MAX).step_by(8)) {
        *value = memory.read(address)?;
    }
    Some(values)
}

/// After a handler that has no table, `sp` is only a lower bound. The frame is then known by the header of its vector
/// registers, and is told from a stale one by its copy of the two registers in the frame record.
#[cold]
fn find_start(sp: u64, fp: u64, memory: &mut impl Memory) -> Option<u64> {
    let x29 = memory.read(fp)?;
    let x30 = memory.read(fp.wrapping_add(8))?;
    let sizes = MIN_FRAME_BYTES..=fp.wrapping_sub(sp).min(MAX_SEARCHED_BYTES);
    let mut starts = [sp].into_iter().chain(sizes.step_by(16).map(|size| fp.wrapping_sub(size)));
    starts.find(|start| {
        let expected = [(VECTORS_AT, VECTORS_HEADER), (X29_AT, x29), (X30_AT, x30)];
        expected.into_iter().all(|(offset, word)| memory.read(start.wrapping_add(offset)) == Some(word))
    })
}

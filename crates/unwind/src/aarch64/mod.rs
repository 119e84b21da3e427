//! What the unwinder knows about aarch64.

mod packing;
mod rules;

pub(crate) use rules::{
    NO_FRAME, condense, generated_leaf, leaf_without_table, trampoline_caller, trampoline_leaf,
};

use crate::{Memory, Registers};

// DWARF register numbers: x0 to x30, sp, pc.
pub const FP: u16 = 29;
const LR: u16 = 30;
pub const SP: u16 = 31;
pub const PC: u16 = 32;
pub(crate) const LINK: Option<u16> = Some(LR);
pub const REGISTER_COUNT: usize = 33;

pub(crate) const CALLEE_SAVED: [u16; 11] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP];

/// A function can save 12 general and 8 vector registers, and say that its return address is signed.
pub(crate) const MAX_RULES: usize = 32;

/// It has an operation of its own, for signed return addresses.
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// A signal may overwrite anything below the stack pointer.
pub const RED_ZONE: u64 = 0;

/// Whether user code can lie at this address, with the largest address space.
#[inline]
pub(crate) fn could_be_code(address: u64) -> bool {
    (4096..1 << 52).contains(&address) && address & 3 == 0
}

/// `mov x8, #139; svc #0`: `rt_sigreturn`.
const TRAMPOLINE: u64 = 0xd400_0001_d280_1168;
/// In the kernel's signal frame: where the registers are, in DWARF's order, and its least size.
const REGISTERS_AT: u64 = 312;
const SIGNAL_FRAME_BYTES: u64 = 4688;

/// The registers of the code that a signal interrupted, if this frame is the trampoline's, which has no table.
#[inline]
pub(crate) fn interrupted_registers(
    pc: u64,
    sp: u64,
    fp: u64,
    memory: &mut impl Memory,
) -> Option<Registers> {
    // The kernel points the frame pointer above its frame. Few others are as large, which spares reading their code.
    (fp.checked_sub(sp)? >= SIGNAL_FRAME_BYTES).then_some(())?;
    [pc, pc.wrapping_sub(4)].into_iter().find(|&start| memory.read(start) == Some(TRAMPOLINE))?;
    let mut values = [0; REGISTER_COUNT];
    for (value, address) in values.iter_mut().zip((sp.checked_add(REGISTERS_AT)?..u64::MAX).step_by(8)) {
        *value = memory.read(address)?;
    }
    Some(Registers::all(values))
}

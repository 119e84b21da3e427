//! What the unwinder knows about x86-64.

mod packing;
mod pe;
mod rules;

pub use pe::PeTables;
pub(crate) use rules::{
    NO_FRAME, condense, generated_leaf, leaf_without_table, trampoline_caller, trampoline_leaf,
};

// DWARF register numbers: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip.
pub const FP: u16 = 6;
pub const SP: u16 = 7;
pub const PC: u16 = 16;
pub(crate) const LINK: Option<u16> = None;
pub const REGISTER_COUNT: usize = 17;
pub(crate) const CALLEE_SAVED: [u16; 6] = [3, FP, 12, 13, 14, 15];

/// A signal frame describes 17 registers, and a function with the Windows convention 19.
pub(crate) const MAX_RULES: usize = 32;

pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// Bytes below the stack pointer that a signal leaves alone. An epilogue's rules still point there.
pub const RED_ZONE: u64 = 128;

/// Whether user code can lie at this address, with five-level paging.
#[inline]
pub(crate) fn could_be_code(address: u64) -> bool {
    (4096..1 << 56).contains(&address)
}

/// The signal trampoline has a table here, so no frame without one is a signal's.
#[inline]
pub(crate) fn interrupted_registers(
    _pc: u64,
    _sp: u64,
    _fp: u64,
    _: &mut impl crate::Memory,
) -> Option<crate::Registers> {
    None
}

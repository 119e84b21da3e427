//! What the probe needs to know about aarch64, whatever the operating system.

use core::arch::asm;

use tickscope_unwind::{Host, Processor};

/// The value of each register, by its DWARF number.
pub type RegisterValues = [u64; Host::REGISTER_COUNT];

/// The registers of the function that this is inlined into, as far as a walk can need them.
#[inline(always)]
pub fn register_values_here() -> RegisterValues {
    let mut values: RegisterValues = [0; _];
    // SAFETY: it writes only within `values`, at each register's DWARF number.
    unsafe {
        asm!("stp x19, x20, [x0, #152]", "stp x21, x22, [x0, #168]", "stp x23, x24, [x0, #184]",
            "stp x25, x26, [x0, #200]", "stp x27, x28, [x0, #216]", "stp x29, x30, [x0, #232]",
            "mov x1, sp", "adr x2, .", "stp x1, x2, [x0, #248]",
            in("x0") values.as_mut_ptr(), out("x1") _, out("x2") _, options(nostack, preserves_flags));
    }
    values
}

#[inline]
pub fn prefetch_for_writing<T>(place: &T) {
    // SAFETY: it is only a hint.
    unsafe { asm!("prfm pstl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags)) };
}

/// An address in the frame of the function that this is inlined into.
#[inline(always)]
pub fn stack_position() -> u64 {
    let sp: u64;
    // SAFETY: it only reads a register. Losing the link register makes the compiler build the frame first, even in a leaf.
    unsafe { asm!("mov {}, sp", out(reg) sp, out("lr") _, options(nomem, preserves_flags)) };
    sp
}

/// Strips a return address of its signature. Only the processor knows how many of the upper bits that is.
#[inline]
pub fn strip_signature(mut return_address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which only changes that register, and does nothing where nothing is signed.
    unsafe { asm!("hint #7", inout("lr") return_address, options(pure, nomem, nostack, preserves_flags)) };
    return_address
}

/// The value of a register that is the same in every frame.
/// The size of a frame that holds scalable vectors depends on their length, in units of 64 bits.
pub fn fixed_register(number: u16) -> Option<u64> {
    const VECTOR_GRANULES: u16 = 46;
    const HAS_SVE: u64 = 1 << 22;
    // SAFETY: `getauxval` has no requirements.
    if number != VECTOR_GRANULES || unsafe { libc::getauxval(libc::AT_HWCAP) } & HAS_SVE == 0 {
        return None;
    }
    let granules: u64;
    // SAFETY: the instruction is `cntd x0`, which the processor has been seen to have.
    unsafe { asm!(".inst 0x04e0e3e0", out("x0") granules, options(nomem, nostack, preserves_flags)) };
    Some(granules)
}

/// An address in the code that this is inlined into.
#[inline(always)]
pub fn code_position() -> u64 {
    let address: u64;
    // SAFETY: it only reads a register. It is not `pure`, so that it stays among the instructions of its own function.
    unsafe { asm!("adr {}, .", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

//! A Windows library that needs no C runtime, so that it links without Microsoft's.
#![no_std]

#[inline(always)]
fn inlined(rounds: u32) {
    // SAFETY: it only counts down a register that it is given.
    unsafe { core::arch::asm!("2: dec {0:e}", "jnz 2b", inout(reg) rounds => _) };
}

#[inline(never)]
fn hidden(rounds: u32) {
    inlined(rounds);
}

#[unsafe(no_mangle)]
pub extern "C" fn work(milliseconds: u32) -> u32 {
    (0..milliseconds).for_each(|_| hidden(2_000_000));
    milliseconds
}

//! The orders in which perf and ptrace give a thread's registers, as against DWARF's.

use tickscope_unwind::Registers;

#[cfg(target_arch = "x86_64")]
mod layout {
    /// The registers that a perf sample has: ax, bx, cx, dx, si, di, bp, sp, ip, and r8 to r15.
    pub const PERF_MASK: u64 = 0xff_01ff;
    /// For each DWARF number, the index in a sample, and in `user_regs_struct`.
    pub const IN_PERF: [usize; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8];
    pub const IN_PTRACE: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    pub const PTRACE_WORDS: usize = 27;
}

#[cfg(target_arch = "aarch64")]
mod layout {
    /// All three orders are x0 to x30, sp and pc.
    pub const PERF_MASK: u64 = (1 << 33) - 1;
    pub const IN_PERF: [usize; 33] = {
        let mut indexes = [0; 33];
        let mut number = 0;
        while number < indexes.len() {
            indexes[number] = number;
            number += 1;
        }
        indexes
    };
    pub const IN_PTRACE: [usize; 33] = IN_PERF;
    pub const PTRACE_WORDS: usize = 34;
}

pub(super) use layout::{PERF_MASK, PTRACE_WORDS};

pub(super) const PERF_WORDS: usize = layout::IN_PERF.len();

pub(super) fn from_perf(words: &[u64; PERF_WORDS]) -> Registers {
    Registers::all(layout::IN_PERF.map(|index| words[index]))
}

pub(super) fn from_ptrace(words: &[u64; PTRACE_WORDS]) -> Registers {
    Registers::all(layout::IN_PTRACE.map(|index| words[index]))
}

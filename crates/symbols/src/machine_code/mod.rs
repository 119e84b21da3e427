//! Finds the calls in machine code without disassembling it. Whoever asks keeps only the addresses at which it
//! knows a function to begin, which rules out the bytes that only look like calls.

pub mod aarch64;
mod target;
mod x86_64;

use std::ops::Range;

pub use self::target::Target;

/// A recording from either architecture can be read on any machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// The architecture that a recording calls `name`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// An ELF header's `e_machine`.
    pub const fn elf_machine(self) -> u16 {
        match self {
            Self::X86_64 => 62,
            Self::Aarch64 => 183,
        }
    }

    /// Where the code at `start` may call or jump to, outside itself. Each comes once.
    pub fn possible_targets(self, bytes: &[u8], start: u64) -> Vec<Target> {
        let mut targets = match self {
            Self::X86_64 => x86_64::possible_targets(bytes, start),
            Self::Aarch64 => aarch64::possible_targets(bytes, start),
        };
        let is_inside = |address: u64| address.wrapping_sub(start) < bytes.len() as u64;
        targets.retain(|target| !matches!(*target, Target::At(address) if is_inside(address)));
        targets.sort_unstable();
        targets.dedup();
        targets
    }

    /// For each stub in a PLT section, the address of the word that it jumps through, and its own addresses. `entry_bytes` is
    /// the size of a stub according to the section's header.
    pub(crate) fn stubs(self, code: &[u8], start: u64, entry_bytes: u64) -> Vec<(u64, Range<u64>)> {
        match self {
            Self::X86_64 => x86_64::stubs(code, start, entry_bytes),
            Self::Aarch64 => aarch64::stubs(code, start),
        }
    }
}

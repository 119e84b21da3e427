//! The processor that this build runs on, for code that walks the stacks of its own process.

use crate::registers::FrameRegisters;

#[cfg(target_arch = "aarch64")]
pub type Host = crate::aarch64::Aarch64;
/// Nothing is walked on any other processor, so either will do there.
#[cfg(not(target_arch = "aarch64"))]
pub type Host = crate::x86_64::X86_64;

pub type Registers = FrameRegisters<Host>;

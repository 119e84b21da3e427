//! The processor that this build runs on, for code that walks the stacks of its own process.

use crate::processor::Processor;
use crate::registers::FrameRegisters;
pub use crate::x86_64::PeTables;

#[cfg(target_arch = "aarch64")]
pub type Host = crate::aarch64::Aarch64;
/// Nothing is walked on any other processor, so either will do there.
#[cfg(not(target_arch = "aarch64"))]
pub type Host = crate::x86_64::X86_64;

pub type Registers = FrameRegisters<Host>;

pub const FP: u16 = Host::FP;
pub const SP: u16 = Host::SP;
pub const PC: u16 = Host::PC;
pub const REGISTER_COUNT: usize = Host::REGISTER_COUNT;
pub const RED_ZONE: u64 = Host::RED_ZONE;

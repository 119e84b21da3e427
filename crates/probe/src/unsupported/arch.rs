//! The stand-in for a processor whose registers are never read.

use tickscope_unwind::{Host, Processor};

pub type RegisterValues = [u64; Host::REGISTER_COUNT];

pub fn register_values_here() -> RegisterValues {
    [0; _]
}

pub fn prefetch_for_writing<T>(_: &T) {}

#[inline]
pub fn stack_position() -> u64 {
    0
}

pub fn strip_signature(return_address: u64) -> u64 {
    return_address
}

pub fn fixed_register(_number: u16) -> Option<u64> {
    None
}

pub fn code_position() -> u64 {
    0
}

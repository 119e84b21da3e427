//! This module tells our signal from all others.

use core::ffi::c_int;

use tickscope_probe::{self as probe, signal as ours, sys};

/// Whether calls about this signal are ours to answer. A `vfork` child shares our memory but not our handlers, so its
/// calls go to the kernel.
pub fn is_ours(signal: c_int) -> bool {
    signal != 0 && signal == ours::number() && probe::is_owner_process()
}

/// Our signal's bit in a mask.
pub fn our_bit() -> u64 {
    sys::signal_bit(ours::number())
}

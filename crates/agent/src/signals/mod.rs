//! These interposers let the program use the sampling signal, *our signal*, without taking it from us.
//!
//! The kernel always has our handler for it, and mostly leaves it unblocked. What the program asks for is kept aside and
//! reported back. A *foreign* signal has our number but is meant for the program. While the program blocks it, the probe
//! holds it.

mod action;
mod alt_stack;
mod jumps;
mod legacy;
mod mask;
mod number;
mod sending;
mod signalfd;
mod waiting;

pub use self::mask::{take_over_mask, with_programs_mask};

//! The kinds of this reader's raw frames.

use tickscope_reader::RawFrame;

/// A JavaScript function. `functions.rs` makes and describes these.
pub const FUNCTION: u8 = 1;
/// Machine code on the heap. `compiled.rs` makes and describes these.
pub const CODE: u8 = RawFrame::COMPILED | 1;

//! The kinds of this reader's raw frames.

use tickscope_reader::RawFrame;

/// A JavaScript function. `functions.rs` makes and describes these.
pub const FUNCTION: u8 = 1;
/// Machine code on the heap. `compiled.rs` makes and describes these.
pub const CODE: u8 = RawFrame::COMPILED | 1;
/// A regular expression that is being interpreted. `regexps.rs` makes and describes these.
pub const REGEXP: u8 = 2;
/// A WebAssembly function by its index, with a `WasmCode` of its module as the `detail`.
pub const WASM_FUNCTION: u8 = 3;
/// A `WasmCode`. `wasm/` makes and describes these two.
pub const WASM_CODE: u8 = RawFrame::COMPILED | 3;

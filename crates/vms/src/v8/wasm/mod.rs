//! The frames of WebAssembly code.
//!
//! `code.rs` finds the code, `inlining.rs` the functions in it, and `names.rs` their names.

mod code;
mod inlining;
mod names;

use tickscope_reader::{Fields, Function, NativeFrame, RawFrame, RawFrames, Target, digest};

use super::heap::Heap;
use super::kinds;
use super::return_path::{self, Shape, Sort};
use code::Kind;
pub use code::{Code, find_manager};

pub fn has_modules(heap: &Heap<'_>) -> bool {
    code::module_map(heap).is_some()
}

/// `has_wasm_callee` says that the frame's callee is WebAssembly code too.
pub fn shape_of(heap: &Heap<'_>, code: &Code, frame: &NativeFrame, has_wasm_callee: bool) -> Shape {
    /// Since V8 11, Liftoff's code begins with a call to a builtin that builds its frame, through a table of jumps.
    const SETUP_BYTES: u64 = 11;
    const PUSH_FP: u8 = 0x55;
    let start = code.instructions.start;
    let is_before_setup = || {
        frame.pc.wrapping_sub(start) < SETUP_BYTES
            && (frame.is_interrupted || has_wasm_callee)
            && heap.thread.u8_at(start, 0) != Some(PUSH_FP)
    };
    match code.kind(heap.thread) {
        Some(Kind::Liftoff) if is_before_setup() => Shape::AT_ENTRY,
        _ if !frame.is_interrupted => Shape::Framed,
        Some(Kind::JumpTable) => Shape::AT_ENTRY,
        Some(Kind::TurboFan) => return_path::shape_at(heap.thread, frame.pc, Sort::OptimisedWasm),
        _ => return_path::shape_at(heap.thread, frame.pc, Sort::Function),
    }
}

/// The raw frame of a native one that runs the `WasmCode` at this address.
pub fn frame(heap: &Heap<'_>, address: u64, frame: &NativeFrame) -> Option<RawFrame> {
    let code = Code::at(heap, address)?;
    Some(RawFrame {
        kind: kinds::WASM_CODE,
        code: address,
        check: digest(&[code.module_identity(heap.thread)?, code.instructions.start]),
        position: frame.pc.checked_sub(code.instructions.start)?,
        detail: u64::from(!frame.is_interrupted),
    })
}

pub fn describe_function(target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
    let code = Code::at(&Heap::of(target), frame.detail)?;
    names::describe(target, &code, frame.code, function)
}

pub fn describe_code(heap: &Heap<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
    let code = Code::at(heap, frame.code)?;
    let (name, tier) = match code.kind(heap.thread)? {
        Kind::Liftoff => ("", "liftoff"),
        Kind::TurboFan => ("", "turbofan"),
        Kind::Wrapper => ("(wasm-to-js)", "builtin"),
        Kind::JumpTable => ("(wasm jump table)", "builtin"),
    };
    function.name.push(name.as_bytes());
    function.tier.push(tier.as_bytes());
    function.code = code.instructions;
    Some(())
}

pub fn push_calls(heap: &Heap<'_>, frame: &RawFrame, calls: &mut RawFrames<'_>) -> Option<()> {
    let code = Code::at(heap, frame.code)?;
    if matches!(code.kind(heap.thread)?, Kind::Wrapper | Kind::JumpTable) {
        return Some(());
    }
    let (kind, check) = (kinds::WASM_FUNCTION, code.module_identity(heap.thread)?);
    inlining::visit_functions(heap, &code, frame.position, frame.detail != 0, |index| {
        calls.push(RawFrame { kind, code: index.into(), check, position: 0, detail: code.address })
    })
}

//! The step from a frame of generated code to its caller.

use tickscope_reader::{Fields, NativeFrame, Step, StepNotes, Target, Thread, could_be_pointer, digest};
use tickscope_unwind::Caller;

use super::code::{Code, Kind};
use super::heap::Heap;
use super::return_path::{Home, Shape, Sort, follows_call, shape_at};
use super::{baseline, builtins, functions, wasm};
use crate::instructions::RBP;

/// What a step found, which `walk.rs` gets back.
#[derive(Clone, Copy)]
pub enum Found {
    /// A builtin. If it `has_frame`, the frame pointer is its own, or that of the function for which it runs.
    Builtin { has_frame: bool },
    /// Code on the heap, whose instructions begin at `start`.
    Code { start: u64, has_frame: bool },
    /// WebAssembly, by the address of its `WasmCode`.
    Wasm(u64),
    /// A frame whose caller cannot be found.
    Broken,
}

impl Found {
    fn to_notes(self) -> StepNotes {
        match self {
            Self::Builtin { has_frame } => [1, has_frame.into(), 0],
            Self::Code { start, has_frame } => [2, has_frame.into(), start],
            Self::Wasm(code) => [3, 0, code],
            Self::Broken => [0; 3],
        }
    }

    pub fn from_notes(notes: StepNotes) -> Self {
        match notes {
            [1, has_frame, _] => Self::Builtin { has_frame: has_frame != 0 },
            [2, has_frame, start] => Self::Code { start, has_frame: has_frame != 0 },
            [3, _, code] => Self::Wasm(code),
            _ => Self::Broken,
        }
    }
}

#[inline]
pub fn in_module(target: &mut Target<'_>, frame: NativeFrame) -> Option<Step> {
    if !builtins::in_module(target).contains(&frame.pc) {
        return None;
    }
    Some(from_builtin(target, &Heap::of(target), frame, frame.pc))
}

pub fn outside_module(target: &mut Target<'_>, frame: NativeFrame) -> Option<Step> {
    if builtins::in_module(target).is_empty() {
        return None;
    }
    let heap = Heap::of(target);
    if let Some(original) = builtins::original(target, &heap, frame.pc) {
        return Some(from_builtin(target, &heap, frame, original));
    }
    if let Some(code) = wasm::Code::holding(&heap, target.memo, frame.pc) {
        let has_wasm_callee = matches!(Found::from_notes(frame.notes), Found::Wasm(_));
        let shape = wasm::shape_of(&heap, &code, &frame, has_wasm_callee);
        return Some(step(heap.thread, frame, shape, None, |_| Found::Wasm(code.address)));
    }
    let code = Code::holding(&heap, target.memo, frame.pc)?;
    let shape = if !frame.is_interrupted {
        Shape::Framed
    } else if code.kind == Kind::Baseline {
        baseline::shape_at(&heap, &code, frame.pc)
    } else {
        shape_at(heap.thread, frame.pc, Sort::Function)
    };
    Some(step(heap.thread, frame, shape, None, |has_frame| Found::Code { start: code.start, has_frame }))
}

/// `original` is the frame's `pc` in the module.
fn from_builtin(target: &mut Target<'_>, heap: &Heap<'_>, frame: NativeFrame, original: u64) -> Step {
    let next = original.wrapping_add((!frame.is_interrupted).into());
    let key = digest(&[u64::from_le_bytes(*b"v8:shape"), next]);
    let shape = target.memo.get(key).map(Shape::from_word).unwrap_or_else(|| {
        let shape = shape_at(heap.thread, next, Sort::Builtin);
        target.memo.put(key, shape.to_word());
        shape
    });
    // The interpreter has a frame for each function, which would only double the depth of the stack.
    let is_interpreter = shape == Shape::Framed
        && !frame.is_interrupted
        && functions::bytecode_in_frame(heap, frame.fp).is_some();
    let shown = if is_interpreter { None } else { Some(original) };
    step(heap.thread, frame, shape, shown, |has_frame| Found::Builtin { has_frame })
}

/// The step from a frame of this shape. `found` is told whether the frame pointer turned out to be the frame's own.
fn step(
    thread: &dyn Thread,
    frame: NativeFrame,
    shape: Shape,
    shown: Option<u64>,
    found: impl FnOnce(bool) -> Found,
) -> Step {
    let (caller, found) = if let Some(caller) = frameless_caller(thread, frame, shape) {
        (caller, found(false))
    } else if let Some(caller) = framed_caller(thread, frame) {
        (caller, found(true))
    } else {
        (Caller::UNKNOWN, Found::Broken)
    };
    Step { caller, shown, notes: found.to_notes() }
}

fn framed_caller(thread: &dyn Thread, NativeFrame { sp, fp, .. }: NativeFrame) -> Option<Caller> {
    // The stack pointer is a word too high if the callee had its return address in a register.
    if !could_be_pointer(fp) || fp.wrapping_add(8) < sp {
        return None;
    }
    Some(Caller { return_address: thread.u64_at(fp, 8)?, sp: fp.wrapping_add(16), fp: thread.read_u64(fp)? })
}

fn frameless_caller(thread: &dyn Thread, frame: NativeFrame, shape: Shape) -> Option<Caller> {
    let Shape::Frameless { return_address, caller_fp } = shape else { return None };
    let read = |home| match home {
        Home::Register(RBP) => Some(frame.fp),
        Home::Register(register) => leaf_register(thread, frame, register),
        Home::Stack(offset) => thread.u64_at(frame.sp, offset.into()),
    };
    let below = if let Home::Stack(offset) = return_address { offset.into() } else { 0 };
    Some(Caller {
        return_address: read(return_address).filter(|&address| follows_call(thread, address))?,
        sp: frame.sp.wrapping_add(below).wrapping_add(8),
        fp: read(caller_fp)?,
    })
}

/// A register by the number that instructions give it, if the thread's registers are this frame's.
fn leaf_register(thread: &dyn Thread, frame: NativeFrame, register: u8) -> Option<u64> {
    const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    const DWARF_RSP: u16 = 7;
    if !frame.is_interrupted || thread.register(DWARF_RSP) != Some(frame.sp) {
        return None;
    }
    thread.register(*DWARF_NUMBERS.get(usize::from(register))?)
}

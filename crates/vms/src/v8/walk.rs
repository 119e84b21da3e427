//! Turning the frames that `step.rs` has stepped over into guest frames.
//!
//! The word below the frame pointer is a context in a JavaScript function's frame. In all other frames it is a marker, which
//! has their type.

use tickscope_reader::{Fields, NativeFrame, NativeStack, RawFrame, RawFrames, Target};

use super::code::{Code, Kind};
use super::functions::{self, Place};
use super::heap::{Heap, is_object};
use super::regexps::{self, RegExp};
use super::step::Found;
use super::{baseline, compiled, states, wasm};

/// Slots of a JavaScript function's frame, by how far they are below the frame pointer.
const CONTEXT_OR_MARKER: u64 = 8;
const FUNCTION: u64 = 16;
/// The slots that the interpreter pushes end here.
const INTERPRETER_SLOTS: u64 = 40;

pub fn walk(target: &mut Target<'_>, native: NativeStack<'_>, frames: &mut RawFrames<'_>) -> Option<()> {
    let heap = Heap::of(target);
    if let Some(state) = states::of_thread(target, &heap, native) {
        frames.set_state(state);
    }
    let mut has_called_native = false;
    for (index, frame) in native.0.iter().enumerate() {
        let Some(notes) = target.step_notes(frame) else {
            has_called_native = true;
            continue;
        };
        if core::mem::take(&mut has_called_native)
            && let Some(regexp) = regexps::interpreted_frame(&heap, frame.sp)
        {
            frames.push(regexp)?;
            frames.place(index);
        }
        // Only the frames of a bytecode's handler can lie between the interpreter's frame and the leaf.
        let is_near_leaf = index <= 1;
        let guest = match Found::from_notes(notes) {
            Found::Builtin { has_frame: true } => in_builtin(&heap, frame, is_near_leaf),
            Found::Builtin { has_frame: false } => None,
            Found::Code { start, has_frame } => {
                let code = Code::starting_at(&heap, start)?;
                if code.kind == Kind::RegExp {
                    in_regexp(&heap, frame, &code, native.extent(index)?.end)
                } else {
                    in_code(&heap, frame, &code, has_frame, is_near_leaf)
                }
            }
            Found::Wasm(code) => Some(wasm::frame(&heap, code, frame)?),
            // The native walk has ended here too, and says so.
            Found::Broken => None,
        };
        if let Some(guest) = guest {
            frames.push(guest)?;
            // A function goes on the root side of a builtin that runs in its frame.
            frames.place(index.wrapping_add(1));
        }
    }
    Some(())
}

/// Whether the frame has been built as far as the slot that is this far below its frame pointer.
fn has_slot(frame: &NativeFrame, distance: u64) -> bool {
    !frame.is_interrupted || frame.sp.wrapping_add(distance) <= frame.fp
}

fn slot(heap: &Heap<'_>, frame: &NativeFrame, distance: u64) -> Option<u64> {
    if has_slot(frame, distance) { heap.thread.read_u64(frame.fp.wrapping_sub(distance)) } else { None }
}

fn in_regexp(heap: &Heap<'_>, frame: &NativeFrame, code: &Code, callers_sp: u64) -> Option<RawFrame> {
    let regexp = RegExp::running(heap, code, callers_sp);
    compiled::frame(
        heap,
        code,
        frame.pc,
        regexp.and_then(|regexp| Some((regexp.data, regexp.identity(heap)?))),
    )
}

fn in_code(
    heap: &Heap<'_>,
    frame: &NativeFrame,
    code: &Code,
    has_frame: bool,
    is_near_leaf: bool,
) -> Option<RawFrame> {
    match code.kind {
        // Baseline code does not know its function.
        Kind::Baseline if has_frame => {
            let shared = functions::shared(heap, slot(heap, frame, FUNCTION)?)?;
            // A frame that is being built still has some other word in the place of its function.
            if !baseline::belongs_to(heap, code, shared) {
                return None;
            }
            compiled::frame(heap, code, frame.pc, Some((shared, functions::identity(heap, shared)?)))
        }
        Kind::Baseline => None,
        // `--interpreted-frames-native-stack` gives each function a copy of the interpreter's entry.
        Kind::Stub if has_frame && slot(heap, frame, CONTEXT_OR_MARKER).is_some_and(is_object) => {
            in_builtin(heap, frame, is_near_leaf)
        }
        _ => compiled::frame(heap, code, frame.pc, None),
    }
}

fn in_builtin(heap: &Heap<'_>, frame: &NativeFrame, is_near_leaf: bool) -> Option<RawFrame> {
    let context_or_marker = slot(heap, frame, CONTEXT_OR_MARKER)?;
    if !is_object(context_or_marker) {
        return in_typed_frame(heap, frame, context_or_marker >> 1);
    }
    let shared = functions::shared(heap, slot(heap, frame, FUNCTION)?)?;
    if has_slot(frame, INTERPRETER_SLOTS)
        && let Some((array, saved_offset)) = functions::bytecode_in_frame(heap, frame.fp)
    {
        let live_offset = if is_near_leaf { live_offset(heap, array) } else { None };
        return functions::frame(
            heap,
            shared,
            Place::in_bytecode(heap, array, live_offset.unwrap_or(saved_offset)),
        );
    }
    if functions::is_wasm(heap, shared) { None } else { functions::frame(heap, shared, Place::Start) }
}

fn in_typed_frame(heap: &Heap<'_>, frame: &NativeFrame, frame_type: u64) -> Option<RawFrame> {
    /// Where the function is among the arguments of a builtin that is written in C++.
    const TARGET: u64 = 24;
    if frame_type == heap.layout.builtin_exit_frame {
        let shared = functions::shared(heap, heap.thread.u64_at(frame.fp, TARGET)?)?;
        return functions::frame(heap, shared, Place::Start);
    }
    None
}

/// The interpreter keeps the offset of its bytecode in a register, and saves it in the frame only before a call.
fn live_offset(heap: &Heap<'_>, array: u64) -> Option<u64> {
    const OFFSET_REGISTER: u16 = 9;
    const ARRAY_REGISTER: u16 = 12;
    if heap.thread.register(ARRAY_REGISTER)? != array | 1 {
        return None;
    }
    functions::offset_in_bytecode(heap, array, heap.thread.register(OFFSET_REGISTER)?)
}

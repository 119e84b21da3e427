//! V8, as it is in Node 18 to 26 on x86-64, with full-size pointers.
//!
//! V8 keeps its frames on the native stack, linked by frame pointers. Its machine code is of three sorts. *Builtins*, among
//! them the interpreter, lie in the module's own code, and each isolate may map them a second time. JavaScript's code lies on
//! the heap, and can be moved or freed. WebAssembly has code of its own, which `wasm/` reads.
//!
//! ```text
//! pc in a builtin ► frame ► JSFunction ► SharedFunctionInfo ► ScopeInfo ► name
//!                     │                        ▲        └───► Script ► file, source ► line and column
//!                     └► BytecodeArray ► positions
//! pc on the heap ► InstructionStream ► Code ► positions, DeoptimizationData ► inlined functions
//! ```
//!
//! `step.rs` finds each frame's code and caller, and `walk.rs` turns what it found into guest frames. Code is found from the
//! `pc`, never from the function, whose present code need not be the frame's.
//!
//! The sources are V8's `src/execution/frame-constants.h`, `src/objects/*.tq`, `src/objects/code.h`,
//! `src/objects/deoptimization-data.h`, `src/codegen/source-position-table.cc` and `src/builtins/x64/builtins-x64.cc`.

mod accessors;
mod baseline;
mod builtins;
mod bytecode_lengths;
mod bytes;
mod classes;
mod code;
mod compiled;
mod detect;
mod exits;
mod functions;
mod heap;
mod isolate;
mod kinds;
mod layout;
mod lines;
mod names;
mod optimised;
mod positions;
mod regexps;
mod return_path;
mod safepoints;
mod states;
mod step;
mod strings;
mod versions;
mod walk;
mod wasm;

use tickscope_reader::{
    Binary, Detection, Function, NativeFrame, NativeStack, RawFrame, RawFrames, Reader, Step, Target,
};

pub use classes::V8Classes;
use heap::Heap;

/// The note in which `line` leaves the column.
const COLUMN_NOTE: usize = 0;

pub struct V8;

impl Reader for V8 {
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::detect(binary)
    }

    fn step(&self, target: &mut Target<'_>, frame: NativeFrame, _: bool) -> Option<Step> {
        step::outside_module(target, frame)
    }

    fn step_in_module(&self, target: &mut Target<'_>, frame: NativeFrame) -> Option<Step> {
        step::in_module(target, frame)
    }

    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        walk::walk(target, native, frames)
    }

    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
        let heap = Heap::of(target);
        match frame.kind {
            kinds::FUNCTION => functions::describe(&heap, target.memo, frame, function),
            kinds::CODE => compiled::describe(&heap, frame, function),
            kinds::REGEXP => regexps::describe(&heap, frame.code, function),
            kinds::WASM_FUNCTION => wasm::describe_function(target, frame, function),
            kinds::WASM_CODE => wasm::describe_code(&heap, frame, function),
            _ => None,
        }
    }

    fn calls(&self, target: &mut Target<'_>, frame: &RawFrame, calls: &mut RawFrames<'_>) -> Option<()> {
        match frame.kind {
            kinds::CODE => compiled::push_calls(&Heap::of(target), frame, calls),
            kinds::WASM_CODE => wasm::push_calls(&Heap::of(target), frame, calls),
            _ => Some(()),
        }
    }

    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32> {
        let location = match frame.kind {
            kinds::FUNCTION => functions::location(&Heap::of(target), target.memo, frame)?,
            _ => lines::Location::default(),
        };
        target.notes[COLUMN_NOTE] = location.column.into();
        Some(location.line)
    }

    fn column(&self, target: &mut Target<'_>, _: &RawFrame) -> Option<u32> {
        Some(target.notes[COLUMN_NOTE] as u32)
    }
}

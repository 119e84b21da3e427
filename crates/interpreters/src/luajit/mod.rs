//! LuaJIT 2.1 with 64-bit references (GC64) on x86-64, from September 2021 on, and OpenResty's fork of it.
//!
//! The interpreter is assembly, and each entry into it makes one native frame of a fixed shape, the *C frame*. That
//! names the `lua_State` which it runs, so the native walk finds every coroutine, and no variable is needed:
//!
//! ```text
//! C frame ► lua_State ► base ► [function, link] ► link ► the caller's base ► ... ► a link to C
//!               │                  └► GCfunc ► GCproto ► chunk name, lines
//!               └► global_State ► jit_base, traces ► GCtrace ► snapshots ► inlined frames
//! ```
//!
//! While the interpreter itself runs, the base and the pc are in registers, and `sites.rs` says which for each stretch
//! of its code. Compiled code, a *trace*, has a base but no pc. `trace.rs` takes that from the trace's snapshots.
//!
//! Limits:
//! - A build is read only if its interpreter has the instructions in `sites.rs`. That refuses builds without GC64, the
//!   JIT or the FFI, and those with `LUAJIT_NO_UNWIND` or branch tracking.
//! - In a trace, a function that is inlined between two snapshots counts as its caller, and lines are coarse.
//! - A tail call erases its caller, and there are no frames where the native walk does not reach a C frame.
//!
//! In LuaJIT's source, `lj_obj.h`, `lj_frame.h` and `lj_jit.h` have the structures, and `vm_x64.dasc` the interpreter.
//! `lj_debug.c` walks the frames, `lj_snap.c` makes the snapshots, and `lj_asm.c` ties them to machine code.

mod builtins;
mod detect;
mod native;
mod objects;
mod sites;
mod source;
mod stack;
mod top;
mod trace;
mod vm;
mod walk;

use tickscope_reader::{
    Binary, Detection, Function, NativeFrame, NativeStack, RawFrame, RawFrames, Reader, Step, Target,
};

pub struct LuaJit;

impl Reader for LuaJit {
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::by_symbol(binary)
    }

    fn detect_stripped(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::by_code(binary)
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
        match frame.kind {
            builtins::KIND => builtins::describe(target.thread, frame, function),
            _ => source::describe(target.thread, frame, function),
        }
    }

    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32> {
        match frame.kind {
            builtins::KIND => Some(0),
            _ => source::line(target.thread, frame),
        }
    }

    fn step(&self, target: &mut Target<'_>, frame: NativeFrame, is_leaf: bool) -> Option<Step> {
        native::step_generated(target, frame, is_leaf).map(Step::hidden)
    }

    fn step_in_module(&self, target: &mut Target<'_>, frame: NativeFrame) -> Option<Step> {
        native::step_assembly(target, frame).map(Step::hidden)
    }
}

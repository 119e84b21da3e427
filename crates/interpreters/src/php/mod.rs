//! PHP 8.1 to 8.5.
//!
//! ```text
//! executor_globals.current_execute_data ► zend_execute_data ─ prev_execute_data ► its caller ► ... ► null
//!                                           ├ opline ► zend_op.lineno
//!                                           └ func ► function_name, scope ► name, filename
//! ```
//!
//! Internal functions have frames too. A frame that C called has `ZEND_CALL_TOP`, and so ends the group of frames that
//! one call of `execute_ex` runs. A running generator's or fiber's chain goes on into whatever resumed it.
//!
//! Limits:
//! - The innermost frame has no line while the JIT's code runs it, because that code keeps no current opline.
//! - Only builds that keep the VM's state in global registers, which are GCC's, have their JIT's code unwound. From 8.5
//!   on, the other builds have no line for the innermost frame.
//!
//! In PHP's source, `Zend/zend_compile.h`, `zend_globals.h` and `zend_generators.h` have the structures.
//! `Zend/zend_vm_def.h`, `zend_generators.c` and `zend_fibers.c` show in what order frames are linked, `TSRM/TSRM.c`
//! where a thread's globals are, and `ext/opcache/jit/` how generated code uses the native stack.

mod detect;
mod globals;
mod jit;
mod names;
mod opline;
mod placement;
mod prologue;
mod structures;
mod walk;

use tickscope_reader::{
    Architecture, Binary, Detection, Function, NativeFrame, NativeStack, RawFrame, RawFrames, Reader, Step,
    Target,
};
use tickscope_unwind::Caller;

pub struct Php;

impl Reader for Php {
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        detect::detect(binary)
    }

    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        let layout = target.layout();
        let Some(globals) = globals::executor_globals(target, &layout) else { return Some(()) };
        let vm = structures::Vm::new(target, &layout)?;
        let outcome = walk::push_frames(&vm, globals, native, frames);
        placement::place_frames(&vm, native, frames, outcome.is_some());
        outcome
    }

    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
        names::describe(&structures::Vm::new(target, &target.layout())?, frame, function)
    }

    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32> {
        names::line(target.thread, frame)
    }

    fn step(&self, target: &mut Target<'_>, frame: NativeFrame, is_leaf: bool) -> Option<Step> {
        jit::step(&structures::Vm::new(target, &target.layout())?, frame, is_leaf).map(Step::hidden)
    }

    /// A fiber's native stack begins with a return address in `make_fcontext`, which has no unwind table to say so.
    fn step_in_module(&self, target: &mut Target<'_>, frame: NativeFrame) -> Option<Step> {
        let layout: structures::PhpLayout = target.layout();
        if !(layout.make_fcontext..layout.make_fcontext_end).contains(&frame.pc) {
            return None;
        }
        let stack_pointer = if target.thread.architecture() == Architecture::X86_64 { 7 } else { 31 };
        let is_running = target.thread.register(stack_pointer) == Some(frame.sp);
        if is_running { None } else { Some(Step::hidden(Caller::NONE)) }
    }
}

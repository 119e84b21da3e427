//! CPython 3.9 to 3.15, with or without the GIL.
//!
//! A pthread key, or from 3.15 a thread-local variable, leads to the thread's `PyThreadState`. That points to the
//! innermost frame, and each frame to its caller and its code object, which has the name, the file and the line table.
//!
//! Up to 3.10 each Python frame has a native frame of the eval loop to itself. From 3.11 one call of the eval loop runs
//! a whole group of frames, and keeps a structure on the native stack that marks the group's end. Its address places the
//! group, so no symbol is needed.
//!
//! Limits: code objects have no qualified name before 3.11, so the collector takes it from the source. A greenlet's
//! frames end at its own first function.
//!
//! The sources are `pycore_frame.h` or `pycore_interpframe_structs.h`, `pycore_debug_offsets.h`, `cpython/code.h`,
//! `Python/pystate.c`, `Objects/lnotab_notes.txt` and `InternalDocs/code_objects.md`.

mod asyncio;
mod attribute;
mod code;
mod frame_objects;
mod gil;
mod interpreter_frames;
mod layout;
mod lines;
mod string;
mod thread_state;
mod trampoline;

use tickscope_reader::{
    Binary, Detection, Fields, Function, LockWait, NativeFrame, NativeStack, RawFrame, RawFrames, Reader,
    Refusal, Step, SuspendedTask, Target, Text, Version,
};

use self::asyncio::Asyncio;
use self::layout::PythonLayout;

/// The note in which a walk leaves the address of the outermost frame. The notes before it are `thread_state.rs`'s.
const OUTERMOST_FRAME: usize = 2;

pub struct Python;

impl Reader for Python {
    fn detect(&self, binary: &dyn Binary) -> Option<Detection> {
        layout::detect(binary)
    }

    fn detect_stripped(&self, binary: &dyn Binary) -> Option<Detection> {
        binary.find_text(b"PYTHONHASHSEED must be")?;
        Some(Detection { version: Version::default(), layout: Err(Refusal::MissingSymbol) })
    }

    fn walk(
        &self,
        target: &mut Target<'_>,
        native: NativeStack<'_>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        let (thread, layout): (_, PythonLayout) = (target.thread, target.layout());
        if let Some(task) = thread.suspended_task() {
            return Asyncio::new(target)?.walk_suspended(task, frames);
        }
        let Some(state) = thread_state::find(target, &layout) else { return Some(()) };
        target.notes[OUTERMOST_FRAME] = 0;
        target.notes[OUTERMOST_FRAME] = if layout.minor <= 10 {
            frame_objects::walk(thread, &layout, state, native, frames)?
        } else {
            let asyncio = if thread.reads_tasks() { Asyncio::new(target) } else { None };
            interpreter_frames::walk(thread, &layout, state, native, frames, asyncio)?
        };
        Some(())
    }

    fn describe(&self, target: &mut Target<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
        let (thread, layout): (_, PythonLayout) = (target.thread, target.layout());
        string::push(thread, &layout, thread.pointer_at(frame.code, layout.code_name)?, &mut function.name)?;
        string::push(thread, &layout, thread.pointer_at(frame.code, layout.code_file)?, &mut function.file)?;
        function.first_line = thread.u32_at(frame.code, layout.code_first_line)?;
        function.has_partial_name = layout.minor <= 10;
        Some(())
    }

    fn line(&self, target: &mut Target<'_>, frame: &RawFrame) -> Option<u32> {
        lines::find(target.thread, &target.layout(), frame.code, frame.position)
    }

    fn step(&self, target: &mut Target<'_>, frame: NativeFrame, is_leaf: bool) -> Option<Step> {
        if target.version.is_at_least(3, 12) {
            trampoline::caller(target.thread, frame, is_leaf).map(Step::hidden)
        } else {
            None
        }
    }

    fn lock(&self, target: &mut Target<'_>, futex: u64) -> Option<LockWait> {
        let layout = target.layout();
        let state = thread_state::find(target, &layout)?;
        gil::find(target.thread, &layout, state, futex)
    }

    fn list_tasks(&self, target: &mut Target<'_>, visit: &mut dyn FnMut(u64)) -> Option<()> {
        let state = thread_state::find(target, &target.layout())?;
        Asyncio::new(target)?.list(state, visit)
    }

    fn suspended_task(&self, target: &mut Target<'_>, handle: u64) -> Option<SuspendedTask> {
        Asyncio::new(target)?.suspended(handle)
    }

    /// A thread that `threading` started begins in `Thread._bootstrap`, whose first argument has the name.
    fn thread_name(&self, target: &mut Target<'_>, name: &mut Text<128>) -> Option<()> {
        let (thread, layout): (_, PythonLayout) = (target.thread, target.layout());
        let frame = target.notes[OUTERMOST_FRAME];
        let code = code::untagged(thread.u64_at(frame, layout.frame_code)?);
        let first_function: &[u8] = if layout.minor <= 10 { b"_bootstrap" } else { b"Thread._bootstrap" };
        if !string::equals(thread, &layout, thread.pointer_at(code, layout.code_name)?, first_function) {
            return None;
        }
        let thread_object = code::untagged(thread.u64_at(frame, layout.frame_locals)?);
        string::push(thread, &layout, attribute::find(thread, &layout, thread_object, b"_name")?, name)
    }
}

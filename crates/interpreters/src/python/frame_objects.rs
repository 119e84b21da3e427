//! Walking the frames of 3.9 and 3.10. Each is a `PyFrameObject` that one call of the eval loop runs, and it is whole
//! before the thread's state points to it.

use tickscope_reader::{Fields, NativeStack, RawFrame, RawFrames, Thread};

use super::code::Code;
use super::layout::PythonLayout;

/// Returns the address of the outermost frame, or zero.
pub fn walk(
    thread: &dyn Thread,
    layout: &PythonLayout,
    state: u64,
    native: NativeStack<'_>,
    frames: &mut RawFrames<'_>,
) -> Option<u64> {
    let outermost = push_all(thread, layout, state, frames);
    place_all(layout, native, frames);
    outermost
}

fn push_all(
    thread: &dyn Thread,
    layout: &PythonLayout,
    state: u64,
    frames: &mut RawFrames<'_>,
) -> Option<u64> {
    let unit_bytes = if layout.minor == 9 { 1 } else { 2 };
    let mut code = Code::default();
    let mut outermost = 0;
    let mut frame = thread.u64_at(state, layout.state_frame)?;
    while frame != 0 {
        code = Code::read(thread, layout, thread.u64_at(frame, layout.frame_code)?, code)?;
        // It is -1 until the first instruction has begun.
        let last_instruction = (thread.u32_at(frame, layout.frame_position)? as i32).max(0);
        let position = (last_instruction as u64).wrapping_mul(unit_bytes);
        frames.push(RawFrame { code: code.address, check: code.check, position, ..RawFrame::default() })?;
        outermost = frame;
        frame = thread.u64_at(frame, layout.frame_caller)?;
    }
    Some(outermost)
}

/// Gives each frame the next native frame of the eval loop.
fn place_all(layout: &PythonLayout, native: NativeStack<'_>, frames: &mut RawFrames<'_>) {
    let eval = layout.eval_start..layout.eval_end;
    let is_in_eval = |index: usize| native.0.get(index).is_some_and(|frame| eval.contains(&frame.pc));
    let size_of = |index: usize| native.extent(index).map(|extent| extent.end.wrapping_sub(extent.start));
    let count = (0..native.end()).filter(|&index| is_in_eval(index)).count();
    // The loop's cold part lies outside its symbol, but a frame there has the same size.
    let cold_size = if count < frames.len() { native.running(1, &eval).and_then(size_of) } else { None };
    // In its first and last instructions, the loop has no Python frame.
    let first = usize::from(count > frames.len() && is_in_eval(0));
    let indexes = (first..native.end())
        .filter(|&index| is_in_eval(index) || (cold_size.is_some() && size_of(index) == cold_size));
    for index in indexes {
        frames.place_next(index);
    }
}

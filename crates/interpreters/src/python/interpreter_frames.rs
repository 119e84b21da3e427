//! Walking the frames of 3.11 and later, which are `_PyInterpreterFrame`s, in groups that one call of the eval loop runs.
//!
//! | Version | A group ends with | On the native stack lies |
//! |---|---|---|
//! | 3.11 | A frame that has `is_entry` set | The `_PyCFrame`, which points to the group's innermost frame |
//! | 3.12 | An entry frame, which runs no code | The `_PyCFrame`, and the entry frame |
//! | From 3.13 | An entry frame | The entry frame |

use tickscope_reader::{Fields, NativeStack, RawFrame, RawFrames, Thread, could_be_pointer};

use super::asyncio::Asyncio;
use super::code::{Code, untagged};
use super::layout::PythonLayout;

const OWNED_BY_GENERATOR: u8 = 1;
/// From this owner on, a frame is an entry frame, or the one that 3.15 keeps below all others.
const OWNED_BY_INTERPRETER: u8 = 3;
/// Real stacks have at most two frames that are not shown between two that are.
const MAX_HIDDEN_IN_A_ROW: usize = 16;
/// The eval loop has filled in its `_PyCFrame` within this much of its code.
const MAX_PROLOGUE_BYTES: u64 = 256;
/// The DWARF numbers of both processors' general registers are below this.
const GENERAL_REGISTERS: u16 = 31;

/// Returns the address of the outermost frame that is shown, or zero. With `asyncio`, the tasks that await a running one
/// come between its frames and the loop's.
pub fn walk(
    thread: &dyn Thread,
    layout: &PythonLayout,
    state: u64,
    native: NativeStack<'_>,
    frames: &mut RawFrames<'_>,
    asyncio: Option<Asyncio<'_>>,
) -> Option<u64> {
    let mut walker = Walker { thread, layout, state, native, frames, asyncio };
    let innermost = thread.u64_at(state, layout.state_frame)?;
    let cframe = if layout.cframe_previous == 0 { 0 } else { innermost };
    let frame = if cframe == 0 { innermost } else { thread.u64_at(cframe, layout.cframe_frame)? };
    let outermost = walker.walk_from(frame, cframe);
    if outermost.is_some_and(|frame| frame != 0) || walker.frames.has_overflowed() {
        return outermost;
    }
    let Some(leaf) = native.0.first() else { return outermost };
    if leaf.pc.wrapping_sub(layout.eval_start) < MAX_PROLOGUE_BYTES && native.holding(0, cframe) == Some(0) {
        return walker.walk_outer_groups(cframe.wrapping_sub(leaf.sp));
    }
    if outermost.is_none() && (layout.eval_start..layout.eval_end).contains(&leaf.pc) {
        return walker.walk_from_register(cframe);
    }
    outermost
}

struct Walker<'a, 'f, 't> {
    thread: &'a dyn Thread,
    layout: &'a PythonLayout,
    state: u64,
    native: NativeStack<'a>,
    frames: &'a mut RawFrames<'f>,
    asyncio: Option<Asyncio<'t>>,
}

impl Walker<'_, '_, '_> {
    /// The eval loop publishes its `_PyCFrame` before it has filled it in. The one before lies at the same `offset` in the
    /// loop's next native frame.
    fn walk_outer_groups(&mut self, offset: u64) -> Option<u64> {
        self.frames.truncate(0);
        let Some(outer) = self.native.running(1, &(self.layout.eval_start..self.layout.eval_end)) else {
            return Some(0);
        };
        let cframe = self.native.0.get(outer)?.sp.checked_add(offset)?;
        self.walk_from(self.thread.u64_at(cframe, self.layout.cframe_frame)?, cframe)
    }

    /// A compiler may have the eval loop publish a frame before it has linked it to its caller, or unlink it first. The
    /// caller is then in a register, and is the frame there that has the longest sound chain.
    fn walk_from_register(&mut self, cframe: u64) -> Option<u64> {
        let mut best = None;
        let mut most_frames = 0;
        for number in 0..GENERAL_REGISTERS {
            let Some(frame) = self.thread.register(number).filter(|&value| could_be_pointer(value)) else {
                continue;
            };
            self.frames.truncate(0);
            if self.walk_from(frame, cframe).is_some() && self.frames.len() > most_frames {
                best = Some(frame);
                most_frames = self.frames.len();
            }
        }
        self.frames.truncate(0);
        self.walk_from(best?, cframe)
    }

    /// `cframe` is that of the innermost group, or zero in a version that has none.
    fn walk_from(&mut self, mut frame: u64, mut cframe: u64) -> Option<u64> {
        let (thread, layout) = (self.thread, self.layout);
        let mut code = Code::default();
        let mut outermost = 0;
        let mut hidden_in_a_row = 0_usize;
        let mut native_index = 0;
        let mut is_in_group = false;
        while frame != 0 {
            let owner = thread.u8_at(frame, layout.frame_owner)?;
            let caller = thread.u64_at(frame, layout.frame_caller)?;
            hidden_in_a_row = hidden_in_a_row.wrapping_add(1);
            if owner < OWNED_BY_INTERPRETER {
                code = Code::read(thread, layout, untagged(thread.u64_at(frame, layout.frame_code)?), code)?;
                // CPython too hides a frame that is still being built, or that it has put in for its own use.
                if let Some(position) = position(thread, layout, frame, &code)?
                    && (position >= code.prologue_bytes || owner == OWNED_BY_GENERATOR)
                {
                    self.frames.push(RawFrame {
                        code: code.address,
                        check: code.check,
                        position,
                        ..RawFrame::default()
                    })?;
                    outermost = frame;
                    hidden_in_a_row = 0;
                    if owner == OWNED_BY_GENERATOR
                        && let Some(asyncio) = &mut self.asyncio
                        && let Some(task) = asyncio.task_with_frame(self.state, frame)
                    {
                        asyncio.push_awaiters(task, self.frames)?;
                    }
                }
            }
            if hidden_in_a_row > MAX_HIDDEN_IN_A_ROW {
                return None;
            }

            let ends_group = if layout.minor == 11 {
                thread.u8_at(frame, layout.frame_is_entry)? != 0
            } else {
                owner >= OWNED_BY_INTERPRETER
            };
            is_in_group = !ends_group;
            if ends_group {
                let mark = if layout.minor == 11 { cframe } else { frame };
                if let Some(index) = self.native.holding(native_index, mark) {
                    native_index = index;
                    self.frames.place(index);
                }
                if cframe != 0 {
                    cframe = thread.pointer_at(cframe, layout.cframe_previous)?;
                    if thread.u64_at(cframe, layout.cframe_frame)? != caller {
                        return None;
                    }
                }
            }
            frame = caller;
        }
        // A generator that is yielding can have let go of its caller already.
        if is_in_group { None } else { Some(outermost) }
    }
}

/// The offset of the frame's instruction in its bytecode. The inner `None` is for a frame that has not begun.
pub fn position(thread: &dyn Thread, layout: &PythonLayout, frame: u64, code: &Code) -> Option<Option<u64>> {
    /// `entries`, in a `_PyCodeArray`.
    const COPIES: u64 = 8;
    let mut bytecode = code.address.wrapping_add(layout.code_size);
    if layout.frame_bytecode_copy != 0 {
        let copy = u64::from(thread.u32_at(frame, layout.frame_bytecode_copy)?);
        if copy != 0 {
            let copies = thread.pointer_at(code.address, layout.code_bytecode_copies)?;
            bytecode = thread.u64_at(copies.wrapping_add(COPIES), copy.wrapping_mul(8))?;
        }
    }
    let instruction = thread.u64_at(frame, layout.frame_position)?;
    // Before 3.13 it is the last instruction, and so begins one before the first.
    if instruction == bytecode.wrapping_sub(2) {
        return Some(None);
    }
    let offset = instruction.wrapping_sub(bytecode);
    if offset > code.bytecode_bytes {
        return None;
    }
    Some(Some(offset))
}

//! Exports the functions that register, move and retire generated code.

use std::ffi::c_char;
use std::sync::{Mutex, PoisonError};

use library::{Code, CodeHeap, FrameLayout};

use crate::arguments::{deliver, extended, list, optional_text, text};
use crate::handles::{CODE, CODE_HEAPS};
use crate::status::{Outcome, guarded, tickscope_status};

/// A piece of generated code that samples are charged to.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_code {
    pub id: u64,
}

/// Memory from which a runtime allocates code.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_code_heap {
    pub id: u64,
}

/// Maps the code from `offset` up to the next mapped offset to a line of the innermost function there.
#[repr(C)]
pub struct tickscope_line {
    pub offset: u32,
    pub line: u32,
}

/// The offsets from `start` up to, but not including, `end`, counted from the code's first byte.
#[repr(C)]
pub struct tickscope_offsets {
    pub start: u32,
    pub end: u32,
}

/// A function that is inlined at these offsets, and the line that calls it. Ranges can nest. Of two equal ranges, the
/// first is the outer.
#[repr(C)]
pub struct tickscope_inlined {
    pub offsets: tickscope_offsets,
    pub name: *const c_char,
    pub file: *const c_char,
    pub call_line: u32,
}

/// The frame of code that keeps no frame pointer, from the instruction at `offset` up to the next such offset. All
/// numbers are in bytes, and the last three are multiples of 8.
#[repr(C)]
pub struct tickscope_frame_layout {
    pub offset: u32,
    /// How far the code has lowered the stack pointer since its first instruction.
    pub size: u32,
    /// How far below that first stack pointer the caller's `rbp` or `x29` is saved. Zero if it is still in its register.
    pub frame_pointer_below: u32,
    /// The same for aarch64's `x30`. If `x29` is saved, it has to be just below that.
    pub link_below: u32,
}

/// The description of a piece of generated code. Its frames are walked by the frame pointer, unless it has `frames`. Only
/// the name, address and length are required.
#[repr(C)]
pub struct tickscope_code_info {
    pub size: usize,
    pub name: *const c_char,
    /// The code's address. Only a code log that needs the bytes and was not given them reads the memory there, in a way
    /// that cannot fault.
    pub address: u64,
    pub length: usize,
    /// The compiler that made the code, such as "baseline".
    pub tier: *const c_char,
    /// The source file. Code and interpreted functions that have the same name, file and line count as one function.
    pub file: *const c_char,
    pub line: u32,
    /// The offset of the code's `push rbp` or `stp x29, x30`, if other instructions come first.
    pub prologue_offset: u32,
    /// The machine code, which is `length` bytes.
    pub bytes: *const u8,
    pub lines: *const tickscope_line,
    pub line_count: usize,
    pub inlined: *const tickscope_inlined,
    pub inlined_count: usize,
    /// The other ranges in which the code has no frame: all of a stub, or what lies between `pop rbp` and a tail call.
    /// `ret` needs no range. In them the return address is at the top of the stack, or on aarch64 in `x30`.
    pub frameless: *const tickscope_offsets,
    pub frameless_count: usize,
    /// For code that keeps no frame pointer, one for the instruction after each that moves the stack pointer. Before the
    /// first, the frame is empty.
    pub frames: *const tickscope_frame_layout,
    pub frame_count: usize,
}

unsafe fn register(info: *const tickscope_code_info) -> Outcome<Code> {
    // SAFETY: the pointers are null or valid.
    unsafe {
        let info = extended(info, "info", std::mem::offset_of!(tickscope_code_info, frames))?;
        let mut code = Code::builder(&text(info.name, "name")?, info.address, info.length)
            .tier(&optional_text(info.tier))
            .source(&optional_text(info.file), info.line)
            .prologue_offset(info.prologue_offset)
            .bytes(list(info.bytes, if info.bytes.is_null() { 0 } else { info.length }, "bytes")?);
        for line in list(info.lines, info.line_count, "lines")? {
            code = code.line(line.offset, line.line);
        }
        for inlined in list(info.inlined, info.inlined_count, "inlined")? {
            let offsets = inlined.offsets.start..inlined.offsets.end;
            let name = text(inlined.name, "name")?;
            code = code.inlined(offsets, &name, &optional_text(inlined.file), inlined.call_line);
        }
        for offsets in list(info.frameless, info.frameless_count, "frameless")? {
            code = code.frameless(offsets.start..offsets.end);
        }
        for frame in list(info.frames, info.frame_count, "frames")? {
            let mut layout = FrameLayout::of_size(frame.size);
            if frame.frame_pointer_below != 0 {
                layout = layout.frame_pointer_at(frame.size.wrapping_sub(frame.frame_pointer_below));
            }
            if frame.link_below != 0 {
                layout = layout.link_at(frame.size.wrapping_sub(frame.link_below));
            }
            code = code.frame(frame.offset, layout);
        }
        Ok(code.register()?)
    }
}

/// Registers generated code. Call this before the code runs. Any code that it overlaps is retired, though that code's
/// handle still has to be freed with `tickscope_code_retire`. If `out` is null, the code stays until other code is
/// registered over it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_code_register(
    info: *const tickscope_code_info,
    out: *mut tickscope_code,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        if out.is_null() {
            register(info)?.keep();
            return Ok(());
        }
        deliver(out, || Ok(tickscope_code { id: CODE.add(Mutex::new(register(info)?)) }))
    })
}

/// Reports that the code has moved. Call this before the code runs at its new address. Any code that it now overlaps is
/// retired.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_code_move(code: tickscope_code, address: u64) -> tickscope_status {
    guarded(|| Ok(CODE.get(code.id)?.lock().unwrap_or_else(PoisonError::into_inner).move_to(address)?))
}

/// Retires the code and frees the handle. Earlier samples keep its name.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_code_retire(code: tickscope_code) -> tickscope_status {
    guarded(|| CODE.remove(code.id).map(drop))
}

/// Declares a code heap. From now on, an address in this range that no code claims shows as collected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_code_heap_declare(
    address: u64,
    length: usize,
    out: *mut tickscope_code_heap,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe {
        deliver(out, || Ok(tickscope_code_heap { id: CODE_HEAPS.add(CodeHeap::declare(address, length)?) }))
    })
}

/// Withdraws the declaration, and frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_code_heap_free(heap: tickscope_code_heap) -> tickscope_status {
    guarded(|| CODE_HEAPS.remove(heap.id).map(drop))
}

//! Generated code.

use std::ffi::c_char;
use std::sync::{Mutex, PoisonError};

use library::{Code, CodeHeap};

use crate::arguments::{deliver, list, optional_text, sized, text};
use crate::handles::Handles;
use crate::status::{Outcome, guarded, tickscope_status};

pub(crate) static CODE: Handles<Mutex<Code>> = Handles::new("code");
pub(crate) static HEAPS: Handles<CodeHeap> = Handles::new("code heap");

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_code {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_code_heap {
    pub id: u64,
}

/// From `offset` up to the next, the code is for this line of the innermost function there.
#[repr(C)]
pub struct tickscope_line {
    pub offset: u32,
    pub line: u32,
}

#[repr(C)]
pub struct tickscope_offsets {
    pub start: u32,
    pub end: u32,
}

/// Ranges can nest. Of two equal ones, the first is the outer.
#[repr(C)]
pub struct tickscope_inlined {
    pub offsets: tickscope_offsets,
    pub name: *const c_char,
    pub file: *const c_char,
    pub call_line: u32,
}

/// Frames are walked by the frame pointer. Only the name, address and length are required.
#[repr(C)]
pub struct tickscope_code_info {
    pub size: usize,
    pub name: *const c_char,
    /// The memory there is read only by a code log that needs the bytes and was not given them, and never faults.
    pub address: u64,
    pub length: usize,
    /// The compiler that made it, such as "baseline".
    pub tier: *const c_char,
    /// Code and interpreted functions of one name and file are one function.
    pub file: *const c_char,
    pub line: u32,
    /// Where its `push rbp` or `stp x29, x30` is, if other instructions come first.
    pub prologue_offset: u32,
    /// Its machine code: `length` bytes.
    pub bytes: *const u8,
    pub lines: *const tickscope_line,
    pub line_count: usize,
    pub inlined: *const tickscope_inlined,
    pub inlined_count: usize,
    /// Where else it has no frame: all of a stub, or between `pop rbp` and a tail call. `ret` needs no entry.
    /// Its return address is then at the top of the stack, or on aarch64 in `x30`.
    pub frameless: *const tickscope_offsets,
    pub frameless_count: usize,
}

unsafe fn register(info: *const tickscope_code_info) -> Outcome<Code> {
    // SAFETY: the pointers are null or valid.
    unsafe {
        let info = sized(info, "info")?;
        let mut code = Code::builder(&text(info.name, "name")?, info.address, info.length)
            .tier(&optional_text(info.tier))
            .source(&optional_text(info.file), info.line)
            .prologue_offset(info.prologue_offset)
            .bytes(list(info.bytes, if info.bytes.is_null() { 0 } else { info.length }, "bytes")?);
        for line in list(info.lines, info.line_count, "lines")? {
            code = code.line(line.offset, line.line);
        }
        for tickscope_inlined { offsets, name, file, call_line } in
            list(info.inlined, info.inlined_count, "inlined")?
        {
            code = code.inlined(
                offsets.start..offsets.end,
                &text(*name, "name")?,
                &optional_text(*file),
                *call_line,
            );
        }
        for offsets in list(info.frameless, info.frameless_count, "frameless")? {
            code = code.frameless(offsets.start..offsets.end);
        }
        Ok(code.register()?)
    }
}

/// Call it before the code runs. Any code that it overlaps is retired, though its handle still has to be.
/// If `out` is null, the code stays until other code is registered over it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_code_register(
    info: *const tickscope_code_info,
    out: *mut tickscope_code,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        match out.is_null() {
            true => register(info).map(Code::keep),
            false => deliver(out, || Ok(tickscope_code { id: CODE.add(Mutex::new(register(info)?)) })),
        }
    })
}

/// Call it before the code runs at its new address. Code that it lands on is retired.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_code_move(code: tickscope_code, address: u64) -> tickscope_status {
    guarded(|| Ok(CODE.get(code.id)?.lock().unwrap_or_else(PoisonError::into_inner).move_to(address)?))
}

/// Retires the code and frees the handle. Earlier samples keep its name.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_code_retire(code: tickscope_code) -> tickscope_status {
    guarded(|| CODE.remove(code.id).map(drop))
}

/// From now on, an address in this range that no code claims shows as collected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_code_heap_declare(
    address: u64,
    length: usize,
    out: *mut tickscope_code_heap,
) -> tickscope_status {
    // SAFETY: the pointer is null or valid.
    guarded(|| unsafe {
        deliver(out, || Ok(tickscope_code_heap { id: HEAPS.add(CodeHeap::declare(address, length)?) }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tickscope_code_heap_free(heap: tickscope_code_heap) -> tickscope_status {
    guarded(|| HEAPS.remove(heap.id).map(drop))
}

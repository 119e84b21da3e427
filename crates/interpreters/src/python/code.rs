//! Code objects: making sure that a pointer leads to one, and telling it from an earlier one at its address.

use tickscope_reader::{Fields, Thread, could_be_pointer, digest};

use super::layout::PythonLayout;
use super::string;

/// From 3.14 a frame's references keep flags in their lowest bits.
pub fn untagged(reference: u64) -> u64 {
    reference & !3
}

#[derive(Clone, Copy, Default)]
pub struct Code {
    pub address: u64,
    pub check: u64,
    /// From 3.11: the size of the bytecode, and of its start, which only builds the frame.
    pub bytecode_bytes: u64,
    pub prologue_bytes: u64,
}

impl Code {
    /// `last` is the code of the frame before, which spares a recursion from reading it again.
    pub fn read(thread: &dyn Thread, layout: &PythonLayout, address: u64, last: Self) -> Option<Self> {
        if !could_be_pointer(address) {
            return None;
        }
        if address == last.address {
            return Some(last);
        }
        if thread.u64_at(address, layout.object_header.wrapping_sub(8))? != layout.code_type {
            return None;
        }
        let mut code = Self { address, check: check_word(thread, layout, address)?, ..Self::default() };
        if layout.minor >= 11 {
            code.bytecode_bytes = thread.u64_at(address, layout.object_header)?.checked_mul(2)?;
            code.prologue_bytes =
                u64::from(thread.u32_at(address, layout.code_first_traceable)?).wrapping_mul(2);
        }
        Some(code)
    }
}

fn check_word(thread: &dyn Thread, layout: &PythonLayout, code: u64) -> Option<u64> {
    let first_line = thread.u32_at(code, layout.code_first_line)?.into();
    let name = thread.pointer_at(code, layout.code_name)?;
    // From 3.12 each code object gets a number, until the numbers run out.
    if layout.code_version != 0 {
        let version = thread.u32_at(code, layout.code_version)?;
        if version != 0 {
            return Some(digest(&[version.into(), first_line, name]));
        }
    }
    // A function that is made again in a loop gets the same addresses for all its parts, so their contents have to tell.
    let file = thread.pointer_at(code, layout.code_file)?;
    let lines = thread.pointer_at(code, layout.code_line_table)?;
    Some(digest(&[
        first_line,
        string::fingerprint(thread, layout, name)?,
        string::fingerprint(thread, layout, file)?,
        string::fingerprint_of_bytes(thread, layout, lines)?,
    ]))
}

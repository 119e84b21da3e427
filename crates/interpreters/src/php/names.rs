//! What a raw frame holds, and how it becomes a name and a line.
//!
//! Without opcache, every request frees its functions and the next puts others at the same addresses. So a function's key
//! is a digest of its names and lines, and not its address.

use core::fmt::Write;

use tickscope_reader::{Fields, Function, RawFrame, Text, Thread, digest};

use super::structures::{FunctionType, Vm, ZendFunction, ZendString};

/// The values of [`RawFrame::kind`].
pub const FUNCTION: u8 = 0;
/// The code of a script that PHP was given to run.
pub const MAIN: u8 = 1;
/// The outermost frame of a fiber.
pub const FIBER: u8 = 2;
/// A frame of an internal function that PHP itself made no frame for. Its `detail` is the function.
pub const FRAMELESS: u8 = 3;

/// In every other frame, `detail` is the `zend_execute_data`. These bits in it say how the frame is to be placed.
pub const MARKS: u64 = 7;

/// In `zend_op`.
const LINENO: u64 = 24;
/// Marks a position that is the address of an opline. Any other is a line, or zero.
const IS_OPLINE: u64 = 1 << 63;

/// Makes raw frames. Neighbours often share a file or a class, so it remembers the last of each.
#[derive(Default)]
pub struct Keys {
    last_file: (u64, u64),
    last_class: (u64, u64),
}

impl Keys {
    /// `None` if the function is half freed.
    pub fn raw_frame(
        &mut self,
        vm: &Vm<'_>,
        function: &ZendFunction,
        opline: Option<u64>,
    ) -> Option<RawFrame> {
        if function.kind == FunctionType::Internal && !function.is_trampoline() {
            // The name lasts as long as the process, but the class may not: an enum's `cases` and `from` are internal.
            let check = if function.scope == 0 { 0 } else { self.class_hash(vm, function.scope)? };
            return Some(RawFrame { code: function.name, check, ..RawFrame::default() });
        }
        let name = if function.name == 0 { 0 } else { hash(vm, vm.string(function.name)?)? };
        if self.last_file.0 != function.filename && function.filename != 0 {
            self.last_file = (function.filename, hash(vm, vm.string(function.filename)?)?);
        }
        let file = if function.filename == 0 { 0 } else { self.last_file.1 };
        // Only a restart of opcache frees an immutable function, so there the class and the line need not be read each time.
        let mut class = function.scope;
        if !function.is_immutable() && class != 0 {
            class = self.class_hash(vm, class)?;
        }
        let position = match opline {
            Some(opline) if function.is_immutable() => opline | IS_OPLINE,
            Some(opline) => vm.thread.u32_at(opline, LINENO).unwrap_or(0).into(),
            None => 0,
        };
        let lines = u64::from(function.line_start) << 32 | u64::from(function.line_end);
        Some(RawFrame { code: name, check: digest(&[file, class, lines]), position, ..RawFrame::default() })
    }

    fn class_hash(&mut self, vm: &Vm<'_>, class: u64) -> Option<u64> {
        if self.last_class.0 != class {
            self.last_class = (class, hash(vm, vm.class_name(class)?)?);
        }
        Some(self.last_class.1)
    }
}

/// PHP's own hash, which every interned string has. The file name of `eval` may lack it, and differs at its end.
fn hash(vm: &Vm<'_>, string: ZendString) -> Option<u64> {
    if string.hash != 0 {
        return Some(string.hash);
    }
    let mut words = [[0; 8]; 16];
    let bytes = words.as_flattened_mut();
    let length = bytes.len().min(string.length as usize);
    let start = string.bytes.checked_add(string.length)?.checked_sub(length as u64)?;
    if vm.thread.read(start, bytes.get_mut(..length)?) < length {
        return None;
    }
    Some(digest(&words.map(u64::from_le_bytes)) ^ string.length)
}

pub fn line(thread: &dyn Thread, frame: &RawFrame) -> Option<u32> {
    if frame.position & IS_OPLINE == 0 {
        return Some(frame.position as u32);
    }
    thread.u32_at(frame.position & !IS_OPLINE, LINENO)
}

pub fn describe(vm: &Vm<'_>, frame: &RawFrame, described: &mut Function) -> Option<()> {
    let function = match frame.kind {
        FIBER => {
            described.name.push(b"{fiber}");
            return Some(());
        }
        FRAMELESS => vm.function(frame.detail)?,
        _ => vm.function(vm.execute_data(frame.detail & !MARKS)?.function)?,
    };
    let Function { name, file, first_line, .. } = described;
    if function.kind != FunctionType::Internal {
        push_string(vm, vm.string(function.filename)?, file)?;
        *first_line = function.line_start;
    }
    let base_name = file.as_bytes().rsplit(|&byte| byte == b'/').next()?;

    if frame.kind == MAIN {
        name.push(b"{main}");
    } else if function.kind == FunctionType::Eval {
        name.push(b"{eval}");
    } else if function.name == 0 {
        for part in [b"{include:", base_name, b"}"] {
            name.push(part);
        }
    } else if function.is_anonymous() {
        // Before 8.4 every closure has the same name. Since then, its name may hold a whole path.
        name.push(b"{closure:");
        name.push(base_name);
        write!(name, ":{}}}", function.line_start).ok()?;
    } else {
        if function.scope != 0 {
            push_string(vm, vm.class_name(function.scope)?, name)?;
            name.push(b"::");
        }
        push_string(vm, vm.string(function.name)?, name)?;
    }
    Some(())
}

/// Stops at a null byte, as PHP does when it shows the name of an anonymous class.
fn push_string<const N: usize>(vm: &Vm<'_>, string: ZendString, text: &mut Text<N>) -> Option<()> {
    text.push_from(vm.thread, string.bytes, string.length)?;
    if let Some(end) = text.as_bytes().iter().position(|&byte| byte == 0) {
        text.truncate(end);
    }
    Some(())
}

//! The names of a WebAssembly module and of its functions, from the name section of its file.

use core::fmt::Write;
use core::ops::Range;

use tickscope_reader::{Fields, Function, Target, Thread, digest};

use super::code::Code;
use crate::v8::bytes::Bytes;

// The ids of the name section's parts.
const MODULE_NAME: u8 = 0;
const FUNCTION_NAMES: u8 = 1;

/// Describes the function with this index, in the module that `code` belongs to.
pub fn describe(target: &mut Target<'_>, code: &Code, index: u64, function: &mut Function) -> Option<()> {
    let thread = target.thread;
    let file = code.module_bytes(thread)?;
    let length = |range: &Range<u64>| range.end.saturating_sub(range.start);

    let identity = code.module_identity(thread)?;
    match name_part(thread, &file, FUNCTION_NAMES).and_then(|names| find_name(target, identity, names, index))
    {
        Some(name) if !name.is_empty() => function.name.push_from(thread, name.start, length(&name))?,
        _ => write!(function.name, "wasm-function[{index}]").ok()?,
    }

    function.file.push(b"wasm:");
    match name_part(thread, &file, MODULE_NAME).and_then(|part| Bytes::new(thread, part).counted()) {
        Some(name) if !name.is_empty() => function.file.push_from(thread, name.start, length(&name)),
        _ => write!(function.file, "{}-bytes", length(&file)).ok(),
    }
}

fn name_part(thread: &dyn Thread, file: &Range<u64>, wanted: u8) -> Option<Range<u64>> {
    const HEADER_BYTES: u64 = 8;
    const CUSTOM: u8 = 0;
    const MAX_SECTIONS: usize = 256;
    let mut bytes = Bytes::new(thread, file.start.checked_add(HEADER_BYTES)?..file.end);
    let mut is_in_names = false;
    // Sections, and the parts of this one, are all an id, a length and contents.
    for _ in 0..MAX_SECTIONS {
        let (id, contents) = (bytes.next()?, bytes.counted()?);
        if is_in_names {
            if id == wanted {
                return Some(contents);
            }
        } else if id == CUSTOM && thread.bytes_at(contents.start, 0) == Some(*b"\x04name") {
            bytes.rest = contents.start.checked_add(5)?..contents.end;
            is_in_names = true;
        }
    }
    None
}

/// The names are sorted by index, and can only be read in order. So the search notes where each group of them begins.
fn find_name(target: &mut Target<'_>, module: u64, names: Range<u64>, index: u64) -> Option<Range<u64>> {
    const GROUP: u64 = 512;
    /// V8 allows no more.
    const MAX_FUNCTIONS: u64 = 2_000_000;
    let key = |group: u64| digest(&[u64::from_le_bytes(*b"WasmName"), module, group]);
    let mut bytes = Bytes::new(target.thread, names.clone());
    let count = bytes.variable_length_number()?;
    let noted = (1..=index.min(MAX_FUNCTIONS) / GROUP).rev().find_map(|group| target.memo.get(key(group)));
    if let Some(start) = noted.filter(|start| names.contains(start)) {
        bytes.rest.start = start;
    }
    let mut group = 0;
    for _ in 0..count.min(MAX_FUNCTIONS) {
        let start = bytes.rest.start;
        let (found, name) = (bytes.variable_length_number()?, bytes.counted()?);
        if found / GROUP != group {
            group = found / GROUP;
            target.memo.put(key(group), start);
        }
        if found >= index {
            return (found == index).then_some(name);
        }
    }
    None
}

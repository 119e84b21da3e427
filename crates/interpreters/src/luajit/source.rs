//! The file and lines of a Lua function. It has no name, so the collector looks for one in the source.

use core::fmt::Write;

use tickscope_reader::{Fields, Function, RawFrame, Thread};

use super::builtins;
use super::objects::{Prototype, prototype, string};
use crate::lua::{LuaString, push_defined_name, push_string_chunk};

const KIND: u8 = 0;
/// A position is the index of an instruction, perhaps with this flag, or else unknown.
const BRANCH_NOT_TAKEN: u64 = 1 << 32;
/// Above the flag, a position may have the instruction's line, which serves only as part of the key.
const LINE_SHIFT: u32 = 33;
const UNKNOWN: u64 = u64::MAX;
/// The first line of the builtins that are written in Lua. Their chunk name is their own name.
const BUILT_IN: u32 = u32::MAX;

pub fn frame(
    thread: &dyn Thread,
    prototype: Prototype,
    pc: Option<u64>,
    is_branch_not_taken: bool,
    globals: u64,
) -> Option<RawFrame> {
    let flag = if is_branch_not_taken { BRANCH_NOT_TAKEN } else { 0 };
    let mut position = UNKNOWN;
    if let Some(index) = pc.and_then(|pc| prototype.index_of(pc)) {
        position = index | flag;
        // Generated chunks can share their name and shape, and differ only in their lines.
        if !prototype.is_from_lua_file(thread)? {
            position |= u64::from(line_at(thread, prototype.address, index).unwrap_or(0)) << LINE_SHIFT;
        }
    }
    Some(RawFrame {
        kind: KIND,
        code: prototype.address,
        check: prototype.check(thread)?,
        position,
        detail: globals,
    })
}

pub fn describe(thread: &dyn Thread, frame: &RawFrame, function: &mut Function) -> Option<()> {
    let chunk_name = thread.pointer_at(frame.code, prototype::CHUNK_NAME)?;
    let first_line = thread.u32_at(frame.code, prototype::FIRST_LINE)?;
    if first_line == BUILT_IN {
        return builtins::describe_lua(thread, frame, chunk_name, function);
    }
    // A chunk's name is `@` and a path, `=` and any text, or the source itself.
    let start = chunk_name.checked_add(string::BYTES)?;
    let length = u64::from(thread.u32_at(chunk_name, string::LENGTH)?);
    let mark = thread.u8_at(start, 0)?;
    if matches!(mark, b'@' | b'=') {
        function.file.push_from(thread, start.wrapping_add(1), length.checked_sub(1)?)?;
    } else {
        let source = LuaString { start, length };
        push_string_chunk(thread, source, &mut function.file)?;
        push_defined_name(thread, source, first_line, &mut function.name);
    }
    function.first_line = first_line;
    let base_name = function.file.as_bytes().rsplit(|&byte| mark == b'@' && byte == b'/').next()?;
    // Bytecode that was stripped has no lines, and all of its functions begin at line 0.
    if thread.u64_at(frame.code, prototype::LINES)? == 0 {
        function.name.push(b"function in ");
        function.name.push(base_name);
    } else if first_line == 0 {
        function.name.push(b"main chunk");
    } else if function.name.is_empty() {
        function.name.push(b"function at ");
        function.name.push(base_name);
        write!(function.name, ":{first_line}").ok()?;
        function.has_partial_name = mark == b'@';
    }
    Some(())
}

pub fn line(thread: &dyn Thread, frame: &RawFrame) -> Option<u32> {
    if frame.position == UNKNOWN {
        return Some(0);
    }
    let mut index = u64::from(frame.position as u32);
    if frame.position & BRANCH_NOT_TAKEN != 0 {
        index = branch_to(thread, Prototype::at(thread, frame.code)?, index).unwrap_or(index);
    }
    line_at(thread, frame.code, index)
}

/// The line of an instruction of the prototype at `address`, or zero if it was stripped.
fn line_at(thread: &dyn Thread, address: u64, index: u64) -> Option<u32> {
    let first_line = thread.u32_at(address, prototype::FIRST_LINE)?;
    let lines = thread.u64_at(address, prototype::LINES)?;
    if lines == 0 {
        return Some(0);
    }
    // The header has no entry in the table, whose entries are as wide as the function's length needs.
    let Some(entry) = index.checked_sub(1) else { return Some(first_line) };
    let offset = match thread.u32_at(address, prototype::LINE_COUNT)? {
        ..0x100 => thread.u8_at(lines, entry)?.into(),
        0x100..0x1_0000 => thread.u16_at(lines, entry.wrapping_mul(2))?.into(),
        _ => thread.u32_at(lines, entry.wrapping_mul(4))?,
    };
    first_line.checked_add(offset)
}

/// The test that leads to the instruction at `target`, by falling through or by a jump. The nearest one is taken.
fn branch_to(thread: &dyn Thread, prototype: Prototype, target: u64) -> Option<u64> {
    const LAST_COMPARISON: u8 = 11;
    const FOR_LOOPS: core::ops::RangeInclusive<u8> = 77..=81;
    const JUMP_BIAS: u64 = 0x8000;
    const MAX_DISTANCE: u64 = 1024;
    let opcode = |index| prototype.instruction(thread, index).map(|instruction| instruction as u8);
    if FOR_LOOPS.contains(&opcode(target.checked_sub(1)?)?) {
        return target.checked_sub(1);
    }
    // Each comparison is followed by its jump.
    let leads_to_target = |test: u64| {
        let after = test.wrapping_add(2);
        opcode(test).is_some_and(|opcode| opcode <= LAST_COMPARISON)
            && prototype.instruction(thread, test.wrapping_add(1)).is_some_and(|jump| {
                after == target || after.wrapping_add((jump >> 16).into()).wrapping_sub(JUMP_BIAS) == target
            })
    };
    let before = (target.saturating_sub(MAX_DISTANCE)..target).rev();
    before.chain(target..target.saturating_add(MAX_DISTANCE)).find(|&test| leads_to_target(test))
}

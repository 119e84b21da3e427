//! The name and file of a function.
//!
//! A chunk's name is `@` and a path, or `=` and any text, or else the very source from which it was loaded.

use core::fmt::Write;

use super::call_site::CallSite;
use super::calls::{Call, State};
use super::definition::LuaDefinition;
use super::heap::{Heap, LuaString};
use super::keys::{C_FUNCTION, position_of};
use super::proto::Proto;
use crate::frames::RawFrame;
use crate::reader::Function;
use crate::text::Text;

pub fn describe(heap: Heap<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
    let proto = Proto::read(heap, frame.code)?;
    if frame.kind == C_FUNCTION {
        let site = CallSite { heap, proto: &proto, index: position_of(frame).index };
        if site.push_name(&mut function.name, true).is_none() {
            function.name.truncate(0);
            function.name.push(b"C function");
        }
        return Some(());
    }

    function.first_line = proto.first_line;
    let mut is_defined = false;
    if proto.source == 0 {
        function.file.push(b"?");
    } else {
        let source = heap.string(proto.source)?;
        if let mark @ (b'@' | b'=') = heap.first_byte(source)? {
            function.file.push_from(
                heap.thread,
                source.start.checked_add(1)?,
                source.length.checked_sub(1)?,
            )?;
            function.has_partial_name = mark == b'@' && proto.first_line != 0;
        } else {
            push_string_chunk(heap, source, &mut function.file)?;
            is_defined = push_defined_name(heap, source, proto.first_line, &mut function.name).is_some();
        }
    }

    if proto.first_line == 0 {
        function.name.push(b"main chunk");
    } else if !is_defined && push_callers_name(heap, frame.detail, &mut function.name).is_none() {
        function.name.truncate(0);
    }
    if function.name.is_empty() {
        let file = function.file.as_bytes();
        let base_name = file.rsplit(|&byte| byte == b'/').next().filter(|_| function.has_partial_name);
        function.name.push(b"function at ");
        function.name.push(base_name.unwrap_or(file));
        write!(function.name, ":{}", proto.first_line).ok()?;
    }
    Some(())
}

fn push_callers_name(heap: Heap<'_>, caller: u64, name: &mut Text<256>) -> Option<()> {
    if caller == 0 {
        return None;
    }
    let caller = Call::read(heap, &State::default(), caller)?;
    CallSite { heap, proto: caller.proto.as_ref()?, index: caller.saved_index()? }.push_name(name, false)
}

/// Writes `[string "first line..."]`, as Lua's error messages do.
fn push_string_chunk(heap: Heap<'_>, source: LuaString, file: &mut Text<1024>) -> Option<()> {
    let mut start = Text::<44>::default();
    heap.push_string(&mut start, source)?;
    let line = start.as_bytes().split(|byte| b"\r\n".contains(byte)).next()?;
    file.push(b"[string \"");
    // The cut may have split a character.
    file.push(line.utf8_chunks().next().map_or("", |chunk| chunk.valid()).as_bytes());
    file.push(if line.len() as u64 == source.length { b"\"]" } else { b"...\"]" });
    Some(())
}

/// Appends the name that a line of `source` gives to its function, which is nothing for an anonymous one.
fn push_defined_name(heap: Heap<'_>, source: LuaString, line: u32, name: &mut Text<256>) -> Option<()> {
    let start = line_start(heap, source, line)?;
    let mut text = Text::<256>::default();
    text.push_from(heap.thread, source.start.checked_add(start)?, source.length.checked_sub(start)?)?;
    let mut lines = text.as_bytes().split(|&byte| byte == b'\n');
    let line = lines.next()?;
    // The rest of a longer line may define other functions.
    let is_whole = lines.next().is_some() || start.checked_add(line.len() as u64)? == source.length;
    if let LuaDefinition::Named(defined) = LuaDefinition::in_line(line).filter(|_| is_whole)? {
        name.push(defined);
    }
    Some(())
}

/// The offset of a line, if it is near enough to the start to be looked for during a sample.
fn line_start(heap: Heap<'_>, source: LuaString, line: u32) -> Option<u64> {
    const PIECE_BYTES: usize = 256;
    const MAX_BYTES: u64 = 32 << 10;
    let mut lines_left = line.checked_sub(1)?;
    for start in (0..source.length.min(MAX_BYTES)).step_by(PIECE_BYTES) {
        let mut piece = Text::<PIECE_BYTES>::default();
        piece.push_from(heap.thread, source.start.checked_add(start)?, source.length.checked_sub(start)?)?;
        for (offset, &byte) in (start..).zip(piece.as_bytes()) {
            if lines_left == 0 {
                return Some(offset);
            }
            lines_left = lines_left.saturating_sub((byte == b'\n').into());
        }
    }
    None
}

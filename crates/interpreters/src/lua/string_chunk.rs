//! Naming a chunk that was loaded from a string, and its functions. Its name is its whole source, in LuaJIT too.

use tickscope_reader::{Text, Thread};

use super::definition::LuaDefinition;
use super::heap::LuaString;

/// Writes `[string "first line..."]`, as Lua's error messages do.
pub fn push_string_chunk(thread: &dyn Thread, source: LuaString, file: &mut Text<1024>) -> Option<()> {
    let mut start = Text::<44>::default();
    start.push_from(thread, source.start, source.length)?;
    let line = start.as_bytes().split(|byte| b"\r\n".contains(byte)).next()?;
    file.push(b"[string \"");
    // The cut may have split a character.
    file.push(line.utf8_chunks().next().map_or("", |chunk| chunk.valid()).as_bytes());
    file.push(if line.len() as u64 == source.length { b"\"]" } else { b"...\"]" });
    Some(())
}

/// Appends the name that a line of `source` gives to its function, which is nothing for an anonymous one.
pub fn push_defined_name(
    thread: &dyn Thread,
    source: LuaString,
    line: u32,
    name: &mut Text<256>,
) -> Option<()> {
    let start = line_start(thread, source, line)?;
    let mut previous = Text::<256>::default();
    if let Some(offset) = line_start(thread, source, line.saturating_sub(1)) {
        previous.push_from(thread, source.start.checked_add(offset)?, start.checked_sub(offset)?)?;
    }
    let mut text = Text::<256>::default();
    text.push_from(thread, source.start.checked_add(start)?, source.length.checked_sub(start)?)?;
    let mut lines = text.as_bytes().split(|&byte| byte == b'\n');
    let line = lines.next()?;
    // The rest of a longer line may define other functions.
    let is_whole = lines.next().is_some() || start.checked_add(line.len() as u64)? == source.length;
    let definition = LuaDefinition::in_line(line).filter(|_| is_whole)?;
    if let LuaDefinition::Named(defined) = definition.after_line(previous.as_bytes()) {
        name.push(defined);
    }
    Some(())
}

/// The offset of a line, if it is near enough to the start to be looked for during a sample.
fn line_start(thread: &dyn Thread, source: LuaString, line: u32) -> Option<u64> {
    const PIECE_BYTES: usize = 256;
    const MAX_BYTES: u64 = 32 << 10;
    let mut lines_left = line.checked_sub(1)?;
    for start in (0..source.length.min(MAX_BYTES)).step_by(PIECE_BYTES) {
        let mut piece = Text::<PIECE_BYTES>::default();
        piece.push_from(thread, source.start.checked_add(start)?, source.length.checked_sub(start)?)?;
        for (offset, &byte) in (start..).zip(piece.as_bytes()) {
            if lines_left == 0 {
                return Some(offset);
            }
            lines_left = lines_left.saturating_sub((byte == b'\n').into());
        }
    }
    None
}

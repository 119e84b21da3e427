//! Finding the line of an instruction in a code object's line table, in each of the table's three formats.

use tickscope_reader::{Fields, Thread};

use super::layout::PythonLayout;
use super::string;

/// A sample is not held up by a table that is longer than this.
const MAX_TABLE_BYTES: u64 = 1 << 20;

/// `offset` is in bytes from the start of the bytecode. An instruction that has no line gets that of the one before.
pub fn find(thread: &dyn Thread, layout: &PythonLayout, code: u64, offset: u64) -> Option<u32> {
    let first_line = thread.u32_at(code, layout.code_first_line)?;
    let (address, length) = string::bytes(thread, layout, thread.pointer_at(code, layout.code_line_table)?)?;
    let end = address.checked_add(length.min(MAX_TABLE_BYTES))?;
    let mut table = Table { thread, address, end, buffer: [0; 128], unread: 0..0 };
    match layout.minor {
        9 => {
            let line = in_lnotab(&mut table, first_line, offset);
            // That format has no entry for the last line's end, so running out is no error unless a read failed.
            (length <= MAX_TABLE_BYTES && (!table.unread.is_empty() || table.address == end)).then_some(line)
        }
        10 => in_ranges(&mut table, first_line, offset),
        _ => in_locations(&mut table, first_line, offset),
    }
}

/// The bytes of a table, read a piece at a time.
struct Table<'a> {
    thread: &'a dyn Thread,
    address: u64,
    end: u64,
    buffer: [u8; 128],
    unread: core::ops::Range<usize>,
}

impl Iterator for Table<'_> {
    type Item = u8;

    #[inline]
    fn next(&mut self) -> Option<u8> {
        if self.unread.is_empty() {
            let left = self.end.checked_sub(self.address)?.min(self.buffer.len() as u64);
            self.unread = 0..self.thread.read(self.address, self.buffer.get_mut(..left as usize)?);
            self.address = self.address.wrapping_add(self.unread.end as u64);
        }
        self.buffer.get(self.unread.next()?).copied()
    }
}

/// 3.9: each pair is a step to the offset at which a line begins, and a step to that line.
fn in_lnotab(table: &mut impl Iterator<Item = u8>, mut line: u32, offset: u64) -> u32 {
    let mut start = 0_u64;
    while let (Some(offset_step), Some(line_step)) = (table.next(), table.next()) {
        start = start.wrapping_add(offset_step.into());
        if start > offset {
            break;
        }
        line = line.wrapping_add_signed((line_step as i8).into());
    }
    line
}

/// 3.10: each pair is the length of a range of instructions, and a step to their line.
fn in_ranges(table: &mut impl Iterator<Item = u8>, mut line: u32, offset: u64) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let mut end = 0_u64;
    while end <= offset {
        end = end.wrapping_add(table.next()?.into());
        let line_step = table.next()? as i8;
        if line_step != NO_LINE {
            line = line.wrapping_add_signed(line_step.into());
        }
    }
    Some(line)
}

/// From 3.11: an entry's first byte has its top bit set, and gives its form and how many 2-byte units it covers. The
/// bytes after it have that bit clear, and are mostly columns.
fn in_locations(table: &mut impl Iterator<Item = u8>, mut line: u32, offset: u64) -> Option<u32> {
    const NEXT_LINE: u8 = 11;
    const LINE_AFTER_NEXT: u8 = 12;
    const NO_COLUMNS: u8 = 13;
    const LONG: u8 = 14;
    let mut end = 0_u64;
    while end <= offset {
        let first = table.find(|byte| byte & 0x80 != 0)?;
        let units = u64::from(first & 7).wrapping_add(1);
        end = end.wrapping_add(units.wrapping_mul(2));
        let line_step = match first >> 3 & 15 {
            NEXT_LINE => 1,
            LINE_AFTER_NEXT => 2,
            NO_COLUMNS | LONG => signed_varint(table)?,
            _ => 0,
        };
        line = line.wrapping_add_signed(line_step);
    }
    Some(line)
}

/// Six bits a byte, lowest first, with the sign in the lowest bit of all.
fn signed_varint(table: &mut impl Iterator<Item = u8>) -> Option<i32> {
    const MORE: u8 = 64;
    let mut value = 0_u32;
    for shift in (0..32).step_by(6) {
        let byte = table.next()?;
        value |= u32::from(byte & 63).wrapping_shl(shift);
        if byte & MORE == 0 {
            let size = (value >> 1) as i32;
            return Some(if value & 1 == 1 { size.wrapping_neg() } else { size });
        }
    }
    None
}

//! The line and column of an offset in a script.
//!
//! V8 makes a table of a script's lines only when it needs one, as for a stack trace. Without it, this counts the line
//! terminators in the source. It remembers its count at regular offsets, so that even a large bundle is read about once.

use tickscope_reader::{Fields, Memo, digest};

use super::heap::{Heap, Object, small_integer};
use super::strings::JsString;

// Fields of a `Script`.
const SOURCE: u64 = 8;
const LINE_OFFSET: u64 = 24;
const COLUMN_OFFSET: u64 = 32;
const LINE_ENDS: u64 = 56;
const ID: u64 = 64;

const CHECKPOINT_CHARACTERS: u32 = 2048;
/// Counting further would hold up the thread for too long.
const MAX_COUNTED_CHARACTERS: u32 = 32 << 20;

/// Both count from 1, and are 0 if they are not known.
#[derive(Clone, Copy, Default)]
pub struct Location {
    pub line: u32,
    pub column: u32,
}

/// The line that an offset is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Line {
    /// It counts from 0.
    number: u32,
    /// The offset of its first character.
    start: u32,
}

pub fn locate(heap: &Heap<'_>, memo: &mut Memo, script: u64, offset: u32) -> Option<Location> {
    let line = match heap.field(script, LINE_ENDS).and_then(|ends| search(heap, ends, offset)) {
        Some(line) => line,
        None => count(heap, memo, script, offset)?,
    };
    // A script can be a part of a file, and then says where it begins.
    let first_column = if line.number == 0 { heap.integer_field(script, COLUMN_OFFSET)? } else { 0 };
    let from_one = |number: u32, first: i32| number.saturating_add_signed(first).saturating_add(1);
    Some(Location {
        line: from_one(line.number, heap.integer_field(script, LINE_OFFSET)?),
        column: from_one(offset.checked_sub(line.start)?, first_column),
    })
}

/// `ends` has the offset of each line's last character.
fn search(heap: &Heap<'_>, ends: Object, offset: u32) -> Option<Line> {
    let (mut line, mut after) = (Line::default(), heap.length(ends).filter(|&length| length > 0)? as u32);
    while line.number < after {
        let middle = line.number.midpoint(after);
        let end = small_integer(heap.element(ends, middle.into())?)? as u32;
        if end < offset {
            line = Line { number: middle.wrapping_add(1), start: end.wrapping_add(1) };
        } else {
            after = middle;
        }
    }
    Some(line)
}

fn count(heap: &Heap<'_>, memo: &mut Memo, script: u64, offset: u32) -> Option<Line> {
    let source = JsString::in_field(heap, script, SOURCE)?;
    if offset > source.length.min(MAX_COUNTED_CHARACTERS) {
        return None;
    }
    let id = heap.thread.u64_at(script, ID)?;
    let key = |at: u32| digest(&[u64::from_le_bytes(*b"v8:lines"), script, id, at.into()]);

    let mut counter = Counter::default();
    for checkpoint in (1..=offset / CHECKPOINT_CHARACTERS).rev() {
        let at = checkpoint.wrapping_mul(CHECKPOINT_CHARACTERS);
        if let Some(word) = memo.get(key(at)) {
            counter = Counter::from_word(word, at);
            break;
        }
    }
    // A read of this size is not kept for later samples.
    let mut buffer = [0; 2048];
    while counter.at < offset {
        let run = source.run_from(heap, counter.at)?;
        let to_checkpoint = CHECKPOINT_CHARACTERS.wrapping_sub(counter.at % CHECKPOINT_CHARACTERS);
        let characters = run.length.min(to_checkpoint).min(offset.wrapping_sub(counter.at));
        let length = buffer.len().min((characters as usize) << u32::from(!run.is_one_byte));
        let bytes = buffer.get_mut(..length)?;
        if heap.thread.read(run.address, bytes) < length {
            return None;
        }
        if run.is_one_byte {
            counter.count_bytes(bytes);
        } else {
            counter.count(bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit)));
        }
        if counter.at.is_multiple_of(CHECKPOINT_CHARACTERS) {
            memo.put(key(counter.at), counter.to_word());
        }
    }
    Some(counter.line)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Counter {
    /// The offset of the next character.
    at: u32,
    line: Line,
    /// The present line began after a carriage return, so a line feed at its start belongs to that.
    is_after_return: bool,
}

impl Counter {
    /// Most words of a source have no control character, and are passed over whole.
    fn count_bytes(&mut self, bytes: &[u8]) {
        const ONES: u64 = u64::MAX / 0xff;
        let (words, rest) = bytes.as_chunks();
        for &bytes in words {
            let word = u64::from_le_bytes(bytes);
            let has_byte_below_14 = word.wrapping_sub(14 * ONES) & !word & (0x80 * ONES) != 0;
            if has_byte_below_14 {
                self.count(bytes.into_iter().map(u16::from));
            } else {
                self.at = self.at.wrapping_add(8);
            }
        }
        self.count(rest.iter().map(|&byte| byte.into()));
    }

    fn count(&mut self, units: impl Iterator<Item = u16>) {
        const FEED: u16 = 0x0a;
        const RETURN: u16 = 0x0d;
        for unit in units {
            let next = self.at.wrapping_add(1);
            if matches!(unit, FEED | RETURN | 0x2028 | 0x2029) {
                if !(unit == FEED && self.is_after_return && self.line.start == self.at) {
                    self.line.number = self.line.number.wrapping_add(1);
                }
                self.line.start = next;
                self.is_after_return = unit == RETURN;
            }
            self.at = next;
        }
    }

    /// No string has 2^31 characters.
    fn to_word(self) -> u64 {
        u64::from(self.is_after_return) << 63 | u64::from(self.line.number) << 32 | u64::from(self.line.start)
    }

    fn from_word(word: u64, at: u32) -> Self {
        let line = Line { number: (word >> 32) as u32 & 0x7fff_ffff, start: word as u32 };
        Self { at, line, is_after_return: word >> 63 == 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_by_words_agrees_with_counting_by_characters() {
        for byte in 0..=u8::MAX {
            for place in 0..19 {
                let mut bytes = [0xe9; 19];
                bytes[place] = byte;
                let [mut by_words, mut by_characters] = [Counter::default(); 2];
                by_words.count_bytes(&bytes);
                by_characters.count(bytes.into_iter().map(u16::from));
                assert_eq!(by_words, by_characters);
            }
        }
    }

    #[test]
    fn every_terminator_counts_once_wherever_a_checkpoint_falls() {
        let source = "a\r\nb\n\nc\rd\n\u{2028}e\u{2029}\r\r\nfg";
        for split in 0..source.chars().count() {
            let mut counter = Counter::default();
            counter.count(source.encode_utf16().take(split));
            counter = Counter::from_word(counter.to_word(), counter.at);
            counter.count(source.encode_utf16().skip(split));
            assert_eq!((counter.at, counter.line), (18, Line { number: 9, start: 16 }));
        }
    }
}

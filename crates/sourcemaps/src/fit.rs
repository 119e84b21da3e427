//! Telling whether a map was made for a text.
//!
//! A map has no checksum, and copying changes the times of files. But its positions are the starts and ends of tokens,
//! and in any other text about half of them fall inside a word or past the end of a line.

use super::tokens::{is_line_end, is_word_letter};
use super::types::Position;

/// Tools misplace a few positions, so one in this many may miss.
const TOLERATED: usize = 8;

/// Where a text's words, lines and calls of function expressions are.
pub(super) struct Shape {
    /// For each UTF-16 unit.
    is_in_word: Vec<bool>,
    /// Where each line starts, and then one past the text's end.
    line_starts: Vec<usize>,
    /// The last parenthesis of each `}(` and `})(`.
    pub immediate_calls: Vec<Position>,
}

impl Shape {
    pub fn of(text: &str) -> Self {
        let (mut is_in_word, mut line_starts) = (Vec::with_capacity(text.len()), vec![0]);
        let (mut immediate_calls, mut line_start) = (Vec::new(), 0);
        for (offset, letter) in text.char_indices() {
            if letter == '(' && (text[..offset].ends_with('}') || text[..offset].ends_with("})")) {
                let (line, column) = (line_starts.len() as u32 - 1, (is_in_word.len() - line_start) as u32);
                immediate_calls.push(Position { line, column });
            }
            is_in_word.push(is_word_letter(letter));
            if letter.len_utf16() == 2 {
                is_in_word.push(true);
            }
            if is_line_end(letter, || text[offset + 1..].chars().next()) {
                line_start = is_in_word.len();
                line_starts.push(line_start);
            }
        }
        line_starts.push(is_in_word.len() + 1);
        Self { is_in_word, line_starts, immediate_calls }
    }

    fn is_boundary(&self, Position { line, column }: Position) -> bool {
        let Some(&[start, next_start]) = self.line_starts.get(line as usize..line as usize + 2) else {
            return false;
        };
        let offset = start + column as usize;
        let is_in_word = |offset: usize| self.is_in_word.get(offset) == Some(&true);
        offset < next_start && !(column > 0 && is_in_word(offset - 1) && is_in_word(offset))
    }

    /// Whether these positions, in the order of their mappings, can be of this text.
    pub fn fits(&self, positions: impl Iterator<Item = Position>) -> bool {
        let (mut count, mut misses, mut last) = (0, 0, None);
        for position in positions {
            // Some tools map every character.
            let follows = last == Some(Position { column: position.column.wrapping_sub(1), ..position });
            count += 1;
            misses += usize::from(!follows && !self.is_boundary(position));
            last = Some(position);
        }
        misses <= count / TOLERATED
    }
}

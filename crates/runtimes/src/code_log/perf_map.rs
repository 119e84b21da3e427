//! Parses a perf map: lines of `START SIZE NAME`, with the numbers in hexadecimal.

use super::names::Dialect;
use super::parser::{Parser, Step};

const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct PerfMap {
    /// The start of an overlong line has been dropped, and its rest is still to come.
    is_in_long_line: bool,
}

fn take_number(line: &mut &[u8]) -> Option<u64> {
    let word = line.split_off(..line.iter().position(u8::is_ascii_whitespace)?)?;
    *line = line.trim_ascii_start();
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

impl Parser for PerfMap {
    fn next(&mut self, input: &mut &[u8], dialect: &mut Dialect, is_last: bool) -> Option<Step> {
        let line_end = input.iter().position(|byte| b"\r\n".contains(byte));
        let length = match line_end {
            Some(end) => end + 1,
            None if input.len() > MAX_LINE_BYTES || (is_last && !input.is_empty()) => input.len(),
            None => return None,
        };
        let mut line = input.split_off(..length)?;
        if std::mem::replace(&mut self.is_in_long_line, line_end.is_none()) {
            return Some(Step::Nothing);
        }
        if line.len() > MAX_LINE_BYTES {
            return Some(Step::Bad);
        }
        // A file that is truncated under a writer has zeros up to where the writer goes on.
        line = &line[line.iter().take_while(|&&byte| byte == 0).count()..];
        line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.is_empty() {
            return Some(Step::Nothing);
        }
        Some(match take_number(&mut line).zip(take_number(&mut line)) {
            Some((start, length)) => Step::code(None, start, length, dialect.describe(line)),
            None => Step::Bad,
        })
    }
}

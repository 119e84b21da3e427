//! Showing names and quantities. A name is the user's text, and must stay inert wherever it is written.
//!
//! Internal to Tickscope, with no stable API.

#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a character could move the cursor, end a line, reorder text, or be refused by XML.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// The text with such characters spelled out, as in `\n` and `\u{1b}`.
pub fn inert(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut spelled = String::new();
    for character in text.chars() {
        match is_active(character) {
            true => spelled.extend(character.escape_default()),
            false => spelled.push(character),
        }
    }
    spelled.into()
}

/// Inert text for XML or HTML, in content or in a quoted attribute.
pub fn markup(text: &str) -> String {
    let mut escaped = String::new();
    for character in inert(text).chars() {
        match character {
            '<' | '>' | '&' | '"' | '\'' => _ = write!(escaped, "&#{};", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Compact JSON in which such characters are escaped too, so that it can be shown on a terminal.
pub fn json(value: impl Into<serde_json::Value>) -> String {
    let text = value.into().to_string();
    if !text.contains(is_active) {
        return text;
    }
    let escaped = |character: char| match is_active(character) {
        true => format!("\\u{:04x}", u32::from(character)),
        false => character.into(),
    };
    text.chars().map(escaped).collect()
}

/// The same for an object, without its closing brace, so that more can be streamed into it.
pub fn open_json(object: serde_json::Value) -> String {
    let mut text = json(object);
    text.pop();
    text
}

/// As text, because many readers keep only 53 bits of a number.
pub fn address(value: u64) -> String {
    format!("{value:#x}")
}

/// An error's text without the number that Rust adds.
pub fn reason(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A path's last part.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// As in 1,234,567.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// As in "1 thread" and "2 threads".
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

fn scaled(amount: u64, step: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (amount as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

/// To three figures.
pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// Reads a whole number of bytes, which can end in `K`, `M` or `G`, alone or with `B` or `iB`. All are powers of 1,024.
pub fn parse_size(text: &str) -> Option<u64> {
    let (digits, unit) =
        text.split_at(text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match &*unit.trim_start().to_ascii_lowercase() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Never 100.0% for less than the whole.
pub fn percent(part: u64, whole: u64) -> String {
    let value = 100.0 * share(part, whole);
    format!("{:.1}%", if part < whole { value.min(99.9) } else { value })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_naturally() {
        let durations = [0, 999, 1_000, 999_600, 12_345_678, 4_321_000_000_000].map(duration);
        assert_eq!(durations, ["0 ns", "999 ns", "1.00 µs", "1.00 ms", "12.3 ms", "4321 s"]);
        assert_eq!([12, 1234, 1_234_567].map(count), ["12", "1,234", "1,234,567"]);
        assert_eq!([counted(1, "process"), counted(2, "process")], ["1 process", "2 processes"]);
        assert_eq!([percent(9999, 10_000), percent(1, 1), percent(0, 0)], ["99.9%", "100.0%", "0.0%"]);
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(inert("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
        assert_eq!(markup("<a&'\">"), "&#60;a&#38;&#39;&#34;&#62;");
        assert_eq!(json("\"\x1b\x7f\u{9b}\u{202e}é"), r#""\"\u001b\u007f\u009b\u202eé""#);
    }
}

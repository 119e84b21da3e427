//! Writes JSON that is safe to show, in pieces, so that a long document is never whole in memory.

use std::fmt::Display;
use std::io::{self, Write};

use tickscope_text::is_active;

/// Compact JSON in which active characters are escaped too, so that it can be shown on a terminal.
pub fn json(value: impl Into<serde_json::Value>) -> String {
    let text = value.into().to_string();
    if !text.contains(is_active) {
        return text;
    }
    let escaped = |character: char| {
        if is_active(character) { format!("\\u{:04x}", u32::from(character)) } else { character.into() }
    };
    text.chars().map(escaped).collect()
}

/// An object as [`json`] writes it, but without its closing brace, so that more can be streamed into it.
pub fn open_json(object: serde_json::Value) -> String {
    let mut text = json(object);
    text.pop();
    text
}

/// An array that is written item by item.
pub struct List<'a, W: ?Sized> {
    out: &'a mut W,
    separator: &'static str,
    is_empty: bool,
}

impl<'a, W: Write + ?Sized> List<'a, W> {
    /// Begins an array with an item on each line, as a member of an open object that already has others.
    pub fn begin(out: &'a mut W, key: &str) -> io::Result<Self> {
        writeln!(out, ",\"{key}\":[")?;
        Ok(Self { out, separator: ",\n", is_empty: true })
    }

    /// Like [`Self::begin`], but with all items on one line.
    pub fn begin_dense(out: &'a mut W, key: &str) -> io::Result<Self> {
        Ok(Self { separator: ",", ..Self::begin(out, key)? })
    }

    /// Adds an item that is JSON already.
    #[inline]
    pub fn add(&mut self, item: impl Display) -> io::Result<()> {
        write!(self.next_item()?, "{item}")
    }

    /// Begins an item that the caller writes in pieces.
    #[inline]
    pub fn next_item(&mut self) -> io::Result<&mut W> {
        if !std::mem::take(&mut self.is_empty) {
            self.out.write_all(self.separator.as_bytes())?;
        }
        Ok(self.out)
    }

    pub fn end_with(mut self, items: impl IntoIterator<Item = impl Display>) -> io::Result<()> {
        for item in items {
            self.add(item)?;
        }
        self.end()
    }

    pub fn end(self) -> io::Result<()> {
        self.out.write_all(b"]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(json("\"\x1b\x7f\u{9b}\u{202e}é"), r#""\"\u001b\u007f\u009b\u202eé""#);
    }
}

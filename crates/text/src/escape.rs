//! Escapes names for terminals and markup. A name is the user's text, and must stay inert wherever it is written.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};

/// Whether a character could move the cursor, end a line, reorder text, or be refused by XML.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// The text with its active characters spelled out, as in `\n` and `\u{1b}`.
pub fn inert(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut spelled = String::new();
    for character in text.chars() {
        if is_active(character) {
            spelled.extend(character.escape_default());
        } else {
            spelled.push(character);
        }
    }
    spelled.into()
}

/// Writes one inert line on standard error, under our name. A closed stream is no reason to stop.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("tickscope: {}\n", inert(&message.to_string())).as_bytes());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(inert("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
        assert_eq!(markup("<a&'\">"), "&#60;a&#38;&#39;&#34;&#62;");
    }
}

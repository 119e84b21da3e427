//! Finding the name of a function or a class among the tokens before it.

use super::tokens::{Kind, Token};

/// No search for the end of a type goes through more tokens, so that the time is in proportion to the text.
pub(super) const MAX_TYPE_TOKENS: usize = 256;
const MODIFIERS: [&str; 14] = [
    "*",
    "abstract",
    "async",
    "const",
    "default",
    "export",
    "get",
    "override",
    "private",
    "protected",
    "public",
    "readonly",
    "set",
    "static",
];
/// These parts of a path like `Shape.prototype.area` say nothing.
const PLUMBING: [&str; 4] = ["exports", "module", "prototype", "this"];

/// A name, and the index of its first token.
pub(super) struct Name {
    pub text: String,
    pub index: usize,
}

/// The text of the token before an index, or nothing.
pub(super) fn before<'a>(tokens: &[Token<'a>], index: usize) -> &'a str {
    index.checked_sub(1).map_or("", |index| tokens[index].text)
}

/// The index of the first of the modifiers that lead up to a token, or its own.
pub(super) fn first_modifier(tokens: &[Token<'_>], mut index: usize) -> usize {
    while MODIFIERS.contains(&before(tokens, index)) {
        index -= 1;
    }
    index
}

/// The index of the `<` of the type parameters that end just before a token, or its own.
pub(super) fn before_type_parameters(tokens: &[Token<'_>], index: usize) -> usize {
    let (mut at, mut depth) = (index, 0);
    while at > 0 && index - at < MAX_TYPE_TOKENS && (depth > 0 || (at == index && before(tokens, at) == ">"))
    {
        at -= 1;
        match (tokens[at].kind, tokens[at].text) {
            (_, ">") => depth += 1,
            (_, "<") => depth -= 1,
            (Kind::Close, _) => at = tokens[at].partner,
            (Kind::Open, _) | (_, ";") => return index,
            _ => {}
        }
    }
    if depth == 0 { at } else { index }
}

/// The name of a method or a property that ends just before a token: a word, a string or a computed key.
pub(super) fn key_before(tokens: &[Token<'_>], index: usize) -> Option<Name> {
    let last = &tokens[index.checked_sub(1)?];
    let text = match (last.kind, last.text) {
        (Kind::Word, word) => word.into(),
        (Kind::Literal, quoted) => quoted.trim_matches(['"', '\'']).into(),
        (Kind::Close, "]") => tokens[last.partner..index].iter().take(8).map(|token| token.text).collect(),
        _ => return None,
    };
    Some(Name { text, index: last.partner })
}

/// The name of the variable or property that the expression at `start` is given to.
pub(super) fn assigned_name(tokens: &[Token<'_>], start: usize) -> Option<Name> {
    match before(tokens, start) {
        "default" => Some(Name { text: "default".into(), index: start - 1 }),
        // Without the check of what comes before the key, this could be the second half of `a ? b : c`.
        ":" => key_before(tokens, start - 1).filter(|key| matches!(before(tokens, key.index), "{" | ",")),
        "=" => {
            let mut end = annotation_before(tokens, start - 1).unwrap_or(start - 1);
            if matches!(before(tokens, end), "?" | "!") {
                end -= 1;
            }
            path_before(tokens, end)
        }
        // An attribute in JSX.
        "{" if before(tokens, start - 1) == "=" => key_before(tokens, start - 2),
        _ => None,
    }
}

/// The index of the colon in `name: Type =`, given that of the `=`.
fn annotation_before(tokens: &[Token<'_>], equals: usize) -> Option<usize> {
    let mut at = equals;
    while at > 0 && equals - at < MAX_TYPE_TOKENS {
        at = before_type_parameters(tokens, at).checked_sub(1)?;
        match (tokens[at].kind, tokens[at].text) {
            (_, ":") => {
                let is_label = matches!(before(tokens, at.saturating_sub(1)), "case" | "?");
                return (!is_label && before(tokens, at) != "default").then_some(at);
            }
            (Kind::Open, _) | (_, ";" | "," | "=" | "const" | "let" | "var") => break,
            (Kind::Close, _) => at = tokens[at].partner,
            _ => {}
        }
        if tokens[at].starts_line && tokens[at].kind == Kind::Word {
            break;
        }
    }
    None
}

/// Reads `a.b.c` backwards.
fn path_before(tokens: &[Token<'_>], end: usize) -> Option<Name> {
    let mut name = key_before(tokens, end).filter(|key| tokens[key.index].kind == Kind::Word)?;
    while before(tokens, name.index) == "." && name.index >= 2 && tokens[name.index - 2].kind == Kind::Word {
        name.index -= 2;
        let part = tokens[name.index].text;
        if !PLUMBING.contains(&part) {
            name.text = format!("{part}.{}", name.text);
        }
    }
    Some(name)
}

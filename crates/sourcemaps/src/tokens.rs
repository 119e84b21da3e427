//! Splitting JavaScript or TypeScript into tokens, and pairing their brackets.
//!
//! It is no parser, and never fails. Where it is unsure, as in JSX's text, it takes the reading that spoils the least:
//! a string or a regular expression that does not end on its line is only a punctuation mark.

use super::types::Position;

/// After these words comes an operand, so a `/` begins a regular expression.
const OPERATOR_WORDS: [&str; 22] = [
    "as",
    "asserts",
    "await",
    "case",
    "default",
    "delete",
    "do",
    "else",
    "extends",
    "from",
    "in",
    "infer",
    "instanceof",
    "is",
    "keyof",
    "new",
    "of",
    "readonly",
    "return",
    "throw",
    "typeof",
    "yield",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    /// A string, a regular expression, or the text of a template.
    Literal,
    Open,
    Close,
    Mark,
}

pub(super) struct Token<'a> {
    pub text: &'a str,
    pub kind: Kind,
    pub at: Position,
    pub end: Position,
    pub starts_line: bool,
    /// The index of a bracket's partner. Any other token, and a bracket that has none, has its own.
    pub partner: usize,
    /// The index of the bracket that it is inside.
    pub parent: Option<usize>,
}

impl Token<'_> {
    /// Whether an expression or a type can end with it.
    pub fn ends_operand(&self) -> bool {
        match self.kind {
            Kind::Word => !OPERATOR_WORDS.contains(&self.text),
            Kind::Literal | Kind::Close => true,
            Kind::Open | Kind::Mark => false,
        }
    }
}

pub(super) fn is_word_letter(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_' || letter == '$'
}

pub(super) fn is_line_end(letter: char, next: impl FnOnce() -> Option<char>) -> bool {
    matches!(letter, '\n' | '\u{2028}' | '\u{2029}') || (letter == '\r' && next() != Some('\n'))
}

pub(super) fn tokenize(text: &str) -> Vec<Token<'_>> {
    let mut lexer = Lexer { rest: text, at: Position::default(), tokens: Vec::new(), open: Vec::new() };
    while let Some(first) = lexer.rest.chars().next() {
        lexer.step(first);
    }
    lexer.tokens
}

struct Lexer<'a> {
    rest: &'a str,
    at: Position,
    tokens: Vec<Token<'a>>,
    /// The indexes of the brackets that are open.
    open: Vec<usize>,
}

impl Lexer<'_> {
    fn step(&mut self, first: char) {
        let rest = self.rest;
        let after = |end: &str| rest[2..].find(end).map_or(rest.len(), |found| 2 + found + end.len());
        match first {
            _ if first.is_whitespace() => self.skip(rest.len() - rest.trim_start().len()),
            '/' if rest.starts_with("//") && !self.is_in_url() => self.skip(after("\n")),
            '/' if rest.starts_with("/*") => self.skip(after("*/")),
            '/' | '"' | '\'' => match quoted_length(rest, first).filter(|_| self.can_begin_literal(first)) {
                Some(length) => self.take(Kind::Literal, length),
                None => self.take(Kind::Mark, 1),
            },
            '`' => self.take_template(1),
            '(' | '[' | '{' => self.take(Kind::Open, 1),
            ')' | ']' | '}' => self.close(first),
            // These name a function as `=` does.
            '?' | '|' if rest.starts_with("??=") || rest.starts_with("||=") => self.skip(2),
            '=' if rest.starts_with("=>") => self.take(Kind::Mark, 2),
            '=' => self.take(Kind::Mark, rest.len() - rest.trim_start_matches('=').len()),
            '?' if rest.starts_with("?.") || rest.starts_with("??") => self.take(Kind::Mark, 2),
            _ if is_word_letter(first) || first == '#' => {
                let tail = rest[first.len_utf8()..].trim_start_matches(is_word_letter);
                self.take(Kind::Word, rest.len() - tail.len());
            }
            _ => self.take(Kind::Mark, first.len_utf8()),
        }
    }

    /// Whether this is the `//` of an address in JSX's text.
    fn is_in_url(&self) -> bool {
        matches!(&self.tokens[..], [.., scheme, colon] if colon.text == ":" && matches!(scheme.text, "http" | "https"))
    }

    fn can_begin_literal(&self, quote: char) -> bool {
        let Some(last) = self.tokens.last() else { return true };
        if quote == '/' {
            return !last.ends_operand() && last.text != "<";
        }
        // An apostrophe in JSX's text directly follows a word.
        !(quote == '\''
            && last.kind == Kind::Word
            && last.ends_operand()
            && last.text != "import"
            && last.end == self.at)
    }

    fn skip(&mut self, length: usize) {
        let (skipped, rest) = self.rest.split_at(length);
        for (offset, letter) in skipped.char_indices() {
            if is_line_end(letter, || self.rest[offset + 1..].chars().next()) {
                self.at = Position { line: self.at.line + 1, column: 0 };
            } else {
                self.at.column += letter.len_utf16() as u32;
            }
        }
        self.rest = rest;
    }

    fn take(&mut self, kind: Kind, length: usize) {
        let (index, text, at) = (self.tokens.len(), &self.rest[..length], self.at);
        self.skip(length);
        self.tokens.push(Token {
            text,
            kind,
            at,
            end: self.at,
            starts_line: self.tokens.last().is_none_or(|last| last.end.line < at.line),
            partner: index,
            parent: self.open.last().copied(),
        });
        if kind == Kind::Open {
            self.open.push(index);
        }
    }

    /// Takes a template's text up to its end or its next `${`, which counts as a bracket.
    fn take_template(&mut self, from: usize) {
        let bytes = self.rest.as_bytes();
        let mut end = from;
        while end < bytes.len() && bytes[end] != b'`' && !bytes[end..].starts_with(b"${") {
            end += if bytes[end] == b'\\' { 2 } else { 1 };
        }
        if bytes.get(end) == Some(&b'$') {
            self.take(Kind::Literal, end);
            self.take(Kind::Open, 2);
        } else {
            self.take(Kind::Literal, bytes.len().min(end + 1));
        }
    }

    fn close(&mut self, bracket: char) {
        let text_of = |index: &usize| self.tokens[*index].text;
        let depth = match (bracket, self.open.last().map(text_of)) {
            (')', Some("(")) | (']', Some("[")) => Some(self.open.len() - 1),
            // A brace also ends any stray bracket inside it.
            ('}', _) => self.open.iter().rposition(|index| text_of(index).ends_with('{')),
            _ => None,
        };
        let Some(depth) = depth else { return self.take(Kind::Mark, 1) };
        let (opener, closer) = (self.open[depth], self.tokens.len());
        self.open.truncate(depth);
        self.take(Kind::Close, 1);
        self.tokens[opener].partner = closer;
        self.tokens[closer].partner = opener;
        if self.tokens[opener].text == "${" {
            self.take_template(0);
        }
    }
}

/// The length of the string or regular expression that `text` begins with, if it ends on its line.
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let (mut letters, mut is_in_class) = (text.char_indices().skip(1), false);
    while let Some((offset, letter)) = letters.next() {
        match letter {
            '\\' => _ = letters.find(|&(_, escaped)| escaped != '\r'),
            '\n' => break,
            '[' | ']' if quote == '/' => is_in_class = letter == '[',
            _ if letter == quote && !is_in_class => return Some(offset + 1),
            _ => {}
        }
    }
    None
}

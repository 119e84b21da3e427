//! Finding the functions and classes in JavaScript or TypeScript, each with its name and its extent.

use rustc_hash::FxHashMap;

use super::function_names::{
    MAX_TYPE_TOKENS, Name, assigned_name, before, before_type_parameters, first_modifier, key_before,
};
use super::tokens::{Kind, Token, tokenize};
use super::types::Position;

/// An arrow function with no braces is taken to end after this many tokens, apart from those in brackets.
const MAX_EXPRESSION_TOKENS: usize = 1024;
const STATEMENTS: [&str; 7] = ["await", "catch", "for", "if", "switch", "while", "with"];

#[derive(Debug)]
pub(super) struct Function {
    /// Empty if it has none.
    pub name: String,
    pub is_class: bool,
    /// The start of its modifiers, or of the name that it is given to.
    pub header: Position,
    /// The start of its parameters, or the word `class`.
    pub start: Position,
    pub body: Position,
    /// The end of its last token.
    pub end: Position,
}

impl Function {
    pub fn contains(&self, position: Position) -> bool {
        (self.header..=self.end).contains(&position)
    }
}

pub(super) struct Outline {
    /// In the order of their starts, so that a function comes after those that it is inside.
    functions: Vec<Function>,
    first_token: Option<Position>,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let tokens = tokenize(text);
        let mut scanner = Scanner { tokens: &tokens, ..Scanner::default() };
        let mut index = 0;
        while let Some(token) = tokens.get(index) {
            match (token.kind, token.text) {
                (Kind::Open, "(") => _ = scanner.parameters(index),
                (Kind::Word, _) if scanner.text(index + 1) == "=>" => {
                    _ = scanner.arrow(index, index, index + 1)
                }
                (Kind::Word, "class") => _ = scanner.class(index),
                // A type can look like an arrow function.
                (_, ":") => index = scanner.return_types.remove(&index).unwrap_or(index),
                _ => {}
            }
            index += 1;
        }
        Self { functions: scanner.found, first_token: tokens.first().map(|token| token.at) }
    }

    pub fn begins_with(&self, function: &Function) -> bool {
        self.first_token == Some(function.header)
    }

    /// The function or class that begins here: the position is in its header.
    pub fn declared_at(&self, position: Position) -> Option<&Function> {
        self.functions.iter().rfind(|function| (function.header..function.body).contains(&position))
    }

    /// The function whose parameters begin on a line. Of several, it is the one with that name, or else the first.
    pub fn declared_on(&self, line: u32, name: &str) -> Option<&Function> {
        let on_line =
            self.functions.iter().filter(|function| function.start.line == line && !function.is_class);
        on_line.min_by_key(|function| function.name.rsplit(['.', ' ']).next() != Some(name))
    }

    /// The innermost function whose body has the position.
    pub fn running_at(&self, position: Position) -> Option<&Function> {
        self.functions
            .iter()
            .rfind(|function| (function.body..function.end).contains(&position) && !function.is_class)
    }
}

#[derive(Default)]
struct Scanner<'a> {
    tokens: &'a [Token<'a>],
    /// The name of each class, by the index of its body's brace.
    classes: FxHashMap<usize, String>,
    /// The index of the token after each return type, by that of its colon.
    return_types: FxHashMap<usize, usize>,
    found: Vec<Function>,
}

impl Scanner<'_> {
    fn text(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    /// `first` is the index of the function's own first token, and `last` that of its last.
    fn add(&mut self, name: Option<Name>, first: usize, start: usize, body: usize, last: usize) {
        let tokens = self.tokens;
        let header = first_modifier(tokens, name.as_ref().map_or(first, |name| name.index.min(first)));
        let mut name = name.map(|name| name.text).unwrap_or_default();
        if let Some(class) = tokens[header].parent.and_then(|brace| self.classes.get(&brace))
            && !class.is_empty()
            && !name.is_empty()
        {
            name = if name == "constructor" { class.clone() } else { format!("{class}.{name}") };
        }
        self.found.push(Function {
            name,
            is_class: tokens[start].text == "class",
            header: tokens[header].at,
            start: tokens[start].at,
            body: tokens[body].at,
            end: tokens[last].end,
        });
    }

    /// The index of the `async` just before a token, or its own.
    fn with_async(&self, index: usize) -> usize {
        index - usize::from(before(self.tokens, index) == "async")
    }

    fn class(&mut self, keyword: usize) -> Option<()> {
        let next = self.tokens.get(keyword + 1)?;
        if before(self.tokens, keyword) == "." || !(next.kind == Kind::Word || next.text == "{") {
            return None;
        }
        let (mut brace, mut depth) = (keyword + 1, 0);
        while self.text(brace) != "{" || depth > 0 {
            let token = self.tokens.get(brace).filter(|_| brace - keyword < MAX_TYPE_TOKENS)?;
            depth += i32::from(token.text == "<") - i32::from(token.text == ">");
            brace = token.partner.max(brace) + 1;
        }
        let name = if matches!(next.text, "{" | "extends" | "implements") {
            assigned_name(self.tokens, keyword)
        } else {
            key_before(self.tokens, keyword + 2)
        };
        self.classes.insert(brace, name.as_ref().map(|name| name.text.clone()).unwrap_or_default());
        self.add(name, keyword, keyword, brace, self.tokens[brace].partner);
        Some(())
    }

    /// Looks at a `(`, which may begin the parameters of any kind of function.
    fn parameters(&mut self, open: usize) -> Option<()> {
        let tokens = self.tokens;
        let first = before_type_parameters(tokens, open);
        let can_be_arrow =
            first == 0 || !tokens[first - 1].ends_operand() || before(tokens, first) == "async";
        let next = tokens[open].partner + 1;
        let after = if self.text(next) == ":" { self.after_return_type(next, can_be_arrow)? } else { next };
        match self.text(after) {
            "=>" => self.arrow(first, open, after)?,
            "{" if !self.classes.contains_key(&after) => self.function_or_method(first, open, after)?,
            _ => return None,
        }
        if after != next {
            self.return_types.insert(next, after);
        }
        Some(())
    }

    /// The index of the `{` or `=>` that follows a return type.
    fn after_return_type(&self, colon: usize, can_be_arrow: bool) -> Option<usize> {
        let (mut at, mut depth) = (colon + 1, 0);
        for _ in 0..MAX_TYPE_TOKENS {
            let (last, token) = (&self.tokens[at - 1], self.tokens.get(at)?);
            let is_type_whole = depth == 0 && (last.ends_operand() || last.text == ">");
            match (token.kind, token.text) {
                (_, "<") => depth += 1,
                (_, ">") => depth -= 1,
                (_, "{") if is_type_whole => return Some(at),
                (_, "=>") if is_type_whole && can_be_arrow && !self.ends_parameters(at - 1) => {
                    return Some(at);
                }
                (Kind::Close, _) | (_, ";") => break,
                (_, "," | "=") if depth == 0 => break,
                // This is the next member, after a signature that has no body.
                (Kind::Word, _) if is_type_whole && token.starts_line && token.ends_operand() => break,
                _ => {}
            }
            at = token.partner.max(at) + 1;
        }
        None
    }

    /// Whether a token closes the parameters of a function's type, rather than a type in parentheses.
    fn ends_parameters(&self, close: usize) -> bool {
        let open = self.tokens[close].partner;
        let has_parameter = self.text(open + 1) != "(" && matches!(self.text(open + 2), ":" | "?" | ".");
        self.text(close) == ")" && (close == open + 1 || has_parameter)
    }

    fn function_or_method(&mut self, first: usize, open: usize, brace: usize) -> Option<()> {
        let tokens = self.tokens;
        let keyword_before = |index: usize| {
            let index = index - usize::from(before(tokens, index) == "*");
            (before(tokens, index) == "function").then(|| self.with_async(index - 1))
        };
        let (name, first) = if let Some(keyword) = keyword_before(first) {
            (assigned_name(tokens, keyword), keyword)
        } else {
            let mut key = key_before(tokens, first)?;
            let keyword = keyword_before(key.index);
            if keyword.is_none() {
                let parent = tokens[open].parent.filter(|&parent| tokens[parent].text == "{")?;
                let is_statement = STATEMENTS.contains(&&*key.text) && !self.classes.contains_key(&parent);
                // In `a ? b(c) : d`, the rest can look like a return type.
                let is_call = matches!(before(tokens, key.index), "?" | ".");
                if is_statement || is_call {
                    return None;
                }
                if let accessor @ ("get" | "set") = before(tokens, key.index) {
                    key.text = format!("{accessor} {}", key.text);
                }
            }
            let first = keyword.unwrap_or(key.index);
            (Some(key), first)
        };
        self.add(name, first, open, brace, tokens[brace].partner);
        Some(())
    }

    fn arrow(&mut self, first: usize, start: usize, arrow: usize) -> Option<()> {
        let (first, body) = (self.with_async(first), arrow + 1);
        let opening = self.tokens.get(body)?;
        let last = if opening.text == "{" { opening.partner } else { self.last_of_expression(body) };
        self.add(assigned_name(self.tokens, first), first, start, body, last);
        Some(())
    }

    fn last_of_expression(&self, first: usize) -> usize {
        let (mut last, mut open_conditions) = (self.tokens[first].partner.max(first), 0);
        for _ in 0..MAX_EXPRESSION_TOKENS {
            let Some(next) = self.tokens.get(last + 1) else { break };
            match (next.kind, next.text) {
                (Kind::Close, _) | (_, "," | ";") => break,
                (_, "return" | "throw") if next.starts_line => break,
                (_, "?") => open_conditions += 1,
                (_, ":") if open_conditions == 0 && self.tokens[last].text != ")" => break,
                (_, ":") => open_conditions = 0.max(open_conditions - 1),
                // A statement can end with no semicolon.
                (Kind::Word, _)
                    if next.starts_line && next.ends_operand() && self.tokens[last].ends_operand() =>
                {
                    break;
                }
                _ => {}
            }
            last = next.partner.max(last + 1);
        }
        last
    }
}

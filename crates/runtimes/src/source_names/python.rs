//! Working out a Python function's `__qualname__` from the classes and functions that it is indented under.

/// A class or function whose body has begun.
struct Scope<'a> {
    indent: usize,
    name: &'a str,
    is_class: bool,
}

/// A statement's lines, which brackets, strings and backslashes can join.
struct LogicalLine<'a> {
    last_number: u32,
    /// The first of the lines.
    text: &'a str,
    /// Its last character outside comments is a colon, so what it opens is on the lines below.
    opens_block: bool,
}

pub fn qualified_name(name: &str, first_line: u32, source: &str) -> Option<String> {
    if name == "<module>" {
        return None;
    }
    let mut scopes: Vec<Scope<'_>> = Vec::new();
    for line in logical_lines(source) {
        let statement = line.text.trim_start();
        let indent = line.text.len() - statement.len();
        scopes.retain(|scope| scope.indent < indent);
        let opened = scope_of(statement, indent);
        if line.last_number < first_line {
            scopes.extend(opened);
            continue;
        }
        if name.starts_with('<') {
            // A lambda or comprehension in a `def`'s line is in its body only if that body is on the line too.
            if !line.opens_block {
                scopes.extend(opened);
            }
        } else if statement.starts_with('@') {
            // A function begins at its first decorator.
            continue;
        } else if opened?.name != name {
            return None;
        }
        let outer =
            scopes.iter().flat_map(|scope| [scope.name, if scope.is_class { "." } else { ".<locals>." }]);
        return Some(outer.chain([name]).collect());
    }
    None
}

fn scope_of(statement: &str, indent: usize) -> Option<Scope<'_>> {
    let mut words =
        statement.split([' ', '\t', '(', ':']).filter(|word| !word.is_empty() && *word != "async");
    let is_class = match words.next()? {
        "class" => true,
        "def" => false,
        _ => return None,
    };
    Some(Scope { indent, name: words.next()?, is_class })
}

/// Blank lines and comments are left out.
fn logical_lines(source: &str) -> impl Iterator<Item = LogicalLine<'_>> {
    let mut lines = (1..).zip(source.lines());
    std::iter::from_fn(move || {
        let first = lines.find(|(_, text)| !text.trim_start().starts_with('#') && !text.trim().is_empty())?;
        let mut scanner = Scanner::default();
        let (mut last_number, mut text) = first;
        while scanner.continues_after(text.as_bytes()) {
            (last_number, text) = lines.next()?;
        }
        Some(LogicalLine { last_number, text: first.1, opens_block: scanner.last == b':' })
    })
}

/// Follows the brackets and strings of one logical line.
#[derive(Default)]
struct Scanner {
    open_brackets: u32,
    /// The quotes that end the string which is open.
    closing_quotes: Option<&'static [u8]>,
    /// The last character that was no blank, and in no string or comment.
    last: u8,
}

impl Scanner {
    fn continues_after(&mut self, mut rest: &[u8]) -> bool {
        const QUOTES: [&[u8]; 4] = [b"\"\"\"", b"\'\'\'", b"\"", b"'"];
        while let [byte, ..] = *rest {
            let mut length = 1;
            if byte == b'\\' {
                if rest.len() == 1 {
                    return true;
                }
                length = 2;
            } else if let Some(quotes) = self.closing_quotes {
                if rest.starts_with(quotes) {
                    self.closing_quotes = None;
                    length = quotes.len();
                }
            } else if byte == b'#' {
                break;
            } else if !byte.is_ascii_whitespace() {
                self.last = byte;
                self.closing_quotes = QUOTES.into_iter().find(|quotes| rest.starts_with(quotes));
                length = self.closing_quotes.map_or(1, <[u8]>::len);
                match byte {
                    b'(' | b'[' | b'{' => self.open_brackets += 1,
                    b')' | b']' | b'}' => self.open_brackets = self.open_brackets.saturating_sub(1),
                    _ => {}
                }
            }
            rest = &rest[length..];
        }
        self.open_brackets > 0 || self.closing_quotes.is_some()
    }
}

#[cfg(test)]
mod tests {
    use tickscope_guests::Language;

    use crate::name_from_source;

    const SOURCE: &str = r#"class Shape(Base,
        Other):
    """A shape.
def fake():
    """
# a comment at the margin, with a ( in it
    @cached(
        key=lambda self: 1)
    async def area(self):
        total = f("(", \
x)
        def helper(): return [x for x in y]
        class Inner:
            def method(self): pass

    def name(self): pass
def free(key=lambda: 0):
    pass
"#;

    #[test]
    fn a_name_is_qualified_as_python_does_it_however_the_file_was_saved() {
        let saved = [
            SOURCE.into(),
            SOURCE.replace('\n', "\r\n"),
            SOURCE.replace("    ", "\t"),
            format!("\u{feff}{SOURCE}"),
        ];
        for source in saved {
            for (name, line, expected) in [
                ("Shape", 1, Some("Shape")),
                ("area", 7, Some("Shape.area")),
                ("<lambda>", 8, Some("Shape.<lambda>")),
                ("helper", 12, Some("Shape.area.<locals>.helper")),
                ("<listcomp>", 12, Some("Shape.area.<locals>.helper.<locals>.<listcomp>")),
                ("method", 14, Some("Shape.area.<locals>.Inner.method")),
                ("name", 16, Some("Shape.name")),
                ("free", 17, Some("free")),
                ("<lambda>", 17, Some("<lambda>")),
                ("<module>", 1, None),
                ("moved", 16, None),
                ("free", 99, None),
            ] {
                assert_eq!(
                    name_from_source(Language::Python, name, "shape.py".as_ref(), line, &source).as_deref(),
                    expected,
                    "{name}"
                );
            }
        }
    }
}

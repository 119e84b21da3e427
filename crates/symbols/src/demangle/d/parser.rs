//! Parses the names, templates and types in one of D's mangled names. Each rule returns its text.

use super::input::Input;
use super::values;

const MAX_DEPTH: u32 = 128;
/// A parse may take this many steps, and so many more for each byte. A rule is a step, and so is a byte of an identifier.
const STEPS: usize = 4096;
const STEPS_FOR_EACH_BYTE: usize = 4;

#[rustfmt::skip]
const BASIC_TYPES: &[(&str, &str)] = &[
    ("v", "void"), ("b", "bool"), ("a", "char"), ("u", "wchar"), ("w", "dchar"), ("g", "byte"), ("h", "ubyte"),
    ("s", "short"), ("t", "ushort"), ("i", "int"), ("k", "uint"), ("l", "long"), ("m", "ulong"), ("zi", "cent"),
    ("zk", "ucent"), ("f", "float"), ("d", "double"), ("e", "real"), ("o", "ifloat"), ("p", "idouble"), ("j", "ireal"),
    ("q", "cfloat"), ("r", "cdouble"), ("c", "creal"), ("n", "typeof(null)"), ("Nn", "noreturn"),
];
const MODIFIERS: &[(&str, &str)] = &[("x", "const"), ("y", "immutable"), ("O", "shared"), ("Ng", "inout")];
const STORAGE_CLASSES: &[(&str, &str)] =
    &[("M", "scope "), ("Nk", "return "), ("I", "in "), ("J", "out "), ("K", "ref "), ("L", "lazy ")];
/// Those of D, C, Windows, C++ and Objective-C. A function's type begins with one.
const CALLING_CONVENTIONS: &[u8] = b"FUWRY";

/// How to show a type that the name has had before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repeats {
    InFull,
    Elided,
}

pub(super) struct Parser<'a> {
    input: Input<'a>,
    repeats: Repeats,
    depth: u32,
    steps_left: usize,
}

impl<'a> Parser<'a> {
    /// `mangled` is what follows `_D`.
    pub fn parse(mangled: &'a str, repeats: Repeats) -> Option<String> {
        let steps_left = STEPS + STEPS_FOR_EACH_BYTE * mangled.len();
        let mut parser = Self { input: Input::new(mangled), repeats, depth: 0, steps_left };
        parser.declaration().filter(|_| parser.input.rest().is_empty() && parser.steps_left > 0)
    }

    /// Applies a rule that can lead back to itself.
    fn nested(&mut self, rule: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        if self.depth == MAX_DEPTH || self.steps_left == 0 {
            return None;
        }
        self.steps_left -= 1;
        self.depth += 1;
        let text = rule(self);
        self.depth -= 1;
        text
    }

    /// Applies a rule at the place that a back reference leads to, or here if there is none.
    fn resolving(&mut self, rule: fn(&mut Self) -> Option<String>) -> Option<String> {
        if self.input.peek() != Some(b'Q') {
            return rule(self);
        }
        let earlier = self.input.back_reference()?;
        let after = std::mem::replace(&mut self.input, earlier);
        let text = self.nested(rule);
        self.input = after;
        text
    }

    fn declaration(&mut self) -> Option<String> {
        let name = self.qualified_name()?;
        // What the compiler makes up has no type.
        if self.input.eat("Z") {
            return Some(name);
        }
        let start = self.input;
        let modifiers = self.modifiers_of_this();
        if !self.is_at_function() {
            self.input = start;
            return self.data_type().map(|_| name);
        }
        let parameters = self.resolving(|parser| {
            let parameters = parser.parameters()?;
            // The result is not shown, and can be far longer than the rest.
            let repeats = std::mem::replace(&mut parser.repeats, Repeats::Elided);
            let result = parser.data_type();
            parser.repeats = repeats;
            result.and(Some(parameters))
        })?;
        Some(name + &parameters + &modifiers)
    }

    fn qualified_name(&mut self) -> Option<String> {
        let mut parts = Vec::new();
        while self.is_at_name() {
            // A scope that has no name is a zero, and `__S` and a number tell apart locals of one name.
            if self.input.eat("0") {
                continue;
            }
            let part = self.nested(Self::name_part)?;
            if part.strip_prefix("__S").is_none_or(|number| number.parse::<u32>().is_err()) {
                parts.push(part + &self.enclosing_function().unwrap_or_default());
            }
        }
        (!parts.is_empty()).then(|| parts.join("."))
    }

    /// The parameters of the function that has just been named, if what it encloses follows them.
    fn enclosing_function(&mut self) -> Option<String> {
        let start = self.input;
        let modifiers = self.modifiers_of_this();
        let parameters = self.parameters().filter(|_| self.is_at_name());
        if parameters.is_none() {
            self.input = start;
        }
        Some(parameters? + &modifiers)
    }

    fn is_at_name(&self) -> bool {
        matches!(self.input.resolved().rest(), [b'0'..=b'9', ..] | [b'_', b'_', b'T' | b'U', ..])
    }

    fn is_at_function(&self) -> bool {
        self.input.resolved().peek().is_some_and(|letter| CALLING_CONVENTIONS.contains(&letter))
    }

    fn name_part(&mut self) -> Option<String> {
        if !self.input.eat("__T") && !self.input.eat("__U") {
            return self.resolving(Self::identifier);
        }
        let template = self.resolving(Self::identifier)?;
        let mut arguments = Vec::new();
        while !self.input.eat("Z") {
            arguments.push(self.template_argument()?);
        }
        Some(format!("{template}!({})", arguments.join(", ")))
    }

    fn identifier(&mut self) -> Option<String> {
        let identifier = self.input.counted()?;
        self.steps_left = self.steps_left.saturating_sub(identifier.len());
        let shown = match identifier {
            "__ctor" => "this",
            "__dtor" => "~this",
            other => other,
        };
        Some(shown.into())
    }

    fn template_argument(&mut self) -> Option<String> {
        // This marks an argument that matches a specialisation.
        self.input.eat("H");
        match self.input.byte()? {
            b'T' => self.data_type(),
            b'V' => {
                let mut start = self.input.resolved();
                // A back reference can lead to the modifier before it, so the number of rounds is fixed.
                for _ in MODIFIERS {
                    start.choose(MODIFIERS);
                    start = start.resolved();
                }
                let type_name = self.data_type()?;
                self.value(start.peek(), &type_name)
            }
            b'S' if self.input.eat("_D") => self.declaration(),
            b'S' => self.qualified_name(),
            // A name in another language's mangling.
            b'X' => self.input.counted().map(String::from),
            _ => None,
        }
    }

    /// `kind` is the first letter of the value's type. The elements of arrays and structures come with no type.
    fn value(&mut self, kind: Option<u8>, type_name: &str) -> Option<String> {
        let element = |parser: &mut Self| parser.nested(|parser| parser.value(None, ""));
        if self.input.eat("f_D") {
            self.declaration()
        } else if self.input.eat("S") {
            Some(format!("{type_name}({})", self.counted_list(element)?))
        } else if !self.input.eat("A") {
            values::literal(&mut self.input, kind)
        } else if kind == Some(b'H') {
            let pair = |parser: &mut Self| Some(format!("{}:{}", element(parser)?, element(parser)?));
            Some(format!("[{}]", self.counted_list(pair)?))
        } else {
            Some(format!("[{}]", self.counted_list(element)?))
        }
    }

    fn counted_list(&mut self, item: impl Fn(&mut Self) -> Option<String>) -> Option<String> {
        let items: Option<Vec<_>> = (0..self.input.number()?).map(|_| item(self)).collect();
        Some(items?.join(", "))
    }

    fn data_type(&mut self) -> Option<String> {
        if self.repeats == Repeats::Elided && self.input.peek() == Some(b'Q') {
            return self.input.back_reference().map(|_| "…".into());
        }
        self.nested(|parser| parser.resolving(Self::spelled_type))
    }

    fn spelled_type(&mut self) -> Option<String> {
        if let Some(name) = self.input.choose(BASIC_TYPES) {
            return Some(name.into());
        }
        if let Some(word) = self.input.choose(MODIFIERS).or_else(|| self.input.choose(&[("Nh", "__vector")]))
        {
            return Some(format!("{word}({})", self.data_type()?));
        }
        if self.is_at_function() {
            return self.function_type("function");
        }
        match self.input.byte()? {
            b'A' => Some(self.data_type()? + "[]"),
            b'G' => {
                let length = self.input.digits()?;
                Some(format!("{}[{length}]", self.data_type()?))
            }
            b'H' => {
                let key = self.data_type()?;
                Some(format!("{}[{key}]", self.data_type()?))
            }
            b'P' if self.is_at_function() => self.data_type(),
            b'P' => Some(self.data_type()? + "*"),
            b'D' => {
                let modifiers = self.modifiers();
                Some(self.resolving(|parser| parser.function_type("delegate"))? + &modifiers)
            }
            // A class, a structure, an enumeration, a typedef, and a name that is not resolved.
            b'C' | b'S' | b'E' | b'T' | b'I' => self.qualified_name(),
            // A tuple.
            b'B' => self.parameter_list(),
            _ => None,
        }
    }

    fn function_type(&mut self, keyword: &str) -> Option<String> {
        let parameters = self.parameters()?;
        Some(format!("{} {keyword}{parameters}", self.data_type()?))
    }

    fn modifiers_of_this(&mut self) -> String {
        if self.input.eat("M") { self.modifiers() } else { String::new() }
    }

    fn modifiers(&mut self) -> String {
        std::iter::from_fn(|| self.input.choose(MODIFIERS)).flat_map(|word| [" ", word]).collect()
    }

    /// Reads a function's type, up to its result.
    fn parameters(&mut self) -> Option<String> {
        self.input.byte().filter(|letter| CALLING_CONVENTIONS.contains(letter))?;
        // Attributes, such as `pure`. The other letters after an `N` begin a parameter.
        while let [b'N', b'a'..=b'f' | b'i' | b'j' | b'l' | b'm', ..] = self.input.rest() {
            self.input.take(2)?;
        }
        self.parameter_list()
    }

    fn parameter_list(&mut self) -> Option<String> {
        let mut parameters = Vec::new();
        loop {
            let variadic = if parameters.is_empty() { "..." } else { ", ..." };
            if let Some(ending) = self.input.choose(&[("Z", ""), ("X", "..."), ("Y", variadic)]) {
                return Some(format!("({}{ending})", parameters.join(", ")));
            }
            let classes = String::from_iter(std::iter::from_fn(|| self.input.choose(STORAGE_CLASSES)));
            parameters.push(classes + &self.data_type()?);
        }
    }
}

//! Takes runtimes' names for code apart into function, file, line and tier.

use tickscope_format::records::{BUILTIN, CodeInfo, INTERPRETED};
use tickscope_text::file_name;

pub(super) const BASELINE: &str = "baseline";
const OPTIMIZED: &str = "optimized";
/// Longer names are cut.
pub(super) const MAX_NAME_BYTES: usize = 4096;

/// Which runtime's style of names a file has. The first names that a runtime writes give it away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Unknown,
    V8,
    Dart,
}

fn plain(name: &str, tier: &str) -> CodeInfo {
    CodeInfo { name: name.into(), tier: tier.into(), ..CodeInfo::default() }
}

impl Dialect {
    /// Parses a name, and learns the dialect from it if that is still unknown.
    pub(super) fn describe(&mut self, name: &[u8]) -> CodeInfo {
        let name = &*String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
        if *self == Self::Unknown && name.starts_with("Builtin:") {
            *self = Self::V8;
        } else if *self == Self::Unknown && (name.starts_with("[Stub] ") || name.starts_with("dart.core_")) {
            *self = Self::Dart;
        }
        match self {
            Self::Dart => dart(name),
            _ => v8(name)
                .or_else(|| python(name))
                .or_else(|| java(name))
                .or_else(|| erlang(name))
                .or_else(|| with_tier(name))
                .unwrap_or_else(|| plain(name, "")),
        }
    }

    /// Parses a name from the low-level log, in which a leading `*` marks any runtime's optimised code.
    pub(super) fn describe_marked(&mut self, name: &[u8]) -> CodeInfo {
        match name.strip_prefix(b"*") {
            // Dart's own parser reads the mark.
            Some(rest) if *self != Self::Dart => {
                let info = self.describe(rest);
                if info.tier.is_empty() { CodeInfo { tier: OPTIMIZED.into(), ..info } } else { info }
            }
            _ => self.describe(name),
        }
    }
}

/// Parses `JS:*name /path/file.js:line:column`, and its kin.
fn v8(text: &str) -> Option<CodeInfo> {
    let (kind, rest) = text.split_once(':')?;
    match kind {
        "Builtin" | "BytecodeHandler" | "Stub" | "Handler" => return Some(plain(text, BUILTIN)),
        "RegExp" => return Some(plain(text, "regexp")),
        "JS" | "LazyCompile" | "Function" | "InterpretedFunction" | "Eval" | "Script" => {}
        // Since Node 24: `RegExp.> src: 'source' flags: 'g'`.
        "RegExp.> src" | "RegExp.< src" => {
            let source = rest.strip_prefix(" '")?;
            let source = source.rsplit_once("' flags: '").map_or(source, |(source, _)| source);
            return Some(plain(&format!("RegExp:{source}"), "regexp"));
        }
        _ => return None,
    }
    // An `o` is for code that is entered from a running loop, and a `'` for code that is fitted to one closure.
    let rest = rest.strip_prefix('o').filter(|rest| rest.starts_with(['+', '*'])).unwrap_or(rest);
    let marks = [('~', INTERPRETED), ('^', BASELINE), ('+', "maglev"), ('*', OPTIMIZED)];
    let marked = marks
        .into_iter()
        .find_map(|(mark, tier)| Some((rest.strip_prefix(mark)?.trim_start_matches('\''), tier)));
    let (rest, tier) = marked.unwrap_or((rest, ""));
    let Some((named, line, column)) = position(rest) else {
        return Some(webassembly(rest).unwrap_or_else(|| {
            plain(if rest.trim().is_empty() { "(anonymous)" } else { rest.trim() }, tier)
        }));
    };
    // Both the name and the path can hold spaces.
    let gap = [" /", " file:", " node:", " http"]
        .iter()
        .filter_map(|start| named.find(start))
        .min()
        .or(named.rfind(' '));
    let (name, file) = gap.map_or(("", named), |gap| (&named[..gap], &named[gap + 1..]));
    let file = file.strip_prefix("file://").unwrap_or(file);
    let is_at_file_start = line == 1 && column.map_or(kind == "Function", |column| column == 1);
    let name = match name {
        "" if matches!(kind, "Eval" | "Script") || is_at_file_start => {
            format!("(top level {})", file_name(file))
        }
        "" => format!("(anonymous {}:{line})", file_name(file)),
        _ => name.into(),
    };
    Some(CodeInfo { file: file.into(), line, ..plain(&name, tier) })
}

/// Takes a line and a column off the end. Node 18 and earlier give no column.
fn position(text: &str) -> Option<(&str, u32, Option<u32>)> {
    fn last_number(text: &str) -> Option<(&str, u32)> {
        text.rsplit_once(':').and_then(|(rest, digits)| Some((rest, digits.parse().ok()?)))
    }
    let (rest, last) = last_number(text)?;
    Some(last_number(rest).map_or((rest, last, None), |(rest, line)| (rest, line, Some(last))))
}

/// Parses `name-index-tier`.
fn webassembly(text: &str) -> Option<CodeInfo> {
    let (rest, tier) = text.rsplit_once('-').filter(|(_, tier)| ["liftoff", "turbofan"].contains(tier))?;
    Some(plain(rest.rsplit_once('-')?.0, tier))
}

/// Parses `py::name:file`. The code is only a trampoline into the interpreter.
fn python(text: &str) -> Option<CodeInfo> {
    let (name, file) = text.strip_prefix("py::")?.split_once(':')?;
    Some(CodeInfo { file: file.into(), ..plain(name, INTERPRETED) })
}

/// Parses `int java.lang.String.indexOf(int, int)`.
fn java(text: &str) -> Option<CodeInfo> {
    let (result, name) = text.strip_suffix(')')?.split_once('(')?.0.split_once(' ')?;
    (name.contains('.') && !name.contains([' ', ':']) && !result.contains(':'))
        .then(|| plain(name, "compiled"))
}

/// Parses `$module:function/arity`. Only Erlang's perf map has the `$`, and its jitdump has to give the same name.
fn erlang(text: &str) -> Option<CodeInfo> {
    text.strip_prefix('$').filter(|name| name.contains(':')).map(|name| plain(name, ""))
}

/// Parses `name [tier]`, as our own code logs have it.
fn with_tier(text: &str) -> Option<CodeInfo> {
    let (name, tier) = text.strip_suffix(']')?.rsplit_once(" [")?;
    tier.chars()
        .all(|character| character.is_alphanumeric() || " -_".contains(character))
        .then(|| plain(name, tier))
}

/// Parses `*library_Class_method`, with `::` for no class, and a number after each private name.
fn dart(text: &str) -> CodeInfo {
    let (text, tier) = text.strip_prefix('*').map_or((text, "unoptimized"), |rest| (rest, OPTIMIZED));
    if text.starts_with('[') || text.contains(' ') {
        return plain(text, BUILTIN);
    }
    let mut starts = std::iter::once(0).chain(text.match_indices('_').map(|(at, _)| at + 1));
    let is_class = |&at: &usize| {
        text[at..].starts_with("::") || text[at..].trim_start_matches('_').starts_with(char::is_uppercase)
    };
    let Some(class_at) = starts.find(is_class) else { return plain(text, tier) };
    let library = text[..class_at].trim_end_matches('_');
    let rest = &text[class_at..];
    let underscores = rest.len() - rest.trim_start_matches('_').len();
    let name = match rest[underscores..].split_once('_') {
        Some(("::", function)) => function.into(),
        Some((class, method)) => format!("{}{class}.{method}", &rest[..underscores]),
        None => rest.to_owned(),
    };
    let mut parts = name.split('@');
    let mut name = parts.next().unwrap_or_default().to_owned();
    name.extend(parts.map(|part| part.trim_start_matches(|digit: char| digit.is_ascii_digit())));
    CodeInfo { file: library.into(), ..plain(&name, tier) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_apart() {
        let cases = [
            ("JS:*inner /a b/chain.js:6:15", "inner|/a b/chain.js|6|optimized"),
            ("JS:~get size node:internal/x:10:3", "get size|node:internal/x|10|interpreted"),
            ("LazyCompile:^ file:///m.mjs:7:2", "(anonymous m.mjs:7)|/m.mjs|7|baseline"),
            ("Eval:~ /chain.js:1:1", "(top level chain.js)|/chain.js|1|interpreted"),
            ("LazyCompile:*inner /chain.js:6", "inner|/chain.js|6|optimized"),
            ("Function:^load node:internal/x:946", "load|node:internal/x|946|baseline"),
            ("Function:~ /chain.js:1", "(top level chain.js)|/chain.js|1|interpreted"),
            ("LazyCompile:~ /chain.js:1", "(anonymous chain.js:1)|/chain.js|1|interpreted"),
            ("JS:o*inner /chain.js:6:15", "inner|/chain.js|6|optimized"),
            ("JS:o+ /chain.js:1:1", "(top level chain.js)|/chain.js|1|maglev"),
            ("JS:*'outer /chain.js:6:15", "outer|/chain.js|6|optimized"),
            ("JS:outer /chain.js:6:15", "outer|/chain.js|6|"),
            ("RegExp:a:b", "RegExp:a:b||0|regexp"),
            ("RegExp.> src: 'a:b' flags: 'g'", "RegExp:a:b||0|regexp"),
            ("RegExp.< src: 'a:b' flags: ''", "RegExp:a:b||0|regexp"),
            ("JS:fib-3-turbofan", "fib||0|turbofan"),
            ("py::A.run:/x:y.py", "A.run|/x:y.py|0|interpreted"),
            ("int Chain.inner(int, int)", "Chain.inner||0|compiled"),
            ("$hot:spin/2", "hot:spin/2||0|"),
            ("fib [baseline]", "fib||0|baseline"),
            ("void ns::f(int)", "void ns::f(int)||0|"),
            ("[Stub] Allocate Array", "[Stub] Allocate Array||0|builtin"),
            ("*::_inner", "inner||0|optimized"),
            ("vmservice_io_::__main@17", "_main|vmservice_io|0|unoptimized"),
            ("dart.core__Integer@0150898__of@0150898", "_Integer._of|dart.core|0|unoptimized"),
        ];
        let mut dialect = Dialect::Unknown;
        for (text, expected) in cases {
            let CodeInfo { name, file, line, tier, .. } = dialect.describe(text.as_bytes());
            assert_eq!(format!("{name}|{file}|{line}|{tier}"), expected);
        }
    }
}

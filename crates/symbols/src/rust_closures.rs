//! Names Rust's closures and async functions where the debug information does not.
//!
//! With `debug = "line-tables-only"`, one that is inlined is only `{async_fn#0}` or `{closure#0}`. The name that its
//! author wrote is nowhere in the file, so it is taken from the source.

use std::path::Path;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use tickscope_text::file_name;

use crate::lines::SourceLine;

const KINDS: [&str; 4] = ["{async_fn#", "{closure#", "{async_block#", "{async_closure#"];
const MAX_SOURCE_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct RustClosures {
    /// When the module was written. A source file that is newer may have other lines.
    built: Option<SystemTime>,
    /// For each file that has been wanted, the first and last line and the name of each function, in order.
    functions: FxHashMap<String, Vec<(u32, u32, String)>>,
}

impl RustClosures {
    pub fn new(built: Option<SystemTime>) -> Self {
        Self { built, functions: FxHashMap::default() }
    }

    pub fn rename(&mut self, call: &mut SourceLine) {
        if !KINDS.iter().any(|kind| call.name.starts_with(kind)) || !call.file.ends_with(".rs") {
            return;
        }
        let functions = self.functions.entry(call.file.clone()).or_insert_with_key(|file| {
            read_if_older(Path::new(file), self.built).map_or(Vec::new(), |source| functions_in(&source))
        });
        let innermost = functions.iter().rfind(|&&(first, last, _)| (first..=last).contains(&call.line));
        call.name = match (innermost, call.name.split_once('}')) {
            (Some((.., name)), Some((_, arguments))) if call.name.starts_with(KINDS[0]) => {
                format!("{name}{arguments}")
            }
            (Some((.., name)), _) => format!("{name}::{}", call.name),
            (None, _) => format!("{} in {}", call.name, file_name(&call.file)),
        };
    }
}

fn read_if_older(path: &Path, built: Option<SystemTime>) -> Option<String> {
    let metadata = path.metadata().ok()?;
    let is_usable = metadata.is_file()
        && (1..=MAX_SOURCE_BYTES).contains(&metadata.len())
        && metadata.modified().ok()? <= built?;
    if is_usable { std::fs::read_to_string(path).ok() } else { None }
}

/// It goes by indentation: a function ends on its first line, or at the first closing brace that is as far left.
fn functions_in(source: &str) -> Vec<(u32, u32, String)> {
    let mut functions = Vec::<(u32, u32, String)>::new();
    // The indentation and the index of each function that has not ended.
    let mut open = Vec::<(usize, usize)>::new();
    // The indentation and the type of the `impl` that has not ended.
    let mut within = None;
    for (number, line) in (1..).zip(source.lines()) {
        let (text, indentation) = (line.trim(), line.len() - line.trim_start().len());
        if let Some(name) = implemented_type(text) {
            within = Some((indentation, name));
        }
        let name = declared_name(text);
        if name.is_some() || text.starts_with('}') {
            while let Some((_, index)) = open.pop_if(|&mut (own, _)| own >= indentation) {
                functions[index].1 = number - u32::from(name.is_some());
            }
        }
        if let Some(name) = name {
            let owner = within.filter(|_| open.is_empty());
            let name = owner.map_or(name.into(), |(_, owner)| format!("{owner}::{name}"));
            if !text.ends_with(['}', ';']) {
                open.push((indentation, functions.len()));
            }
            functions.push((number, number, name));
        }
        within.take_if(|&mut (own, _)| own >= indentation && text.ends_with('}'));
    }
    functions
}

/// The `Shop` of `impl<T> Trait<T> for stores::Shop<T> {`.
fn implemented_type(line: &str) -> Option<&str> {
    let mut rest =
        line.strip_prefix("impl").filter(|rest| rest.starts_with([' ', '<']))?.split('{').next()?;
    if let Some((_, after)) = rest.split_once(" for ") {
        rest = after;
    } else if rest.starts_with('<') {
        let mut depth = 0;
        let end = rest.find(|letter| {
            depth += i32::from(letter == '<') - i32::from(letter == '>');
            depth == 0
        })?;
        rest = &rest[end + 1..];
    }
    let name = rest.trim_start().split(['<', ' ']).next()?.rsplit("::").next()?;
    (!name.is_empty() && name.chars().all(is_in_name)).then_some(name)
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn declared_name(line: &str) -> Option<&str> {
    let (before, after) = line.split_once("fn ")?;
    let before = if before.starts_with("impl") { before.split_once('{')?.1 } else { before };
    let is_qualifier = |word: &str| {
        ["async", "const", "unsafe", "extern"].contains(&word)
            || word.starts_with(['"', '#'])
            || word.starts_with("pub")
    };
    let name = after.split(|letter| !is_in_name(letter)).next()?;
    (before.split_whitespace().all(is_qualifier) && !name.is_empty()).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::functions_in;

    #[test]
    fn functions_are_found_with_their_extents() {
        let source = "\
async fn short() { work() }
// Not a fn here.
impl Shop {
\tpub(crate) async fn long<T>(
\t\titem: T,
\t) {
\t\tfn nested(callback: fn (u8)) {
\t\t}
\t\tif item {
\t\t} else {
\t\t}
\t}
}
impl<T: Into<u8>> Trait<T> for stores::Till<T> { async fn long() {} }
impl<T: Into<u8>> Till<T> { fn other() {} }
fn free() {}
";
        for source in [source.to_owned(), source.replace('\t', "    ").replace('\n', "\r\n")] {
            let expected = [
                (1, 1, "short"),
                (4, 12, "Shop::long"),
                (7, 8, "nested"),
                (14, 14, "Till::long"),
                (15, 15, "Till::other"),
                (16, 16, "free"),
            ];
            let expected = expected.map(|(first, last, name)| (first, last, name.to_owned()));
            assert_eq!(functions_in(&source), expected);
        }
    }
}

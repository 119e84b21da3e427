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
    for (number, line) in (1..).zip(source.lines()) {
        let (text, indentation) = (line.trim(), line.len() - line.trim_start().len());
        let name = declared_name(text);
        if name.is_some() || text.starts_with('}') {
            while let Some((_, index)) = open.pop_if(|&mut (own, _)| own >= indentation) {
                functions[index].1 = number - u32::from(name.is_some());
            }
        }
        if let Some(name) = name {
            if !text.ends_with(['}', ';']) {
                open.push((indentation, functions.len()));
            }
            functions.push((number, number, name.into()));
        }
    }
    functions
}

fn declared_name(line: &str) -> Option<&str> {
    let (before, after) = line.split_once("fn ")?;
    let is_qualifier = |word: &str| {
        ["async", "const", "unsafe", "extern"].contains(&word)
            || word.starts_with(['"', '#'])
            || word.starts_with("pub")
    };
    let name = after.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next()?;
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
";
        for source in [source.to_owned(), source.replace('\t', "    ").replace('\n', "\r\n")] {
            let expected = [(1, 1, "short".into()), (4, 12, "long".into()), (7, 8, "nested".into())];
            assert_eq!(functions_in(&source), expected);
        }
    }
}

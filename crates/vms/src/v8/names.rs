//! The name of a function, as DevTools gives it, and the file of its script.

use core::fmt::Write;

use tickscope_reader::{Fields, Function, Text};

use super::heap::Heap;
use super::strings::JsString;

/// Where the optional fields of a `ScopeInfo` are.
struct Scope {
    name: Option<u64>,
    /// The name that the parser gives an anonymous function from what it is assigned to, such as `Parser.prototype.next`.
    inferred_name: Option<u64>,
    start: u64,
}

impl Scope {
    fn at(heap: &Heap<'_>, scope: u64) -> Option<Self> {
        const LOCAL_COUNT: u64 = 24;
        /// The names of this many locals or more are in one hash table.
        const MANY_LOCALS: u64 = 75;
        const HAS_CLASS_VARIABLE: u32 = 1 << 10;
        const HAS_NAME: u32 = 3 << 12;
        const HAS_INFERRED_NAME: u32 = 1 << 14;

        // The flags were a small integer until the positions moved to a fixed place.
        let has_fixed_positions = heap.known.is_at_least(13, 0);
        let flags = heap.thread.u32_at(scope, if has_fixed_positions { 8 } else { 12 })?;
        let locals = u64::try_from(heap.integer_field(scope, LOCAL_COUNT)?).ok()?;
        let is_module = flags & 0xf == if has_fixed_positions { 5 } else { 3 };

        let mut next = scope.wrapping_add(32);
        let mut take = |words: u64, is_present: bool| {
            let field = next;
            if is_present {
                next = next.wrapping_add(words.wrapping_mul(8));
            }
            is_present.then_some(field)
        };
        let fixed_start = take(2, has_fixed_positions);
        take(1, is_module && heap.known.is_at_least(12, 4));
        take(if locals < MANY_LOCALS { locals } else { 1 }, true);
        take(locals, true);
        take(1, flags & HAS_CLASS_VARIABLE != 0);
        let name = take(2, flags & HAS_NAME != 0);
        let inferred_name = take(1, flags & HAS_INFERRED_NAME != 0);
        Some(Self { name, inferred_name, start: fixed_start.unwrap_or(next) })
    }

    /// A function has one once it has been compiled.
    fn of(heap: &Heap<'_>, shared: u64) -> Option<Self> {
        Self::at(heap, heap.typed_field(shared, heap.layout.shared_name, heap.layout.scope_info_type)?)
    }
}

/// Appends nothing for an anonymous function.
pub fn push_name(heap: &Heap<'_>, shared: u64, text: &mut Text<256>) -> Option<()> {
    let fields = match Scope::of(heap, shared) {
        Some(scope) => [scope.name, scope.inferred_name],
        None => [Some(shared.wrapping_add(heap.layout.shared_name)), None],
    };
    if let Some(name) = fields.into_iter().flatten().find_map(|field| JsString::in_field(heap, field, 0)) {
        name.push_to(heap, text)?;
    }
    Some(())
}

/// Names a function by its place, since reports take all functions of a file that have one name for the same.
pub fn name_anonymous(function: &mut Function, is_top_level: bool) -> Option<()> {
    /// A line that is longer is minified, and may hold any number of functions.
    const MAX_WRITTEN_COLUMN: u32 = 200;
    let Function { name, file, first_line, first_column, .. } = function;
    name.push(if is_top_level { b"(top level " } else { b"(anonymous " });
    name.push(file.as_bytes().rsplit(|&byte| byte == b'/').next()?);
    if !is_top_level {
        write!(name, ":{first_line}").ok()?;
    }
    if *first_column > MAX_WRITTEN_COLUMN {
        write!(name, ":{first_column}").ok()?;
    }
    name.push(b")");
    Some(())
}

/// The offset in the script's source at which the function's parameters begin.
pub fn start_in_source(heap: &Heap<'_>, shared: u64) -> Option<u32> {
    // The function that Node wraps around a module has no parameters in the source, and can start before it.
    Some(heap.integer_field(Scope::of(heap, shared)?.start, 0)?.max(0) as u32)
}

/// Fills in the function's file, and what leads to its source map.
pub fn describe_script(heap: &Heap<'_>, script: u64, function: &mut Function) -> Option<()> {
    const SOURCE: u64 = 8;
    const NAME: u64 = 16;
    let (source_url, map_url) = if heap.known.is_at_least(11, 3) { (112, 120) } else { (104, 112) };
    let string = |offset| JsString::in_field(heap, script, offset);

    match string(source_url).or_else(|| string(NAME)) {
        Some(name) => {
            let mut url = Text::<1024>::default();
            name.push_to(heap, &mut url)?;
            push_path(url.as_bytes(), &mut function.file);
        }
        // V8's own stack traces give this for the code of an `eval`.
        None => function.file.push(b"<anonymous>"),
    }
    let found = &mut function.script;
    found.length = string(SOURCE).map_or(0, |source| source.length);
    if let Some(url) = string(map_url) {
        url.push_to(heap, &mut found.map_url)?;
        if url.length as usize > found.map_url.as_bytes().len()
            && let Some(run) = url.run_from(heap, 0)
            && run.is_one_byte
            && run.length == url.length
        {
            found.map_url_at = run.address..run.address.saturating_add(run.length.into());
        }
    }
    Some(())
}

/// An ES module is named by a URL.
fn push_path(name: &[u8], path: &mut Text<1024>) {
    let Some(url) = name.strip_prefix(b"file://").filter(|url| url.starts_with(b"/")) else {
        return path.push(name);
    };
    let mut rest = url.split(|byte| b"?#".contains(byte)).next().unwrap_or(url);
    let digit = |byte: u8| char::from(byte).to_digit(16);
    while let Some(&byte) = rest.split_off_first() {
        if byte == b'%'
            && let Some((&[high, low], after)) = rest.split_first_chunk()
            && let (Some(high), Some(low)) = (digit(high), digit(low))
        {
            path.push(&[(high << 4 | low) as u8]);
            rest = after;
        } else {
            path.push(&[byte]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anonymous_functions_go_by_their_place() {
        for (first_line, first_column, is_top_level, expected) in [
            (1, 1, true, "(top level app.js)"),
            (12, 30, false, "(anonymous app.js:12)"),
            (1, 5000, false, "(anonymous app.js:1:5000)"),
        ] {
            let mut function = Function { first_line, first_column, ..Function::default() };
            function.file.push(b"/srv/app.js");
            name_anonymous(&mut function, is_top_level).unwrap();
            assert_eq!(function.name.as_bytes(), expected.as_bytes());
        }
    }

    #[test]
    fn file_urls_become_paths() {
        for (name, expected) in [
            ("file:///a%20b/caf%C3%A9.mjs?v=2#top", "/a b/café.mjs"),
            ("file:///100%/x%2", "/100%/x%2"),
            ("file://host/a%20b", "file://host/a%20b"),
            ("/a%20b?.js", "/a%20b?.js"),
            ("node:internal/timers", "node:internal/timers"),
        ] {
            let mut path = Text::default();
            push_path(name.as_bytes(), &mut path);
            assert_eq!(path.as_bytes(), expected.as_bytes());
        }
    }
}

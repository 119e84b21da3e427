//! Completing a function's name from its source, for interpreters that do not keep all of it.

mod lua;
mod python;

use std::path::Path;

use tickscope_guests::Language;

/// The name of the function that begins at `first_line`, of which the interpreter knows only `partial_name`. It is `None`
/// if the source has no such function there, as when the file has been edited since.
pub fn name_from_source(
    language: Language,
    partial_name: &str,
    file: &Path,
    first_line: u32,
    source: &str,
) -> Option<String> {
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    match language {
        Language::Python => python::qualified_name(partial_name, first_line, source),
        Language::Lua | Language::LuaJit => lua::name(file, first_line, source),
        _ => None,
    }
}

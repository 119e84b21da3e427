//! Taking a Lua function's name from the line that defines it. Neither Lua nor LuaJIT keeps one.

use std::path::Path;

use tickscope_guests::LuaDefinition;

pub fn name(file: &Path, first_line: u32, source: &str) -> Option<String> {
    let earlier = Vec::from_iter(source.lines().take(first_line as usize));
    if earlier.len() != first_line as usize {
        return None;
    }
    let (line, earlier) = earlier.split_last()?;
    let previous = earlier.last().unwrap_or(&"").as_bytes();
    // The reader may have taken a name from one of an anonymous function's callers, and another would give another.
    let LuaDefinition::Named(name) = LuaDefinition::in_line(line.as_bytes())?.after_line(previous) else {
        return Some(format!("function at {}:{first_line}", file.file_name()?.display()));
    };
    let name = String::from_utf8_lossy(name);
    match table_of(line, earlier) {
        Some(table) if name.starts_with('[') => Some(format!("{table}{name}")),
        Some(table) => Some(format!("{table}.{name}")),
        None => Some(name.into()),
    }
}

/// The name of the table whose constructor `line` is indented under, as in `local handlers = {`.
fn table_of(line: &str, earlier: &[&str]) -> Option<String> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let is_code = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with("--");
    let opening = earlier.iter().rev().find(|outer| is_code(outer) && indent(outer) < indent(line))?;
    // A table is given its name in the same way as a function.
    let as_function = format!("{}function", opening.trim_end().strip_suffix('{')?);
    match LuaDefinition::in_line(as_function.as_bytes())? {
        LuaDefinition::Named(name) => Some(String::from_utf8_lossy(name).into()),
        LuaDefinition::Anonymous => None,
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use tickscope_guests::Language;

    use crate::name_from_source;

    const SOURCE: &str = "#!/usr/bin/env lua
function shapes.Square:area()
  local function side() end
end
local handlers = {
-- a comment at the margin
  get = function(key)
    cached = function() end
  end,

  [404] = function() end,
}
setmetatable(handlers, {
  __index = function() end,
})
table.sort(list, function(a, b) return a < b end)
local function twice() return function() end end
";

    #[test]
    fn a_function_is_named_by_its_line_and_by_the_table_that_holds_it() {
        for source in [SOURCE.into(), SOURCE.replace('\n', "\r\n"), SOURCE.replace("  ", "\t")] {
            for (line, expected) in [
                (2, Some("shapes.Square:area")),
                (3, Some("side")),
                (7, Some("handlers.get")),
                (8, Some("cached")),
                (11, Some("handlers[404]")),
                (14, Some("__index")),
                (16, Some("function at app.lua:16")),
                (17, None),
                (4, None),
                (0, None),
                (18, None),
            ] {
                for language in [Language::Lua, Language::LuaJit] {
                    let name =
                        name_from_source(language, "callback", Path::new("/srv/app.lua"), line, &source);
                    assert_eq!(name.as_deref(), expected, "line {line}");
                }
            }
        }
    }
}

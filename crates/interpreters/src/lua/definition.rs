//! The name that a line of Lua's source gives to the function that it defines.
//!
//! The collector uses this on files. The reader uses it on a chunk that was loaded from a string, which keeps its source.

const KEYWORD: &[u8] = b"function";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LuaDefinition<'a> {
    Named(&'a [u8]),
    /// It is an argument, or a result.
    Anonymous,
}

impl<'a> LuaDefinition<'a> {
    /// `None` unless the line defines exactly one function, because functions know only the line on which they begin.
    pub fn in_line(line: &'a [u8]) -> Option<Self> {
        let (before, rest) = line.split_at_checked(only_keyword(line)?)?;
        let after = rest.get(KEYWORD.len()..)?.trim_ascii_start();
        let length = after.iter().take_while(|&&byte| is_in_word(byte) || b".:".contains(&byte)).count();
        if length > 0 {
            return Some(Self::Named(after.get(..length)?));
        }
        Some(assigned_name(before).map_or(Self::Anonymous, Self::Named))
    }

    /// Drops the name if the line before it has begun a list of variables, as `local a,` does.
    pub fn after_line(self, previous: &[u8]) -> Self {
        let names = previous.trim_ascii().strip_prefix(b"local ").and_then(|rest| rest.strip_suffix(b","));
        let is_in_list = |&byte: &u8| is_in_word(byte) || b", <>".contains(&byte);
        if names.is_some_and(|names| names.iter().all(is_in_list)) { Self::Anonymous } else { self }
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// Where the word `function` is, outside quotes and comments.
fn only_keyword(line: &[u8]) -> Option<usize> {
    let mut found = None;
    let mut quote = None;
    let mut is_escaped = false;
    let mut previous = b' ';
    for (offset, &byte) in line.iter().enumerate() {
        let rest = line.get(offset..)?;
        if quote.is_some() {
            if !is_escaped && quote == Some(byte) {
                quote = None;
            }
            is_escaped = !is_escaped && byte == b'\\';
        } else if byte == b'"' || byte == b'\'' {
            quote = Some(byte);
        } else if rest.starts_with(b"--") {
            break;
        } else if let Some(after) = rest.strip_prefix(KEYWORD)
            && !is_in_word(previous)
            && !after.first().is_some_and(|&next| is_in_word(next))
            && found.replace(offset).is_some()
        {
            return None;
        }
        previous = byte;
    }
    found
}

/// The variable or field in a text that ends with `NAME =`.
fn assigned_name(text: &[u8]) -> Option<&[u8]> {
    let mut text = text.trim_ascii_end().strip_suffix(b"=")?.trim_ascii_end();
    text = text.strip_suffix(b"<const>").unwrap_or(text).trim_ascii_end();
    let mut start = text.len();
    let mut open_brackets = 0_usize;
    for (offset, &byte) in text.iter().enumerate().rev() {
        match byte {
            b']' => open_brackets = open_brackets.checked_add(1)?,
            b'[' => open_brackets = open_brackets.checked_sub(1)?,
            _ if open_brackets > 0 || is_in_word(byte) || byte == b'.' => {}
            _ => break,
        }
        start = offset;
    }
    let (before, name) = text.split_at_checked(start)?;
    // In `a, b = function` the function is not `b`. After an earlier field of a table, it is.
    let is_last_of_several =
        before.trim_ascii_end().ends_with(b",") && !before.iter().any(|byte| b"={".contains(byte));
    if is_last_of_several {
        return None;
    }
    let unquoted = match name {
        [b'[', b'"', key @ .., b'"', b']'] | [b'[', b'\'', key @ .., b'\'', b']'] => key,
        _ => name,
    };
    if unquoted.is_empty() { None } else { Some(unquoted) }
}

#[cfg(test)]
mod tests {
    use super::LuaDefinition::{self, Anonymous, Named};

    #[test]
    fn each_way_to_define_a_function_gives_its_name() {
        for (line, name) in [
            ("function f(a)", "f"),
            ("function a.b:c (x) return x end", "a.b:c"),
            ("  local function _f2()", "_f2"),
            ("global function f()", "f"),
            ("f = function(a)", "f"),
            ("local f<const> = function()", "f"),
            ("M.handlers.get=function()", "M.handlers.get"),
            ("handlers[kinds[1]] = function()", "handlers[kinds[1]]"),
            ("  __index = function(_, key)", "__index"),
            ("local t = { size = 1, grow = function() end }", "grow"),
            ("  ['GET /'] = function(request)", "GET /"),
            ("if type(f) ~= \"function\" then f = function() end end -- a function", "f"),
            ("local function is_function(s) return s == 'it\\'s a function' end", "is_function"),
        ] {
            assert_eq!(LuaDefinition::in_line(line.as_bytes()), Some(Named(name.as_bytes())), "{line}");
        }
    }

    #[test]
    fn a_function_that_is_given_no_name_is_anonymous() {
        for line in [
            "table.sort(t, function(a, b)",
            "return function()",
            "local ok = pcall(function()",
            "f = f or function()",
            "local a, b = function() end, 2",
            "assert(f == function() end)",
        ] {
            assert_eq!(LuaDefinition::in_line(line.as_bytes()), Some(Anonymous), "{line}");
        }
    }

    #[test]
    fn a_name_that_ends_a_list_of_variables_is_dropped() {
        for previous in ["local a,", "  local a <const>, c,\r"] {
            assert_eq!(Named(b"b").after_line(previous.as_bytes()), Anonymous, "{previous}");
        }
        for previous in ["", "local a", "  end,", "local t = { a,"] {
            assert_eq!(Named(b"b").after_line(previous.as_bytes()), Named(b"b"), "{previous}");
        }
    }

    #[test]
    fn a_line_with_no_function_or_with_several_tells_nothing() {
        for line in ["", "x = functions[1]", "-- function f()", "function f() return function() end end"] {
            assert_eq!(LuaDefinition::in_line(line.as_bytes()), None, "{line}");
        }
    }
}

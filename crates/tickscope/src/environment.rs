//! Reads the `TICKSCOPE_*` environment variables. An empty variable counts as unset.

use std::ffi::OsString;
use std::str::FromStr;

use tickscope_symbols::SymbolReader;
use tickscope_text::inert;

use crate::error::{Error, Result};

/// A setuid program sees no variables, because it must not let its caller choose where it writes.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    let value = std::env::var_os(name)?;
    if value.is_empty() || tickscope_os::is_privileged() { None } else { Some(value) }
}

/// Parses a variable, if it is set. `expected` tells the user what to give instead of a wrong value.
pub(crate) fn parsed<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(value) = variable(name) else { return Ok(None) };
    let value = value.to_string_lossy();
    match parse(value.trim()) {
        Some(parsed) => Ok(Some(parsed)),
        None => Err(Error::invalid(format!("{name} is '{}'; give {expected}", inert(&value)))),
    }
}

pub(crate) fn number<T: FromStr>(name: &str) -> Result<Option<T>> {
    parsed(name, "a whole number", |text| text.parse().ok())
}

pub(crate) fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
    let find = |text: &str| {
        choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
    };
    parsed(name, &format!("one of {}", names.join(", ")), find)
}

pub(crate) fn switch(name: &str) -> Result<Option<bool>> {
    choice(name, &[("1", true), ("true", true), ("on", true), ("0", false), ("false", false), ("off", false)])
}

/// Makes a reader that also looks for debug files in the folders that the environment lists.
pub(crate) fn symbol_reader() -> SymbolReader {
    SymbolReader::with_listed(Vec::new(), variable(SymbolReader::VARIABLE))
}

//! Prints the library's own messages on standard error.

use std::fmt;
use std::io::{self, Write};
use std::sync::LazyLock;

use tickscope_text::inert;

use crate::environment;

/// Prints a problem that there is no caller to return to.
pub(crate) fn say(message: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("tickscope: {}\n", inert(&message.to_string())).as_bytes());
}

/// Prints a step of the library's work if `TICKSCOPE_TRACE` is on. A value that is not understood counts as on.
pub(crate) fn trace(message: impl fmt::Display) {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| !matches!(environment::switch("TICKSCOPE_TRACE"), Ok(None | Some(false))));
    if *IS_ON {
        say(message);
    }
}

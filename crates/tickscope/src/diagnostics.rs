//! Traces the library's work on standard error.

use std::fmt;
use std::sync::LazyLock;

use tickscope_text::say;

use crate::environment;

/// Prints a step of the library's work if `TICKSCOPE_TRACE` is on. A value that is not understood counts as on.
pub(crate) fn trace(message: impl fmt::Display) {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| !matches!(environment::switch("TICKSCOPE_TRACE"), Ok(None | Some(false))));
    if *IS_ON {
        say(message);
    }
}

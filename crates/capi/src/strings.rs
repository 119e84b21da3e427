//! Makes the strings that are handed to C.

use std::ffi::CString;

/// Converts a text, with U+FFFD in place of any zero byte.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

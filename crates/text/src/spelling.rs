//! Spells addresses, bytes, errors and paths in the same way in every output.

/// An address for JSON. It is text, because many readers keep only 53 bits of a number.
pub fn address(value: u64) -> String {
    format!("{value:#x}")
}

/// An error's text without the number that Rust adds.
pub fn reason(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A path's last part, on any system.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

//! A file begins with a magic number, and then its format's version as a little-endian `u32`.

/// The odd bytes show up a copy that changed line ends or dropped the eighth bit.
pub const MAGIC: [u8; 8] = *b"\x89TKS\r\n\x1a\n";
pub const VERSION: u32 = 1;
pub(super) const HEADER_BYTES: u64 = 12;

//! Hashes by which the collector checks that a file is the one that the probe saw loaded.

/// A quick hash (FNV-1a) for telling files and modules apart. It does not resist forgery.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The length from the signature of a Windows image up to the end of its seventh directory.
pub const PE_HEADER_BYTES: usize = 192;

/// The fingerprint of a Windows image's file header, which has the time of linking, and of its directories. The loader
/// changes neither. Returns `None` unless the image is a 64-bit one.
pub fn pe_fingerprint(headers: &[u8; PE_HEADER_BYTES]) -> Option<u64> {
    if !headers.starts_with(b"PE\0\0") || headers.get(24..26)? != b"\x0b\x02" {
        return None;
    }
    Some(fingerprint(headers.get(..24)?) ^ fingerprint(headers.get(136..)?))
}

//! Finds the module data, and the release of Go that built it.
//!
//! A stripped file has no symbol for either, and a linker may have merged their sections into others. So both are known by
//! their shape. That shape involves no pointer, since a file's pointers may be waiting for the loader.

use core::ops::Range;

use tickscope_unwind::{ProcessMemory, SHAPE_BYTES};

use crate::memory::{read_array, word};

/// How much of the module data is ever read.
pub const MODULE_DATA_BYTES: usize = 41 * 8;

const BUILD_INFO_MAGIC: &[u8] = b"\xff Go buildinf:";
const MAX_SEARCHED_BYTES: u64 = 64 << 20;

/// Go 1.`minor`.`patch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub minor: u16,
    pub patch: u32,
}

impl Release {
    /// Parses the likes of `go1.21.3`, `go1.22rc1` and `devel go1.27-abcdef`.
    fn parse(text: &[u8]) -> Option<Self> {
        let start = text.windows(4).position(|window| window == b"go1.")?.checked_add(4)?;
        let text = text.get(start..)?;
        let end = text.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'.')).unwrap_or(text.len());
        let mut numbers = core::str::from_utf8(text.get(..end)?).ok()?.split('.');
        let minor = numbers.next()?.parse().ok()?;
        Some(Self { minor, patch: numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module {
    /// The address of the module data.
    pub address: u64,
    /// Obfuscators remove it, and old plugins never had it.
    pub release: Option<Release>,
}

impl Module {
    /// Searches a file's initialised variables. Go's come last among them, so it goes backwards.
    pub fn find(memory: &(impl ProcessMemory + ?Sized), variables: Range<u64>) -> Option<Self> {
        let within = variables.start.max(variables.end.saturating_sub(MAX_SEARCHED_BYTES))..variables.end;
        let address = memory.find_last(within.clone(), is_module_data)?;
        let build_info = memory.find_last(within, |bytes| bytes.starts_with(BUILD_INFO_MAGIC));
        let release = build_info.and_then(|build_info| release_in(&read_array(memory, build_info)?));
        Some(Self { address, release })
    }
}

/// The build information has a header of 32 bytes, and then the release as a length and a text.
fn release_in(build_info: &[u8; SHAPE_BYTES]) -> Option<Release> {
    let (&length, text) = build_info.get(32..)?.split_first()?;
    Release::parse(text.get(..text.len().min(length.into()))?)
}

/// The module data begins with a pointer and six slices, each of them a pointer, a length and a capacity. The last two
/// start at the same place: the records of all functions, and the index with which those begin.
fn is_module_data(bytes: &[u8; SHAPE_BYTES]) -> bool {
    /// The runtime alone has hundreds of functions, and a small plugin some dozens.
    const MIN_FUNCTIONS: u64 = 16;
    const MIN_RECORD_BYTES: u64 = 40;
    let word = |index| word(bytes, index);
    let is_full = |length: usize| word(length) == word(length.wrapping_add(1)) && word(length) != 0;
    (MIN_FUNCTIONS..1 << 24).contains(&word(17))
        && [2, 5, 8, 11, 14, 17].into_iter().all(is_full)
        && word(13) == word(16)
        && (word(17).wrapping_mul(MIN_RECORD_BYTES)..1 << 32).contains(&word(14))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_release_is_parsed() {
        let parse =
            |text: &str| Release::parse(text.as_bytes()).map(|release| (release.minor, release.patch));
        assert_eq!(parse("go1.21.13"), Some((21, 13)));
        assert_eq!(parse("go1.20"), Some((20, 0)));
        assert_eq!(parse("go1.22rc1"), Some((22, 0)));
        assert_eq!(parse("go1.24.2 X:boringcrypto"), Some((24, 2)));
        assert_eq!(parse("devel go1.27-abcdef Mon"), Some((27, 0)));
        assert_eq!(parse("unknown"), None);
    }
}

//! Listing the code that a process has mapped, and the files that it comes from.

use std::ops::Range;
use std::path::PathBuf;

use crate::files;

const DELETED: &[u8] = b" (deleted)";

/// The path in a mapping's name, which the kernel marks if the file has been deleted.
pub fn as_path(bytes: &[u8]) -> PathBuf {
    files::path_from_bytes(bytes.strip_suffix(DELETED).unwrap_or(bytes))
}

/// Whether a mapping's name says that its file has been deleted, or that another has taken its place.
pub fn is_deleted(name: &[u8]) -> bool {
    name.ends_with(DELETED)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mapped {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// Empty for anonymous memory.
    pub path: PathBuf,
}

impl Mapped {
    pub fn new(addresses: Range<u64>, offset: u64, path: &[u8]) -> Self {
        Self { addresses, offset, path: if path == b"//anon" { PathBuf::new() } else { as_path(path) } }
    }

    /// Whether the mapping can be part of an executable or a library, as opposed to generated code.
    pub fn is_of_a_file(&self) -> bool {
        const ANONYMOUS: [&str; 4] = ["/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"];
        let path = self.path.to_string_lossy();
        path == "[vdso]"
            || (self.path.is_absolute() && !ANONYMOUS.iter().any(|start| path.starts_with(start)))
    }

    /// The addresses at which `self` has the bytes that `other` maps as well, if it has them all.
    pub fn original_of(&self, other: &Self) -> Option<Range<u64>> {
        let start = self.addresses.start.checked_add(other.offset.checked_sub(self.offset)?)?;
        let end = start.checked_add(other.addresses.end - other.addresses.start)?;
        (self != other && self.path == other.path && self.is_of_a_file() && end <= self.addresses.end)
            .then_some(start..end)
    }
}

/// `pid` can also be `self`. The list is empty if the process cannot be read.
pub fn executable_mappings(pid: impl std::fmt::Display) -> Vec<Mapped> {
    mappings_where(pid, |permissions| matches!(permissions, [_, _, b'x', _]))
}

/// Those of data as well as those of code, in order of address.
pub fn all_mappings(pid: u32) -> Vec<Mapped> {
    mappings_where(pid, |_| true)
}

fn mappings_where(pid: impl std::fmt::Display, is_wanted: fn(&[u8]) -> bool) -> Vec<Mapped> {
    let text = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let number = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (addresses, permissions) = (fields.next()?, fields.next()?);
        if !is_wanted(permissions) {
            return None;
        }
        // The device and the inode come between these two.
        let (offset, name) = (fields.next()?, fields.nth(2)?);
        let mut ends = addresses.split(|&byte| byte == b'-').map(number);
        Some(Mapped::new(ends.next()??..ends.next()??, number(offset)?, name.trim_ascii_start()))
    };
    text.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

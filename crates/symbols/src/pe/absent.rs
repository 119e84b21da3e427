//! Names are read where a recording is made, so only Windows reads its own kind of file.

use std::path::PathBuf;

use super::{ModuleFile, Parsed};

pub(super) fn fingerprint_of(_: &ModuleFile) -> Option<u64> {
    None
}

pub(super) fn parse(_: &ModuleFile, _debug_folders: &[PathBuf]) -> Option<Parsed> {
    None
}

pub(super) fn demangle(_symbol: &str) -> Option<String> {
    None
}

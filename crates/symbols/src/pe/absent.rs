//! Stands in for the reader of PE files on other systems. Names are read where a recording is made, so only Windows needs it.

use std::path::PathBuf;

use crate::file::ModuleFile;
use crate::parsed::Parsed;

pub(super) fn fingerprint_of(_: &ModuleFile) -> Option<u64> {
    None
}

pub(super) fn parse(_: &ModuleFile, _debug_folders: &[PathBuf]) -> Option<Parsed> {
    None
}

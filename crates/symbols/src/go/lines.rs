//! The lines of a file that has Go code, and perhaps C as well.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::code::GoCode;
use crate::debug_file;
use crate::dwarf::Dwarf;
use crate::file::ModuleFile;
use crate::lines::{DebugInfo, SourceLine};

pub(crate) struct GoLines {
    go: Arc<GoCode>,
    /// Most of the DWARF is about Go, and is slow to unpack. So it is read only when C is met.
    dwarf: OnceCell<Option<Dwarf>>,
    debug_folders: Vec<PathBuf>,
}

impl GoLines {
    pub fn new(go: Arc<GoCode>, debug_folders: &[PathBuf]) -> Self {
        Self { go, dwarf: OnceCell::new(), debug_folders: debug_folders.into() }
    }

    fn dwarf(&self, file: &ModuleFile) -> Option<&Dwarf> {
        let folders = &self.debug_folders;
        let read = || Dwarf::read(file, debug_file::find(file, folders).as_ref(), folders);
        self.dwarf.get_or_init(read).as_ref()
    }
}

impl DebugInfo for GoLines {
    fn lines_at(&self, address: u64, file: &ModuleFile) -> Vec<SourceLine> {
        let lines = if self.go.open(file).covers(address) {
            self.go.open(file).lines_at(address)
        } else {
            self.dwarf(file).map(|dwarf| dwarf.lines_at(address, file))
        };
        lines.unwrap_or_default()
    }

    fn row_starts(&self, addresses: &Range<u64>, file: &ModuleFile) -> Vec<u64> {
        if self.go.open(file).covers(addresses.start) {
            self.go.open(file).row_starts(addresses.start)
        } else {
            self.dwarf(file).map(|dwarf| dwarf.row_starts(addresses, file)).unwrap_or_default()
        }
    }
}

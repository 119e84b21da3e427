//! What has been parsed from one module's files, and is kept from one request to the next.

use std::path::PathBuf;
use std::sync::Arc;

use crate::body::BodyReader;
use crate::debug_file;
use crate::dwarf::Dwarf;
use crate::file::ModuleFile;
use crate::go::{GoCode, GoLines};
use crate::lines::DebugInfo;
use crate::table::FunctionTable;

#[derive(Default)]
pub(crate) struct Parsed {
    pub functions: FunctionTable,
    pub debug_info: Option<Box<dyn DebugInfo>>,
    pub bodies: BodyReader,
}

impl Parsed {
    pub fn of_elf(file: &ModuleFile, debug_folders: &[PathBuf]) -> Self {
        let debug_file = debug_file::find(file, debug_folders);
        let go = GoCode::of(file).map(Arc::new);
        let debug_info: Option<Box<dyn DebugInfo>> = match &go {
            Some(go) => Some(Box::new(GoLines::new(go.clone(), debug_folders))),
            None => Dwarf::read(file, debug_file.as_ref(), debug_folders).map(|dwarf| Box::new(dwarf) as _),
        };
        Self {
            functions: FunctionTable { go, ..FunctionTable::of_elf(file, debug_file.as_ref()) },
            debug_info,
            bodies: BodyReader::new(file.elf().and_then(|elf| elf.architecture)),
        }
    }
}

//! Lets the command supply the debug files that are not on this machine. This crate has no network code of its own.

use std::path::PathBuf;
use std::sync::OnceLock;

use crate::file::ModuleFile;

/// There is one for the whole process, because all its readers share one limit on time.
static SERVER: OnceLock<&dyn DebugServer> = OnceLock::new();

pub trait DebugServer: Sync {
    /// The path of the debug file with this build id. `name` is that of its module, for messages. It may take long.
    fn fetch(&self, build_id: &[u8], name: &str) -> Option<PathBuf>;
}

/// From now on, every `SymbolReader` asks `server` for the debug files that it cannot find.
pub fn use_debug_server(server: &'static dyn DebugServer) {
    SERVER.get_or_init(|| server);
}

pub(crate) fn fetch(build_id: &[u8], name: &str) -> Option<ModuleFile> {
    ModuleFile::open(&SERVER.get()?.fetch(build_id, name)?)
}

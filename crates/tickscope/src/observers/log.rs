//! [`CodeLog`] lists the observers that come with the library, and opens their files.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tickscope_format::records::OwnLogs;
use tickscope_os as os;
use tickscope_probe::sys;
use tickscope_recorder::lock;

use super::elf::SymbolFile;
use super::event::CodeObserver;
use super::jitdump::Jitdump;
use super::low_level::LowLevelLog;
use super::output::Out;
use super::perf_map::PerfMap;
use crate::error::{Error, Result};
use crate::{environment, registry};

type Open = dyn Fn(&Path) -> io::Result<Out> + Send + Sync;

static OPEN: Mutex<Option<Arc<Open>>> = Mutex::new(None);

/// The built-in ways of telling other tools of generated code. `TICKSCOPE_CODE_LOGS` starts them too, by the names
/// given here.
///
/// Files go to `TICKSCOPE_CODE_LOG_DIR` or the current directory, unless a path is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CodeLog {
    /// `perf-map`: names for `perf report`, in `/tmp/perf-PID.map`. On Windows that is in the temporary folder.
    PerfMap,
    /// `jitdump`: code, lines and moves for `perf inject --jit`, in `jit-PID.dump`.
    Jitdump,
    /// `gdb`: names in gdb's backtraces. It writes no file, and needs Linux and this crate's feature `gdb`.
    Gdb,
    /// `low-level`: V8's low-level log, in `code-PID.log.ll`. Code whose tier begins with `opt` is marked `*`.
    LowLevel,
    /// `elf-symbols`: one symbol file, `code-PID.elf`, written at the end. It has all the code that nothing has
    /// replaced.
    ElfSymbols,
}

/// Redirects the code logs that start from now on: each writes to the writer that `open` returns for its path. Each
/// record is one write, followed by a flush, and the writer is dropped at the end.
pub fn set_code_log_output<W: Write + Send + 'static>(
    open: impl Fn(&Path) -> io::Result<W> + Send + Sync + 'static,
) {
    *lock(&OPEN) = Some(Arc::new(move |path| Ok(Box::new(open(path)?))));
}

impl CodeLog {
    const NAMED: [(&str, Self); 5] = [
        ("perf-map", Self::PerfMap),
        ("jitdump", Self::Jitdump),
        ("gdb", Self::Gdb),
        ("low-level", Self::LowLevel),
        ("elf-symbols", Self::ElfSymbols),
    ];

    /// The logs that `TICKSCOPE_CODE_LOGS` lists, with an error in place of each unknown name.
    pub(super) fn from_environment() -> Vec<Result<Self>> {
        let list = environment::variable("TICKSCOPE_CODE_LOGS").unwrap_or_default();
        let list = list.to_string_lossy().to_ascii_lowercase();
        let names: BTreeSet<&str> = list.split([',', ' ']).filter(|name| !name.is_empty()).collect();
        names.into_iter().map(Self::named).collect()
    }

    fn named(name: &str) -> Result<Self> {
        if let Some(&(_, log)) = Self::NAMED.iter().find(|(known, _)| *known == name) {
            return Ok(log);
        }
        let known = Self::NAMED.map(|(name, _)| name).join(", ");
        Err(Error::invalid(format!("TICKSCOPE_CODE_LOGS has '{name}'; give some of {known}")))
    }

    fn usual_path(self) -> PathBuf {
        let pid = sys::pid();
        let folder = PathBuf::from(environment::variable("TICKSCOPE_CODE_LOG_DIR").unwrap_or_default());
        match self {
            Self::PerfMap => os::perf_map_folder().join(format!("perf-{pid}.map")),
            Self::Jitdump => folder.join(format!("jit-{pid}.dump")),
            Self::LowLevel => folder.join(format!("code-{pid}.log.ll")),
            Self::ElfSymbols | Self::Gdb => folder.join(format!("code-{pid}.elf")),
        }
    }

    /// Makes the observer that writes this log, at `path` or else at its usual path.
    pub(super) fn open(self, path: Option<&Path>) -> Result<Box<dyn CodeObserver>> {
        Error::unless_supported()?;
        let path = path.map_or_else(|| self.usual_path(), Path::to_owned);
        let out = || -> io::Result<Out> {
            let open = lock(&OPEN).clone();
            match open {
                Some(open) => open(&path),
                None => Ok(Box::new(os::create_code_log(&path, self == Self::PerfMap)?)),
            }
        };
        // This tells `tickscope record` that the logs are ours, and only repeat the catalog.
        if matches!(self, Self::PerfMap | Self::Jitdump) {
            let _catalog = registry::catalog();
            registry::publish(&OwnLogs { time_ns: sys::now_ns() });
        }
        let opened = match self {
            Self::PerfMap => out().map(|out| Box::new(PerfMap(out)) as _),
            Self::Jitdump => out().and_then(|out| Jitdump::begin(out, &path)).map(|log| Box::new(log) as _),
            Self::LowLevel => out().and_then(LowLevelLog::begin).map(|log| Box::new(log) as _),
            Self::ElfSymbols => out().map(|out| Box::new(SymbolFile::new(out)) as _),
            #[cfg(all(
                feature = "gdb",
                target_os = "linux",
                any(target_arch = "x86_64", target_arch = "aarch64")
            ))]
            Self::Gdb => Ok(Box::<super::gdb::Gdb>::default() as _),
            #[cfg(not(all(
                feature = "gdb",
                target_os = "linux",
                any(target_arch = "x86_64", target_arch = "aarch64")
            )))]
            Self::Gdb => {
                return Err(Error::unsupported(
                    "telling gdb of code needs Linux, and the feature `gdb` of the tickscope crate",
                ));
            }
        };
        opened.map_err(|error| Error::io(path.display(), &error))
    }
}

//! The observers that come with the library, and their files.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tickscope_format::records::OwnLogs;
use tickscope_os as os;
use tickscope_probe::{checked_copy, sys};
use tickscope_text::inert;

use super::elf::SymbolFile;
use super::jitdump::Jitdump;
use super::ll_log::LowLevelLog;
use super::perf_map::PerfMap;
use super::{CodeEvent, CodeObserver, Observer};
use crate::runtime::registry;
use crate::{Error, Result, environment};

pub(super) type Out = Box<dyn Write + Send>;
type Open = dyn Fn(&Path) -> io::Result<Out> + Send + Sync;

static OPEN: Mutex<Option<Arc<Open>>> = Mutex::new(None);

/// The ways of telling other tools of generated code. `TICKSCOPE_CODE_LOGS` starts them too, by the names given here.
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
    /// `elf-symbols`: one symbol file, `code-PID.elf`, written at the end. It has all the code that nothing has replaced.
    ElfSymbols,
}

/// From now on, code logs write to what `open` gives for their paths. Each record is one write, followed by a flush,
/// and the writer is dropped at the end.
pub fn set_code_log_output<W: Write + Send + 'static>(
    open: impl Fn(&Path) -> io::Result<W> + Send + Sync + 'static,
) {
    *OPEN.lock().unwrap_or_else(PoisonError::into_inner) =
        Some(Arc::new(move |path| Ok(Box::new(open(path)?))));
}

impl CodeLog {
    const NAMED: [(&str, Self); 5] = [
        ("perf-map", Self::PerfMap),
        ("jitdump", Self::Jitdump),
        ("gdb", Self::Gdb),
        ("low-level", Self::LowLevel),
        ("elf-symbols", Self::ElfSymbols),
    ];

    /// Starts it with its usual file. A forked child gets one of its own.
    pub fn start(self) -> Result<Observer> {
        Observer::with(self.open(None)?, Some(self))
    }

    /// Starts it with this file. perf finds a perf map and a jitdump only by their usual names.
    pub fn start_at(self, path: impl AsRef<Path>) -> Result<Observer> {
        Observer::with(self.open(Some(path.as_ref()))?, None)
    }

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

    pub(super) fn open(self, path: Option<&Path>) -> Result<Box<dyn CodeObserver>> {
        Error::unless_supported()?;
        let path = path.map_or_else(|| self.usual_path(), Path::to_owned);
        let out = || {
            let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner).clone();
            open.map_or_else(
                || Ok(Box::new(os::create_code_log(&path, self == Self::PerfMap)?) as Out),
                |open| open(&path),
            )
        };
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

pub(super) fn write_record(out: &mut Out, parts: &[&[u8]]) -> io::Result<()> {
    out.write_all(&parts.concat()).and_then(|()| out.flush())
}

/// On one line, and with no zero byte.
pub(super) fn name_with_tier(code: CodeEvent<'_>) -> String {
    let name = Some(inert(code.name())).filter(|name| !name.trim().is_empty()).unwrap_or("[unnamed]".into());
    if code.tier().is_empty() { name.into_owned() } else { format!("{name} [{}]", inert(code.tier())) }
}

/// Those that were given, or else a copy by the kernel, or else zeros.
pub(super) fn machine_code<'a>(code: CodeEvent<'a>) -> io::Result<Cow<'a, [u8]>> {
    let addresses = code.addresses();
    if addresses.end - addresses.start > 1 << 30 {
        return Err(io::Error::other("a piece of code is over 1 GiB"));
    }
    if !code.bytes().is_empty() {
        return Ok(code.bytes().into());
    }
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    // SAFETY: a runtime does not unmap code while it is registered.
    if unsafe { checked_copy(addresses.start, &mut bytes) }.is_none() {
        bytes.fill(0);
    }
    Ok(bytes.into())
}

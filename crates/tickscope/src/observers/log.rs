//! The observers that come with the library, and their files.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tickscope_probe::{checked_copy, sys};
use tickscope_profile::recording::records::OwnLogs;
use tickscope_profile::text::inert;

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
    /// `perf-map`: names for `perf report`, in `/tmp/perf-PID.map`.
    PerfMap,
    /// `jitdump`: code, lines and moves for `perf inject --jit`, in `jit-PID.dump`.
    Jitdump,
    /// `gdb`: names in gdb's backtraces. It writes no file, and needs this crate's feature `gdb`.
    Gdb,
    /// `ll-log`: V8's low-level log, in `code-PID.log.ll`. Code whose tier begins with `opt` is marked `*`.
    LowLevel,
    /// `elf`: one symbol file, `code-PID.elf`, written at the end. It has all the code that nothing has replaced.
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
    pub(crate) const NAMED: [(&str, Self); 5] = [
        ("perf-map", Self::PerfMap),
        ("jitdump", Self::Jitdump),
        ("gdb", Self::Gdb),
        ("ll-log", Self::LowLevel),
        ("elf", Self::ElfSymbols),
    ];

    /// Starts it with its usual file. A forked child gets one of its own.
    pub fn start(self) -> Result<Observer> {
        Observer::with(self.open(None)?, Some(self))
    }

    /// Starts it with this file. perf finds a perf map and a jitdump only by their usual names.
    pub fn start_at(self, path: impl AsRef<Path>) -> Result<Observer> {
        Observer::with(self.open(Some(path.as_ref()))?, None)
    }

    fn usual_path(self) -> PathBuf {
        let (pid, folder) = (sys::pid(), environment::code_log_folder());
        match self {
            Self::PerfMap => format!("/tmp/perf-{pid}.map").into(),
            Self::Jitdump => folder.join(format!("jit-{pid}.dump")),
            Self::LowLevel => folder.join(format!("code-{pid}.log.ll")),
            Self::ElfSymbols | Self::Gdb => folder.join(format!("code-{pid}.elf")),
        }
    }

    pub(super) fn open(self, path: Option<&Path>) -> Result<Box<dyn CodeObserver>> {
        let path = path.map_or_else(|| self.usual_path(), Path::to_owned);
        let out = || {
            let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner).clone();
            open.map_or_else(
                || Ok(Box::new(create(&path, self == Self::PerfMap)?) as Out),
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
            #[cfg(feature = "gdb")]
            Self::Gdb => Ok(Box::<super::gdb::Gdb>::default() as _),
            #[cfg(not(feature = "gdb"))]
            Self::Gdb => {
                return Err(Error::invalid(
                    "telling gdb of code needs the feature `gdb` of the tickscope crate",
                ));
            }
        };
        opened.map_err(|error| Error::io(path.display(), &error))
    }
}

/// Whether a file was last written before this process began.
fn is_stale(file: &File) -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/stat").ok()?;
    // Field 22, in hundredths of a second since the machine started. The name before it can hold spaces.
    let began_ns = status.rsplit_once(") ")?.1.split(' ').nth(19)?.parse::<u64>().ok()? * 10_000_000;
    let lived_ns = sys::clock_ns(libc::CLOCK_BOOTTIME).ok()?.saturating_sub(began_ns);
    Some(file.metadata().ok()?.modified().ok()?.elapsed().ok()?.as_nanos() > lived_ns.into())
}

/// A perf map is shared with any other JIT in the process, so it is emptied only if it is an earlier process's.
fn create(path: &Path, is_shared: bool) -> io::Result<File> {
    let refused = || io::Error::other("it is a link or belongs to another user; remove it");
    let opened = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path);
    let file =
        opened.map_err(|error| if error.raw_os_error() == Some(libc::ELOOP) { refused() } else { error })?;
    let metadata = file.metadata()?;
    // SAFETY: it has no arguments and cannot fail.
    if !metadata.is_file() || metadata.nlink() != 1 || metadata.uid() != unsafe { libc::geteuid() } {
        return Err(refused());
    }
    if !is_shared || is_stale(&file) == Some(true) {
        file.set_len(0)?;
    }
    Ok(file)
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
    if checked_copy(addresses.start, &mut bytes).is_none() {
        bytes.fill(0);
    }
    Ok(bytes.into())
}

/// Maps a file's first page as code, which makes perf record its name.
pub(super) struct Marker(usize);

impl Marker {
    pub fn map(file: &File) -> Option<Self> {
        use std::os::fd::AsRawFd;
        // SAFETY: the kernel picks the address, and nothing reads the page.
        let address = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                1,
                libc::PROT_READ | libc::PROT_EXEC,
                libc::MAP_PRIVATE,
                file.as_raw_fd(),
                0,
            )
        };
        (address != libc::MAP_FAILED).then(|| Self(address as usize))
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { libc::munmap(self.0 as *mut _, 1) };
    }
}

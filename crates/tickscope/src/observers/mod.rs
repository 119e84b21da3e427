//! Telling others of generated code: perf, gdb, or the runtime's own listener.

mod elf;
#[cfg(all(feature = "gdb", target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod gdb;
mod jitdump;
mod ll_log;
mod log;
mod perf_map;
mod ranges;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::{fmt, io};

use tickscope_format::records::CodeInfo;
use tickscope_os as os;
use tickscope_probe::sys;
use tickscope_recorder::catalog::{Catalog, PlacedCode};

pub use self::log::{CodeLog, set_code_log_output};
use crate::diagnostics::say;
use crate::locked::Locked;
use crate::runtime::registry;
use crate::{Error, Result, Timestamp};

/// A piece of generated code, as an observer is told of it.
#[derive(Clone, Copy)]
pub struct CodeEvent<'a> {
    placed: &'a PlacedCode,
    time_ns: u64,
}

/// The source of the innermost function, from an offset in generated code up to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CodeLine<'a> {
    /// From the start of the code.
    pub offset: u32,
    /// Empty if it is not known.
    pub file: &'a str,
    /// From 1.
    pub line: u32,
}

impl<'a> CodeEvent<'a> {
    /// No other code has the same. It stays the same when the code moves.
    pub fn id(&self) -> u64 {
        self.placed.id
    }

    /// When it happened. For code that was there before the observer, when that code came.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_nanos(self.time_ns)
    }

    /// Where it is.
    pub fn addresses(&self) -> Range<u64> {
        self.placed.addresses.clone()
    }

    /// This and the rest are as given to [`CodeBuilder`](crate::CodeBuilder), and empty or zero if they were not.
    pub fn name(&self) -> &'a str {
        &self.info().name
    }

    /// The compiler that made it.
    pub fn tier(&self) -> &'a str {
        &self.info().tier
    }

    /// Its source file and first line.
    pub fn source(&self) -> (&'a str, u32) {
        (&self.info().file, self.info().line)
    }

    /// Its machine code.
    pub fn bytes(&self) -> &'a [u8] {
        &self.info().bytes
    }

    /// In rising order of their offsets.
    pub fn lines(&self) -> impl Iterator<Item = CodeLine<'a>> + use<'a> {
        let info = self.info();
        info.lines.iter().map(|&(offset, line)| CodeLine {
            offset,
            file: info.calls_at(offset.into()).pop().map_or("", |(_, file, _)| file),
            line,
        })
    }

    fn info(&self) -> &'a CodeInfo {
        &self.placed.info
    }
}

impl fmt::Debug for CodeEvent<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CodeEvent")
            .field("name", &self.name())
            .field("addresses", &self.addresses())
            .finish_non_exhaustive()
    }
}

/// Something that is told of every piece of [`Code`](crate::Code), one call at a time, on the thread that changed it.
///
/// Its methods must not register, move or drop code, nor start or stop an observer. After an error it is told no more.
pub trait CodeObserver: Send {
    /// The code is about to run for the first time.
    fn created(&mut self, code: CodeEvent<'_>) -> io::Result<()>;

    /// It has come to its addresses from `from`.
    fn moved(&mut self, code: CodeEvent<'_>, from: u64) -> io::Result<()> {
        let _ = (code, from);
        Ok(())
    }

    /// It has been dropped, or other code is about to take its place.
    fn retired(&mut self, code: CodeEvent<'_>) -> io::Result<()> {
        let _ = code;
        Ok(())
    }

    /// The observer is being stopped, or the process is exiting.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A running [`CodeObserver`]. It needs no session. Dropping it stops it.
///
/// ```
/// # let path = std::env::temp_dir().join(format!("tickscope-doc-{}.map", std::process::id()));
/// let _perf_map = tickscope::CodeLog::PerfMap.start_at(&path)?;
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), tickscope::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the observer stops when this is dropped; `keep` it if it lasts until the process exits"]
pub struct Observer(Option<u64>);

struct Entry {
    number: u64,
    observer: Box<dyn CodeObserver>,
    /// For a log at its usual path. A forked child starts one of its own.
    log: Option<CodeLog>,
}

struct Shared {
    pid: u32,
    entries: Mutex<Vec<Entry>>,
}

/// Set with the catalog locked.
static ARE_ANY: AtomicBool = AtomicBool::new(false);

static CURRENT: AtomicPtr<Shared> = AtomicPtr::new(std::ptr::null_mut());

fn are_held() -> bool {
    // SAFETY: it is null or a box that is never freed.
    unsafe { CURRENT.load(std::sync::atomic::Ordering::Acquire).as_ref() }
        .is_some_and(|shared| crate::locked::is_held(&shared.entries))
}

/// A forked child leaves its parent's observers and their files alone: another thread may have held the lock.
fn entries() -> MutexGuard<'static, Vec<Entry>> {
    let lock = |shared: &'static Shared| shared.entries.lock().unwrap_or_else(PoisonError::into_inner);
    let (current, pid) = (CURRENT.load(std::sync::atomic::Ordering::Acquire), sys::pid());
    // SAFETY: it is null or a box that is never freed.
    let parents = match unsafe { current.as_ref() } {
        Some(shared) if shared.pid == pid => return lock(shared),
        other => other.and_then(|shared| shared.entries.try_lock().ok()),
    };
    let inherited: Vec<(u64, CodeLog)> = parents
        .iter()
        .flat_map(|entries| entries.iter())
        .filter_map(|entry| Some((entry.number, entry.log?)))
        .collect();
    drop(parents);
    crate::locked::OBSERVERS_LOCK.watch(are_held);
    let new: &'static Shared = Box::leak(Box::new(Shared { pid, entries: Mutex::default() }));
    let mut guard = lock(new);
    if CURRENT
        .compare_exchange(
            current,
            std::ptr::from_ref(new).cast_mut(),
            std::sync::atomic::Ordering::AcqRel,
            Relaxed,
        )
        .is_err()
    {
        drop(guard);
        return entries();
    }
    for (number, log) in inherited {
        log.open(None)
            .and_then(|observer| add(&mut guard, Entry { number, observer, log: Some(log) }))
            .unwrap_or_else(say);
    }
    guard
}

fn failed(error: &io::Error) -> Error {
    Error::io("a code log", error)
}

fn add(entries: &mut Vec<Entry>, mut entry: Entry) -> Result<()> {
    let catalog = registry::catalog();
    let mut live: Vec<Arc<PlacedCode>> = catalog.code_in(0..u64::MAX).cloned().collect();
    ARE_ANY.store(true, Relaxed);
    drop(catalog);
    live.sort_by_key(|placed| placed.serial);
    live.iter()
        .try_for_each(|placed| entry.observer.created(CodeEvent { placed, time_ns: placed.from_ns }))
        .map_err(|error| failed(&error))?;
    entries.push(entry);
    Ok(())
}

impl Observer {
    /// Tells it at once of the code that is already there, and from then on of every change.
    pub fn start(observer: impl CodeObserver + 'static) -> Result<Self> {
        Self::with(Box::new(observer), None)
    }

    fn with(observer: Box<dyn CodeObserver>, log: Option<CodeLog>) -> Result<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        static AT_EXIT: Once = Once::new();
        extern "C" fn finish_all() {
            // The thread that is exiting may be inside an observer.
            if !IS_TELLING.get() && !crate::locked::are_abandoned() {
                let _ = std::panic::catch_unwind(|| {
                    entries().drain(..).for_each(|mut entry| {
                        entry.observer.finish().unwrap_or_else(|error| say(failed(&error)))
                    })
                });
            }
        }
        Error::unless_supported()?;
        AT_EXIT.call_once(|| os::at_exit(finish_all));
        let number = NUMBERS.fetch_add(1, Relaxed);
        add(&mut entries(), Entry { number, observer, log }).map(|()| Self(Some(number)))
    }

    /// Leaves it running until the process exits, when it is finished.
    pub fn keep(mut self) {
        self.0 = None;
    }

    /// Like dropping it, but a failure to finish is returned and not printed.
    pub fn stop(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        let Some(number) = self.0.take().filter(|_| !crate::locked::are_abandoned()) else { return Ok(()) };
        let mut entries = entries();
        let entry =
            entries.iter().position(|entry| entry.number == number).map(|index| entries.remove(index));
        ARE_ANY.store(!entries.is_empty(), Relaxed);
        drop(entries);
        entry.map_or(Ok(()), |mut entry| entry.observer.finish()).map_err(|error| failed(&error))
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.finish().unwrap_or_else(say);
    }
}

thread_local! {
    static IS_TELLING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Sole right to change generated code. When it is dropped, the observers are told, with the catalog unlocked.
pub(crate) struct Change {
    catalog: Option<Locked<'static, Catalog>>,
    entries: Option<MutexGuard<'static, Vec<Entry>>>,
    told: Vec<(Arc<PlacedCode>, u64, What)>,
}

#[derive(Clone, Copy)]
pub(crate) enum What {
    Created,
    MovedFrom(u64),
    Retired,
}

impl Change {
    #[inline]
    pub fn begin() -> Self {
        static FROM_ENVIRONMENT: Once = Once::new();
        FROM_ENVIRONMENT.call_once(|| {
            CodeLog::from_environment()
                .into_iter()
                .for_each(|log| log.and_then(CodeLog::start).map_or_else(say, Observer::keep))
        });
        let (mut catalog, mut entries) = (registry::catalog(), None);
        if ARE_ANY.load(Relaxed) {
            drop(catalog);
            (entries, catalog) = (Some(self::entries()), registry::catalog());
        }
        Self { catalog: Some(catalog), entries, told: Vec::new() }
    }

    #[inline]
    pub fn catalog(&mut self) -> &mut Catalog {
        self.catalog.as_mut().expect("it is taken only when the change is dropped")
    }

    /// Has the observers told of the live code at these addresses that passes the test.
    #[inline]
    pub fn note(&mut self, addresses: Range<u64>, is_it: impl Fn(u64) -> bool, time_ns: u64, what: What) {
        if let (Some(_), Some(catalog)) = (&self.entries, &self.catalog) {
            self.told.extend(
                catalog
                    .code_in(addresses)
                    .filter(|placed| is_it(placed.id))
                    .map(|placed| (Arc::clone(placed), time_ns, what)),
            );
        }
    }
}

impl Drop for Change {
    #[inline]
    fn drop(&mut self) {
        self.catalog = None;
        let Some(entries) = &mut self.entries else { return };
        IS_TELLING.set(true);
        for &(ref placed, time_ns, what) in &self.told {
            let code = CodeEvent { placed, time_ns };
            entries.retain_mut(|Entry { observer, .. }| {
                let outcome = match what {
                    What::Created => observer.created(code),
                    What::MovedFrom(from) => observer.moved(code, from),
                    What::Retired => observer.retired(code),
                };
                outcome
                    .inspect_err(|error| say(format_args!("{}; it has been stopped", failed(error))))
                    .is_ok()
            });
        }
        IS_TELLING.set(false);
    }
}

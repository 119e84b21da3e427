//! Keeps the process's list of running observers, and starts and stops them.
//!
//! The list's lock is taken before the catalog's.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Once};

use tickscope_os as os;
use tickscope_probe::sys;
use tickscope_recorder::catalog::PlacedCode;
use tickscope_recorder::lock;
use tickscope_text::say;

use super::event::{CodeEvent, CodeObserver};
use super::log::CodeLog;
use crate::error::{Error, Result};
use crate::{locked, registry};

/// A running [`CodeObserver`]. An observer needs no session, and stops when this value is dropped.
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

pub(super) struct Running {
    /// The number by which its [`Observer`] finds it.
    number: u64,
    pub observer: Box<dyn CodeObserver>,
    /// This is set for a log at its usual path. A forked child starts such a log of its own.
    log: Option<CodeLog>,
}

struct ProcessList {
    pid: u32,
    running: Mutex<Vec<Running>>,
}

/// This is null or a leaked box. In a forked child it is the parent's list, until the child makes its own.
static LIST: AtomicPtr<ProcessList> = AtomicPtr::new(std::ptr::null_mut());

/// Whether there may be observers. It is set with the catalog locked, so that a new observer misses no change.
pub(super) static ARE_ANY: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this thread is calling observers, and so holds the list's lock.
    pub(super) static IS_NOTIFYING: Cell<bool> = const { Cell::new(false) };
}

fn current_list() -> Option<&'static ProcessList> {
    // SAFETY: the pointer is null or a box that is never freed.
    unsafe { LIST.load(Acquire).as_ref() }
}

impl ProcessList {
    fn lock(&self) -> MutexGuard<'_, Vec<Running>> {
        lock(&self.running)
    }

    /// The logs that a forked child starts again, with their numbers. There are none if the lock was held at the fork.
    fn logs_to_inherit(&self) -> Vec<(u64, CodeLog)> {
        let Ok(running) = self.running.try_lock() else { return Vec::new() };
        running.iter().filter_map(|running| Some((running.number, running.log?))).collect()
    }
}

/// Locks this process's list, and makes it if need be. A forked child leaves its parent's observers and their files
/// alone, because another thread may have held the lock.
pub(super) fn lock_list() -> MutexGuard<'static, Vec<Running>> {
    let old = current_list();
    let pid = sys::pid();
    let inherited = match old {
        Some(list) if list.pid == pid => return list.lock(),
        Some(parents) => parents.logs_to_inherit(),
        None => Vec::new(),
    };
    locked::OBSERVERS_LOCK.watch(|| current_list().is_some_and(|list| locked::is_held(&list.running)));
    let new: &'static ProcessList = Box::leak(Box::new(ProcessList { pid, running: Mutex::default() }));
    let mut list = new.lock();
    let old = old.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut();
    if LIST.compare_exchange(old, std::ptr::from_ref(new).cast_mut(), AcqRel, Relaxed).is_err() {
        drop(list);
        return lock_list();
    }
    for (number, log) in inherited {
        log.open(None)
            .and_then(|observer| add(&mut list, Running { number, observer, log: Some(log) }))
            .unwrap_or_else(say);
    }
    list
}

pub(super) fn write_error(error: io::Error) -> Error {
    Error::io("a code log", &error)
}

/// Tells a new observer of the code that is already there, oldest first, and adds it to the list.
fn add(list: &mut Vec<Running>, mut new: Running) -> Result<()> {
    let catalog = registry::catalog();
    let mut live: Vec<Arc<PlacedCode>> = catalog.code_in(0..u64::MAX).cloned().collect();
    ARE_ANY.store(true, Relaxed);
    drop(catalog);
    live.sort_by_key(|placed| placed.serial);
    for placed in &live {
        new.observer.created(CodeEvent { placed, time_ns: placed.from_ns }).map_err(write_error)?;
    }
    list.push(new);
    Ok(())
}

extern "C" fn finish_all_at_exit() {
    // The thread that is exiting may be inside an observer.
    if IS_NOTIFYING.get() || locked::are_abandoned() {
        return;
    }
    let _ = std::panic::catch_unwind(|| {
        for mut running in lock_list().drain(..) {
            running.observer.finish().map_err(write_error).unwrap_or_else(say);
        }
    });
}

impl CodeLog {
    /// Starts the log in its usual file. A forked child gets a file of its own.
    pub fn start(self) -> Result<Observer> {
        Observer::start_boxed(self.open(None)?, Some(self))
    }

    /// Starts the log in the file at `path`. perf finds a perf map and a jitdump only by their usual names.
    pub fn start_at(self, path: impl AsRef<Path>) -> Result<Observer> {
        Observer::start_boxed(self.open(Some(path.as_ref()))?, None)
    }
}

impl Observer {
    /// Starts an observer. It is told at once of the code that is already there, and from then on of every change.
    pub fn start(observer: impl CodeObserver + 'static) -> Result<Self> {
        Self::start_boxed(Box::new(observer), None)
    }

    fn start_boxed(observer: Box<dyn CodeObserver>, log: Option<CodeLog>) -> Result<Self> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        static AT_EXIT: Once = Once::new();
        Error::unless_supported()?;
        AT_EXIT.call_once(|| os::at_exit(finish_all_at_exit));
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        add(&mut lock_list(), Running { number, observer, log })?;
        Ok(Self(Some(number)))
    }

    /// Leaves the observer running until the process exits, when its [`finish`](CodeObserver::finish) is called.
    pub fn keep(mut self) {
        self.0 = None;
    }

    /// Stops the observer, as dropping it does, but returns a failure to finish instead of printing it.
    pub fn stop(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        let Some(number) = self.0.take() else { return Ok(()) };
        if locked::are_abandoned() {
            return Ok(());
        }
        let mut list = lock_list();
        let index = list.iter().position(|running| running.number == number);
        let removed = index.map(|index| list.remove(index));
        ARE_ANY.store(!list.is_empty(), Relaxed);
        drop(list);
        match removed {
            Some(mut running) => running.observer.finish().map_err(write_error),
            None => Ok(()),
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.finish().unwrap_or_else(say);
    }
}

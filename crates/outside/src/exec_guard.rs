//! Seizing a thread without waiting for ever on an `exec` in its process.
//!
//! An `exec` holds a lock until the process's other threads are gone, and a tracee is gone only once we have reaped it. Seizing
//! takes the same lock. So while the tracing thread is in that call, the main thread reaps for it.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::Thread;
use std::time::Duration;

use tickscope_os::outside::{Task, Tracee};
use tickscope_probe::sys;

const PATIENCE: Duration = Duration::from_millis(2);

/// The process of which a thread is being seized, or zero.
static SEIZING: AtomicU32 = AtomicU32::new(0);
static REAPER: OnceLock<Thread> = OnceLock::new();

/// It also succeeds if the thread is ours already, as one that a tracee has just started is.
pub fn seize(task: Task) -> io::Result<()> {
    SEIZING.store(task.pid, SeqCst);
    if let Some(reaper) = REAPER.get() {
        reaper.unpark();
    }
    let seized = Tracee::seize(task.tid);
    SEIZING.store(0, SeqCst);
    match seized {
        Err(_) if task.status("TracerPid") == [sys::tid().to_string()] => Ok(()),
        seized => seized.map(drop),
    }
}

/// The main thread's part, until `is_over`.
pub fn stand_by(is_over: impl Fn() -> bool) {
    REAPER.get_or_init(std::thread::current);
    while !is_over() {
        let pid = SEIZING.load(SeqCst);
        if pid == 0 {
            std::thread::park_timeout(Duration::from_secs(1));
            continue;
        }
        std::thread::sleep(PATIENCE);
        for task in Task::all_of(pid) {
            if SEIZING.load(SeqCst) == pid && task.state() == Some(b'Z') {
                Tracee(task.tid).acknowledge();
            }
        }
    }
}

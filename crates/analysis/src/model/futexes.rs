//! Telling from the functions on its stack what a wait on a futex was for.
//!
//! The kernel cannot tell a contended lock from a thread that waits for work. An idle pool taken for contention would
//! swamp every real lock, so a wait counts as one for a lock only where a name or the futex's value says so.

use tickscope_wire::{LockKind, WaitState};

use super::code::CodeKind;
use super::profile::Profile;
use super::row::Row;

/// The deciding function is among this many innermost ones.
const MAX_CALLS: usize = 24;

// Parts of names.
const SLEEPS: &[&str] = &["Thread.sleep", "Kernel#sleep", "Kernel.sleep"];
const CHILD_WAITS: &[&str] = &["Process.wait", "Process::Status.wait", "Kernel#system"];
/// These are built on locks, or have a lock's value by chance.
const CONDITIONS: &[&str] = &[
    "Condvar",
    "Condition.wait",
    "ConditionObject.await",
    "Thread.join",
    "_wait_for_tstate_lock",
    "SimpleQueue",
    "ThreadHandle_join",
    "thread::park",
    "Parker>::park",
    "futex::Parker::park",
    "runtime.notesleep",
    "runtime.notetsleep",
];
const LOCKS: &[&str] = &[
    "__lll_lock_wait",
    "pthread_mutex_",
    "pthread_rwlock_",
    "lock_contended",
    "read_contended",
    "write_contended",
    "lock_slow",
    "lock_shared_slow",
    "lock_exclusive_slow",
    "LockSlow",
    "runtime.lock2",
    "SemacquireMutex",
    "PyThread_acquire_lock",
    "_PyMutex_Lock",
    "ObjectMonitor::enter",
    "Lock.lock",
    "Lock.tryLock",
    "StampedLock.acquire",
];
const RUBY_MUTEXES: &[&str] = &["Mutex#lock", "Mutex#synchronize", "Monitor#synchronize", "Monitor#enter"];
/// Java's locks are written in Java. In any other guest frame, the wait is the innermost call's.
const LIBRARY_PACKAGES: [&str; 3] = ["java.", "jdk.", "sun."];

impl Profile<'_> {
    /// The row's state, with `Futex` resolved. Its node is as it was recorded.
    pub(super) fn wait_of(&self, row: &Row) -> WaitState {
        if row.wait == WaitState::Condition {
            return self.ruby_wait_of(row).unwrap_or(row.wait);
        }
        if row.wait != WaitState::Futex {
            return row.wait;
        }
        let is_contended = self.contents.tags[row.tags as usize].lock_kind == LockKind::Contended as u8;
        let mut state = if is_contended { WaitState::Lock } else { WaitState::Condition };
        let calls = self.stack(row.node).flat_map(|node| self.location_of(node).calls.iter().rev());
        for call in calls.take(MAX_CALLS) {
            let function = &self.functions[call.function as usize];
            let is_among = |parts: &[&str]| parts.iter().any(|part| function.name.contains(part));
            // A pool's worker takes its work from a queue in C, which a stripped Python does not name.
            let is_of_queue = self.module_name(function).starts_with("_queue.")
                || (function.name == "_worker" && function.file.ends_with("futures/thread.py"));
            // Up to 3.12, Python's exit joins the threads by their bare locks.
            let is_join = function.name == "_shutdown" && function.file.ends_with("threading.py");
            if is_among(SLEEPS) {
                return WaitState::Timer;
            } else if is_among(CONDITIONS) || is_of_queue || is_join {
                return WaitState::Condition;
            } else if is_among(LOCKS) || is_among(RUBY_MUTEXES) {
                state = WaitState::Lock;
            }
            let is_of_library = LIBRARY_PACKAGES.iter().any(|package| function.name.starts_with(package));
            if function.kind != CodeKind::Native && !is_of_library && !function.name.starts_with('[') {
                break;
            }
        }
        state
    }

    /// Ruby 3.1's main thread waits for anything in a poll of the descriptor by which it is woken.
    fn ruby_wait_of(&self, row: &Row) -> Option<WaitState> {
        let name = self.innermost_guest(row.node)?;
        if SLEEPS.contains(&name) {
            Some(WaitState::Timer)
        } else if self.is_at_ruby_mutex(row.node) {
            Some(WaitState::Lock)
        } else {
            CHILD_WAITS.iter().any(|start| name.starts_with(start)).then_some(WaitState::Child)
        }
    }

    pub(crate) fn is_at_ruby_mutex(&self, leaf: u32) -> bool {
        self.innermost_guest(leaf).is_some_and(|name| RUBY_MUTEXES.iter().any(|end| name.ends_with(end)))
    }

    fn innermost_guest(&self, leaf: u32) -> Option<&str> {
        let mut functions = self.stack(leaf).take(MAX_CALLS).map(|node| self.function_of(node));
        Some(&functions.find(|function| function.kind != CodeKind::Native)?.name)
    }
}

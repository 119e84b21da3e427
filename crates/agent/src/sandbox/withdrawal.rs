//! Withdrawing stops the agent's work in a process for good, before a seccomp filter can punish it for a call of ours.
//!
//! A filter can be installed for all threads at once. So a thread that runs our code as it starts or ends is counted as
//! busy, and the thread that withdraws waits for those.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use tickscope_probe::{self as probe, sys};
use tickscope_wire::Counter;

use crate::binding::real;
use crate::invitation;
use crate::vfork_child::{self, Change};

/// The longest wait for busy threads.
const TIMEOUT_NS: u64 = 2_000_000_000;

static HAS_WITHDRAWN: AtomicBool = AtomicBool::new(false);
static BUSY_THREADS: AtomicU32 = AtomicU32::new(0);

pub fn has_withdrawn() -> bool {
    HAS_WITHDRAWN.load(SeqCst) || vfork_child::has(Change::HarmfulFilter)
}

/// Returns false if the agent has withdrawn. Otherwise no harmful filter is installed until [`end_work`].
pub fn begin_work() -> bool {
    BUSY_THREADS.fetch_add(1, SeqCst);
    if HAS_WITHDRAWN.load(SeqCst) {
        end_work();
        return false;
    }
    true
}

pub fn end_work() {
    BUSY_THREADS.fetch_sub(1, SeqCst);
}

pub(super) fn wait_for_busy_threads() {
    let began_ns = sys::now_ns();
    while BUSY_THREADS.load(SeqCst) != 0 && sys::now_ns().saturating_sub(began_ns) < TIMEOUT_NS {
        sys::nap();
    }
}

/// A child that had to note its withdrawal in [`vfork_child`] has memory of its own if it goes on to fork.
pub fn before_fork() {
    if vfork_child::has(Change::HarmfulFilter) {
        HAS_WITHDRAWN.store(true, SeqCst);
    }
}

/// A forked child has none of its parent's other threads.
pub fn forget_parent() {
    BUSY_THREADS.store(0, SeqCst);
}

/// Call it just before a harmful filter is installed.
pub(super) fn withdraw() {
    if invitation::get().is_none() || has_withdrawn() {
        return;
    }
    if !probe::is_owner_process() {
        vfork_child::note(Change::HarmfulFilter);
    } else if !HAS_WITHDRAWN.swap(true, SeqCst) {
        wait_for_busy_threads();
        probe::count(Counter::ProcessesSandboxed, 1);
        invitation::invalidate();
        // SAFETY: the agent never drops its sink.
        sys::keeping_errno(|| unsafe { probe::withdraw(real::sigaction) });
    }
}

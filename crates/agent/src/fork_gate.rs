//! Keeping the program's forks apart from our passes over the loader's list of libraries.
//!
//! A pass holds the list's lock, which glibc does not free in a child. So a child that another thread forked meanwhile
//! would hang at its first `dlopen`. A pass has the right of way: it waits only for the forks that are under way.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use tickscope_probe::sys;

/// The longest wait. The other side may be waiting for a lock of the program's, or be this thread under a signal handler.
const TIMEOUT_NS: u64 = 1_000_000_000;

static PASSES: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn apart_from_forks(pass: impl FnOnce()) {
    sys::keeping_errno(|| {
        PASSES.fetch_add(1, SeqCst);
        wait_until(|| FORKS.load(SeqCst) == 0);
        pass();
        leave(&PASSES);
    });
}

pub fn before_fork() {
    let try_to_enter = || {
        FORKS.fetch_add(1, SeqCst);
        let is_clear = PASSES.load(SeqCst) == 0;
        if !is_clear {
            leave(&FORKS);
        }
        is_clear
    };
    if !wait_until(try_to_enter) {
        FORKS.fetch_add(1, SeqCst);
    }
}

pub extern "C" fn in_parent() {
    leave(&FORKS);
}

pub fn in_child() {
    PASSES.store(0, SeqCst);
    FORKS.store(0, SeqCst);
}

/// The count is zero already in a child that a signal handler forked in the middle of a pass.
fn leave(count: &AtomicU32) {
    _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// Returns false if the time ran out.
fn wait_until(is_done: impl Fn() -> bool) -> bool {
    let mut began_ns = None;
    while !is_done() {
        let now_ns = sys::now_ns();
        if now_ns.saturating_sub(*began_ns.get_or_insert(now_ns)) > TIMEOUT_NS {
            return false;
        }
        sys::nap();
    }
    true
}

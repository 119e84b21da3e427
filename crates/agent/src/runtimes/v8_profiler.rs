//! This module keeps V8's own profiler from deadlocking in Node 21 and earlier.
//!
//! Our `--interpreted-frames-native-stack` makes its signal handler look code up under a mutex. The interrupted thread may
//! hold that, or hold the lock of `malloc`, which the mutex's holder needs. Later versions only try the mutex.
//!
//! So once the profiler starts, its signal is dropped while any thread is inside the last mutex that it took, and no thread
//! takes one while the handler runs. That is enough, because no other mutex is taken inside those of the lookup.

use core::ffi::{CStr, c_int, c_void};
use core::num::NonZeroU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use tickscope_probe::modules::{Library, exported};
use tickscope_probe::signal::with_mutex_note;
use tickscope_probe::sys;

use crate::binding::{real, rebind};
use crate::support::Once;

const OWN_CHECK: &CStr = c"_ZN2v88internal15ThreadIsolation31CanLookupStartOfJitAllocationAtEm";

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// An address in V8, if it needs the guard.
static IN_V8: Once<usize> = Once::new();
static V8S_HANDLER: Once<Handler> = Once::new();

// A thread's note is one of these, or an odd number for the mutex that it is inside.
const OUTSIDE: u32 = 0;
const IN_HANDLER: u32 = 2;

static THREADS_INSIDE: AtomicU32 = AtomicU32::new(0);
/// The process's id while a handler runs, so that a forked child does not wait for its parent's.
static HANDLING: AtomicU32 = AtomicU32::new(0);

pub(super) fn expect(in_v8: usize) {
    if exported(OWN_CHECK).is_none() {
        IN_V8.set(in_v8);
    }
}

/// What to install instead, if this is V8's action and it needs a guard.
pub fn guarded(signal: c_int, action: &libc::sigaction) -> Option<libc::sigaction> {
    let &in_v8 = IN_V8.get()?;
    if signal != libc::SIGPROF || action.sa_flags & libc::SA_SIGINFO == 0 {
        return None;
    }
    let handler = action.sa_sigaction;
    if V8S_HANDLER.get().is_none() {
        let hook_if_v8s = |v8: Library<'_>| (v8.holds(in_v8) && v8.holds(handler)).then(|| hook_mutexes(v8));
        sys::keeping_errno(|| Library::find(hook_if_v8s))??;
        // SAFETY: with `SA_SIGINFO`, that is its type.
        V8S_HANDLER.set(unsafe { core::mem::transmute::<usize, Handler>(handler) });
    }
    (*V8S_HANDLER.get()? as usize == handler)
        .then_some(libc::sigaction { sa_sigaction: on_signal as Handler as usize, ..*action })
}

fn hook_mutexes(v8: Library<'_>) -> Option<()> {
    // Locking is last, so that no note is made that would not be cleared.
    let hooks = [
        (c"pthread_mutex_unlock", unlock as *const ()),
        (c"pthread_cond_wait", wait as *const ()),
        (c"pthread_cond_timedwait", wait_until as *const ()),
        (c"pthread_mutex_lock", lock as *const ()),
    ];
    hooks.into_iter().try_for_each(|(hooked, hook)| {
        let mut places = rebind::references(&v8).filter(|&(name, _)| name == hooked);
        // SAFETY: the hook does what the function does.
        places.try_for_each(|(_, place)| unsafe { rebind::overwrite(v8, place, hook as usize) })
    })
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    if note() != OUTSIDE {
        return;
    }
    set_note(IN_HANDLER);
    // V8 too drops a signal while another thread is handling one.
    if HANDLING.compare_exchange(0, sys::pid(), SeqCst, Relaxed).is_ok() {
        if let Some(handler) = V8S_HANDLER.get()
            && THREADS_INSIDE.load(SeqCst) == 0
        {
            // SAFETY: the kernel's arguments are passed on.
            unsafe { handler(signal, info, context) };
        }
        HANDLING.store(0, SeqCst);
    }
    set_note(OUTSIDE);
}

fn note_of(mutex: usize) -> u32 {
    mutex as u32 | 1
}

fn note() -> u32 {
    with_mutex_note(|note| note.load(Relaxed))
}

fn set_note(value: u32) {
    compiler_fence(SeqCst);
    with_mutex_note(|note| note.store(value, Relaxed));
    compiler_fence(SeqCst);
}

fn enter(mutex: usize) {
    let before = note();
    if before != IN_HANDLER {
        set_note(note_of(mutex));
    }
    if before == OUTSIDE {
        THREADS_INSIDE.fetch_add(1, SeqCst);
        // A handler that began before the count went up waits for nobody, and so ends soon.
        while NonZeroU32::new(HANDLING.load(SeqCst)).is_some_and(|pid| pid.get() == sys::pid()) {
            sys::nap();
        }
    }
}

fn leave(mutex: usize) {
    if note() == note_of(mutex) {
        THREADS_INSIDE.fetch_sub(1, SeqCst);
        set_note(OUTSIDE);
    }
}

unsafe extern "C" fn unlock(mutex: usize) -> c_int {
    // SAFETY: the program's argument is passed on.
    let status = unsafe { real::pthread_mutex_unlock(mutex) };
    leave(mutex);
    status
}

/// Without this, V8 would get no samples while any thread waits.
unsafe extern "C" fn wait(condition: usize, mutex: usize) -> c_int {
    leave(mutex);
    // SAFETY: the program's arguments are passed on.
    unsafe { real::pthread_cond_wait(condition, mutex) }
}

unsafe extern "C" fn wait_until(condition: usize, mutex: usize, deadline: usize) -> c_int {
    leave(mutex);
    // SAFETY: the program's arguments are passed on.
    unsafe { real::pthread_cond_timedwait(condition, mutex, deadline) }
}

unsafe extern "C" fn lock(mutex: usize) -> c_int {
    enter(mutex);
    // SAFETY: the program's argument is passed on.
    unsafe { real::pthread_mutex_lock(mutex) }
}

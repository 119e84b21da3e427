//! Isolates, states and labels.

use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::Arc;

use library::{Isolate, IsolateGuard, Labels, State};

use crate::arguments::{deliver, list, text};
use crate::handles::Handles;
use crate::status::{Outcome, guarded, invalid, tickscope_status};

pub(crate) static ISOLATES: Handles<Isolate> = Handles::new("isolate");
pub(crate) static LABELS: Handles<Labels> = Handles::new("set of labels");

/// A VM instance, a tenant, an actor: whatever the runtime wants a profile of.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_isolate {
    pub id: u64,
}

/// The guard comes first, so that it is dropped before what it borrows.
struct Entry {
    _guard: IsolateGuard<'static>,
    isolate: Arc<Isolate>,
}

/// Innermost last.
#[derive(Default)]
struct Entries(Vec<Entry>);

impl Drop for Entries {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

thread_local! {
    static ENTRIES: RefCell<Entries> = RefCell::default();
}

fn with_entries<T>(work: impl FnOnce(&mut Vec<Entry>) -> T) -> Outcome<T> {
    tickscope_os::with_local(&ENTRIES, |entries| work(&mut entries.borrow_mut().0))
        .ok_or_else(|| invalid("the thread is exiting, and has left its isolates"))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_isolate_new(
    name: *const c_char,
    out: *mut tickscope_isolate,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        deliver(out, || {
            let isolate = Isolate::new(&text(name, "name")?);
            Ok(tickscope_isolate { id: ISOLATES.add_as(isolate.id().as_raw(), isolate) })
        })
    })
}

/// Enters it on this thread. Entries can nest, and any number of threads can be inside at once.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_isolate_enter(isolate: tickscope_isolate) -> tickscope_status {
    guarded(|| {
        let isolate = ISOLATES.get(isolate.id)?;
        // SAFETY: the entry keeps the isolate alive, at this address, for longer than the guard.
        let borrowed: &'static Isolate = unsafe { &*Arc::as_ptr(&isolate) };
        with_entries(|entries| entries.push(Entry { _guard: borrowed.enter(), isolate }))
    })
}

/// Leaves it, for the one that the thread was in before. It has to be the one that the thread entered last.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_isolate_leave(isolate: tickscope_isolate) -> tickscope_status {
    guarded(|| {
        let entry =
            with_entries(|entries| entries.pop_if(|entry| entry.isolate.id().as_raw() == isolate.id))?;
        entry.map(drop).ok_or_else(|| {
            invalid("that is not the isolate that this thread entered last; leave in reverse order")
        })
    })
}

/// Shuts it down, once every thread has left it. If a session has a directory, that writes its profile.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_isolate_shutdown(isolate: tickscope_isolate) -> tickscope_status {
    guarded(|| ISOLATES.remove(isolate.id).map(drop))
}

/// What a thread is doing, in the runtime's terms.
pub type tickscope_state = u32;

pub const TICKSCOPE_STATE_NONE: tickscope_state = 0;
pub const TICKSCOPE_STATE_RUNNING: tickscope_state = 1;
pub const TICKSCOPE_STATE_COMPILING: tickscope_state = 2;
pub const TICKSCOPE_STATE_COLLECTING_GARBAGE: tickscope_state = 3;
pub const TICKSCOPE_STATE_IDLE: tickscope_state = 4;
// That bit is in cbindgen.toml, which can give it an unsigned type.
const _: () = assert!(State::IDLE.unsafe_to_walk().as_raw() == TICKSCOPE_STATE_IDLE | 0x8000_0000);

/// A state of the runtime's own, which lasts for good. The same name gives the same state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_state_new(
    name: *const c_char,
    out: *mut tickscope_state,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || Ok(State::new(&text(name, "name")?).as_raw())) })
}

/// Makes it this thread's, and returns the one before. A number that is no state shows as `[unnamed]`.
/// A signal handler may call it after `tickscope_prepare`.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_state_set(state: tickscope_state) -> tickscope_state {
    State::from_raw(state).set().as_raw()
}

#[repr(C)]
pub struct tickscope_label {
    pub key: *const c_char,
    pub value: *const c_char,
}

/// A set of keys and values, such as a request's id and its tenant.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_labels {
    pub id: u64,
}

/// Of two labels with one key, the later counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_labels_new(
    labels: *const tickscope_label,
    count: usize,
    out: *mut tickscope_labels,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        deliver(out, || {
            let pairs = list(labels, count, "labels")?
                .iter()
                .map(|label| Ok((text(label.key, "key")?, text(label.value, "value")?)));
            let pairs = pairs.collect::<Outcome<Vec<_>>>()?;
            Ok(tickscope_labels {
                id: LABELS.add(Labels::new(pairs.iter().map(|(key, value)| (&**key, &**value)))),
            })
        })
    })
}

/// Makes them this thread's, in place of any others. A handle whose id is zero stands for no labels.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_labels_set(labels: tickscope_labels) -> tickscope_status {
    guarded(|| {
        if labels.id == 0 { Labels::default() } else { Labels::clone(&*LABELS.get(labels.id)?) }.set();
        Ok(())
    })
}

/// Threads that have them keep them.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_labels_free(labels: tickscope_labels) -> tickscope_status {
    guarded(|| LABELS.remove(labels.id).map(drop))
}

//! Exports the functions that tag a thread's samples with an isolate, a state and labels.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::sync::Arc;

use library::{Isolate, IsolateGuard, Labels, State};

use crate::arguments::{deliver, list, text};
use crate::handles::{ISOLATES, LABELS};
use crate::status::{Outcome, guarded, invalid, tickscope_status};
use crate::strings::c_string;

/// A unit of execution that the runtime wants a profile of, such as a VM instance, a tenant or an actor.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_isolate {
    pub id: u64,
}

/// An isolate that this thread is inside. The guard comes first, so that it is dropped before what it borrows.
struct Entered {
    _guard: IsolateGuard<'static>,
    isolate: Arc<Isolate>,
}

/// The isolates that a thread is inside, innermost last. A thread that exits leaves them innermost first.
#[derive(Default)]
struct IsolateStack(Vec<Entered>);

impl Drop for IsolateStack {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

thread_local! {
    static ENTERED: RefCell<IsolateStack> = RefCell::default();
}

fn with_entered<T>(work: impl FnOnce(&mut Vec<Entered>) -> T) -> Outcome<T> {
    tickscope_os::with_local(&ENTERED, |stack| work(&mut stack.borrow_mut().0))
        .ok_or_else(|| invalid("the thread is exiting, and has left its isolates"))
}

/// Makes an isolate. Names need not be unique.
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

/// Enters the isolate on this thread. Calls can nest, and any number of threads can be inside at once.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_isolate_enter(isolate: tickscope_isolate) -> tickscope_status {
    guarded(|| {
        let isolate = ISOLATES.get(isolate.id)?;
        // SAFETY: `Entered` keeps the isolate alive, at this address, for longer than the guard.
        let borrowed: &'static Isolate = unsafe { &*Arc::as_ptr(&isolate) };
        with_entered(|stack| stack.push(Entered { _guard: borrowed.enter(), isolate }))
    })
}

/// Leaves the isolate, which has to be the one that this thread entered last. The thread returns to the isolate that it
/// was in before.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_isolate_leave(isolate: tickscope_isolate) -> tickscope_status {
    guarded(|| {
        let left = with_entered(|stack| stack.pop_if(|top| top.isolate.id().as_raw() == isolate.id))?;
        left.map(drop).ok_or_else(|| {
            invalid("that is not the isolate that this thread entered last; leave in reverse order")
        })
    })
}

/// Shuts the isolate down, once every thread has left it. If a session has a directory, the isolate's profile is then
/// written there.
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
// `TICKSCOPE_STATE_UNSAFE_TO_WALK` is defined in cbindgen.toml, which can give it an unsigned type.
const _: () = assert!(State::IDLE.unsafe_to_walk().as_raw() == TICKSCOPE_STATE_IDLE | 0x8000_0000);

/// Makes a state of the runtime's own, which is never freed. The same name gives the same state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_state_new(
    name: *const c_char,
    out: *mut tickscope_state,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe { deliver(out, || Ok(State::new(&text(name, "name")?).as_raw())) })
}

/// Sets this thread's state, and returns its earlier state. A number that is not a state shows as `[unnamed]`.
/// A signal handler may call this after `tickscope_prepare`.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_state_set(state: tickscope_state) -> tickscope_state {
    State::from_raw(state).set().as_raw()
}

#[repr(C)]
pub struct tickscope_label {
    pub key: *const c_char,
    pub value: *const c_char,
}

/// Keys and values to hand to C, with the texts that they point to.
pub(crate) struct CLabels {
    pub list: Vec<tickscope_label>,
    _texts: Vec<[CString; 2]>,
}

impl CLabels {
    pub fn new<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let texts: Vec<_> = pairs.map(|(key, value)| [key, value].map(c_string)).collect();
        let list =
            texts.iter().map(|[key, value]| tickscope_label { key: key.as_ptr(), value: value.as_ptr() });
        Self { list: list.collect(), _texts: texts }
    }
}

/// A set of keys and values, such as a request's id and its tenant.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct tickscope_labels {
    pub id: u64,
}

/// Makes a set of labels. If two labels have the same key, the later one counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickscope_labels_new(
    labels: *const tickscope_label,
    count: usize,
    out: *mut tickscope_labels,
) -> tickscope_status {
    // SAFETY: the pointers are null or valid.
    guarded(|| unsafe {
        deliver(out, || {
            let mut pairs = Vec::new();
            for label in list(labels, count, "labels")? {
                pairs.push((text(label.key, "key")?, text(label.value, "value")?));
            }
            let labels = Labels::new(pairs.iter().map(|(key, value)| (&**key, &**value)));
            Ok(tickscope_labels { id: LABELS.add(labels) })
        })
    })
}

/// Replaces this thread's labels with these. A handle whose id is zero stands for no labels.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_labels_set(labels: tickscope_labels) -> tickscope_status {
    guarded(|| {
        let labels = if labels.id == 0 { Labels::default() } else { Labels::clone(&*LABELS.get(labels.id)?) };
        labels.set();
        Ok(())
    })
}

/// Frees the handle. Threads that have set these labels keep them.
#[unsafe(no_mangle)]
pub extern "C" fn tickscope_labels_free(labels: tickscope_labels) -> tickscope_status {
    guarded(|| LABELS.remove(labels.id).map(drop))
}

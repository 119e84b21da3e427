//! The objects of Node's isolates, by an allocation observer of V8's.
//!
//! When V8 maps memory for an isolate that we do not know, we ask it for an interrupt. That runs on the isolate's own thread
//! at a moment when V8 may be called, and attaches there. Node's cleanup hook detaches.

mod api;
mod objects;
mod observer;

use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use tickscope_guests::{Language, V8Classes};
use tickscope_probe::modules::Library;
use tickscope_probe::{OwnMemory, heap, sys};

use self::api::{Api, Data, Isolate};
use self::objects::Objects;
use self::observer::{Failure, Methods, Observer, Taken};
use super::{Runtime, Status, allocate, interval, release};
use crate::interpreters::{FOUND, Loaded};
use crate::support::{Once, Strings, c_strings};

const MAX_ISOLATES: usize = 256;
// The kinds of collection: all, and the young generation's alone.
const EVERY_COLLECTION: c_int = -1;
const SCAVENGE: c_int = 1;
/// V8 takes steps between these sizes.
const STEPS: core::ops::RangeInclusive<u64> = 8..=c_int::MAX as u64;

static API: Once<(Api, V8Classes)> = Once::new();
/// The isolates that we are attached to.
static ATTACHED: [AtomicUsize; MAX_ISOLATES] = [const { AtomicUsize::new(0) }; MAX_ISOLATES];
static MAKES_SNAPSHOT: AtomicBool = AtomicBool::new(false);
static METHODS: Methods = Methods { destructors: [0; 2], step, next_step_size };

/// What we keep for an isolate. All zeros is valid.
struct State {
    isolate: Isolate,
    taken: Taken,
    objects: Objects,
}

/// Call it from the constructor.
///
/// # Safety
///
/// They are the program's arguments.
pub unsafe fn note_arguments(arguments: Strings) {
    const OPTIONS: [&[u8]; 3] = [b"--build-snapshot", b"--build-sea", b"--experimental-sea-config"];
    // SAFETY: passed on to the caller.
    let mut words = unsafe { c_strings(arguments) }.map(CStr::to_bytes);
    let asks =
        |word: &[u8]| word.ends_with(b"mksnapshot") || OPTIONS.iter().any(|option| word.starts_with(option));
    MAKES_SNAPSHOT.store(words.any(asks), Relaxed);
}

/// V8 aborts if it has a handle of ours when it makes a snapshot. Only Node's own `main` says beforehand whether it will.
pub fn prepare(library: Library<'_>) -> Result<(), Status> {
    if MAKES_SNAPSHOT.load(Relaxed)
        || !Library::program().is_some_and(|program| program.has_string(c"_ZN4node5StartEiPPc"))
    {
        return Err(Status::MaySerialize);
    }
    find_api(library).ok_or(Status::UnknownVersion)
}

/// Only a V8 whose frames we read is trusted to have the layouts that we expect.
fn find_api(library: Library<'_>) -> Option<()> {
    let mut found = FOUND.get()?.iter().flatten();
    let v8 =
        found.find(|found| found.language == Language::V8 && library.holds(found.code.start as usize))?;
    API.set((Api::of(library)?, V8Classes::of(&Loaded(library), v8.layout.as_ref().ok()?)?));
    Some(())
}

fn place_of(isolate: usize) -> Option<&'static AtomicUsize> {
    ATTACHED.iter().find(|place| place.load(Relaxed) == isolate)
}

/// Call it whenever V8 has mapped memory.
pub fn find_isolate() -> Option<()> {
    let (api, _) = API.get()?;
    let isolate = (api.current_isolate)();
    if !isolate.is_null() && place_of(isolate as usize).is_none() {
        // SAFETY: this thread is working for the isolate, and any thread may ask.
        unsafe { (api.request_interrupt)(isolate, on_interrupt, core::ptr::null_mut()) };
    }
    Some(())
}

unsafe extern "C" fn on_interrupt(isolate: Isolate, _: Data) {
    // SAFETY: V8 calls this on the isolate's thread.
    sys::keeping_errno(|| unsafe { attach(isolate) });
}

/// # Safety
///
/// The calling thread is the isolate's, in an interrupt.
unsafe fn attach(isolate: Isolate) -> Option<()> {
    let (api, _) = API.get()?;
    // SAFETY: passed on to the caller. The state is freed only after all that is given it here has been undone.
    unsafe {
        let has_environment =
            (api.in_context)(isolate) && !(api.environment)((api.current_context)(isolate)).is_null();
        if !has_environment || place_of(isolate as usize).is_some() {
            return None;
        }
        let claims =
            |place: &&AtomicUsize| place.compare_exchange(0, isolate as usize, Relaxed, Relaxed).is_ok();
        let (place, state) = (ATTACHED.iter().find(claims)?, allocate::<State>()?);
        (*state).isolate = isolate;
        let taken = V8Classes::filler_maps(&OwnMemory, isolate as u64)
            .ok_or(Failure::UnknownLayout)
            .and_then(|maps| {
                (*state).objects.filler_maps = maps;
                Taken::new(api, isolate, interval(), &METHODS, state.cast())
            });
        match taken {
            Ok(taken) => (*state).taken = taken,
            Err(failure) => {
                release(state);
                if matches!(failure, Failure::InUse) {
                    place.store(0, Relaxed);
                    Runtime::V8.set_status(Status::SamplerTaken);
                } else {
                    Runtime::V8.set_status(Status::UnknownVersion);
                }
                return None;
            }
        }
        (api.add_gc_prologue)(isolate, before_collection, state.cast(), EVERY_COLLECTION);
        (api.add_cleanup_hook)(isolate, detach, state.cast());
    }
    Runtime::V8.set_status(Status::Sampled);
    Some(())
}

unsafe extern "C" fn detach(state: Data) {
    let (Some((api, classes)), state) = (API.get(), state.cast::<State>()) else { return };
    // SAFETY: Node calls this once, on the isolate's thread, with the state from `attach`.
    unsafe {
        Objects::name_new(&raw mut (*state).objects, api, classes);
        // The program is over, and what it has left is not to be freed.
        if sys::tid() == sys::pid() {
            heap::stop_sampling();
        }
        (*state).taken.give_back(api);
        (api.remove_gc_prologue)((*state).isolate, before_collection, state.cast());
        Objects::end_all(&raw mut (*state).objects, api);
        if let Some(place) = place_of((*state).isolate as usize) {
            place.store(0, Relaxed);
        }
        release(state);
    }
}

unsafe extern "C" fn step(observer: &Observer, _: c_int, address: u64, size: u64) {
    let state = observer.state.cast::<State>();
    if let (Some((api, classes)), false) = (API.get(), state.is_null() || address == 0) {
        // SAFETY: V8 calls this on the isolate's thread, where a collection could have begun.
        sys::keeping_errno(|| unsafe {
            let objects = &raw mut (*state).objects;
            Objects::name_new(objects, api, classes);
            Objects::sample(objects, api, (*state).isolate, address, size, interval());
        });
    }
}

unsafe extern "C" fn next_step_size(_: &Observer) -> u64 {
    heap::countdown().draw_gap(interval()).clamp(*STEPS.start(), *STEPS.end())
}

unsafe extern "C" fn before_collection(_: Isolate, kind: c_int, _: c_int, state: Data) {
    if let Some((api, classes)) = API.get() {
        // SAFETY: V8 calls this on the isolate's thread, with the state from `attach`.
        sys::keeping_errno(|| unsafe {
            Objects::before_collection(
                &raw mut (*state.cast::<State>()).objects,
                api,
                classes,
                kind != SCAVENGE,
            );
        });
    }
}

//! HotSpot's objects, by JVMTI's `SampledObjectAlloc`. Each sampled object is held by a weak reference, and those are
//! looked through after a collection. A JVMTI tag would take the object's identity hash, and so change the program's later ones.
//!
//! JVMTI can be reached only from a Java thread that is in native code, and an option that loads an agent would print a line.
//! So we stand in front of `JVM_FindLoadedClass`, which every class loader calls, and start from its first call in a live JVM.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use tickscope_guests::Text;
use tickscope_probe::heap::managed::name_class;
use tickscope_probe::heap::{self, COLLECTED};
use tickscope_probe::modules::Library;
use tickscope_probe::sys;

use super::{Runtime, Status, allocate, interval, record, release};
use crate::binding::rebind;

/// A `JNIEnv`, a `JavaVM` or a `jvmtiEnv`: each begins with a pointer to its table of functions.
type Interface = *mut *const usize;
type Reference = *mut c_void;
type FindLoadedClass = unsafe extern "C" fn(Interface, Reference, Reference) -> Reference;

// Places in the tables, from `jni.h` and `jvmti.h`.
const GET_JAVA_VM: usize = 219;
const IS_SAME_OBJECT: usize = 24;
const NEW_WEAK_GLOBAL_REF: usize = 226;
const DELETE_WEAK_GLOBAL_REF: usize = 227;
const GET_ENV: usize = 6;
const SET_EVENT_NOTIFICATION_MODE: usize = 1;
const DEALLOCATE: usize = 46;
const GET_CLASS_SIGNATURE: usize = 47;
const SET_EVENT_CALLBACKS: usize = 121;
const DISPOSE_ENVIRONMENT: usize = 126;
const ADD_CAPABILITIES: usize = 141;
const SET_HEAP_SAMPLING_INTERVAL: usize = 155;

const JVMTI_VERSION_11: usize = 0x300b_0000;
/// The JVM is still starting.
const JNI_EDETACHED: c_int = -2;
/// `can_generate_garbage_collection_events` and `can_generate_sampled_object_alloc_events`.
const CAPABILITIES: [u64; 2] = [1 << 31 | 1 << 43, 0];
const FIRST_EVENT: usize = 50;
const VM_DEATH: usize = 51;
const GARBAGE_COLLECTION_FINISH: usize = 82;
const SAMPLED_OBJECT_ALLOC: usize = 86;

static FIND_LOADED_CLASS: AtomicUsize = AtomicUsize::new(0);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Looking through the objects takes about one part in this many of a thread's time, at most.
const REST_FACTOR: u64 = 50;
const MAX_REST_NS: u64 = 200_000_000;

/// A member of the list of sampled objects. Its address stands for that of its object, which moves.
struct HeldObject {
    reference: usize,
    next: *mut HeldObject,
}

/// Threads push onto it one at a time, and whoever looks through it takes it whole.
static OBJECTS: AtomicPtr<HeldObject> = AtomicPtr::new(null_mut());
static HAS_COLLECTED: AtomicBool = AtomicBool::new(false);
static RESTS_UNTIL_NS: AtomicU64 = AtomicU64::new(0);

pub fn prepare(library: Library<'_>) -> Option<()> {
    const NAME: &CStr = c"JVM_FindLoadedClass";
    FIND_LOADED_CLASS.store(library.plain_function(NAME)?, Relaxed);
    // SAFETY: the replacement calls the function that it replaces.
    unsafe { rebind::replace(NAME, find_loaded_class as FindLoadedClass as usize) };
    Some(())
}

/// Calls a function of an interface that returns a status.
///
/// # Safety
///
/// As for [`call_for_word`].
unsafe fn call(interface: Interface, place: usize, arguments: [usize; 3]) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { call_for_word(interface, place, arguments) as c_int }
}

/// # Safety
///
/// The function takes these arguments after the interface, or the first few of them, and this thread may call it.
unsafe fn call_for_word(interface: Interface, place: usize, [a, b, c]: [usize; 3]) -> usize {
    // SAFETY: passed on to the caller. Whole numbers are passed alike to a variadic function and to any other.
    unsafe {
        let function: unsafe extern "C" fn(Interface, ...) -> usize =
            core::mem::transmute(*(*interface).add(place));
        function(interface, a, b, c)
    }
}

unsafe extern "C" fn find_loaded_class(jni: Interface, loader: Reference, name: Reference) -> Reference {
    // SAFETY: the arguments are those of a Java thread in native code, and are passed on to the function that it meant.
    unsafe {
        if !HAS_STARTED.load(Relaxed) && !HAS_STARTED.swap(true, Relaxed) {
            match start(jni) {
                Some(status) => Runtime::HotSpot.set_status(status),
                None => HAS_STARTED.store(false, Relaxed),
            }
        }
        core::mem::transmute::<usize, FindLoadedClass>(FIND_LOADED_CLASS.load(Relaxed))(jni, loader, name)
    }
}

fn java_interval() -> u64 {
    interval().min(c_int::MAX as u64)
}

/// Returns `None` if it is too early.
///
/// # Safety
///
/// `jni` is the calling thread's, which is in native code.
unsafe fn start(jni: Interface) -> Option<Status> {
    let (mut vm, mut jvmti): (Interface, Interface) = (null_mut(), null_mut());
    let mut callbacks = [0; SAMPLED_OBJECT_ALLOC - FIRST_EVENT + 1];
    callbacks[VM_DEATH - FIRST_EVENT] = on_death as *const () as usize;
    callbacks[GARBAGE_COLLECTION_FINISH - FIRST_EVENT] = on_collection as *const () as usize;
    callbacks[SAMPLED_OBJECT_ALLOC - FIRST_EVENT] = on_sample as *const () as usize;
    // SAFETY: each call has the arguments that its header gives, and the JVM copies what they point to.
    unsafe {
        if call(jni, GET_JAVA_VM, [&raw mut vm as usize, 0, 0]) != 0 {
            return None;
        }
        match call(vm, GET_ENV, [&raw mut jvmti as usize, JVMTI_VERSION_11, 0]) {
            0 => {}
            JNI_EDETACHED => return None,
            _ => return Some(Status::NoSampler),
        }
        let capabilities = CAPABILITIES;
        // To the JVM, zero means every allocation.
        let bytes = if java_interval() == 1 { 0 } else { java_interval() as usize };
        let steps = [
            (ADD_CAPABILITIES, [&raw const capabilities as usize, 0, 0]),
            (SET_EVENT_CALLBACKS, [&raw const callbacks as usize, size_of_val(&callbacks), 0]),
            (SET_HEAP_SAMPLING_INTERVAL, [bytes, 0, 0]),
            (SET_EVENT_NOTIFICATION_MODE, [1, VM_DEATH, 0]),
            (SET_EVENT_NOTIFICATION_MODE, [1, GARBAGE_COLLECTION_FINISH, 0]),
            (SET_EVENT_NOTIFICATION_MODE, [1, SAMPLED_OBJECT_ALLOC, 0]),
        ];
        if steps.into_iter().all(|(place, arguments)| call(jvmti, place, arguments) == 0) {
            return Some(Status::Sampled);
        }
        call(jvmti, DISPOSE_ENVIRONMENT, [0; 3]);
    }
    Some(Status::SamplerTaken)
}

unsafe extern "C" fn on_sample(
    jvmti: Interface,
    jni: Interface,
    _thread: Reference,
    object: Reference,
    class: Reference,
    size: u64,
) {
    // SAFETY: the arguments are those of the event, and the signature is a C string until it is given back.
    sys::keeping_errno(|| unsafe {
        if HAS_COLLECTED.load(Relaxed) && sys::now_ns() >= RESTS_UNTIL_NS.load(Relaxed) {
            end_dead_objects(jni);
        }
        let Some(held) = allocate::<HeldObject>() else { return };
        if !record(COLLECTED, held as u64, size, java_interval()) {
            return release(held);
        }
        let mut signature: *mut c_char = null_mut();
        if call(jvmti, GET_CLASS_SIGNATURE, [class as usize, &raw mut signature as usize, 0]) == 0 {
            name_class(COLLECTED, held as u64, class_name(CStr::from_ptr(signature).to_bytes()).as_bytes());
            call(jvmti, DEALLOCATE, [signature as usize, 0, 0]);
        }
        (*held).reference = call_for_word(jni, NEW_WEAK_GLOBAL_REF, [object as usize, 0, 0]);
        push(held);
    });
}

/// # Safety
///
/// The object is the caller's alone.
unsafe fn push(object: *mut HeldObject) {
    let _ = OBJECTS.fetch_update(Release, Relaxed, |first| {
        // SAFETY: passed on to the caller.
        unsafe { (*object).next = first };
        Some(object)
    });
}

/// JNI may not be called here, so the next sample does the work.
extern "C" fn on_collection() {
    HAS_COLLECTED.store(true, Relaxed);
}

unsafe extern "C" fn on_death(_jvmti: Interface, jni: Interface) {
    // SAFETY: it is the event's.
    sys::keeping_errno(|| unsafe { end_dead_objects(jni) });
}

/// # Safety
///
/// `jni` is the calling thread's, which is in native code.
unsafe fn end_dead_objects(jni: Interface) {
    if !HAS_COLLECTED.swap(false, Relaxed) {
        return;
    }
    let (began_ns, mut next) = (sys::now_ns(), OBJECTS.swap(null_mut(), Acquire));
    // SAFETY: passed on to the caller. The list is now this thread's alone.
    unsafe {
        while !next.is_null() {
            let object = next;
            next = (*object).next;
            if call(jni, IS_SAME_OBJECT, [(*object).reference, 0, 0]) as u8 == 0 {
                push(object);
            } else {
                heap::freed(COLLECTED, object as u64);
                call(jni, DELETE_WEAK_GLOBAL_REF, [(*object).reference, 0, 0]);
                release(object);
            }
        }
    }
    // A pause of the JVM's, or a wait for the collector, can fall in that time.
    let rest_ns = sys::now_ns().saturating_sub(began_ns).saturating_mul(REST_FACTOR).min(MAX_REST_NS);
    RESTS_UNTIL_NS.store(began_ns.saturating_add(rest_ns), Relaxed);
}

/// Turns `[Ljava/lang/String;` into `java.lang.String[]`.
fn class_name(signature: &[u8]) -> Text<256> {
    let dimensions = signature.iter().take_while(|&&byte| byte == b'[').count();
    let element: &[u8] = match signature.get(dimensions..).unwrap_or_default() {
        [b'L', name @ .., b';'] => name,
        b"Z" => b"boolean",
        b"B" => b"byte",
        b"C" => b"char",
        b"S" => b"short",
        b"I" => b"int",
        b"J" => b"long",
        b"F" => b"float",
        b"D" => b"double",
        other => other,
    };
    let mut name = Text::default();
    // After a dot, a hidden class has an address that differs from run to run.
    for &byte in element.iter().take_while(|&&byte| byte != b'.') {
        name.push(&[if byte == b'/' { b'.' } else { byte }]);
    }
    for _ in 0..dimensions {
        name.push(b"[]");
    }
    name
}

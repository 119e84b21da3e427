//! HotSpot's objects, by JVMTI's `SampledObjectAlloc`. Each sampled object is tagged, so that `ObjectFree` tells of its end.
//!
//! JVMTI can be reached only from a Java thread that is in native code, and an option that loads an agent would print a line.
//! So we stand in front of `JVM_FindLoadedClass`, which every class loader calls, and start from its first call in a live JVM.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use tickscope_guests::Text;
use tickscope_probe::heap::managed::name_class;
use tickscope_probe::heap::{self, COLLECTED};
use tickscope_probe::modules::Library;
use tickscope_probe::sys;

use super::{Runtime, Status, interval, record};
use crate::binding::rebind;

/// A `JNIEnv`, a `JavaVM` or a `jvmtiEnv`: each begins with a pointer to its table of functions.
type Interface = *mut *const usize;
type Reference = *mut c_void;
type FindLoadedClass = unsafe extern "C" fn(Interface, Reference, Reference) -> Reference;

// Places in the tables, from `jni.h` and `jvmti.h`.
const GET_JAVA_VM: usize = 219;
const GET_ENV: usize = 6;
const SET_EVENT_NOTIFICATION_MODE: usize = 1;
const DEALLOCATE: usize = 46;
const GET_CLASS_SIGNATURE: usize = 47;
const SET_TAG: usize = 106;
const SET_EVENT_CALLBACKS: usize = 121;
const DISPOSE_ENVIRONMENT: usize = 126;
const ADD_CAPABILITIES: usize = 141;
const SET_HEAP_SAMPLING_INTERVAL: usize = 155;

const JVMTI_VERSION_11: usize = 0x300b_0000;
/// The JVM is still starting.
const JNI_EDETACHED: c_int = -2;
/// `can_tag_objects`, `can_generate_object_free_events` and `can_generate_sampled_object_alloc_events`.
const CAPABILITIES: [u64; 2] = [1 | 1 << 32 | 1 << 43, 0];
const FIRST_EVENT: usize = 50;
const OBJECT_FREE: usize = 83;
const SAMPLED_OBJECT_ALLOC: usize = 86;

static FIND_LOADED_CLASS: AtomicUsize = AtomicUsize::new(0);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

pub fn prepare(library: Library<'_>) -> Option<()> {
    const NAME: &CStr = c"JVM_FindLoadedClass";
    FIND_LOADED_CLASS.store(library.plain_function(NAME)?, Relaxed);
    // SAFETY: the replacement calls the function that it replaces.
    unsafe { rebind::replace(NAME, find_loaded_class as FindLoadedClass as usize) };
    Some(())
}

/// Calls a function of an interface, and returns its status.
///
/// # Safety
///
/// It takes these arguments after the interface, or the first few of them, and this thread may call it.
unsafe fn call(interface: Interface, place: usize, [a, b, c]: [usize; 3]) -> c_int {
    // SAFETY: passed on to the caller. Whole numbers are passed alike to a variadic function and to any other.
    unsafe {
        let function: unsafe extern "C" fn(Interface, ...) -> c_int =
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
    callbacks[OBJECT_FREE - FIRST_EVENT] = on_free as *const () as usize;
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
            (SET_EVENT_NOTIFICATION_MODE, [1, OBJECT_FREE, 0]),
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
    _jni: Interface,
    _thread: Reference,
    object: Reference,
    class: Reference,
    size: u64,
) {
    // An object moves, so its tag stands for its address. Tags are spread out, as the filter of addresses expects.
    static NEXT_TAG: AtomicU64 = AtomicU64::new(1 << 62);
    let tag = NEXT_TAG.fetch_add(64, Relaxed);
    if !record(COLLECTED, tag, size, java_interval()) {
        return;
    }
    let mut signature: *mut c_char = null_mut();
    // SAFETY: the references are those of the event, and the signature is a C string until it is given back.
    sys::keeping_errno(|| unsafe {
        if call(jvmti, GET_CLASS_SIGNATURE, [class as usize, &raw mut signature as usize, 0]) == 0 {
            name_class(COLLECTED, tag, class_name(CStr::from_ptr(signature).to_bytes()).as_bytes());
            call(jvmti, DEALLOCATE, [signature as usize, 0, 0]);
        }
        if call(jvmti, SET_TAG, [object as usize, tag as usize, 0]) != 0 {
            heap::freed(COLLECTED, tag);
        }
    });
}

extern "C" fn on_free(_jvmti: Interface, tag: u64) {
    heap::freed(COLLECTED, tag);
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

//! The functions of V8's and Node's public interfaces that we call.

use core::ffi::{c_int, c_void};

use tickscope_probe::modules::Library;

use super::super::function;

pub type Isolate = *mut c_void;
pub type Data = *mut c_void;
/// A global handle: the word in which V8 keeps an object's address up to date.
pub type Handle = *mut u64;
pub type GcCallback = unsafe extern "C" fn(Isolate, c_int, c_int, Data);

/// The start of a `WeakCallbackInfo`.
#[repr(C)]
pub struct WeakInfo {
    isolate: Isolate,
    pub parameter: Data,
}

enum Globalize {
    /// Before V8 12 it takes the place of the address.
    ByPlace(unsafe extern "C" fn(Isolate, &u64) -> Handle),
    ByValue(unsafe extern "C" fn(Isolate, u64) -> Handle),
}

pub struct Api {
    pub current_isolate: extern "C" fn() -> Isolate,
    pub request_interrupt: unsafe extern "C" fn(Isolate, unsafe extern "C" fn(Isolate, Data), Data),
    pub in_context: unsafe extern "C" fn(Isolate) -> bool,
    pub current_context: unsafe extern "C" fn(Isolate) -> Data,
    pub environment: unsafe extern "C" fn(Data) -> Data,
    pub add_cleanup_hook: unsafe extern "C" fn(Isolate, unsafe extern "C" fn(Data), Data),
    pub heap_profiler: unsafe extern "C" fn(Isolate) -> *mut usize,
    pub start_sampler: unsafe extern "C" fn(*mut usize, u64, c_int, c_int) -> bool,
    pub stop_sampler: unsafe extern "C" fn(*mut usize),
    pub add_gc_prologue: unsafe extern "C" fn(Isolate, GcCallback, Data, c_int),
    pub remove_gc_prologue: unsafe extern "C" fn(Isolate, GcCallback, Data),
    globalize: Globalize,
    pub make_weak: unsafe extern "C" fn(Handle, Data, unsafe extern "C" fn(&WeakInfo), c_int),
    pub dispose: unsafe extern "C" fn(Handle),
}

impl Api {
    #[rustfmt::skip]
    pub fn of(library: Library<'_>) -> Option<Self> {
        // SAFETY: each name holds the types of its function's arguments.
        unsafe {
            let by_place = function(library, c"_ZN2v812api_internal18GlobalizeReferenceEPNS_8internal7IsolateEPm");
            let by_value = function(library, c"_ZN2v812api_internal18GlobalizeReferenceEPNS_8internal7IsolateEm");
            Some(Self {
                current_isolate: function(library, c"_ZN2v87Isolate13TryGetCurrentEv")?,
                request_interrupt: function(library, c"_ZN2v87Isolate16RequestInterruptEPFvPS0_PvES2_")?,
                in_context: function(library, c"_ZN2v87Isolate9InContextEv")?,
                current_context: function(library, c"_ZN2v87Isolate17GetCurrentContextEv")?,
                environment: function(library, c"_ZN4node21GetCurrentEnvironmentEN2v85LocalINS0_7ContextEEE")?,
                add_cleanup_hook: function(library, c"_ZN4node25AddEnvironmentCleanupHookEPN2v87IsolateEPFvPvES3_")?,
                heap_profiler: function(library, c"_ZN2v87Isolate15GetHeapProfilerEv")?,
                start_sampler: function(library, c"_ZN2v812HeapProfiler25StartSamplingHeapProfilerEmiNS0_13SamplingFlagsE")?,
                stop_sampler: function(library, c"_ZN2v812HeapProfiler24StopSamplingHeapProfilerEv")?,
                add_gc_prologue: function(library, c"_ZN2v87Isolate21AddGCPrologueCallbackEPFvPS0_NS_6GCTypeENS_15GCCallbackFlagsEPvES4_S2_")?,
                remove_gc_prologue: function(library, c"_ZN2v87Isolate24RemoveGCPrologueCallbackEPFvPS0_NS_6GCTypeENS_15GCCallbackFlagsEPvES4_")?,
                globalize: by_place.map(Globalize::ByPlace).or(by_value.map(Globalize::ByValue))?,
                make_weak: function(library, c"_ZN2v812api_internal8MakeWeakEPmPvPFvRKNS_16WeakCallbackInfoIvEEENS_16WeakCallbackTypeE")?,
                dispose: function(library, c"_ZN2v812api_internal13DisposeGlobalEPm")?,
            })
        }
    }

    /// # Safety
    ///
    /// The calling thread is the isolate's, and `tagged` points to an object of its heap.
    pub unsafe fn globalize(&self, isolate: Isolate, tagged: u64) -> Handle {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.globalize {
                Globalize::ByPlace(globalize) => globalize(isolate, &tagged),
                Globalize::ByValue(globalize) => globalize(isolate, tagged),
            }
        }
    }
}

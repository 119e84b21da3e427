//! Sampling the objects in the heaps of unmodified runtimes, each by a hook of the runtime's own.
//!
//! A runtime is met when it maps memory for its heap. That finds one which was loaded late, and comes after it has read the
//! settings that would replace a hook. An object's class is named apart from its sample, since most get theirs a moment later.

mod hotspot;
mod python;
mod v8;

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use tickscope_probe::heap::managed::report_managed_heap;
use tickscope_probe::heap::{self, Sampled};
use tickscope_probe::modules::Library;
use tickscope_wire::event::BlockClass;

pub use self::python::before_free;
pub use self::v8::note_arguments;
use super::c;
use crate::invitation;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Runtime {
    V8,
    HotSpot,
    Python,
    Ruby,
    Php,
    LuaJit,
    Dart,
    DotNet,
    Go,
}

/// Each with its name, and a function that its module exports.
const RUNTIMES: [(Runtime, &str, &CStr); 9] = [
    (Runtime::V8, "V8", c"_ZN2v82V810GetVersionEv"),
    (Runtime::HotSpot, "HotSpot", c"JNI_CreateJavaVM"),
    (Runtime::Python, "CPython", c"PyMem_SetAllocator"),
    (Runtime::Ruby, "Ruby", c"ruby_init"),
    (Runtime::Php, "PHP", c"zend_mm_startup"),
    (Runtime::LuaJit, "LuaJIT", c"luaJIT_setmode"),
    (Runtime::Dart, "Dart", c"Dart_Initialize"),
    (Runtime::DotNet, ".NET", c"coreclr_initialize"),
    (Runtime::Go, "Go", c"_cgo_topofstack"),
];

/// What is known of a runtime's heap.
#[derive(Clone, Copy)]
enum Status {
    Unmet,
    Sampled,
    NoHook,
    NotReached,
    UnknownVersion,
    NoSampler,
    SamplerTaken,
    MaySerialize,
}

impl Status {
    const MET: [Self; 7] = [
        Self::Sampled,
        Self::NoHook,
        Self::NotReached,
        Self::UnknownVersion,
        Self::NoSampler,
        Self::SamplerTaken,
        Self::MaySerialize,
    ];

    /// Why the heap is not sampled.
    fn refusal(self) -> &'static str {
        match self {
            Self::Unmet | Self::Sampled => "",
            Self::NoHook => "it has no hook that leaves the program as it is",
            Self::NotReached => "it ran no code from which its sampler could be started",
            Self::UnknownVersion => "this version or build of it is not known",
            Self::NoSampler => "it has a sampler only from Java 11 on",
            Self::SamplerTaken => "another tool has its sampler",
            Self::MaySerialize => "it is embedded in another program, or is making a snapshot",
        }
    }
}

static STATUSES: [AtomicU8; RUNTIMES.len()] = [const { AtomicU8::new(Status::Unmet as u8) }; RUNTIMES.len()];

impl Runtime {
    /// Tells the collector, if this is news.
    fn set_status(self, status: Status) {
        if STATUSES.get(self as usize).is_some_and(|known| known.swap(status as u8, Relaxed) != status as u8)
        {
            report(self as usize);
        }
    }
}

fn report(index: usize) -> Option<()> {
    let number = STATUSES.get(index)?.load(Relaxed);
    let status = Status::MET.into_iter().find(|&status| status as u8 == number)?;
    report_managed_heap(RUNTIMES.get(index)?.1, status.refusal());
    Some(())
}

/// Call it in the child of a `fork`, when that has a sink of its own.
pub fn report_to_child() {
    for index in 0..RUNTIMES.len() {
        report(index);
    }
}

/// Takes note that a module has mapped private memory, and returns whether it holds a runtime.
pub fn meet(library: Library<'_>) -> bool {
    let mut is_runtime = false;
    for ((runtime, _, symbol), status) in RUNTIMES.into_iter().zip(&STATUSES) {
        if library.definition(symbol).is_none() {
            continue;
        }
        is_runtime = true;
        // The collector reads Go's own records.
        if runtime == Runtime::Go {
            continue;
        }
        if status.compare_exchange(Status::Unmet as u8, Status::NotReached as u8, Relaxed, Relaxed).is_ok() {
            report(runtime as usize);
            let prepared = match runtime {
                Runtime::V8 => v8::prepare(library),
                Runtime::HotSpot => hotspot::prepare(library).ok_or(Status::UnknownVersion),
                Runtime::Python => python::prepare(library).ok_or(Status::UnknownVersion),
                _ => Err(Status::NoHook),
            };
            if let Err(status) = prepared {
                runtime.set_status(status);
            }
        }
        if runtime == Runtime::V8 {
            v8::find_isolate();
        }
    }
    is_runtime
}

/// Python's `Py_IsFinalizing`, if Python is the program.
static IS_OVER: AtomicUsize = AtomicUsize::new(0);

/// A runtime that shuts down frees all that its program has left, which would hide every leak. So sampling ends there.
#[inline]
pub fn stop_if_program_is_over() {
    let address = IS_OVER.load(Relaxed);
    // SAFETY: it is a function of the program's that only loads a variable.
    if address != 0 && unsafe { core::mem::transmute::<usize, extern "C" fn() -> i32>(address)() } != 0 {
        IS_OVER.store(0, Relaxed);
        heap::stop_sampling();
    }
}

/// The mean number of bytes between samples, once that has finished growing. V8 and HotSpot use it from the start: they keep
/// several gaps at once, and do not say which one has run out.
fn interval() -> u64 {
    invitation::get().map_or(0, |invitation| invitation.settings.heap_interval)
}

/// Records an object with the calling thread's stack, and returns whether it could. It was chosen with the chance
/// `1 - exp(-size / interval)`, or for certain if the interval is 1.
#[inline(always)]
fn record(heap: u32, address: u64, size: u64, interval: u64) -> bool {
    heap::record(
        Sampled { heap, class: BlockClass::FOLLOWS, address, size, interval, came_from_malloc: false },
        0,
    )
}

/// A function that a module exports.
///
/// # Safety
///
/// `F` is a pointer to a function of its type.
unsafe fn function<F: Copy>(library: Library<'_>, name: &CStr) -> Option<F> {
    // SAFETY: passed on to the caller.
    Some(unsafe { core::mem::transmute_copy(&library.plain_function(name)?) })
}

/// Zeroed memory that is not sampled.
fn allocate<T>() -> Option<*mut T> {
    // SAFETY: it is the allocator's `calloc`, which may call a hook of ours.
    let calloc =
        || unsafe { c::CALLOC.get::<unsafe extern "C" fn(usize, usize) -> *mut T>()(1, size_of::<T>()) };
    Some(heap::countdown().leaving_out(calloc).0).filter(|block| !block.is_null())
}

/// # Safety
///
/// The block is from [`allocate`], and is not used again.
unsafe fn release<T>(block: *mut T) {
    // SAFETY: passed on to the caller.
    unsafe { c::FREE.get::<unsafe extern "C" fn(*mut T)>()(block) }
}

//! The library, used as a Rust program would.

mod footprint;
mod heap;
mod on_demand;
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(windows), path = "linux.rs")]
mod os;
mod sessions;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU32};
use std::sync::{Mutex, MutexGuard};

use tickscope::{Code, CodeBuilder};

/// Every test begins with this, since a session samples the whole process.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// What can be sent and shared is part of the API, whatever the features.
const _: () = {
    use tickscope::*;
    const fn shared<T: Send + Sync>() {}
    const fn also_unwind_safe<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    also_unwind_safe::<(
        Session,
        Isolate,
        Labels,
        State,
        Function,
        Class,
        Heap,
        Code,
        CodeHeap,
        Observer,
        Sampler,
        Error,
    )>();
    shared::<(Options, Profile, Symbol)>();
};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

/// The counter that the allocator sets, or zero.
static HEAP_COUNTER: AtomicU32 = AtomicU32::new(0);

struct Counting;

// SAFETY: it is the system's allocator, with counts that allocate nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        let live = LIVE_BYTES.fetch_add(layout.size() as isize, Relaxed);
        if let counter @ 1.. = HEAP_COUNTER.load(Relaxed) {
            tickscope::Counter::from_raw(counter).set(live as i64);
        }
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: tickscope::Allocator<Counting> = tickscope::Allocator::new(Counting);

/// Generated code that calls a closure.
#[derive(Clone, Copy)]
struct Caller(u64);

impl Caller {
    fn new() -> Self {
        Self(os::install(os::CALLER))
    }

    fn described(self, name: &str) -> CodeBuilder {
        Code::builder(name, self.0, os::CALLER.len())
    }

    #[inline(always)]
    fn call<T>(self, work: impl FnOnce() -> T) -> T {
        extern "C" fn callback(work: &mut &mut dyn FnMut()) {
            work();
        }
        let (mut work, mut result) = (Some(work), None);
        // SAFETY: the code calls its second argument with its first.
        let code = unsafe {
            std::mem::transmute::<
                u64,
                extern "C" fn(&mut &mut dyn FnMut(), extern "C" fn(&mut &mut dyn FnMut())),
            >(self.0)
        };
        let mut once: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
        code(&mut once, callback);
        result.unwrap()
    }
}

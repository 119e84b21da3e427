//! Getting an allocation observer into an isolate's heap.
//!
//! V8's public sampler takes only JavaScript's stack, keeps its results in the process, and can have one user. The function
//! that adds an observer is not exported. So we start the sampler, give its observer our own table of methods, and make V8
//! forget the sampler. That leaves it free for `--heap-prof` and the inspector. See `src/profiler/sampling-heap-profiler.h`.

use core::ffi::c_int;

use super::api::{Api, Data, Isolate};

/// A `HeapProfiler` is longer than this many words, and has its sampler among them.
const PROFILER_WORDS: usize = 16;
/// A sampler has its observer after this many words at most.
const OBSERVER_REACH: usize = 8;

/// The virtual methods of an `AllocationObserver`.
#[repr(C)]
pub struct Methods {
    /// They are never called, because the observer is a field of the sampler.
    pub destructors: [usize; 2],
    /// It is given the bytes since the last step, and the address and size of the object that is about to be made.
    pub step: unsafe extern "C" fn(&Observer, c_int, u64, u64),
    pub next_step_size: unsafe extern "C" fn(&Observer) -> u64,
}

#[repr(C)]
pub struct Observer {
    methods: *const Methods,
    step_size: u64,
    /// V8 keeps the sampler here, and we keep our own state. It is null once we have left.
    pub state: Data,
    heap: usize,
    random: usize,
    interval: u64,
}

/// An observer that has been taken over.
pub struct Taken {
    profiler: *mut usize,
    /// The profiler's field for its sampler, and the sampler that we made it forget.
    field: *mut usize,
    sampler: usize,
    observer: *mut Observer,
}

pub enum Failure {
    InUse,
    UnknownLayout,
}

impl Taken {
    /// # Safety
    ///
    /// The calling thread is the isolate's, and may call V8.
    pub unsafe fn new(
        api: &Api,
        isolate: Isolate,
        interval: u64,
        methods: &'static Methods,
        state: Data,
    ) -> Result<Self, Failure> {
        // SAFETY: passed on to the caller. Only words of the profiler are read, and of the sampler that has just been made.
        unsafe {
            let profiler = (api.heap_profiler)(isolate);
            let before = profiler.cast::<[usize; PROFILER_WORDS]>().read();
            if !(api.start_sampler)(profiler, interval, 1, 0) {
                return Err(Failure::InUse);
            }
            let is_new = |index: &usize| before.get(*index) == Some(&0) && *profiler.add(*index) != 0;
            let mut fields = (0..PROFILER_WORDS).filter(is_new).map(|index| profiler.add(index));
            if let (Some(field), None) = (fields.next(), fields.next())
                && let sampler = *field
                && *(sampler as *const Isolate) == isolate
                && let Some(observer) = (1..OBSERVER_REACH)
                    .map(|index| (sampler as *mut usize).add(index).cast::<Observer>())
                    .find(|&observer| {
                        (*observer).state as usize == sampler && (*observer).interval == interval
                    })
            {
                ((*observer).methods, (*observer).state, *field) = (methods, state, 0);
                return Ok(Self { profiler, field, sampler, observer });
            }
            (api.stop_sampler)(profiler);
            Err(Failure::UnknownLayout)
        }
    }

    /// # Safety
    ///
    /// As for [`Self::new`]. It is called once.
    pub unsafe fn give_back(&self, api: &Api) {
        // SAFETY: passed on to the caller. Stopping would also clear the names of a sampler of the program's, so beside one
        // the observer stays, and does nothing.
        unsafe {
            (*self.observer).state = core::ptr::null_mut();
            if *self.field == 0 {
                *self.field = self.sampler;
                (api.stop_sampler)(self.profiler);
            }
        }
    }
}

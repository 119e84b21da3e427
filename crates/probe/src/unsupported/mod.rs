//! The probe where there is no port. Everything compiles, and nothing can be started.

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU32;

use tickscope_wire::event::ThreadKey;

pub use crate::absent::signal;
pub(crate) use crate::absent::{GUARD_BYTES, STACK_BYTES, agent, run_on_stack, with_signals_blocked};
use crate::block::BLOCK_BYTES;
use crate::context::Context;
use crate::memory::{CopyRefused, OwnStack};
use crate::{Captured, Errno, RequestError};

pub const IS_SUPPORTED: bool = false;
pub const HAS_TIMERS: bool = false;

pub(crate) struct OfThread;

/// Tags and shadow stacks are still kept, so that a program reads back what it has set.
#[inline]
pub(crate) fn thread_block() -> *const c_void {
    thread_local! {
        static BLOCK: UnsafeCell<[u64; BLOCK_BYTES / 8]> = const { UnsafeCell::new([0; _]) };
    }
    BLOCK.with(UnsafeCell::get).cast()
}

/// # Safety
///
/// It has no requirements here.
pub unsafe fn checked_copy(_address: u64, _: &mut [u8]) -> Option<()> {
    None
}

pub(crate) fn copy_data(_address: u64, _: &mut [MaybeUninit<u8>]) -> Result<usize, CopyRefused> {
    Err(CopyRefused)
}

pub(crate) use copy_data as copy_code;

/// # Safety
///
/// It has no requirements here.
pub unsafe fn sample_context(_: *const c_void, _: &mut [u64]) -> Option<Captured> {
    None
}

pub fn sample_thread(_tid: u32, _timeout_ns: u64, _: &mut [u64]) -> Result<Captured, RequestError> {
    Err(RequestError::Refused(Errno(0)))
}

pub(crate) struct Walked;

impl Walked {
    pub fn this_thread() -> Self {
        Self
    }

    pub fn context(&self) -> &Context {
        agent::context()
    }

    pub fn is_readable(_address: u64) -> bool {
        false
    }

    pub fn stack(&self, _sp: Option<u64>) -> OwnStack {
        OwnStack { words_end: 0, top: u64::MAX }
    }
}

pub(crate) struct Thread {
    pub switches_known_to: AtomicU32,
}

impl Thread {
    pub fn current<'a>() -> Option<&'a Self> {
        None
    }

    pub fn key_without_record() -> ThreadKey {
        ThreadKey::default()
    }

    pub fn key(&self) -> ThreadKey {
        ThreadKey::default()
    }

    pub fn home_lane(&self) -> u32 {
        0
    }
}

/// Some targets have no clock and no process, and the standard library panics when asked.
pub mod sys {
    pub fn pid() -> u32 {
        0
    }

    pub fn tid() -> u32 {
        0
    }

    pub fn now_ns() -> u64 {
        0
    }

    pub fn kernel_tick_ns() -> u64 {
        0
    }

    pub(crate) fn nap() {}

    pub(crate) fn thread_name() -> [u8; 16] {
        [0; 16]
    }

    pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}

pub(crate) mod pages {
    use crate::Errno;
    pub use crate::absent::pages::*;

    pub fn map(_length: usize) -> Result<usize, Errno> {
        Err(Errno(0))
    }

    /// # Safety
    ///
    /// It has no requirements here.
    pub unsafe fn unmap(_address: usize, _length: usize) {}
}

pub mod modules {
    use core::marker::PhantomData;

    use tickscope_unwind::{EhTables, Module, Modules, RuleCache, TableSource, Trust};
    use tickscope_wire::event::Load;
    use tickscope_wire::ring::{Ring, Writer};

    pub(crate) static RULES: RuleCache = RuleCache::new();

    pub fn refresh_list() {}

    pub fn report_unloaded() {}

    pub fn describe(_address: u64, _: impl FnMut(Load<&[u8]>)) {}

    pub(crate) struct Finder<'a>(PhantomData<&'a ()>);

    impl<'a> Finder<'a> {
        pub fn new(_: &'a mut Writer, _: Ring<'a>, _sink_serial: u32, _began_ns: u64) -> Self {
            Self::silent()
        }

        pub fn silent() -> Self {
            Self(PhantomData)
        }

        pub fn finish(self) -> Option<u64> {
            None
        }
    }

    pub(crate) enum NoSource {}

    impl TableSource for NoSource {
        fn copy(&self, _address: u64, _: &mut [u8]) -> Option<()> {
            match *self {}
        }
    }

    impl Modules for Finder<'_> {
        type Tables = EhTables<NoSource>;

        fn find(&mut self, _address: u64, _: Trust) -> Option<Module> {
            None
        }

        fn tables(&self, _: &Module) -> Option<EhTables<NoSource>> {
            None
        }
    }
}

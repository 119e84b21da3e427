//! The hook by which the agent adds the frames of unmodified interpreters to a sample. The readers are the agent's, so a
//! program that links the library carries none of them.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use tickscope_unwind::{Follower, Registers, Walk};
use tickscope_wire::Arena;
use tickscope_wire::event::{Tags, ThreadKey};
use tickscope_wire::ring::{Ring, Writer};

static HOOK: AtomicPtr<Hook> = AtomicPtr::new(core::ptr::null_mut());

pub struct Hook {
    /// Whether this process has any interpreter. It is asked at every sample.
    pub is_needed: fn(Arena<'_>) -> bool,
    /// Takes the place of the walk, and returns `None` if the sample has to be given up.
    ///
    /// # Safety
    ///
    /// The caller is the sampled thread, holds the lane, and has all signals blocked.
    pub walk: unsafe fn(LaneSample<'_>, &mut NativeWalk<'_>) -> Option<Walk>,
}

/// Walks the native stack into the frames. It needs the lane's writer, to announce modules.
pub type NativeWalk<'a> = dyn FnMut(Option<&mut dyn Follower>, &mut Writer, &mut [u64]) -> Walk + 'a;

/// A sample that is being taken in a lane.
pub struct LaneSample<'a> {
    pub lane: usize,
    pub arena: Arena<'a>,
    pub ring: Ring<'a>,
    pub writer: &'a mut Writer,
    pub thread: ThreadKey,
    pub tags: &'a mut Tags,
    pub registers: &'a Registers,
    /// As long as the depth limit, which is the same for every sample of a process.
    pub frames: &'a mut [u64],
}

pub fn set_hook(hook: &'static Hook) {
    HOOK.store(core::ptr::from_ref(hook).cast_mut(), Release);
}

#[inline]
pub(crate) fn hook(arena: Arena<'_>) -> Option<&'static Hook> {
    // SAFETY: it is null, or came from a static reference.
    unsafe { HOOK.load(Acquire).as_ref() }.filter(|hook| (hook.is_needed)(arena))
}

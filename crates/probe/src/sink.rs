//! A sink is where samples go: an arena of rings, and private working memory for each ring. A ring with its working
//! memory is a *lane*.
//!
//! # Protocol
//!
//! Lanes belong to no thread. A writer tries their locks in turn and takes the first that is free
//! and has room; it never waits. With the lock come the ring's writing end, two frame buffers and a
//! stack, so the handler needs almost nothing of the interrupted thread's.
//!
//! The locks are static and a writer loads `CURRENT` only while it holds one. So once a sink is no longer
//! current and each lock has been seen free, nobody is using it.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64};

use tickscope_unwind::Trail;
use tickscope_wire::ring::{Ring, Writer};
use tickscope_wire::{Arena, ArenaLayout, Counter, Settings};

use crate::errno::Errno;
use crate::mapping::Mapping;
use crate::os::pages::GUARD_BYTES;
use crate::os::sys;
use crate::os::walk_stack::{STACK_BYTES, run_on_stack};
use crate::repeats::Repeats;

// A lane's working memory is a guard, a stack, its state, a copy buffer, a trail and two frame buffers. With the
// agent's heap hooks it ends with repeats.
/// A lane's state shares a page with the top of its stack.
const STATE_AT: usize = GUARD_BYTES + STACK_BYTES;
const COPY_BUFFER_AT: usize = STATE_AT + 1024;
/// Most stacks fit in one copy of this size.
const COPY_BUFFER_BYTES: usize = 16 << 10;
const TRAIL_AT: usize = COPY_BUFFER_AT + COPY_BUFFER_BYTES;
const FRAMES_AT: usize = TRAIL_AT + size_of::<Trail>();

/// Samples take at most one part in this many of a thread's time.
pub const MAX_SHARE: u64 = 4;

const RETIRE_TIMEOUT_NS: u64 = 2_000_000_000;

#[repr(align(64))]
struct Lock(AtomicBool);

static LOCKS: [Lock; Settings::MAX_LANES as usize] =
    [const { Lock(AtomicBool::new(false)) }; Settings::MAX_LANES as usize];
static CURRENT: AtomicPtr<SinkData> = AtomicPtr::new(null_mut());
/// How many threads are using the sink without a lane.
static LANELESS_USERS: AtomicU32 = AtomicU32::new(0);
static SERIALS: AtomicU32 = AtomicU32::new(0);
// Copies of the current settings, for use without a lock.
static LANES: AtomicU32 = AtomicU32::new(0);
static PERIOD_NS: AtomicU64 = AtomicU64::new(0);
static PERF_FD: AtomicI32 = AtomicI32::new(-1);
static PERF: AtomicBool = AtomicBool::new(false);
static INTERRUPTER: AtomicBool = AtomicBool::new(false);
static ISOLATES_ONLY: AtomicBool = AtomicBool::new(false);

/// What a sink is made of. It lies in the first page of `work`, and the lanes follow.
struct SinkData {
    arena: Mapping,
    work: Mapping,
    settings: Settings,
    layout: ArenaLayout,
    lane_bytes: usize,
    serial: u32,
    notice_writer: UnsafeCell<Writer>,
}

/// What a lane keeps from one writer to the next. All zeros is valid.
pub(crate) struct LaneState {
    pub writer: Writer,
    /// The stack's guard is in place, and the collector knows that the lane is in use.
    prepared: bool,
    /// Which frame buffer holds the last sample, and how deep that was.
    pub last_in_second: bool,
    pub last_depth: usize,
    pub samples: u32,
}

const _: () = assert!(size_of::<LaneState>() <= COPY_BUFFER_AT - STATE_AT);

/// Sole use of one lane.
pub(crate) struct Lane<'a> {
    pub index: usize,
    pub arena: Arena<'a>,
    pub ring: Ring<'a>,
    pub sink_serial: u32,
    pub state: &'a mut LaneState,
    pub copy_buffer: &'a mut [MaybeUninit<u8>; COPY_BUFFER_BYTES],
    pub trail: &'a mut Trail,
    pub frames: [&'a mut [u64]; 2],
    pub repeats: Option<&'a mut Repeats>,
}

/// Why a writer got no lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NoLane {
    /// There is no sink, or nobody reads it any more.
    Stopped,
    /// The lanes that were free had no room.
    Full,
    /// Other writers held every lane.
    Busy,
}

/// How much of a lane a writer may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Any,
    /// The first half, in the first half of the lanes. The rest is kept for samples of time, which cannot wait.
    Spare,
}

/// Owns a sink. Dropping it waits for the handlers that are using it.
pub struct Sink(*mut SinkData);

// SAFETY: `SinkData` is not changed after it is made, and lanes are guarded by their locks.
unsafe impl Send for Sink {}

impl Sink {
    /// A sink for a collector in this process.
    pub fn private(settings: Settings) -> Result<Self, Errno> {
        Self::new(settings, Mapping::private(settings.layout().bytes())?)
    }

    pub fn new(settings: Settings, arena: Mapping) -> Result<Self, Errno> {
        let lane_bytes = (settings.depth as usize).saturating_mul(16).saturating_add(FRAMES_AT);
        let lane_bytes =
            lane_bytes.saturating_add(if settings.heap_blocks == 0 { 0 } else { size_of::<Repeats>() });
        let lane_bytes = lane_bytes.next_multiple_of(GUARD_BYTES);
        let work =
            Mapping::private(lane_bytes.saturating_mul(settings.lanes as usize).saturating_add(GUARD_BYTES))?;
        let place = work.at(0).cast::<SinkData>();
        let data = SinkData {
            arena: arena.not_inherited(),
            work: work.not_inherited().first_page_wiped_in_children(),
            settings,
            layout: settings.layout(),
            lane_bytes,
            serial: SERIALS.fetch_add(1, Relaxed).wrapping_add(1),
            notice_writer: UnsafeCell::default(),
        };
        // SAFETY: the page is new, aligned and larger than `SinkData`.
        unsafe { place.write(data) };
        Ok(Self(place))
    }

    fn data(&self) -> &SinkData {
        // SAFETY: it lives until this value is dropped.
        unsafe { &*self.0 }
    }

    pub fn arena(&self) -> Arena<'_> {
        self.data().arena()
    }

    /// Sends samples here from now on, in place of any other sink. Threads keep the period that they were armed with.
    pub fn activate(&self) {
        let settings = self.data().settings;
        LANES.store(settings.lanes, Relaxed);
        PERIOD_NS.store(if settings.samples_time { settings.period_ns } else { 0 }, Relaxed);
        ISOLATES_ONLY.store(settings.isolates_only, Relaxed);
        PERF.store(settings.perf, Relaxed);
        PERF_FD.store(settings.perf_fd, Relaxed);
        INTERRUPTER.store(settings.interrupter, Relaxed);
        CURRENT.store(self.0, SeqCst);
    }

    /// Returns true when nothing more will be written here. Not for signal handlers.
    ///
    /// It gives up on a lane whose holder a debugger has stopped, or a signal handler has jumped out of.
    pub fn retire(&self) -> bool {
        let _ = CURRENT.compare_exchange(self.0, null_mut(), SeqCst, SeqCst);
        let deadline = sys::now_ns().saturating_add(RETIRE_TIMEOUT_NS);
        let wait_until = |is_free: &dyn Fn() -> bool| {
            while !is_free() {
                if sys::now_ns() > deadline {
                    return false;
                }
                sys::nap();
            }
            true
        };
        LOCKS.iter().all(|Lock(held)| wait_until(&|| !held.load(SeqCst)))
            && wait_until(&|| LANELESS_USERS.load(SeqCst) == 0)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if self.retire() {
            // SAFETY: nobody is using it, and it is moved out before its own page is unmapped.
            drop(unsafe { self.0.read() });
        }
    }
}

/// The current sink. A forked child can get here before its fork handler has run, or with none run at all. It finds
/// zeros, and so no sink.
///
/// # Safety
///
/// The caller holds a lane's lock, or has raised `LANELESS_USERS`, for as long as it uses the sink.
#[inline]
unsafe fn current<'a>() -> Option<&'a SinkData> {
    // SAFETY: a sink outlives such a hold, and zeros are a valid `SinkData`.
    unsafe { CURRENT.load(SeqCst).as_ref() }.filter(|sink| sink.serial != 0)
}

impl SinkData {
    #[inline]
    fn arena(&self) -> Arena<'_> {
        Arena::new(self.arena.words(), self.layout)
    }

    /// Returns the lane and the top of its stack, if it has room for a sample.
    ///
    /// # Safety
    ///
    /// The caller holds the lock of lane `index` for as long as it uses them.
    #[inline]
    unsafe fn lane(&self, index: usize, room: Room) -> Result<(Lane<'_>, *mut u8), NoLane> {
        let arena = self.arena();
        if arena.is_closed() {
            return Err(NoLane::Stopped);
        }
        let ring = arena.ring(index).ok_or(NoLane::Busy)?;
        let offset = index.wrapping_mul(self.lane_bytes).wrapping_add(GUARD_BYTES);
        let base = self.work.at(offset);
        let depth = self.settings.depth as usize;
        // SAFETY: these are separate, aligned parts of the lane's memory, valid as zeros, and ours by the lock.
        let (state, copy_buffer, trail, frames, repeats) = unsafe {
            let frames = base.add(FRAMES_AT).cast::<u64>();
            (
                &mut *base.add(STATE_AT).cast::<LaneState>(),
                &mut *base.add(COPY_BUFFER_AT).cast(),
                &mut *base.add(TRAIL_AT).cast(),
                [frames, frames.add(depth)].map(|start| core::slice::from_raw_parts_mut(start, depth)),
                (self.settings.heap_blocks != 0)
                    .then(|| &mut *frames.add(depth).add(depth).cast::<Repeats>()),
            )
        };
        if !core::mem::replace(&mut state.prepared, true) {
            // SAFETY: the lane's first page is only there to be its stack's guard.
            unsafe { self.work.guard(offset) };
            arena.mark_lane_used(index);
        }
        let kept = if room == Room::Spare { self.layout.lane_words / 2 } else { 0 };
        if !state.writer.has_room(ring, self.settings.sample_words().max(kept)) {
            return Err(NoLane::Full);
        }
        let lane =
            Lane { index, arena, ring, sink_serial: self.serial, state, copy_buffer, trail, frames, repeats };
        Ok((lane, base.wrapping_add(STATE_AT)))
    }
}

/// Runs `work` in a lane, on that lane's stack, trying lane `first` first.
///
/// # Safety
///
/// All signals are blocked: a handler of the program's must not run on our stack, nor jump out with the lock held.
#[inline]
pub(crate) unsafe fn with_lane(
    first: u32,
    room: Room,
    mut work: impl FnMut(&mut Lane<'_>),
) -> Result<(), NoLane> {
    try_lanes(first, usize::MAX, room, |lane, stack_top| {
        // SAFETY: the stack is the lane's, and so ours alone.
        unsafe { run_on_stack(stack_top, &mut || work(lane)) };
        Some(())
    })
}

/// Tries at most `most` lanes from `first` on, until `work` finds room in one. It is given the top of the lane's stack.
#[inline]
fn try_lanes(
    first: u32,
    most: usize,
    room: Room,
    mut work: impl FnMut(&mut Lane<'_>, *mut u8) -> Option<()>,
) -> Result<(), NoLane> {
    let all = LANES.load(Relaxed) as usize;
    let lanes = if room == Room::Spare { all.div_ceil(2) } else { all };
    let first = if (first as usize) < lanes { first as usize } else { 0 };
    let mut outcome = Err(if lanes == 0 { NoLane::Stopped } else { NoLane::Busy });
    for index in (first..lanes).chain(0..first).take(most) {
        let Some(Lock(held)) = LOCKS.get(index) else { continue };
        if held.swap(true, SeqCst) {
            continue;
        }
        // SAFETY: a sink that is current while we hold a lock outlives that hold.
        let lane = unsafe { current().ok_or(NoLane::Stopped).and_then(|sink| sink.lane(index, room)) };
        let result = lane.and_then(|(mut lane, stack_top)| work(&mut lane, stack_top).ok_or(NoLane::Full));
        held.store(false, Release);
        match result {
            Err(NoLane::Full) => outcome = result,
            Err(NoLane::Busy) => {}
            Ok(()) | Err(NoLane::Stopped) => return result,
        }
    }
    outcome
}

/// Runs `write` in one of `most` lanes from `first` on that has [`Room::Spare`]. Signals need not be blocked, because
/// a handler that finds the lane taken uses another.
#[inline]
pub(crate) fn with_spare_room(
    first: u32,
    most: usize,
    mut write: impl FnMut(&mut Lane<'_>) -> Option<()>,
) -> Result<(), NoLane> {
    try_lanes(first, most, Room::Spare, |lane, _| write(lane))
}

/// [`with_lane`] for use outside the handler.
pub(crate) fn with_lane_masked(
    first: u32,
    room: Room,
    work: impl FnMut(&mut Lane<'_>),
) -> Result<(), NoLane> {
    // SAFETY: signals have just been blocked.
    sys::with_signals_blocked(|| unsafe { with_lane(first, room, work) })
}

/// Writes an event that may be lost, from outside the handler.
pub(crate) fn write_event(mut write: impl FnMut(&mut Writer, Ring<'_>) -> Option<()>) {
    let _ = with_lane_masked(0, Room::Any, |lane| _ = write(&mut lane.state.writer, lane.ring));
}

/// Runs `work` on the current sink, if there is one.
fn without_lane(work: impl FnOnce(&SinkData)) {
    LANELESS_USERS.fetch_add(1, SeqCst);
    // SAFETY: a sink that is current while `LANELESS_USERS` is raised outlives that.
    if let Some(sink) = unsafe { current() } {
        work(sink);
    }
    LANELESS_USERS.fetch_sub(1, Release);
}

pub(crate) fn for_each_mapping(visit: &mut impl FnMut(core::ops::Range<u64>)) {
    without_lane(|sink| {
        visit(sink.arena.addresses());
        visit(sink.work.addresses());
    });
}

pub fn with_arena(work: impl FnOnce(Arena<'_>)) {
    without_lane(|sink| work(sink.arena()));
}

/// Adds to a counter of the current sink. A signal handler may call it.
#[cold]
pub fn count(counter: Counter, amount: u64) {
    without_lane(|sink| sink.arena().count(counter, amount));
}

/// # Safety
///
/// No other call of this is under way.
pub(crate) unsafe fn with_notice_writer(write: impl FnOnce(Arena<'_>, &mut Writer)) {
    // SAFETY: passed on to the caller.
    without_lane(|sink| write(sink.arena(), unsafe { &mut *sink.notice_writer.get() }));
}

/// Whether a collector in another process has said that it will read no more.
pub(crate) fn is_abandoned() -> bool {
    let mut is_closed = false;
    without_lane(|sink| is_closed = sink.settings.heap_blocks != 0 && sink.arena().is_closed());
    is_closed
}

#[inline]
pub(crate) fn isolates_only() -> bool {
    ISOLATES_ONLY.load(Relaxed)
}

pub(crate) fn uses_perf() -> bool {
    PERF.load(Relaxed)
}

pub(crate) fn uses_interrupter() -> bool {
    INTERRUPTER.load(Relaxed)
}

/// Whether there is a sink. A signal handler may call it.
#[inline]
pub fn is_sampling() -> bool {
    !CURRENT.load(Relaxed).is_null()
}

/// The sampling period, or zero if time is not sampled.
pub(crate) fn period_ns() -> u64 {
    PERIOD_NS.load(Relaxed)
}

/// The descriptor number that perf's signals carry. It outlasts the sink, so that a late signal is still known for ours.
#[inline]
pub fn perf_fd() -> i32 {
    PERF_FD.load(Relaxed)
}

/// Spreads threads over as many lanes as there are cores, roughly, and leaves the others untouched as spare room.
pub(crate) fn next_preferred_lane() -> u32 {
    static HANDED_OUT: AtomicU32 = AtomicU32::new(0);
    preferred_lane_for(HANDED_OUT.fetch_add(1, Relaxed))
}

pub(crate) fn preferred_lane_for(number: u32) -> u32 {
    number.checked_rem(LANES.load(Relaxed) / 4).unwrap_or(0)
}

pub(crate) fn forget_parent() {
    CURRENT.store(null_mut(), SeqCst);
    // Only locks that are held are written, which spares the child copying the pages.
    for Lock(held) in &LOCKS {
        if held.load(Relaxed) {
            held.store(false, Relaxed);
        }
    }
    LANELESS_USERS.store(0, Relaxed);
}

/// Sends nothing more to the sink, which stays where it is.
pub(crate) fn abandon() {
    CURRENT.store(null_mut(), SeqCst);
}

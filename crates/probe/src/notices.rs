//! Writing a runtime's events outside the signal handler: its notices of names and code, its switches of isolate and its marks.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tickscope_wire::event::{self, IsolateSwitch, MAX_NOTICE_PART, Mark, MarkKind, NoticePart, ThreadKey};
use tickscope_wire::ring::{Ring, Writer};
use tickscope_wire::{Arena, Counter};

use crate::os::thread::Thread;
use crate::os::{agent, sys};
use crate::retry::BoundedRetry;
use crate::sink::NoLane;
use crate::{arch, sink};

/// A switch of isolate or a mark is counted as lost if so many lanes have no room for it.
const MAX_LANES_TRIED: usize = 4;
const PREFETCH_AHEAD_WORDS: u64 = 32;

/// The lock on the ring of notices.
static PUBLISHING: AtomicBool = AtomicBool::new(false);
static RETRY: BoundedRetry = BoundedRetry::new();

/// Sends one notice to the collector, in as many parts as it takes.
///
/// # Safety
///
/// `bytes` points to `length` readable bytes.
pub(crate) unsafe extern "C" fn publish(bytes: *const u8, length: usize) {
    // SAFETY: passed on to the caller.
    let parts = unsafe { core::slice::from_raw_parts(bytes, length) }.chunks(MAX_NOTICE_PART);
    while PUBLISHING.swap(true, Acquire) {
        sys::nap();
    }
    let send = |arena: Arena<'_>, writer: &mut Writer| {
        let last = parts.len().wrapping_sub(1);
        for (index, bytes) in parts.enumerate() {
            let part = NoticePart { is_first: index == 0, is_last: index == last, bytes };
            if write_part(&part, arena, writer).is_none() {
                arena.count(Counter::LostNotices, 1);
                break;
            }
        }
    };
    // SAFETY: `PUBLISHING` is ours.
    unsafe { sink::with_notice_writer(send) };
    PUBLISHING.store(false, Release);
}

/// Lends the ring of notices to `write`, unless it is in use. A signal handler may call it.
pub fn try_notice_writer(write: impl FnOnce(Arena<'_>, &mut Writer)) {
    if !PUBLISHING.swap(true, Acquire) {
        // SAFETY: `PUBLISHING` is ours.
        unsafe { sink::with_notice_writer(write) };
        PUBLISHING.store(false, Release);
    }
}

fn write_part(part: &NoticePart<&[u8]>, arena: Arena<'_>, writer: &mut Writer) -> Option<()> {
    let ring = arena.notices()?;
    let write = || {
        if arena.is_closed() { Err(NoLane::Stopped) } else { part.write(writer, ring).ok_or(NoLane::Full) }
    };
    RETRY.run(write).ok()?;
    // Waiting is allowed again only once the ring is half empty, since one small notice that fits proves nothing.
    if writer.has_room(ring, (ring.capacity() / 2) as usize) {
        RETRY.reset();
    }
    Some(())
}

/// Records that this thread enters or leaves an isolate. Returns false if a session does not know the thread yet.
#[inline]
pub extern "C" fn switch_isolate(isolate: u64, entered: bool) -> bool {
    if !sink::is_sampling() {
        return true;
    }
    let time_ns = sys::now_ns();
    write_for_thread(time_ns, Counter::LostIsolateEvents, |thread, writer, ring| {
        IsolateSwitch { thread, time_ns, isolate, entered }.write(writer, ring)
    })
}

/// Records a mark on this thread. Returns false if a session does not know the thread yet.
#[inline]
pub extern "C" fn mark(name: u32, kind: u8, time_ns: u64, value: i64) -> bool {
    let Some(kind) = MarkKind::from_number(kind).filter(|_| sink::is_sampling()) else { return true };
    let isolate = agent::context().tags().isolate;
    write_for_thread(time_ns, Counter::LostMarks, |thread, writer, ring| {
        Mark { thread, time_ns, isolate, name, kind, value }.write(writer, ring)
    })
}

/// Writes an event of this thread's, or counts it as `lost`. Returns false if the thread has no record.
#[inline(always)]
fn write_for_thread(
    time_ns: u64,
    lost: Counter,
    write: impl Fn(ThreadKey, &mut Writer, Ring<'_>) -> Option<()>,
) -> bool {
    let Some(thread) = Thread::current() else { return false };
    let key = thread.key();
    let written = sink::with_spare_room(thread.preferred_lane(), MAX_LANES_TRIED, |lane| {
        if thread.switches_announced_to.load(Relaxed) != lane.sink_serial {
            let announcement = event::Thread { key, time_ns, name: sys::thread_name(), wants_timer: true };
            announcement.write(&mut lane.state.writer, lane.ring);
            thread.switches_announced_to.store(lane.sink_serial, Relaxed);
        }
        // The collector's core holds the cache lines ahead. Without a prefetch, the next atomic operation would wait for them.
        if let Some(word) = lane.state.writer.ahead(lane.ring, PREFETCH_AHEAD_WORDS) {
            arch::prefetch_for_writing(word);
        }
        write(key, &mut lane.state.writer, lane.ring)
    });
    if written.is_err() {
        sink::count(lost, 1);
    }
    true
}

/// Call it in the child after a `fork`, where the thread that held the lock is gone.
pub(crate) fn forget_parent() {
    PUBLISHING.store(false, Relaxed);
    RETRY.reset();
}

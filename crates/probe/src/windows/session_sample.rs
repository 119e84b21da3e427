//! Sampling a thread for a session: suspending it, and writing its stack into the sink.

use tickscope_wire::Counter;
use tickscope_wire::event::{Sample, Source, ThreadKey};

use super::suspend::ThreadHandle;
use super::sys;
use crate::sink::{self, Lane, NoLane, Room};
use crate::stacks;

/// Writes one sample of another thread, under its `new_name` if that has just been read, and returns how long the walk
/// took. `is_asleep` is given the thread's address while it is suspended, so it must not lock, allocate or wait.
pub fn sample_for_session(
    thread: &mut ThreadHandle,
    key: ThreadKey,
    new_name: Option<[u8; 16]>,
    began: u64,
    weight_ns: u64,
    is_asleep: impl Fn(u64) -> bool,
) -> u64 {
    let name = new_name.unwrap_or(thread.announcer.name);
    let mut written = Ok(Some(()));
    let mut cost_ns = 0;
    // The lane is taken first, so that the thread is suspended only for the walk.
    let in_lane = |lane: &mut Lane<'_>| {
        thread.announcer.update(key, name, began, lane);
        written = thread.while_suspended(|walk_start| {
            let source = if is_asleep(walk_start.pc()) { Source::Asleep } else { Source::Awake };
            let tags = walk_start.thread.context().tags();
            let sample =
                Sample { time_ns: sys::now_ns(), weight_ns, thread: key, source, tags, ..Sample::default() };
            // The reported cost includes the suspending. That is mostly waiting, so the throttle goes by the walk.
            let measure = |stopped: u64| {
                let now = sys::now_ns();
                cost_ns = now.saturating_sub(stopped);
                now.saturating_sub(began).try_into().unwrap_or(u32::MAX)
            };
            // SAFETY: the thread is suspended at those registers.
            unsafe { stacks::write(lane, walk_start, 0..0, sample, measure) }
        });
    };
    match (sink::with_lane_masked(0, Room::Any, in_lane), written) {
        (Err(NoLane::Busy), _) => sink::count(Counter::LostLanesBusy, 1),
        (Err(NoLane::Full), _) | (_, Ok(None)) => sink::count(Counter::LostRingFull, 1),
        _ => {}
    }
    cost_ns
}

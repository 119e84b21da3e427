//! The tasks of asyncio, from 3.11 on. uvloop and other loops use the same `Task`.
//!
//! ```text
//! task ┬► coroutine ► its frame ► top of its value stack ► the coroutine that it awaits ► ...
//!      └► callback ► the task that awaits it, perhaps through a future of `gather`, `wait` or `shield`, or a task group
//! ```
//!
//! `objects.rs` knows the objects, `links.rs` tells which task awaits which, and `registry.rs` finds the running task and all the others.
//!
//! Limits:
//! - A task that several await stands under the first, and one of `as_completed` under none.
//! - A coroutine that is not Python's own, such as Cython's, has no frames. Its time goes to the await above it.
//! - Tasks of a class that is not the C module's `Task`, or derived from it, are not seen.
//!
//! The sources are `Modules/_asynciomodule.c`, `Objects/genobject.c` and `Lib/asyncio/`.

mod links;
mod objects;
mod registry;

use tickscope_reader::{Fields, RawFrame, RawFrames, SuspendedTask, Wait, WaitState};

use self::links::Awaiter;
pub use self::objects::Asyncio;
use self::objects::{Kind, Progress};
use super::code::{Code, untagged};
use super::interpreter_frames;

/// The most tasks above one.
const MAX_AWAITERS: usize = 256;
/// The most slots of a frame in which a task group is looked for.
const MAX_SLOTS: usize = 64;
const MAX_NESTED_COROUTINES: usize = 4096;
/// A task that runs during the reading of its frames is read again, so many times in all.
const TRIES: usize = 3;

impl Asyncio<'_> {
    /// A task that waits for other tasks is left out, because it is in their stacks.
    pub fn suspended(&mut self, handle: u64) -> Option<SuspendedTask> {
        let task = self.task_of_handle(handle).filter(|&task| self.kind(task) == Some(Kind::Task))?;
        let (root, awaited) = (self.coroutine_of(task), self.awaited_future(task));
        let is_suspended = match root {
            Some(root) => self.progress(root)? == Progress::Suspended,
            None => awaited.is_some() && self.awaiter_of(task).is_some(),
        };
        let innermost = root.and_then(|root| self.chain(root).last());
        if !is_suspended || awaited.is_some_and(|future| self.has_task_below(task, future, innermost)) {
            return None;
        }
        Some(SuspendedTask { address: task, wait: Wait::of(WaitState::Await), id: 0, registers: None })
    }

    /// A coroutine and those that it awaits, outermost first.
    fn chain(&mut self, root: u64) -> impl Iterator<Item = u64> {
        core::iter::successors(Some(root), |&outer| self.awaited_coroutine(outer)).take(MAX_NESTED_COROUTINES)
    }

    /// Pushes the frames of a suspended task, and those of the tasks that await it.
    pub fn walk_suspended(&mut self, task: u64, frames: &mut RawFrames<'_>) -> Option<()> {
        let thread = self.thread;
        let Some(root) = self.coroutine_of(task) else { return self.push_awaiters(task, frames) };
        let (state, awaited) = (self.state_address(root), task.wrapping_add(self.offsets.awaited));
        // A task that has run is still running, or awaits another future.
        let mark = || Some([thread.read_anew(state)?, thread.read_anew(awaited)?]);
        for _ in 0..TRIES {
            frames.truncate(0);
            let before = mark()?;
            let is_whole = self.push_coroutines(root, None, frames).is_some() || frames.has_overflowed();
            if is_whole && mark()? == before {
                return self.push_awaiters(task, frames);
            }
        }
        None
    }

    /// Pushes the frames of the tasks above this one. Each can only go on once the one below has ended.
    pub fn push_awaiters(&mut self, mut task: u64, frames: &mut RawFrames<'_>) -> Option<()> {
        for _ in 0..MAX_AWAITERS {
            let Some(Awaiter { task: awaiter, open_group }) = self.awaiter_of(task) else { break };
            let length = frames.len();
            if let Some(root) = self.coroutine_of(awaiter)
                && self.push_coroutines(root, open_group, frames).is_none()
            {
                if frames.has_overflowed() {
                    return None;
                }
                // A group's task can be running or have ended.
                frames.truncate(length);
                break;
            }
            task = awaiter;
        }
        Some(())
    }

    /// Pushes a suspended coroutine and those that it awaits, innermost first. With a group whose block is still open, it
    /// stops at the owner of that, because what the block awaits meanwhile has nothing to do with the group's tasks.
    fn push_coroutines(
        &mut self,
        root: u64,
        open_group: Option<u64>,
        frames: &mut RawFrames<'_>,
    ) -> Option<()> {
        let (thread, layout, length) = (self.thread, self.layout, frames.len());
        let (mut next, mut is_at_owner) = (Some(root), false);
        while let Some(coroutine) = next {
            if self.progress(coroutine)? != Progress::Suspended {
                return None;
            }
            let frame = self.frame_of(coroutine);
            let code = Code::read(
                thread,
                &layout,
                untagged(thread.u64_at(frame, layout.frame_code)?),
                Code::default(),
            )?;
            let mut position = interpreter_frames::position(thread, &layout, frame, &code)?.unwrap_or(0);
            // From 3.13 it is the instruction that will run next, which in a new coroutine has no line.
            position = position.max(code.prologue_bytes);
            frames.push(RawFrame {
                code: code.address,
                check: code.check,
                position,
                ..RawFrame::default()
            })?;
            if let Some(group) = open_group {
                let mut slots = self.slots(coroutine)?.step_by(8).take(MAX_SLOTS);
                is_at_owner = slots.any(|slot| thread.u64_at(slot, 0).map(untagged) == Some(group));
            }
            next = if is_at_owner { None } else { self.awaited_coroutine(coroutine) };
        }
        if open_group.is_some() && !is_at_owner {
            frames.truncate(length.saturating_add(1));
        }
        frames.reverse_after(length);
        Some(())
    }
}

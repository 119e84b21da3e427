//! The tasks of asyncio, from 3.11 on. uvloop and other loops use the same `Task`.
//!
//! ```text
//! task ┬► coroutine ► its frame ► top of its value stack ► the coroutine that it awaits ► ...
//!      └► callback ► the task that awaits it, perhaps through a future of `gather`, `wait` or `shield`, or a task group
//! ```
//!
//! `objects.rs` knows the objects, and `registry.rs` finds the running task and all the others.
//!
//! Limits:
//! - A task that several await stands under the first.
//! - Tasks of a class that is not the C module's `Task`, or derived from it, are not seen.
//!
//! The sources are `Modules/_asynciomodule.c`, `Objects/genobject.c` and `Lib/asyncio/`.

mod objects;
mod registry;

use tickscope_reader::{Fields, RawFrame, RawFrames, SuspendedTask, Text, Wait, WaitState};

pub use self::objects::Asyncio;
use self::objects::{Kind, Progress};
use super::code::{Code, untagged};
use super::{attribute, interpreter_frames, string};

/// The most tasks above one, and the most futures between two tasks.
const MAX_AWAITERS: usize = 256;
const MAX_FUTURES: usize = 8;
/// The most callbacks of a future, and references of a callback, that are looked at.
const MAX_REFERENCES: u64 = 12;
const MAX_NESTED_COROUTINES: usize = 4096;
/// A task that runs during the reading of its frames is read again, so many times in all.
const TRIES: usize = 3;

/// The functions in which a task waits for others on a plain future.
const WAITS_FOR_TASKS: [&[u8]; 4] = [b"_wait", b"wait_for", b"TaskGroup.__aexit__", b"TaskGroup._aexit"];

impl Asyncio<'_> {
    /// A task that waits for other tasks is left out, because it is in their stacks.
    pub fn suspended(&mut self, handle: u64) -> Option<SuspendedTask> {
        let task = self.task_of_handle(handle)?;
        let mut coroutine =
            self.coroutine_of(task).filter(|&root| self.progress(root) == Some(Progress::Suspended))?;
        if let Some(awaited) = self.awaited_future(task).filter(|&future| self.is_pending(future)) {
            for _ in 0..MAX_NESTED_COROUTINES {
                let Some(inner) = self.awaited_coroutine(coroutine) else { break };
                coroutine = inner;
            }
            if self.kind(awaited) != Some(Kind::Future) || self.waits_for_tasks(coroutine) == Some(true) {
                return None;
            }
        }
        Some(SuspendedTask { address: task, wait: Wait::of(WaitState::Await), id: 0, registers: None })
    }

    fn waits_for_tasks(&self, coroutine: u64) -> Option<bool> {
        let (thread, layout) = (self.thread, &self.layout);
        let code = untagged(thread.u64_at(self.frame_of(coroutine), layout.frame_code)?);
        let (mut name, mut file) = (Text::<32>::default(), Text::<1024>::default());
        string::push(thread, layout, thread.pointer_at(code, layout.code_name)?, &mut name)?;
        // From 3.12 `wait_for` awaits its argument itself.
        if !WAITS_FOR_TASKS.contains(&name.as_bytes())
            || (name.as_bytes() == b"wait_for" && layout.minor >= 12)
        {
            return Some(false);
        }
        string::push(thread, layout, thread.pointer_at(code, layout.code_file)?, &mut file)?;
        Some(
            [&b"asyncio/tasks.py"[..], b"asyncio/taskgroups.py"]
                .iter()
                .any(|end| file.as_bytes().ends_with(end)),
        )
    }

    /// Pushes the frames of a suspended task, and those of the tasks that await it.
    pub fn walk_suspended(&mut self, task: u64, frames: &mut RawFrames<'_>) -> Option<()> {
        let thread = self.thread;
        let root = self.coroutine_of(task)?;
        let (state, awaited) = (self.state_address(root), task.wrapping_add(self.offsets.awaited));
        // A task that has run is still running, or awaits another future.
        let mark = || Some([thread.read_anew(state)?, thread.read_anew(awaited)?]);
        for _ in 0..TRIES {
            frames.truncate(0);
            let before = mark()?;
            let is_whole = self.push_coroutines(root, frames).is_some() || frames.has_overflowed();
            if is_whole && mark()? == before {
                return self.push_awaiters(task, frames);
            }
        }
        None
    }

    /// Pushes the frames of the tasks above this one. Each can only go on once the one below has ended.
    pub fn push_awaiters(&mut self, mut task: u64, frames: &mut RawFrames<'_>) -> Option<()> {
        for _ in 0..MAX_AWAITERS {
            let Some(awaiter) = self.awaiter_of(task) else { break };
            let length = frames.len();
            if self.coroutine_of(awaiter).and_then(|root| self.push_coroutines(root, frames)).is_none() {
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

    /// Pushes a suspended coroutine and those that it awaits, innermost first.
    fn push_coroutines(&mut self, root: u64, frames: &mut RawFrames<'_>) -> Option<()> {
        let (thread, layout, length) = (self.thread, self.layout, frames.len());
        let mut next = Some(root);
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
            next = self.awaited_coroutine(coroutine);
        }
        frames.reverse_after(length);
        Some(())
    }

    fn awaiter_of(&mut self, task: u64) -> Option<u64> {
        let mut future = task;
        for _ in 0..MAX_FUTURES {
            future = self.woken_by(future)?;
            if self.kind(future)? == Kind::Task {
                return (future != task).then_some(future);
            }
        }
        None
    }

    /// The task or future to which the end of this future is passed on.
    fn woken_by(&mut self, future: u64) -> Option<u64> {
        let (first, others) = self.callbacks(future);
        // The others are pairs of a callback and its context.
        let (thread, items) = (self.thread, self.offsets.tuple_items);
        let others = others.filter_map(|pair| thread.pointer_at(pair, items));
        first.into_iter().chain(others).find_map(|callback| self.referent_of(callback, future))
    }

    /// The pending future, other than `own`, that a callback refers to.
    fn referent_of(&mut self, callback: u64, own: u64) -> Option<u64> {
        /// After the header: a method's object, a partial's arguments, a function's closure and a cell's value.
        const BOUND_OBJECT: u64 = 8;
        const ARGUMENTS: u64 = 8;
        const CLOSURE: u64 = 56;
        const CONTENTS: u64 = 0;
        let kind = self.kind(callback)?;
        let tuple = match kind {
            Kind::Method => {
                let object = self.field(callback, BOUND_OBJECT)?;
                return match self.kind(object)? {
                    Kind::Task => Some(object),
                    Kind::TaskGroup => attribute::find(self.thread, &self.layout, object, b"_parent_task"),
                    _ => None,
                };
            }
            Kind::Partial => self.field(callback, ARGUMENTS)?,
            Kind::Function => self.field(callback, CLOSURE)?,
            _ => return None,
        };
        for item in self.tuple_items(tuple) {
            // A closure of the program's own can hold any task, and does not await it.
            if let Some(object) = if kind == Kind::Function { self.field(item, CONTENTS) } else { Some(item) }
                && object != own
                && matches!(self.kind(object), Some(Kind::Future | Kind::Gathering))
                && self.is_pending(object)
            {
                return Some(object);
            }
        }
        None
    }
}

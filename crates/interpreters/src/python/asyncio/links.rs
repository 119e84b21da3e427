//! Telling which task awaits which. Upward that is by a future's callbacks, and downward by what a frame or a future holds.

use tickscope_reader::Fields;

use super::super::attribute;
use super::super::code::untagged;
use super::objects::{Asyncio, Kind, LIST_ITEMS, SET_MASK, SET_TABLE};

/// The most futures between two tasks.
const MAX_FUTURES: usize = 8;
/// So many members of a `gather` or a `wait` are looked at. If they are tasks that have ended, one of the rest has not.
const MAX_MEMBERS: u64 = 256;
/// The attributes of anyio's `CancelScope` are in about this many slots.
const SCOPE_SLOTS: u64 = 16;

// After the header: a method's object, a partial's arguments, a function's closure and a cell's value.
const BOUND_OBJECT: u64 = 8;
const ARGUMENTS: u64 = 8;
const CLOSURE: u64 = 56;
const CONTENTS: u64 = 0;

pub struct Awaiter {
    pub task: u64,
    /// The group by which it awaits, if it has not yet reached the end of that group's block.
    pub open_group: Option<u64>,
}

impl<'a> Asyncio<'a> {
    pub(super) fn awaiter_of(&mut self, task: u64) -> Option<Awaiter> {
        let mut object = task;
        for _ in 0..MAX_FUTURES {
            object = self.woken_by(object)?;
            match self.kind(object)? {
                Kind::Task => return (object != task).then_some(Awaiter { task: object, open_group: None }),
                Kind::TaskGroup => {
                    let parent = self.parent_of(object)?;
                    let is_at_end =
                        self.awaited_future(parent).is_some_and(|future| self.ends_group(future, object));
                    return Some(Awaiter { task: parent, open_group: (!is_at_end).then_some(object) });
                }
                _ => {}
            }
        }
        None
    }

    fn attribute(&self, object: u64, name: &[u8]) -> Option<u64> {
        attribute::find(self.thread, &self.layout, object, name)
    }

    /// The task in whose block a group is, asyncio's or anyio's.
    fn parent_of(&mut self, group: u64) -> Option<u64> {
        if let Some(parent) = self.attribute(group, b"_parent_task") {
            return Some(parent);
        }
        let scope = self.attribute(group, b"cancel_scope")?;
        let (thread, slots) = (self.thread, scope.wrapping_add(self.layout.object_header));
        let in_slots = (0..SCOPE_SLOTS).filter_map(|index| thread.pointer_at(slots, index.wrapping_mul(8)));
        let in_dict = self.attribute(scope, b"_host_task");
        in_dict.into_iter().chain(in_slots).find(|&object| self.kind(object) == Some(Kind::Task))
    }

    fn ends_group(&self, future: u64, group: u64) -> bool {
        self.attribute(group, b"_on_completed_fut") == Some(future)
    }

    /// The task, future or group to which the end of this future is passed on.
    fn woken_by(&mut self, future: u64) -> Option<u64> {
        let referents = self.callbacks(future).filter_map(|callback| {
            let object = self.referent_of(callback, future)?;
            // A future can be the one that `shield` has wrapped, and a group may not be waiting yet.
            let rank = match self.kind(object)? {
                Kind::Task => 0,
                Kind::TaskGroup => 2,
                _ => 1,
            };
            Some((rank, object))
        });
        Some(referents.min_by_key(|&(rank, _)| rank)?.1)
    }

    /// What a callback refers to, other than `own`: a task that it wakes, a group, or a pending future.
    fn referent_of(&mut self, callback: u64, own: u64) -> Option<u64> {
        if self.kind(callback)? == Kind::Method {
            let object = self.field(callback, BOUND_OBJECT)?;
            return matches!(self.kind(object)?, Kind::Task | Kind::TaskGroup).then_some(object);
        }
        // A closure of the program's own can hold any task, and does not await it.
        self.held_by(callback).find(|&object| match self.kind(object) {
            Some(Kind::Future | Kind::Gathering) => object != own && self.is_pending(object),
            kind => kind == Some(Kind::TaskGroup),
        })
    }

    /// A partial's arguments, or the variables of a function's closure.
    fn held_by(&mut self, callback: u64) -> impl Iterator<Item = u64> + use<'a> {
        let (thread, contents) = (self.thread, self.layout.object_header.wrapping_add(CONTENTS));
        let (tuple, has_cells) = match self.kind(callback) {
            Some(Kind::Partial) => (self.field(callback, ARGUMENTS), false),
            Some(Kind::Function) => (self.field(callback, CLOSURE), true),
            _ => (None, false),
        };
        let items = tuple.map(|tuple| self.tuple_items(tuple)).into_iter().flatten();
        items.filter_map(move |item| if has_cells { thread.pointer_at(item, contents) } else { Some(item) })
    }

    /// Whether a task stands under `task` by way of the future that it awaits. `coroutine` is the one that awaits that.
    pub(super) fn has_task_below(&mut self, task: u64, future: u64, coroutine: Option<u64>) -> bool {
        if self.woken_by(future) != Some(task) {
            return false;
        }
        if self.leads_to_task(future, MAX_FUTURES) {
            return true;
        }
        // `wait`, `wait_for` and a group's end await a future of their own, and their first argument is what that stands for.
        let first = coroutine.and_then(|coroutine| self.thread.u64_at(self.slots(coroutine)?.start, 0));
        let Some(argument) = first.map(untagged).filter(|_| self.is_pending(future)) else { return false };
        match self.kind(argument) {
            Some(Kind::TaskGroup) => self.ends_group(future, argument),
            Some(Kind::Set) => {
                let mask = self.thread.u64_at(argument, self.layout.object_header.wrapping_add(SET_MASK));
                let (table, slots) = (self.field(argument, SET_TABLE), mask.unwrap_or(0).saturating_add(1));
                self.has_task_among(table, slots, 16, future, MAX_FUTURES)
            }
            _ => self.passes_task_on(argument, future, MAX_FUTURES),
        }
    }

    fn leads_to_task(&mut self, future: u64, depth: usize) -> bool {
        let Some(depth) = depth.checked_sub(1).filter(|_| self.is_pending(future)) else { return false };
        match self.kind(future) {
            Some(Kind::Task) => true,
            Some(Kind::Gathering) => {
                let list = self.attribute(future, b"_children").unwrap_or(0);
                let length = self.thread.u64_at(list, self.layout.object_header).unwrap_or(0);
                self.has_task_among(self.field(list, LIST_ITEMS), length, 8, future, depth)
            }
            // The future of `shield` has a callback that holds the inner one.
            Some(Kind::Future) => self.callbacks(future).any(|callback| {
                self.held_by(callback)
                    .any(|inner| inner != future && self.passes_task_on(inner, future, depth))
            }),
            _ => false,
        }
    }

    fn passes_task_on(&mut self, inner: u64, outer: u64, depth: usize) -> bool {
        self.leads_to_task(inner, depth) && self.woken_by(inner) == Some(outer)
    }

    /// The last members are looked at first, as they are the likeliest to be pending.
    fn has_task_among(
        &mut self,
        array: Option<u64>,
        count: u64,
        stride: u64,
        outer: u64,
        depth: usize,
    ) -> bool {
        let (thread, indexes) = (self.thread, (0..count).rev().take(MAX_MEMBERS as usize));
        let (mut has_tasks, mut has_pending) = (false, false);
        for member in indexes.filter_map(|index| thread.pointer_at(array?, index.wrapping_mul(stride))) {
            if self.passes_task_on(member, outer, depth) {
                return true;
            }
            if matches!(self.kind(member), Some(Kind::Task | Kind::Future | Kind::Gathering)) {
                has_pending |= self.is_pending(member);
                has_tasks |= self.kind(member) == Some(Kind::Task);
            }
        }
        count > MAX_MEMBERS && has_tasks && !has_pending
    }
}

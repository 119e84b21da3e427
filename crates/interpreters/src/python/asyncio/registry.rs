//! Finding the task that a thread runs, and all the tasks of a process.
//!
//! Up to 3.13 the module `asyncio.tasks` has both: a `dict` of each loop's running task, and a `WeakSet` of all. From 3.14
//! they are at the end of each thread's state. Those offsets differ between builds, so they are searched for once.

use tickscope_reader::Fields;

use super::super::thread_state::INTERPRETER;
use super::super::{attribute, string};
use super::objects::{Asyncio, Kind, Progress, SET_MASK, SET_TABLE};

// The words of the reader's tables.
/// The address of `sys.modules`.
const MODULES: usize = 0;
/// How many entries that had when asyncio was last looked for.
const MODULES_SEARCHED: usize = 1;
/// The address of the variables of `asyncio.tasks`.
const VARIABLES: usize = 2;
const CURRENT_TASKS: usize = 3;
/// The offset in a thread's state of its list of tasks.
const LIST_OFFSET: usize = 4;

const INTERPRETER_BYTES: u64 = 16 << 10;
/// The part of a thread's state that can have asyncio's fields.
const STATE_TAIL: core::ops::Range<u64> = 768..1280;
const MAX_LOOPS: usize = 256;
const MAX_THREADS: usize = 4096;
const MAX_TASKS: u64 = 1 << 22;

impl Asyncio<'_> {
    /// The running task whose own coroutine has this frame.
    pub fn task_with_frame(&mut self, state: u64, frame: u64) -> Option<u64> {
        let (thread, layout) = (self.thread, self.layout);
        let has_frame = |asyncio: &mut Self, task| {
            asyncio.coroutine_of(task).is_some_and(|root| asyncio.frame_of(root) == frame)
        };
        if layout.minor >= 14 {
            let offset = if self.has_no_tasks { None } else { self.list_offset(state) };
            self.has_no_tasks = offset.is_none();
            let offset = offset?.wrapping_sub(self.fields_before_list());
            return thread.pointer_at(state, offset).filter(|&task| has_frame(self, task));
        }
        self.variables(state)?;
        let tasks = attribute::items(thread, &layout, self.tables[CURRENT_TASKS])?.map(|[_, task]| task);
        tasks.filter(|&task| task != 0).take(MAX_LOOPS).find(|&task| has_frame(self, task))
    }

    pub fn list(&mut self, state: u64, visit: &mut dyn FnMut(u64)) -> Option<()> {
        if self.layout.minor >= 14 { self.list_linked(state, visit) } else { self.list_weak(state, visit) }
    }

    pub(super) fn task_of_handle(&self, handle: u64) -> Option<u64> {
        if self.layout.minor >= 14 { Some(handle) } else { self.field(handle, 0) }
    }

    /// The handles are weak references.
    fn list_weak(&mut self, state: u64, visit: &mut dyn FnMut(u64)) -> Option<()> {
        const CHUNK_ENTRIES: usize = 256;
        let (thread, layout) = (self.thread, self.layout);
        let name: &[u8] = if layout.minor == 11 { b"_all_tasks" } else { b"_scheduled_tasks" };
        let weak_set = attribute::in_dict(thread, &layout, self.variables(state)?, name)?;
        let set = attribute::find(thread, &layout, weak_set, b"data")?;
        let table = self.field(set, SET_TABLE)?;
        let slots = thread.u64_at(set, layout.object_header.wrapping_add(SET_MASK))?.checked_add(1)?;
        let mut chunk = [[[0; 8]; 2]; CHUNK_ENTRIES];
        for first in (0..slots.min(MAX_TASKS)).step_by(CHUNK_ENTRIES) {
            let entries = chunk.get_mut(..CHUNK_ENTRIES.min(slots.wrapping_sub(first) as usize))?;
            let bytes = entries.as_flattened_mut().as_flattened_mut();
            if thread.read(table.wrapping_add(first.wrapping_mul(16)), bytes) < bytes.len() {
                return None;
            }
            for [key, hash] in entries.iter().map(|entry| entry.map(u64::from_le_bytes)) {
                if key != 0 && hash != u64::MAX {
                    visit(key);
                }
            }
        }
        (self.field(set, SET_TABLE)? == table).then_some(())
    }

    fn variables(&mut self, state: u64) -> Option<u64> {
        let (thread, layout) = (self.thread, self.layout);
        if self.tables[VARIABLES] == 0 {
            let modules = self.modules(state)?;
            let count = attribute::items(thread, &layout, modules)?.len() as u64;
            if core::mem::replace(&mut self.tables[MODULES_SEARCHED], count) == count {
                return None;
            }
            let variables = self.field(attribute::in_dict(thread, &layout, modules, b"asyncio.tasks")?, 0)?;
            // The module is listed before it has run, and replaces its first `dict` with the C module's at its end.
            self.tables[MODULES_SEARCHED] = 0;
            attribute::in_dict(thread, &layout, variables, b"_c_leave_task")?;
            self.tables[CURRENT_TASKS] = attribute::in_dict(thread, &layout, variables, b"_current_tasks")?;
            self.tables[VARIABLES] = variables;
        }
        Some(self.tables[VARIABLES])
    }

    /// `sys.modules` is the interpreter's `dict` whose first key is `sys`.
    fn modules(&mut self, state: u64) -> Option<u64> {
        let (thread, layout) = (self.thread, self.layout);
        if self.tables[MODULES] == 0 {
            let interpreter = thread.pointer_at(state, INTERPRETER)?;
            let begins_with_sys = |dict| {
                let first = attribute::items(thread, &layout, dict).and_then(|mut items| items.next());
                first.is_some_and(|[key, _]| string::equals(thread, &layout, key, b"sys"))
            };
            let mut pointers =
                (0..INTERPRETER_BYTES).step_by(8).filter_map(|offset| thread.pointer_at(interpreter, offset));
            self.tables[MODULES] =
                pointers.find(|&object| self.kind(object) == Some(Kind::Dict) && begins_with_sys(object))?;
        }
        Some(self.tables[MODULES])
    }

    /// The distance from `asyncio_running_task` to `asyncio_tasks_head`.
    fn fields_before_list(&self) -> u64 {
        if self.layout.minor == 14 { 8 } else { 16 }
    }

    /// It can be found on a thread that has tasks.
    fn list_offset(&mut self, state: u64) -> Option<u64> {
        let thread = self.thread;
        if self.tables[LIST_OFFSET] == 0 {
            let is_head = |asyncio: &mut Self, head: u64| {
                let first = thread.pointer_at(head, 0).filter(|&first| first != head)?;
                let root = asyncio.coroutine_of(first.wrapping_sub(asyncio.offsets.node))?;
                Some(thread.u64_at(first, 8)? == head && asyncio.progress(root)? != Progress::Ended)
            };
            let mut offsets = STATE_TAIL.step_by(8);
            self.tables[LIST_OFFSET] =
                offsets.find(|&offset| is_head(self, state.wrapping_add(offset)) == Some(true))?;
        }
        Some(self.tables[LIST_OFFSET])
    }

    /// The handles are the tasks.
    fn list_linked(&mut self, own_state: u64, visit: &mut dyn FnMut(u64)) -> Option<()> {
        let thread = self.thread;
        // A state begins with its two neighbours.
        let from = |state, link| {
            core::iter::successors(Some(state), move |&state| thread.pointer_at(state, link))
                .take(MAX_THREADS)
        };
        let first = from(own_state, 0).last()?;
        let offset = from(first, 8).find_map(|state| self.list_offset(state))?;
        let mut budget = 0..MAX_TASKS;
        for head in from(first, 8).map(|state| state.wrapping_add(offset)) {
            let mut node = thread.pointer_at(head, 0)?;
            while node != head {
                budget.next()?;
                visit(node.wrapping_sub(self.offsets.node));
                // A task that has just ended has no links.
                node = thread.pointer_at(node, 0)?;
            }
        }
        Some(())
    }
}

//! Telling the objects of asyncio apart, and reading their fields.

use tickscope_reader::{Fields, Memo, Tables, Target, Text, Thread, digest};

use super::super::code::untagged;
use super::super::layout::PythonLayout;

// Offsets after an object's header.
const TYPE_NAME: u64 = 8;
const TYPE_BASE: u64 = 240;
const FIRST_CALLBACK: u64 = 8;
const OTHER_CALLBACKS: u64 = 24;
pub const LIST_ITEMS: u64 = 8;
/// A set's table has a key and a hash in each entry. The hash is -1 once the key has gone.
pub const SET_MASK: u64 = 16;
pub const SET_TABLE: u64 = 24;
/// `stacktop`, or from 3.14 `stackpointer`, in a frame.
const FRAME_STACK_TOP: u64 = 64;

/// The most callbacks of a future, and references of a callback, that are looked at.
const MAX_REFERENCES: u64 = 12;
const MAX_BASES: usize = 8;
const MEMO_KIND: u64 = u64::from_le_bytes(*b"py class");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Task,
    Future,
    /// The future that `gather` returns.
    Gathering,
    TaskGroup,
    /// Or a generator, which has the same fields.
    Coroutine,
    /// What `async for` awaits. It leads to an asynchronous generator.
    GeneratorStep,
    Method,
    Function,
    Partial,
    Dict,
    Set,
}

/// Classes by their `tp_name`. One that is not here counts as its base.
const CLASSES: [(&[u8], Kind); 15] = [
    (b"_asyncio.Task", Kind::Task),
    (b"_asyncio.Future", Kind::Future),
    (b"_GatheringFuture", Kind::Gathering),
    (b"TaskGroup", Kind::TaskGroup),
    (b"coroutine", Kind::Coroutine),
    (b"generator", Kind::Coroutine),
    (b"async_generator_asend", Kind::GeneratorStep),
    (b"async_generator_athrow", Kind::GeneratorStep),
    (b"coroutine_wrapper", Kind::GeneratorStep),
    (b"method", Kind::Method),
    (b"builtin_function_or_method", Kind::Method),
    (b"function", Kind::Function),
    (b"functools.partial", Kind::Partial),
    (b"dict", Kind::Dict),
    (b"set", Kind::Set),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Or not yet begun.
    Suspended,
    Running,
    Ended,
}

pub struct Offsets {
    /// `fut_state`, in a future or a task.
    state: u64,
    /// `task_fut_waiter`, which `task_coro` follows.
    pub awaited: u64,
    /// `task_node`, from 3.14.
    pub node: u64,
    /// `gi_iframe`, which `gi_frame_state` lies just before.
    frame: u64,
    pub tuple_items: u64,
}

impl Offsets {
    fn of(layout: &PythonLayout) -> Option<Self> {
        let [state, awaited, frame, tuple_items] = match layout.minor {
            11 => [72, 112, 64, 8],
            12 => [72, 112, 56, 8],
            13 => [80, 96, 56, 8],
            14 | 15 => [88, 104, 56, 16],
            _ => return None,
        }
        .map(|offset| layout.object_header.wrapping_add(offset));
        Some(Self { state, awaited, node: awaited.wrapping_add(32), frame, tuple_items })
    }
}

pub struct Asyncio<'a> {
    pub(super) thread: &'a dyn Thread,
    pub(super) layout: PythonLayout,
    pub(super) offsets: Offsets,
    pub(super) tables: &'a mut Tables,
    memo: &'a mut Memo,
    /// A search for the thread's tasks has failed, and is not worth another during this walk.
    pub(super) has_no_tasks: bool,
}

impl<'a> Asyncio<'a> {
    /// `None` before 3.11.
    pub fn new(target: &'a mut Target<'_>) -> Option<Self> {
        let layout: PythonLayout = target.layout();
        let Target { thread, tables, memo, .. } = target;
        Some(Self {
            thread: *thread,
            layout,
            offsets: Offsets::of(&layout)?,
            tables,
            memo,
            has_no_tasks: false,
        })
    }

    /// A pointer at an offset after an object's header.
    pub(super) fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.thread.pointer_at(object, self.layout.object_header.wrapping_add(offset))
    }

    pub(super) fn kind(&mut self, object: u64) -> Option<Kind> {
        let class = self.thread.pointer_at(object, self.layout.object_header.wrapping_sub(8))?;
        // A class can be freed, and another made at its address.
        let name = self.thread.u64_at(class, self.layout.object_header.wrapping_add(TYPE_NAME))?;
        let key = digest(&[MEMO_KIND, class, name]);
        let index =
            self.memo.get(key).unwrap_or_else(|| self.index_of_class(class).unwrap_or(usize::MAX) as u64);
        self.memo.put(key, index);
        Some(CLASSES.get(index as usize)?.1)
    }

    fn index_of_class(&self, class: u64) -> Option<usize> {
        for class in
            core::iter::successors(Some(class), |&class| self.field(class, TYPE_BASE)).take(MAX_BASES)
        {
            let mut name = Text::<32>::default();
            let address = self.thread.u64_at(class, self.layout.object_header.wrapping_add(TYPE_NAME))?;
            name.push_c_string(self.thread, address)?;
            if let Some(index) = CLASSES.iter().position(|(known, _)| *known == name.as_bytes()) {
                return Some(index);
            }
        }
        None
    }

    pub(super) fn is_pending(&self, future: u64) -> bool {
        self.thread.u32_at(future, self.offsets.state) == Some(0)
    }

    pub(super) fn awaited_future(&self, task: u64) -> Option<u64> {
        self.thread.pointer_at(task, self.offsets.awaited)
    }

    pub(super) fn coroutine_of(&mut self, task: u64) -> Option<u64> {
        let coroutine = self.thread.pointer_at(task, self.offsets.awaited.wrapping_add(8))?;
        (self.kind(task)? == Kind::Task && self.kind(coroutine)? == Kind::Coroutine).then_some(coroutine)
    }

    pub(super) fn frame_of(&self, coroutine: u64) -> u64 {
        coroutine.wrapping_add(self.offsets.frame)
    }

    /// Four bytes that end with a coroutine's state.
    pub(super) fn state_address(&self, coroutine: u64) -> u64 {
        self.frame_of(coroutine).wrapping_sub(8)
    }

    pub(super) fn progress(&self, coroutine: u64) -> Option<Progress> {
        let running = if self.layout.minor >= 15 { 4 } else { 0 };
        let state = self.thread.u8_at(self.state_address(coroutine), 3)? as i8;
        Some(match state.cmp(&running) {
            core::cmp::Ordering::Less => Progress::Suspended,
            core::cmp::Ordering::Equal => Progress::Running,
            core::cmp::Ordering::Greater => Progress::Ended,
        })
    }

    /// The addresses of a suspended coroutine's variables and value stack.
    pub(super) fn slots(&self, coroutine: u64) -> Option<core::ops::Range<u64>> {
        let (thread, frame) = (self.thread, self.frame_of(coroutine));
        let locals = frame.wrapping_add(self.layout.frame_locals);
        let top = if self.layout.minor >= 14 {
            thread.pointer_at(frame, FRAME_STACK_TOP)?
        } else {
            locals.wrapping_add(u64::from(thread.u32_at(frame, FRAME_STACK_TOP)?).wrapping_mul(8))
        };
        Some(locals..top)
    }

    /// What a suspended coroutine awaits is on top of its value stack, in 3.15 below one more slot.
    pub(super) fn awaited_coroutine(&mut self, coroutine: u64) -> Option<u64> {
        let (thread, slots) = (self.thread, self.slots(coroutine)?);
        let slot = slots
            .end
            .checked_sub(if self.layout.minor >= 15 { 16 } else { 8 })
            .filter(|&slot| slot >= slots.start)?;
        let object = untagged(thread.u64_at(slot, 0)?);
        let inner = match self.kind(object)? {
            Kind::Coroutine => object,
            Kind::GeneratorStep => self.field(object, 0)?,
            _ => return None,
        };
        // The stack of a new coroutine is empty, and its last argument can be another that has not begun.
        self.has_begun(inner).filter(|&has_begun| has_begun).map(|_| inner)
    }

    fn has_begun(&self, coroutine: u64) -> Option<bool> {
        let created = match self.layout.minor {
            ..=12 => -2,
            13 | 14 => -3,
            _ => 0,
        };
        Some(self.thread.u8_at(self.state_address(coroutine), 3)? as i8 != created)
    }

    /// A future keeps its first callback apart from the list of the others.
    pub(super) fn callbacks(&self, future: u64) -> impl Iterator<Item = u64> + use<'a> {
        let (thread, items) = (self.thread, self.offsets.tuple_items);
        let list = self.field(future, OTHER_CALLBACKS).unwrap_or(0);
        // The others are pairs of a callback and its context.
        let pairs = self.elements(list, self.field(list, LIST_ITEMS).unwrap_or(0));
        self.field(future, FIRST_CALLBACK)
            .into_iter()
            .chain(pairs.filter_map(move |pair| thread.pointer_at(pair, items)))
    }

    pub(super) fn tuple_items(&self, tuple: u64) -> impl Iterator<Item = u64> + use<'a> {
        self.elements(tuple, tuple.wrapping_add(self.offsets.tuple_items))
    }

    fn elements(&self, sequence: u64, array: u64) -> impl Iterator<Item = u64> + use<'a> {
        let thread = self.thread;
        let length = if array == 0 { None } else { thread.u64_at(sequence, self.layout.object_header) };
        (0..length.unwrap_or(0).min(MAX_REFERENCES))
            .filter_map(move |index| thread.pointer_at(array, index.wrapping_mul(8)))
    }
}

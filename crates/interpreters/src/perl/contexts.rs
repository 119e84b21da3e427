//! Going through the contexts of an interpreter, innermost first.
//!
//! Perl raises the index of the top context before it fills that in, and lowers it after it has emptied it. So any field
//! of the top context can be left over from an earlier one, even of another type.

use tickscope_reader::Fields;

use super::entries::EntryKind;
use super::values::{Heap, field, word};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Sub,
    /// A sub that C calls many times under one context: a callback of `List::Util`, a sort sub, or a pattern's code.
    Multicall,
    Format,
    /// A sort block, a `defer` block, or a code block in a pattern of the running sub. C runs it, but it is no frame.
    InlineBlock,
    EvalBlock,
    EvalString,
    /// A file under `require` or `do`.
    File,
    /// A loop, a block or a substitution.
    Other,
}

#[derive(Clone, Copy)]
pub struct Context {
    pub kind: Kind,
    /// The statement that had been noted when it was pushed.
    pub caller_statement: u64,
    /// It is null if the context returns to C.
    pub return_op: u64,
    /// The CV of a sub, a format, a string eval or a file.
    pub code: u64,
    /// How many calls of the sub were under way before this one.
    pub old_depth: i32,
    /// An eval's copy of `PL_eval_root`.
    pub outer_eval_root: u64,
    /// It is on the stackinfo of a destructor.
    pub is_in_destructor: bool,
}

impl Context {
    /// How native code entered Perl for this context, if it did.
    pub fn entry_kind(&self) -> Option<EntryKind> {
        match self.kind {
            Kind::InlineBlock => Some(EntryKind::Inline),
            Kind::Multicall if self.code != 0 => Some(EntryKind::Inline),
            Kind::Sub if self.return_op == 0 && self.code != 0 => Some(EntryKind::Call),
            Kind::EvalString if self.return_op == 0 => Some(EntryKind::Call),
            _ => None,
        }
    }
}

fn kind_of(type_and_flags: u8) -> Kind {
    const NULL: u8 = 0;
    const SUB: u8 = 9;
    const FORMAT: u8 = 10;
    const EVAL: u8 = 11;
    const DEFER: u8 = 13;
    const SUB_MULTICALL: u8 = 0x10;
    const SUB_RE_FAKE: u8 = 0x80;
    const EVAL_REAL: u8 = 0x20;
    const EVAL_BLOCK: u8 = 0x40;
    let has = |flag| type_and_flags & flag != 0;
    match type_and_flags & 0xf {
        NULL | DEFER => Kind::InlineBlock,
        SUB if has(SUB_RE_FAKE) => Kind::InlineBlock,
        SUB if has(SUB_MULTICALL) => Kind::Multicall,
        SUB => Kind::Sub,
        FORMAT => Kind::Format,
        EVAL if has(EVAL_BLOCK) => Kind::EvalBlock,
        EVAL if has(EVAL_REAL) => Kind::EvalString,
        EVAL => Kind::File,
        _ => Kind::Other,
    }
}

#[derive(Clone)]
pub struct Contexts<'a> {
    heap: &'a Heap<'a>,
    /// The stackinfo after the present one. Perl begins a new one for most calls from C.
    next_stack: u64,
    array: u64,
    unread: u64,
    /// No context above this index is a whole eval.
    top_call: i64,
    is_in_destructor: bool,
}

impl<'a> Contexts<'a> {
    pub fn new(heap: &'a Heap<'a>, stack: u64) -> Self {
        Self { heap, next_stack: stack, array: 0, unread: 0, top_call: 0, is_in_destructor: false }
    }

    pub fn is_done(&self) -> bool {
        self.unread == 0 && self.next_stack == 0
    }

    /// Reads one context or one stackinfo. The latter counts as a context of [`Kind::Other`], so that a caller which
    /// bounds its steps has also bounded the chain.
    pub fn step(&mut self) -> Option<Context> {
        const DESTRUCTOR_STACK: u32 = 6;
        let offsets = self.heap.offsets;
        let mut context = Context {
            kind: Kind::Other,
            caller_statement: 0,
            return_op: 0,
            code: 0,
            old_depth: 0,
            outer_eval_root: 0,
            is_in_destructor: self.is_in_destructor,
        };
        let Some(index) = self.unread.checked_sub(1) else {
            let stack: [u8; 0x30] = self.heap.memory.bytes_at(self.next_stack, 0)?;
            let top = i32::from_le_bytes(field(&stack, 0x20)?);
            self.unread = u64::try_from(top.checked_add(1)?).ok()?;
            self.top_call = match offsets.stack_top_call {
                Some(offset) => i32::from_le_bytes(field(&stack, offset as usize)?).into(),
                None => top.into(),
            };
            self.array = word(&stack, 8)?;
            self.next_stack = word(&stack, 0x10)?;
            self.is_in_destructor =
                u32::from_le_bytes(field(&stack, offsets.stack_type as usize)?) == DESTRUCTOR_STACK;
            return Some(context);
        };
        self.unread = index;

        let bytes: [u8; 0x60] =
            self.heap.memory.bytes_at(self.array, index.checked_mul(offsets.context_bytes)?)?;
        context.kind = kind_of(*bytes.first()?);
        context.caller_statement = word(&bytes, 0x10)?;
        context.return_op = word(&bytes, 0x30)?;
        // Perl 5.32 put a field after the return op, so the rest is counted from the end.
        let rest = bytes.get((offsets.context_bytes as usize).checked_sub(0x20)?..)?;
        if matches!(context.kind, Kind::EvalBlock | Kind::EvalString | Kind::File) {
            // Unlike a sub's context, an eval's keeps its CV when it is popped, and a later eval may have that address.
            if index as i64 > self.top_call {
                context.kind = Kind::Other;
            }
            context.outer_eval_root = word(rest, 0)?;
            context.code = word(rest, 0x10)?;
        } else {
            context.code = word(rest, 0)?;
            context.old_depth = i32::from_le_bytes(field(rest, 8)?);
        }
        Some(context)
    }
}

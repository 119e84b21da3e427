//! What a function calls its callee, by the instruction that loaded it. Lua's own error messages use the same.

use tickscope_reader::{Fields, Text};

use super::bytecode::Load;
use super::heap::{Heap, LuaString, Record, SHORT_STRING, element};
use super::layout::{TAG, VALUE_BYTES};
use super::proto::Proto;

/// A place in a function.
#[derive(Clone, Copy)]
pub struct CallSite<'a> {
    pub heap: Heap<'a>,
    pub proto: &'a Proto,
    pub index: u32,
}

impl CallSite<'_> {
    /// Appends the name, such as `string.format`. A method has only its own name. A parameter stands for any function, so
    /// it counts as a name only with `takes_parameter`.
    pub fn push_name(self, name: &mut Text<256>, takes_parameter: bool) -> Option<()> {
        let instruction = self.proto.instruction(self.heap, self.index)?;
        if instruction.calls_iterator() {
            name.push(b"for iterator");
            return Some(());
        }
        if !instruction.is_call() {
            return None;
        }
        let (site, load) = self.load_of(instruction.a())?;
        let parameters =
            self.heap.thread.u8_at(self.proto.address, self.heap.offsets.proto.parameter_count)?;
        if !takes_parameter && matches!(load, Load::Register(register) if register < parameters.into()) {
            return None;
        }
        if let Some(table) = site.table_name(load) {
            self.heap.push_string(name, table)?;
            name.push(b".");
        }
        self.heap.push_string(name, site.own_name(load)?)
    }

    /// The last instruction before this one that set a register, if there is no other way for it to have been set.
    fn load_of(self, register: u32) -> Option<(Self, Load)> {
        const MAX_ARGUMENT_INSTRUCTIONS: u32 = 256;
        const MAX_OPERAND_INSTRUCTIONS: u32 = 8;
        for index in (self.index.saturating_sub(MAX_ARGUMENT_INSTRUCTIONS)..self.index).rev() {
            let instruction = self.proto.instruction(self.heap, index)?;
            if instruction.a() != register || !instruction.may_set_a() {
                continue;
            }
            // In `(f or g)()`, a jump passes over the load of `g`.
            let is_passed_over = (index.saturating_sub(MAX_OPERAND_INSTRUCTIONS)..index).any(|from| {
                self.proto.jump_from(self.heap, from).is_some_and(|to| index < to && to <= self.index)
            });
            return if is_passed_over { None } else { Some((Self { index, ..self }, instruction.load()?)) };
        }
        None
    }

    fn own_name(self, load: Load) -> Option<LuaString> {
        match load {
            Load::Register(register) => self.local(register),
            Load::Upvalue(upvalue) => self.upvalue(upvalue),
            Load::Global { key }
            | Load::UpvalueField { key, .. }
            | Load::Field { key, .. }
            | Load::Method { key } => self.constant(key),
        }
    }

    fn table_name(self, load: Load) -> Option<LuaString> {
        let name = match load {
            Load::UpvalueField { upvalue, .. } => self.upvalue(upvalue)?,
            Load::Field { table, .. } => self.local(table).or_else(|| {
                let (site, load) = self.load_of(table)?;
                site.own_name(load)
            })?,
            _ => return None,
        };
        let holds_globals = name.length == 4 && self.heap.thread.bytes_at(name.start, 0) == Some(*b"_ENV");
        if holds_globals { None } else { Some(name) }
    }

    fn array(self, offset: u64) -> Option<u64> {
        self.heap.thread.pointer_at(self.proto.address, offset)
    }

    fn constant(self, number: u32) -> Option<LuaString> {
        let constants = self.array(self.heap.offsets.proto.constants)?;
        let value =
            Record::<16>::read(self.heap.thread, element(constants, number, VALUE_BYTES), VALUE_BYTES)?;
        if value.u8(TAG)? & 0xf == SHORT_STRING { self.heap.string(value.u64(0)?) } else { None }
    }

    fn upvalue(self, number: u32) -> Option<LuaString> {
        // Lua 5.1 has an array of names, and the others have one of descriptions that begin with the name.
        let bytes = if self.heap.offsets.minor == 1 { 8 } else { 16 };
        let upvalues = self.array(self.heap.offsets.proto.upvalues)?;
        self.heap.string(self.heap.thread.read_u64(element(upvalues, number, bytes))?)
    }

    /// The locals that are in scope have the first registers, in the order of their table.
    fn local(self, register: u32) -> Option<LuaString> {
        const MAX_LOCALS: u32 = 1024;
        let offsets = &self.heap.offsets.proto;
        let locals = self.array(offsets.locals)?;
        let mut in_scope = 0_u32;
        for number in 0..self.heap.thread.u32_at(self.proto.address, offsets.local_count)?.min(MAX_LOCALS) {
            let local = Record::<16>::read(self.heap.thread, element(locals, number, 16), 16)?;
            let (start, end) = (local.u32(8)?, local.u32(12)?);
            if start > self.index {
                break;
            }
            if self.index < end {
                if in_scope == register {
                    return self.heap.string(local.u64(0)?);
                }
                in_scope = in_scope.checked_add(1)?;
            }
        }
        None
    }
}

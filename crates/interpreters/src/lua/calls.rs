//! A state, which is a main thread or a coroutine, and its chain of calls.

use tickscope_reader::{Fields, could_be_pointer};

use super::bytecode::Instruction;
use super::heap::{Heap, Record, element};
use super::layout::{TAG, VALUE_BYTES};
use super::proto::Proto;

/// Where a call has its caller, from 5.2. In 5.1 the calls are an array.
const PREVIOUS: u64 = 16;

#[derive(Clone, Copy, Default)]
pub struct State {
    pub address: u64,
    /// False if it has yielded, or died of an error.
    pub is_ok: bool,
    pub is_main: bool,
    /// The innermost call.
    pub call: u64,
    /// The call that stands for the host, and ends the chain.
    pub base_call: u64,
    /// The `lua_longjmp` of its innermost protected call or resume, which lies on the native stack. It may be null.
    pub error_jump: u64,
    /// In 5.1, the innermost call's pc is saved here.
    pub saved_pc: Option<u64>,
    pub stack: u64,
    /// How far `realloc` has moved the stack, if the calls do not know of it yet.
    pub moved_by: Option<u64>,
}

impl State {
    /// `None` if no state lies there. What this checks holds at every instruction of a state's life.
    pub fn read(heap: Heap<'_>, address: u64) -> Option<Self> {
        const THREAD: u8 = 8;
        const SAVED_PC_5_1: u64 = 48;
        let offsets = &heap.offsets.state;
        if !could_be_pointer(address) || heap.thread.u8_at(address, TAG)? != THREAD {
            return None;
        }
        let length = offsets.error_jump.max(offsets.base_call.checked_add(PREVIOUS)?).checked_add(8)?;
        let record = Record::<176>::read(heap.thread, address, length)?;
        let (base_call, saved_pc) = if heap.offsets.minor == 1 {
            (record.pointer(offsets.base_call)?, record.u64(SAVED_PC_5_1))
        } else if record.u64(offsets.base_call.checked_add(PREVIOUS)?)? == 0 {
            (address.checked_add(offsets.base_call)?, None)
        } else {
            return None;
        };
        Some(Self {
            address,
            is_ok: record.u8(offsets.status)? == 0,
            is_main: record.pointer(offsets.global)? == address.wrapping_add_signed(offsets.main_to_global),
            call: record.pointer(offsets.call)?,
            base_call,
            error_jump: record.u64(offsets.error_jump)?,
            saved_pc,
            moved_by: None,
            stack: record.pointer(offsets.stack)?,
        })
    }

    #[inline]
    fn slot_at(&self, heap: Heap<'_>, word: u64) -> u64 {
        if heap.offsets.has_relative_slots && word < self.stack {
            word.wrapping_add(self.stack)
        } else {
            word
        }
    }

    /// The slot and the saved pc of the call that the host made, if that has called others.
    pub fn outermost_call(&self, heap: Heap<'_>) -> Option<(u64, u64)> {
        const NEXT: u64 = 24;
        let offsets = &heap.offsets.call;
        let call = if heap.offsets.minor == 1 {
            self.base_call.checked_add(offsets.bytes)?
        } else {
            heap.thread.pointer_at(self.base_call, NEXT)?
        };
        if self.call == self.base_call || self.call == call {
            return None;
        }
        let record = Record::<72>::read(heap.thread, call, offsets.bytes)?;
        Some((self.slot_at(heap, record.u64(offsets.function)?), record.u64(offsets.saved_pc)?))
    }

    /// The caller of a call that may not have been filled in.
    pub fn caller_of(&self, heap: Heap<'_>, call: u64) -> Option<u64> {
        if heap.offsets.minor == 1 {
            call.checked_sub(heap.offsets.call.bytes).filter(|&caller| caller >= self.base_call)
        } else {
            heap.thread.pointer_at(call, PREVIOUS)
        }
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub caller: u64,
    /// `None` for a C function.
    pub proto: Option<Proto>,
    /// For a C function this is the address of its code, which all its closures share.
    pub closure: u64,
    /// The address of its first register.
    pub base: u64,
    /// This points just after the instruction that was running when it was saved.
    pub saved_pc: u64,
    /// The slot of the stack that holds the function.
    slot: u64,
    flags: u32,
}

impl Call {
    /// `None` unless its slot holds a function.
    #[inline]
    pub fn read(heap: Heap<'_>, state: &State, address: u64) -> Option<Self> {
        let offsets = &heap.offsets.call;
        let record = Record::<72>::read(heap.thread, address, offsets.bytes)?;
        let slot = state.slot_at(heap, record.u64(offsets.function)?);
        let caller = if heap.offsets.minor == 1 {
            state.caller_of(heap, address)?
        } else {
            record.pointer(PREVIOUS)?
        };
        let saved_pc = record.u64(offsets.saved_pc)?;
        let (closure, proto) =
            function_in(heap, slot).or_else(|| function_in(heap, slot.wrapping_add(state.moved_by?)))?;
        Some(Self {
            caller,
            proto,
            closure,
            base: match offsets.base {
                Some(offset) => record.u64(offset)?,
                None => slot.checked_add(VALUE_BYTES)?,
            },
            saved_pc,
            slot,
            flags: record.u32(offsets.flags)?,
        })
    }

    /// The instruction at which a Lua function saved its pc. `None` if that pc is another function's.
    #[inline]
    pub fn saved_index(&self) -> Option<u32> {
        Some(self.proto.as_ref()?.count_before(self.saved_pc)?.saturating_sub(1))
    }

    pub fn saved_instruction(&self, heap: Heap<'_>) -> Option<Instruction> {
        self.proto.as_ref()?.instruction(heap, self.saved_index()?)
    }

    /// Whether it is a Lua function that has never saved its pc, and so has called nothing.
    pub fn is_at_start(&self) -> bool {
        self.proto.is_some_and(|proto| proto.code == self.saved_pc)
    }

    /// Whether it has taken the place of the function that its caller called.
    pub fn is_tail_call(&self, heap: Heap<'_>) -> bool {
        self.flags & heap.offsets.call.tail_call != 0
    }

    /// Whether `caller` is at an instruction that calls this function's slot. That is not so for a metamethod, an
    /// iterator, a finalizer or a hook, nor for what an earlier call has left in a record that is being filled in.
    pub fn is_called_by(&self, heap: Heap<'_>, caller: &Self) -> bool {
        let Some(instruction) = caller.saved_instruction(heap) else { return false };
        let slot = element(caller.base, instruction.a(), VALUE_BYTES);
        let may_have_moved = self.proto.is_some_and(|proto| proto.is_moved_by_varargs);
        instruction.is_call() && (self.slot == slot || may_have_moved && self.slot > slot)
    }

    /// Whether this Lua function has a call of `luaV_execute` that its caller does not share.
    #[inline]
    pub fn is_entry(&self, heap: Heap<'_>, caller: Option<&Self>) -> bool {
        let Some(caller @ Self { proto: Some(_), .. }) = caller else { return true };
        let is_flagged = self.flags & heap.offsets.call.entry != 0;
        match heap.offsets.minor {
            1 => !self.is_called_by(heap, caller),
            // Lua 5.2 sets its flag only after the call has been made.
            2 => !is_flagged && !self.is_called_by(heap, caller),
            _ => is_flagged,
        }
    }
}

/// The closure in a slot of the stack, with its prototype. A C function gives only the address of its code.
#[inline]
pub fn function_in(heap: Heap<'_>, slot: u64) -> Option<(u64, Option<Proto>)> {
    const FUNCTION_5_1: u8 = 6;
    const IS_C_5_1: u64 = 10;
    const LUA_CLOSURE: u8 = 0x46;
    const C_FUNCTION: u8 = 0x16;
    const C_CLOSURE: u8 = 0x66;
    let value = Record::<16>::read(heap.thread, slot, VALUE_BYTES)?;
    let closure = value.u64(0)?;
    let is_lua = match (heap.offsets.minor, value.u8(TAG)?) {
        (1, FUNCTION_5_1) => heap.thread.u8_at(closure, IS_C_5_1)? == 0,
        (2.., LUA_CLOSURE) => true,
        (2.., C_CLOSURE) => false,
        (2.., C_FUNCTION) => return Some((closure, None)),
        _ => return None,
    };
    if !is_lua {
        return Some((heap.thread.u64_at(closure, heap.offsets.closure_proto)?, None));
    }
    Some((closure, Some(Proto::read(heap, heap.thread.pointer_at(closure, heap.offsets.closure_proto)?)?)))
}

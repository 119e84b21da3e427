//! Going through one state's calls a group at a time. A group is what one call of `luaV_execute` runs: Lua functions
//! that called each other, and any C function that the innermost of them has called.

use tickscope_reader::RawFrames;

use super::bytecode::Instruction;
use super::calls::{Call, State};
use super::heap::Heap;
use super::keys::Keys;
use super::live_pc::Position;

#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub state: State,
    /// The innermost call that has not been taken.
    pub call: u64,
    /// Where that call is, if its own saved pc does not tell.
    pub position: Option<Position>,
}

impl Cursor {
    /// Begins at the innermost call that is whole, and returns that too.
    ///
    /// Lua makes a call the current one before it fills it in, and overwrites the function with its results before it
    /// leaves it. A tail call up to 5.3 also overwrites the caller's function, while both calls are in the chain.
    pub fn new(heap: Heap<'_>, state: State) -> Option<(Self, Option<Call>)> {
        const MAX_UNSOUND_CALLS: usize = 2;
        let mut cursor = Self { state, call: state.call, position: None };
        for _ in 0..=MAX_UNSOUND_CALLS {
            if cursor.is_finished() {
                return Some((cursor, None));
            }
            if let Some(mut call) = Call::read(heap, &state, cursor.call) {
                // In 5.1 the state has the newer pc, but it is changed a moment after the call.
                if let (Some(pc), Some(proto)) = (state.saved_pc, &call.proto)
                    && cursor.call == state.call
                    && proto.count_before(pc).is_some()
                {
                    call.saved_pc = pc;
                }
                if cursor.is_whole(heap, &call) {
                    cursor.position = call.saved_index().map(Position::at);
                    return Some((cursor, Some(call)));
                }
            }
            cursor.call = state.caller_of(heap, cursor.call)?;
        }
        None
    }

    fn is_whole(&self, heap: Heap<'_>, call: &Call) -> bool {
        let Some(caller) = self.read(heap, call.caller) else { return false };
        if caller.is_some_and(|caller| caller.proto.is_some() && caller.saved_index().is_none()) {
            return false;
        }
        call.proto.is_none()
            || call.saved_index().is_some()
                && (call.is_entry(heap, caller.as_ref())
                    || caller.is_some_and(|caller| call.is_called_by(heap, &caller)))
    }

    pub fn is_entry(&self, heap: Heap<'_>, call: &Call) -> Option<bool> {
        Some(call.is_entry(heap, self.read(heap, call.caller)?.as_ref()))
    }

    pub fn is_finished(&self) -> bool {
        self.call == self.state.base_call
    }

    /// `Some(None)` at the end of the chain.
    #[inline]
    fn read(&self, heap: Heap<'_>, call: u64) -> Option<Option<Call>> {
        if call == self.state.base_call { Some(None) } else { Call::read(heap, &self.state, call).map(Some) }
    }

    /// Pushes the next group, and returns whether there was one.
    pub fn take_group(
        &mut self,
        heap: Heap<'_>,
        keys: &mut Keys,
        frames: &mut RawFrames<'_>,
    ) -> Option<bool> {
        // Lua allows 200 nested C calls. Each Lua function is pushed, so the depth limit bounds those.
        const MAX_C_CALLS: usize = 256;
        let mut c_calls = 0_usize;
        let mut next = self.read(heap, self.call)?;
        while let Some(call) = next {
            next = self.read(heap, call.caller)?;
            self.call = call.caller;
            let position = self.position.take();
            if let Some(proto) = &call.proto {
                let position = position.or(call.saved_index().map(Position::at))?;
                let is_entry = call.is_entry(heap, next.as_ref());
                let naming_caller = if is_entry || call.is_tail_call(heap) { 0 } else { call.caller };
                frames.push(keys.lua_frame(heap, proto, position, naming_caller)?)?;
                if is_entry {
                    return Some(true);
                }
            } else {
                c_calls = c_calls.checked_add(1).filter(|&count| count <= MAX_C_CALLS)?;
                // Any other C function has no name, and is in the native stack anyway.
                if let Some(caller) = &next
                    && (call.is_called_by(heap, caller)
                        || caller.saved_instruction(heap).is_some_and(Instruction::calls_iterator))
                {
                    frames.push(keys.c_frame(heap, &call, caller)?)?;
                }
            }
        }
        Some(false)
    }
}

//! Working out who called the frameless function in which a thread sleeps, such as glibc's `syscall`.
//!
//! The return address is in the link register, which the kernel does not show. But the caller has saved its own return
//! address in a frame record, and the `bl` before that address names the caller. The stack also holds stale records, so a
//! record counts only if:
//!
//! - it is where the named function's prologue puts it,
//! - that function calls the leaf, and
//! - no other record passes both tests.

use core::ops::Range;

use super::Aarch64;
use super::code::{Effect, effect_of};
use super::encoding::{BTI_C, is_bl, named_address, signed_field};
use crate::process_memory::ProcessMemory;

/// How far above the stack pointer the record is looked for.
const MAX_RECORD_OFFSET: u64 = 2 << 10;
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeafCaller {
    /// The address at which the caller begins.
    pub function: u64,
    /// The address after its first call of the leaf.
    pub link: u64,
    pub frame_pointer: u64,
    /// It calls the leaf from other places too, so `link` serves for the walk but may be on the wrong line.
    pub has_other_calls: bool,
}

/// Gives the extent of the function that holds an address.
type FunctionAt<'a> = &'a dyn Fn(u64) -> Option<Range<u64>>;

pub fn find_leaf_caller(
    memory: &dyn ProcessMemory,
    function_at: FunctionAt<'_>,
    pc: u64,
    sp: u64,
) -> Option<LeafCaller> {
    let leaf = function_at(pc)?.start;
    let mut callers = (0..MAX_RECORD_OFFSET)
        .step_by(8)
        .filter_map(|offset| caller_with_record_at(memory, function_at, leaf, sp, offset));
    let caller = callers.next()?;
    callers.next().is_none().then_some(caller)
}

/// The caller of `leaf`, if the words at `offset` above `sp` can be its frame record.
fn caller_with_record_at(
    memory: &dyn ProcessMemory,
    function_at: FunctionAt<'_>,
    leaf: u64,
    sp: u64,
    offset: u64,
) -> Option<LeafCaller> {
    let frame_pointer = sp.checked_add(offset)?;
    let return_address = memory.read_u64(frame_pointer.checked_add(8)?)? & !Aarch64::SIGNATURE_MASK;
    let call = return_address.checked_sub(4)?;
    // Most words on a stack point at no code, and this spares reading what they point at.
    function_at(call)?;
    let function = function_at(callee(memory, call, instruction_at(memory, call)?)?)?;
    if record_offset(memory, function.clone())? != offset {
        return None;
    }
    let mut calls = instructions(memory, function.clone()).filter(|&(address, word)| {
        callee(memory, address, word)
            .is_some_and(|target| target == leaf || is_interposer(memory, function_at, target))
    });
    let link = calls.next()?.0.wrapping_add(4);
    Some(LeafCaller {
        function: function.start,
        link,
        frame_pointer,
        has_other_calls: calls.next().is_some(),
    })
}

/// An interposer, such as the agent's, ends by jumping to the real function and leaves no frame.
fn is_interposer(memory: &dyn ProcessMemory, function_at: FunctionAt<'_>, address: u64) -> bool {
    let last = function_at(address).and_then(|function| instruction_at(memory, function.end.wrapping_sub(4)));
    last.is_some_and(|word| matches!(effect_of(word), Effect::JumpsThroughScratch))
}

fn instruction_at(memory: &dyn ProcessMemory, address: u64) -> Option<u32> {
    let mut bytes = [0; 4];
    (memory.read(address, &mut bytes) == bytes.len()).then_some(u32::from_le_bytes(bytes))
}

/// Each instruction of a function with its address, up to the first that cannot be read.
fn instructions(memory: &dyn ProcessMemory, function: Range<u64>) -> impl Iterator<Item = (u64, u32)> {
    let end = function.end.min(function.start.saturating_add(MAX_FUNCTION_BYTES));
    (function.start..end).step_by(4).map_while(|address| Some((address, instruction_at(memory, address)?)))
}

/// The function that a `bl` calls, perhaps through a PLT stub.
fn callee(memory: &dyn ProcessMemory, address: u64, word: u32) -> Option<u64> {
    if !is_bl(word) {
        return None;
    }
    let target = address.wrapping_add_signed(signed_field(word, 0, 26) << 2);
    Some(slot_of_stub(memory, target).and_then(|slot| memory.read_u64(slot)).unwrap_or(target))
}

/// Where a PLT stub keeps its target. It begins `adrp x16, PAGE; ldr x17, [x16, OFFSET]`, perhaps after `bti c`.
fn slot_of_stub(memory: &dyn ProcessMemory, stub: u64) -> Option<u64> {
    let start = if instruction_at(memory, stub)? == BTI_C { stub.wrapping_add(4) } else { stub };
    let (adrp, ldr) = (instruction_at(memory, start)?, instruction_at(memory, start.wrapping_add(4))?);
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    Some(named_address(adrp, start)?.wrapping_add(u64::from(ldr >> 10 & 0xfff) << 3))
}

/// How far above the stack pointer a function has its frame record, once its prologue has run.
fn record_offset(memory: &dyn ProcessMemory, function: Range<u64>) -> Option<u64> {
    let mut offset = None;
    for (_, word) in instructions(memory, function) {
        match (effect_of(word), offset) {
            // A negative offset is `stp x29, x30, [sp, -N]!`, which leaves the stack pointer at the record.
            (Effect::BuildsRecord(at), _) => offset = Some(at.max(0)),
            (Effect::MovesSp(bytes @ ..0), Some(at)) => offset = at.checked_sub(bytes),
            // The prologue need not come first: a quick way out can precede it.
            (Effect::Nothing, _) | (_, None) => {}
            _ => break,
        }
    }
    u64::try_from(offset?).ok()
}

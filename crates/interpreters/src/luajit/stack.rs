//! The frames on a Lua stack. The two slots below a frame's base hold its function, and its link to its caller.

use tickscope_reader::{Fields, Thread};

use super::objects::{Callee, INSTRUCTION_BYTES, could_be_address};

/// The low bits of a link give its type. A link to a Lua function is the address of the instruction after the call.
/// Any other has the distance in bytes to the base below.
pub mod link {
    pub const C: u64 = 1;
    pub const CONTINUATION: u64 = 2;
    pub const VARARG: u64 = 3;
    pub const PROTECTED_C: u64 = 5;
    pub const PCALL: u64 = 6;
    pub const TYPE_BITS: u64 = 7;
    /// No stack is as large as this.
    pub const MAX_DISTANCE: u64 = 1 << 20;

    pub fn is_to_lua(link: u64) -> bool {
        link & 3 == 0
    }
}

/// The two continuations that are no addresses.
const TAIL_CALL: u64 = 0;
const FFI_CALLBACK: u64 = 1;

#[derive(Clone, Copy)]
pub enum Next {
    /// A frame, with the address of the instruction that it is running if that is known.
    Frame { base: u64, pc: Option<u64> },
    /// This entry into the interpreter has no more frames. The one before it on the same state goes on at `base`.
    Native { base: u64 },
}

/// The caller of the frame at `base`, which has this link. `slot` reads the stack.
pub fn caller_in(
    thread: &dyn Thread,
    slot: impl Fn(u64) -> Option<u64>,
    mut base: u64,
    mut link: u64,
) -> Option<Next> {
    // A vararg function has two frames, and so has a C function that is making a tail call.
    for _ in 0..2 {
        if link::is_to_lua(link) {
            let pc = link.wrapping_sub(INSTRUCTION_BYTES);
            if !could_be_address(pc) {
                return None;
            }
            // The call's first operand is the slot of the function.
            let slots = u64::from(thread.u8_at(pc, 1)?).wrapping_add(2);
            return Some(Next::Frame { base: base.checked_sub(slots.wrapping_mul(8))?, pc: Some(pc) });
        }
        let distance = link & !link::TYPE_BITS;
        if !(16..link::MAX_DISTANCE).contains(&distance) {
            return None;
        }
        let below = base.checked_sub(distance)?;
        link = match link & link::TYPE_BITS {
            link::C | link::PROTECTED_C => return Some(Next::Native { base: below }),
            link::VARARG => slot(below.wrapping_sub(8))?,
            link::CONTINUATION => match (slot(base.wrapping_sub(32))?, slot(base.wrapping_sub(24))?) {
                (FFI_CALLBACK, _) => return Some(Next::Native { base: below }),
                (TAIL_CALL, replaced_link) => replaced_link,
                (_, pc) => {
                    return Some(Next::Frame { base: below, pc: Some(pc.wrapping_sub(INSTRUCTION_BYTES)) });
                }
            },
            _ => return Some(Next::Frame { base: below, pc: None }),
        };
        base = below;
    }
    None
}

pub fn caller_by(thread: &dyn Thread, base: u64, link: u64) -> Option<Next> {
    caller_in(thread, |address| thread.read_u64(address), base, link)
}

/// Like [`caller_by`], for a base or a link that may be something else.
pub fn checked_caller_by(thread: &dyn Thread, base: u64, link: u64) -> Option<Next> {
    let next = caller_by(thread, base, link)?;
    let is_sound = match next {
        Next::Frame { base, pc: Some(pc) } => Callee::below(thread, base)?.has_instruction(pc),
        Next::Frame { base, pc: None } => matches!(Callee::below(thread, base)?, Callee::Native { .. }),
        Next::Native { .. } => true,
    };
    is_sound.then_some(next)
}

pub fn link_of(thread: &dyn Thread, base: u64) -> Option<u64> {
    thread.read_u64(base.wrapping_sub(8))
}

/// The function at `base`, if both slots of its frame are intact.
pub fn whole_frame(thread: &dyn Thread, base: u64) -> Option<Callee> {
    let callee = Callee::below(thread, base)?;
    checked_caller_by(thread, base, link_of(thread, base)?)?;
    Some(callee)
}

//! The caller that generated code has at its way out, by HotSpot's conventions.

use tickscope_reader::Fields;
use tickscope_unwind::Caller;

use super::jvm::Jvm;
use super::lookahead::{Lookahead, R13, RDX};
use crate::instructions::{RBP, RSP};

/// The caller of a frame that ends at `end` with the usual two words: the saved `rbp`, and the return address.
#[inline]
pub fn caller_of_frame(jvm: &Jvm<'_>, end: u64) -> Option<Caller> {
    let record = end.checked_sub(16)?;
    Some(Caller { return_address: jvm.thread.u64_at(record, 8)?, sp: end, fp: jvm.thread.u64_at(record, 0)? })
}

/// The same, for a frame that the code has yet to build.
pub fn caller_of_future_frame(ahead: &Lookahead<'_>, end: u64) -> Option<Caller> {
    Some(Caller {
        return_address: ahead.word(end.checked_sub(8)?)?,
        sp: end,
        fp: ahead.word(end.checked_sub(16)?)?,
    })
}

/// At a return or a tail call, the return address is on top of the stack.
pub fn caller_on_top(ahead: &Lookahead<'_>) -> Option<Caller> {
    let sp = ahead.register(RSP)?.checked_add(8)?;
    Some(Caller { return_address: ahead.stack_word(0)?, sp, fp: ahead.register(RBP)? })
}

/// A call into the interpreter has its arguments between the return address and the caller's frame, which `r13` points at.
pub fn with_sender_sp(ahead: &Lookahead<'_>, caller: Caller) -> Caller {
    // A method has 65,535 locals at most.
    const MAX_EXTENSION: u64 = 1 << 20;
    match ahead.register(R13) {
        Some(sp) if sp.wrapping_sub(caller.sp) < MAX_EXTENSION => Caller { sp, ..caller },
        _ => caller,
    }
}

/// A jump to an exception's handler has the return address in `rdx`, into which it has just been popped.
pub fn caller_with_exception(jvm: &Jvm<'_>, ahead: &Lookahead<'_>) -> Option<Caller> {
    let return_address = ahead.register(RDX).filter(|&address| jvm.is_generated(address))?;
    if ahead.stack_word(-8) != Some(return_address) && ahead.stack_word(-16) != Some(return_address) {
        return None;
    }
    Some(Caller { return_address, sp: ahead.register(RSP)?, fp: ahead.register(RBP)? })
}

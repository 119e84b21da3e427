//! The raw frames of machine code on the heap, and the functions that run at each place in it.

use tickscope_reader::{Function, RawFrame, RawFrames, digest};

use super::code::{Code, Kind};
use super::heap::Heap;
use super::optimised::Optimised;
use super::{baseline, functions, kinds, regexps};

/// `owner` is the function of baseline code, or the data of a regular expression, with what tells it from any other.
pub fn frame(heap: &Heap<'_>, code: &Code, pc: u64, owner: Option<(u64, u64)>) -> Option<RawFrame> {
    let (detail, mut identity) = owner.unwrap_or_default();
    if matches!(code.kind, Kind::Maglev | Kind::TurboFan) {
        identity = Optimised::of(heap, code)?.id()?;
    }
    Some(RawFrame {
        kind: kinds::CODE,
        code: code.start,
        check: digest(&[code.object, code.size, code.kind as u64, identity]),
        position: pc.wrapping_sub(code.start),
        detail,
    })
}

pub fn describe(heap: &Heap<'_>, frame: &RawFrame, function: &mut Function) -> Option<()> {
    let code = Code::starting_at(heap, frame.code)?;
    function.code = code.start..code.start.checked_add(code.size)?;
    function.tier.push(match code.kind {
        Kind::Baseline => b"baseline",
        Kind::Maglev => b"maglev",
        Kind::TurboFan => b"optimized",
        Kind::RegExp => b"regexp",
        Kind::Stub => b"builtin",
    });
    match code.kind {
        Kind::RegExp => regexps::describe(heap, frame.detail, function)?,
        Kind::Stub => function.name.push(b"(stub)"),
        _ => {}
    }
    Some(())
}

pub fn push_calls(heap: &Heap<'_>, frame: &RawFrame, calls: &mut RawFrames<'_>) -> Option<()> {
    let code = Code::starting_at(heap, frame.code)?;
    match code.kind {
        Kind::Baseline => {
            calls.push(functions::frame(heap, frame.detail, baseline::place(heap, &code, frame.position)?)?)
        }
        Kind::Maglev | Kind::TurboFan => Optimised::of(heap, &code)?.push_calls(&code, frame.position, calls),
        Kind::RegExp | Kind::Stub => Some(()),
    }
}

//! From a control frame to a key, and from that to a function and a line.
//!
//! Objects move, and addresses are reused. So code in a method is keyed by the serial number of the method's definition,
//! and all other code by the text of its label and path.

use core::fmt::Write;

use tickscope_reader::{Function, Notes, RawFrame, digest};

use super::classes::push_owner;
use super::control::{ControlFrame, Kind, Method, Scope};
use super::iseq::{Iseq, Label};
use super::objects::Bytes;
use super::symbols::Symbols;
use super::vm::Vm;

// The kinds of raw frame. The detail of each is the address of a control frame, which holds still during a sample.
/// Code in a method. Its position is an address in the bytecode.
const IN_METHOD: u8 = 1;
/// A file, a class's body, a string given to `eval`, or a block in one of those. Its position is its line.
const IN_SCRIPT: u8 = 2;
const C_METHOD: u8 = 3;

/// A frame that cannot be described, and so becomes a gap.
pub const UNREADABLE: RawFrame = RawFrame { kind: 0, code: 0, check: 0, position: 0, detail: 0 };

/// Where a frame is running.
#[derive(Clone, Copy)]
pub struct Place {
    /// The frame itself, or the `rescue` or `ensure` clause that it is in.
    pub frame: ControlFrame,
    /// The address of any word of the instruction, or zero if it is not known.
    pub position: u64,
}

/// A method that was named without the symbol table gets another key, and so its full name, once that is found.
fn method_digest(vm: &Vm<'_>, method: Method) -> u64 {
    digest(&[method.serial, method.owner, vm.has_symbols.into()])
}

pub fn c_method_key(vm: &Vm<'_>, frame: &ControlFrame, method: Method) -> RawFrame {
    RawFrame {
        kind: C_METHOD,
        code: method.id,
        check: method_digest(vm, method),
        position: 0,
        detail: frame.address,
    }
}

#[inline]
pub fn bytecode_key(vm: &Vm<'_>, frame: &ControlFrame, scope: &Scope, place: Place) -> Option<RawFrame> {
    let detail = place.frame.address;
    let check = scope.method.map_or(0, |method| method_digest(vm, method));
    if scope.method.is_some() && !scope.is_in_eval {
        return Some(RawFrame { kind: IN_METHOD, code: frame.iseq, check, position: place.position, detail });
    }
    let iseq = Iseq::read(vm, frame.iseq)?;
    let Label { block_levels, base, .. } = iseq.label(vm)?;
    let code = digest(&[
        base.digest(vm)?,
        block_levels.into(),
        iseq.path(vm)?.digest(vm)?,
        iseq.first_line(vm)?.into(),
    ]);
    let line = Iseq::read(vm, place.frame.iseq)?.line(vm, place.position)?;
    Some(RawFrame { kind: IN_SCRIPT, code, check, position: line.into(), detail })
}

pub fn describe(vm: &Vm<'_>, notes: &mut Notes, raw: &RawFrame, function: &mut Function) -> Option<()> {
    const MAX_HANDLERS: usize = 256;
    if raw.kind == UNREADABLE.kind {
        return None;
    }
    let addresses =
        (raw.detail..u64::MAX).step_by(vm.offsets.control_frame_bytes as usize).take(MAX_HANDLERS);
    let frame = addresses
        .map_while(|address| ControlFrame::read(vm, address))
        .find(|frame| frame.kind != Kind::Handler)?;
    let method = frame.scope(vm)?.method;
    if raw.kind == C_METHOD {
        push_owner(vm, notes, method?.owner, &mut function.name)?;
        match Symbols::find(vm, notes) {
            Some(symbols) => symbols.name(vm, method?.id)?.push_to(vm, &mut function.name)?,
            None => function.name.push(b"[C method]"),
        }
        return Some(());
    }

    let iseq = Iseq::read(vm, frame.iseq)?;
    let label = iseq.label(vm)?;
    match label.block_levels {
        0 => {}
        1 => function.name.push(b"block in "),
        levels => write!(function.name, "block ({levels} levels) in ").ok()?,
    }
    if label.is_method
        && let Some(method) = method
    {
        push_owner(vm, notes, method.owner, &mut function.name)?;
    }
    label.base.push_to(vm, &mut function.name)?;
    let path = iseq.path(vm)?;
    if !is_built_in(vm, path)? {
        path.push_to(vm, &mut function.file)?;
        function.first_line = iseq.first_line(vm)?;
    }
    Some(())
}

/// A frame that has no line gets zero, so that the answer is cached.
pub fn line(vm: &Vm<'_>, raw: &RawFrame) -> Option<u32> {
    if raw.kind == C_METHOD {
        return Some(0);
    }
    let iseq = Iseq::read(vm, ControlFrame::read(vm, raw.detail)?.iseq)?;
    if is_built_in(vm, iseq.path(vm)?)? {
        Some(0)
    } else if raw.kind == IN_SCRIPT {
        Some(raw.position as u32)
    } else {
        iseq.line(vm, raw.position)
    }
}

/// Each release rewrites more of the core methods in Ruby. They have no file, and are shown like those in C.
fn is_built_in(vm: &Vm<'_>, path: Bytes) -> Option<bool> {
    path.starts_with(vm, b"<internal:")
}

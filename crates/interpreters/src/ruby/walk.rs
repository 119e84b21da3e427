//! Walking the control frames, and placing them among the native frames.

use core::ops::Range;

use tickscope_reader::{NativeStack, RawFrames};

use super::context::Context;
use super::control::{ControlFrame, Kind, Scope};
use super::functions::{Place, UNREADABLE, bytecode_key, c_method_key};
use super::objects::Object;
use super::position;
use super::tags::{Census, Pairing, Tags};
use super::vm::Vm;
use super::yjit;

/// Hidden frames never fill the buffer, so this bounds a walk through a damaged stack.
const MAX_CONTROL_FRAMES: usize = 1 << 14;

pub fn walk(
    vm: &Vm<'_>,
    context: &Context,
    native: NativeStack<'_>,
    frames: &mut RawFrames<'_>,
) -> Option<()> {
    let tags = Tags::new(vm, native, context.tag);
    let census = Census::take(tags.clone());
    let walker = Walker { vm, context, native, tags };
    let guess = census.first_guess();
    let pairing = census.pairing(walker.pass(guess, frames)?);
    if pairing != guess {
        frames.truncate(0);
        walker.pass(pairing, frames)?;
    }
    Some(())
}

struct Walker<'a> {
    vm: &'a Vm<'a>,
    context: &'a Context,
    native: NativeStack<'a>,
    tags: Tags<'a>,
}

impl Walker<'_> {
    /// Pushes and places all frames, and returns how many were entry frames.
    fn pass(&self, pairing: Pairing, frames: &mut RawFrames<'_>) -> Option<usize> {
        let paired = self.tags.clone().filter(|tag| tag.site == pairing.site).skip(pairing.extra_tags);
        let mut runners = core::iter::repeat_n(0, pairing.extra_entries).chain(paired.map(|tag| tag.index));
        // The native frames that the present call of `vm_exec` has called. That call is at the end.
        let mut callees = 0..runners.next().unwrap_or(self.native.end());
        let mut entries = 0_usize;
        let outcome = self.push_frames(frames, &mut callees, |callees| {
            entries = entries.wrapping_add(1);
            *callees = callees.end..runners.next().unwrap_or(self.native.end());
        });
        frames.place(callees.end);
        outcome.map(|()| entries)
    }

    fn push_frames(
        &self,
        frames: &mut RawFrames<'_>,
        callees: &mut Range<usize>,
        mut next_run: impl FnMut(&mut Range<usize>),
    ) -> Option<()> {
        let vm = self.vm;
        let mut handler = None;
        // The function of the last frame, if that was a C method's.
        let mut c_function = None;
        let addresses = self.context.frames.clone().step_by(vm.offsets.control_frame_bytes as usize);
        for (depth, address) in addresses.enumerate() {
            if depth == MAX_CONTROL_FRAMES {
                return None;
            }
            let frame = match ControlFrame::read(vm, address) {
                Some(frame) => frame,
                None if depth == 0 => continue,
                None => return None,
            };
            if let Some(function) = c_function.take()
                && !frame.runs_bytecode()
            {
                callees.start = self.c_caller(function, callees.clone());
                frames.place(callees.start);
            }
            if frame.kind == Kind::Hidden {
                continue;
            }
            let scope = frame.scope(vm);
            if depth == 0
                && !scope.as_ref().is_some_and(|scope| is_fully_built(vm, &frame, scope, self.native))
            {
                continue;
            }
            if frame.kind == Kind::CMethod {
                let method = scope.and_then(|scope| scope.method);
                frames.push(method.map_or(UNREADABLE, |method| c_method_key(vm, &frame, method)))?;
                c_function = method.map(|method| method.implementation);
                continue;
            }
            let place = handler.take().unwrap_or_else(|| {
                let position = if depth == 0 {
                    position::of_innermost(vm, &frame, self.native, callees.end)
                } else {
                    position::of_caller(&frame)
                };
                Place { frame, position }
            });
            if frame.kind == Kind::Handler {
                handler = Some(place);
            } else {
                frames.push(
                    scope.and_then(|scope| bytecode_key(vm, &frame, &scope, place)).unwrap_or(UNREADABLE),
                )?;
            }
            if frame.is_entry() || (depth == 0 && frame.is_called_from_c(vm)) {
                frames.place(callees.end);
                next_run(callees);
            }
        }
        Some(())
    }

    /// The index of the native frame that called a C method from C, which takes no call of `vm_exec`.
    fn c_caller(&self, function: u64, callees: Range<usize>) -> usize {
        const MAX_FUNCTION_BYTES: u64 = 2048;
        let pc = |index: usize| self.native.0.get(index).map_or(0, |frame| frame.pc);
        let distance = |&index: &usize| pc(index).wrapping_sub(function);
        if let Some(own) = callees.clone().min_by_key(distance)
            && distance(&own) < MAX_FUNCTION_BYTES
        {
            return own.wrapping_add(1);
        }
        // The function has made a tail call, or is not running yet. The call came through the interpreter, so take the
        // end of its first run of frames.
        let is_interpreter = |&index: &usize| self.vm.code.contains(&pc(index));
        let run = callees.clone().skip_while(|index| !is_interpreter(index)).take_while(is_interpreter);
        run.last().unwrap_or(callees.end)
    }
}

/// Some builds publish a frame before they fill it in, so the innermost may be partly that of an earlier call.
fn is_fully_built(vm: &Vm<'_>, frame: &ControlFrame, scope: &Scope, native: NativeStack<'_>) -> bool {
    match (frame.kind, scope.method) {
        (Kind::CMethod, _) => frame.iseq == 0,
        _ if yjit::runs_another_frame(vm, frame.address, native) => false,
        (Kind::Method, Some(method)) => {
            // Compaction updates the two references at different times.
            let moved = |iseq| Object::read(vm, iseq).map(|object| object.address);
            method.implementation == frame.iseq || moved(method.implementation) == moved(frame.iseq)
        }
        _ => frame.iseq != 0,
    }
}

//! Walking the frames of each entry into the interpreter, in the order of the native stack.

use tickscope_reader::{Fields, NativeFrame, NativeStack, RawFrames, Target};

use super::native::{Code, code_at, state_of};
use super::objects::{Callee, c_frame, state};
use super::sites::Site;
use super::stack::{Next, caller_by, link, link_of};
use super::top::Activation;
use super::trace::{Snapshot, Trace};
use super::vm::Vm;
use super::{builtins, source};

/// How many states can each have frames on both sides of another state's.
const MAX_INTERLEAVED: usize = 32;

pub fn walk(target: &mut Target<'_>, native: NativeStack<'_>, frames: &mut RawFrames<'_>) -> Option<()> {
    let vm: Vm = target.layout();
    let thread = target.thread;
    // The states that have more frames further out, each with the base of the next.
    let mut unfinished = [None::<(u64, u64)>; MAX_INTERLEAVED];
    for (index, &frame) in native.0.iter().enumerate() {
        let (site, _) = vm.site(frame.pc);
        if frame.is_generated || matches!(site, Site::Other | Site::Idle) {
            continue;
        }
        let Some(state) = state_of(thread, frame.sp) else {
            // A callback's C frame gets its state late.
            if site == Site::CallbackEdge {
                continue;
            }
            return None;
        };
        // A yield or an error takes a C frame off its state's list before it leaves the native stack.
        if !(1..=frame.sp).contains(&(thread.u64_at(state, state::C_FRAME)? & !c_frame::FLAGS)) {
            continue;
        }

        let callee = native.0.get(index.wrapping_sub(1)).copied();
        let is_under_leaf = index == 1 && callee.is_some_and(|callee| keeps_registers(&vm, callee));
        let activation = Activation {
            thread,
            frame,
            state,
            has_registers: index == 0 || is_under_leaf,
            leaf_sp: native.0.first()?.sp,
        };
        let globals = thread.pointer_at(state, state::GLOBALS)?;
        let mut walker = Walker { target, frames, vm: &vm, globals };
        let resumed = unfinished.iter_mut().find(|entry| entry.is_some_and(|(other, _)| other == state));
        let top = match (resumed.and_then(Option::take), callee) {
            (Some((_, base)), _) => activation.waiting_at(base),
            (None, Some(callee)) if frame.pc == vm.pc_under_trace() => {
                walker.top_under_trace(&activation, callee, index == 1)
            }
            (None, _) => activation.top(site),
        };
        let base_below = top.and_then(|top| walker.push_from(top));
        frames.place(index);
        let is_outermost = thread.u64_at(frame.sp, c_frame::PREVIOUS)? == 0;
        match base_below {
            Some(_) if is_outermost => {}
            Some(base) => *unfinished.iter_mut().find(|entry| entry.is_none())? = Some((state, base)),
            // The allocator has overwritten the first frames, so the state's resumer stands for them all.
            None if is_outermost && !frames.has_overflowed() && activation.is_moving_stack() => {
                frames.truncate(0)
            }
            None => return None,
        }
    }
    Some(())
}

/// Whether the interpreter's registers are intact while this frame is on top of it.
fn keeps_registers(vm: &Vm, frame: NativeFrame) -> bool {
    matches!(vm.site(frame.pc).0, Site::Helper | Site::EnteringTrace | Site::LeavingTrace)
}

/// Pushes the frames of one entry into the interpreter.
struct Walker<'w, 't, 'f> {
    target: &'w mut Target<'t>,
    frames: &'w mut RawFrames<'f>,
    vm: &'w Vm,
    globals: u64,
}

impl Walker<'_, '_, '_> {
    /// Pushes the frames from `next` down to the link to C, and returns the base below that.
    fn push_from(&mut self, mut next: Next) -> Option<u64> {
        let thread = self.target.thread;
        // Not every frame is pushed, so the depth limit does not end this loop.
        for _ in 0..link::MAX_DISTANCE / 16 {
            let (base, pc) = match next {
                Next::Frame { base, pc } => (base, pc),
                Next::Native { base } => return Some(base),
            };
            let callee = Callee::below(thread, base)?;
            if pc.is_some_and(|pc| !callee.has_instruction(pc)) {
                return None;
            }
            self.push(callee, pc, false)?;
            next = caller_by(thread, base, link_of(thread, base)?)?;
        }
        None
    }

    fn push(&mut self, callee: Callee, pc: Option<u64>, is_branch_not_taken: bool) -> Option<()> {
        let frame = match callee {
            Callee::Lua(prototype) => {
                Some(source::frame(self.target.thread, prototype, pc, is_branch_not_taken, self.globals)?)
            }
            Callee::Native { number, .. } => builtins::frame(self.target, self.globals, number),
            Callee::Dummy => None,
        };
        frame.map_or(Some(()), |frame| self.frames.push(frame))
    }

    /// For a C frame that has jumped to `code`, which is mostly a trace or the way into or out of one. Pushes the frames that
    /// are not in memory, and returns the first that is.
    fn top_under_trace(
        &mut self,
        activation: &Activation<'_>,
        code: NativeFrame,
        is_leaf: bool,
    ) -> Option<Next> {
        let (thread, offsets) = (self.target.thread, &self.vm.globals);
        let (site, _) = self.vm.site(code.pc);
        if matches!(site, Site::EnteringTrace | Site::LeavingTrace | Site::Ordinary | Site::Linked(..)) {
            return activation.top(if site == Site::LeavingTrace { site } else { Site::Ordinary });
        }
        // The exit handler, and an error, move the base to the state. A finalizer may then run traces on another state.
        let jit_base = thread.pointer_at(self.globals, offsets.jit_base);
        let base =
            jit_base.filter(|&base| activation.is_in_stack(base)).or_else(|| activation.saved_base())?;
        match site {
            Site::Exiting { is_noted: true } => self.top_in_exit(activation, base),
            Site::Exiting { is_noted: false } => Some(Next::Frame { base, pc: None }),
            _ => match code_at(self.target, self.vm, self.globals, code.pc, is_leaf)? {
                Code::Trace(trace) => {
                    let [first, second] = trace.stretch(thread, base, code.pc)?;
                    self.push_inlined(&first, &second, first.is_of_comparison())
                }
                Code::ExitStub => Some(Next::Frame { base, pc: None }),
            },
        }
    }

    /// The exit handler writes the frames of a snapshot, and then moves the base up to the innermost. After that it may
    /// flush the traces, or run a finalizer whose own exits are noted in its place. So the snapshot has to fit the stack.
    fn top_in_exit(&mut self, activation: &Activation<'_>, base: u64) -> Option<Next> {
        let (thread, offsets) = (self.target.thread, &self.vm.globals);
        let number = thread.u32_at(self.globals, offsets.exit_trace)?;
        let index = thread.u32_at(self.globals, offsets.exit_snapshot)?;
        if let Some(trace) = Trace::numbered(thread, offsets, self.globals, number)
            && let Some(exit) = trace.snapshot(thread, base, index.into())
            && let Some(callee) = Callee::below(thread, base)
        {
            if callee.has_instruction(exit.pc) {
                return Some(Next::Frame { base, pc: Some(exit.pc) });
            }
            if exit.outermost_pc().is_some_and(|pc| callee.has_instruction(pc)) {
                return self.push_inlined(&exit, &exit, false);
            }
        }
        activation.waiting_at(base)
    }

    /// Pushes the frames that both snapshots have, down to the one in which the trace runs, and returns its caller.
    fn push_inlined(
        &mut self,
        first: &Snapshot<'_>,
        second: &Snapshot<'_>,
        is_of_comparison: bool,
    ) -> Option<Next> {
        let is_not_taken = |pc| is_of_comparison && pc == Some(first.pc);
        let length = self.frames.len();
        let mut next = Next::Frame { base: first.top, pc: Some(first.pc) };
        while let Next::Frame { base, pc } = next
            && base >= first.base
        {
            let is_shared = first.shares_frame(second, base);
            if is_shared && let Some(callee) = first.callee(base, pc) {
                self.push(callee, pc, is_not_taken(pc))?;
            } else if base > first.base {
                self.frames.truncate(length);
            } else {
                // The function in memory is right unless a tail call has replaced it. If the trace has returned from
                // the first snapshot's function, then the base has moved down to that of the second.
                let callee = Callee::below(self.target.thread, base)?;
                let is_own = |pc: &u64| callee.has_instruction(*pc);
                if pc.is_some_and(|pc| !is_own(&pc)) {
                    self.frames.truncate(length);
                }
                let pc = pc.filter(is_own).or_else(|| second.outermost_pc().filter(is_own));
                self.push(callee, pc, is_not_taken(pc))?;
            }
            next = first.caller(base)?;
        }
        Some(next)
    }
}

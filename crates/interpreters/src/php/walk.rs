//! Following the chain of `zend_execute_data` from the innermost frame.

use tickscope_reader::{Architecture, Fields, NativeStack, RawFrame, RawFrames};

use super::names::{FIBER, FRAMELESS, FUNCTION, Keys, MAIN};
use super::opline;
use super::placement::{CALLED_FROM_C, DELEGATES, ENDS_GROUP};
use super::structures::{ExecuteData, FunctionType, OPLINE_BYTES, Vm, ZendFunction};

/// In `zend_generator`. Its parent is the generator that it is yielding from.
const GENERATOR_EXECUTE_DATA: u64 = 56;
const GENERATOR_PARENT: u64 = 152;
const GENERATOR_PLACEHOLDER: u64 = 184;
const GENERATOR_IS_RUNNING: u8 = 1;

/// Frames that are left out never reach the depth limit, so this ends a cycle of them.
const MAX_SKIPPED: u32 = 64;

/// Pushes the frames, with the marks that placing them needs. Returns `None` if the chain broke.
pub fn push_frames(
    vm: &Vm<'_>,
    globals: u64,
    native: NativeStack<'_>,
    frames: &mut RawFrames<'_>,
) -> Option<()> {
    let mut walk = Walk { vm, globals, native, frames, keys: Keys::default(), callee: None };
    let mut address = walk.innermost()?;
    let mut skipped = 0_u32;
    while address != 0 {
        let frame = vm.execute_data(address)?;
        let length = walk.frames.len();
        walk.visit(&frame)?;
        skipped = if walk.frames.len() > length { 0 } else { skipped.wrapping_add(1) };
        if skipped > MAX_SKIPPED {
            return None;
        }
        walk.callee = Some(frame);
        address = frame.caller;
    }
    Some(())
}

struct Walk<'a, 'f> {
    vm: &'a Vm<'a>,
    globals: u64,
    native: NativeStack<'a>,
    frames: &'a mut RawFrames<'f>,
    keys: Keys,
    /// The frame that was visited last.
    callee: Option<ExecuteData>,
}

impl Walk<'_, '_> {
    /// `zend_generator_resume` makes a generator's frame the current one before it links that frame to its caller, and
    /// until then the link is that of the last time. It keeps the true caller in a register that calls preserve.
    fn innermost(&self) -> Option<u64> {
        let vm = self.vm;
        let current = vm.thread.u64_at(self.globals, vm.offsets.current_execute_data)?;
        if current == 0
            || !self.native.0.first().is_some_and(|leaf| vm.zend_generator_resume().contains(&leaf.pc))
        {
            return Some(current);
        }
        let frame = vm.execute_data(current)?;
        if !frame.is_generator()
            || vm.thread.u8_at(frame.return_value, vm.offsets.generator_flags)? & GENERATOR_IS_RUNNING != 0
        {
            return Some(current);
        }
        let preserved: &[u16] = match vm.thread.architecture() {
            Architecture::X86_64 => &[3, 6, 12, 13, 14, 15],
            Architecture::Aarch64 => &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28],
        };
        for &number in preserved {
            if let Some(caller) = vm.thread.register(number).and_then(|value| vm.execute_data(value))
                && caller.address != current
                && vm.function(caller.function).is_some()
            {
                return Some(caller.address);
            }
        }
        // A generator that is destroyed at shutdown has no caller.
        if self.native.running(0, &vm.execute_ex()).is_none() { Some(0) } else { None }
    }

    fn visit(&mut self, frame: &ExecuteData) -> Option<()> {
        if frame.function == 0 {
            // Any other frame without a function is a dummy, which stands for no call.
            let is_placeholder = frame.address == frame.this.wrapping_add(GENERATOR_PLACEHOLDER);
            return if is_placeholder { self.push_delegators(frame.this) } else { Some(()) };
        }
        let pushed = match self.vm.function(frame.function) {
            Some(function) if function.kind == FunctionType::Internal => self.push_internal(frame, &function),
            Some(function) => self.push_user(frame, &function),
            None => None,
        };
        // The code of an `include` or `eval` is freed while its frame is still the current one.
        if self.callee.is_none() { Some(()) } else { pushed }
    }

    fn push_internal(&mut self, frame: &ExecuteData, function: &ZendFunction) -> Option<()> {
        if function.name == 0 {
            // A fiber's outermost frame is all zeros but for its function and its caller. The other function without a
            // name stands in for a missing constructor.
            let is_fiber = frame.call_info == 0 && frame.opline == 0 && frame.this == 0;
            return if is_fiber {
                self.frames.push(RawFrame { kind: FIBER, ..RawFrame::default() })
            } else {
                Some(())
            };
        }
        let raw = self.keys.raw_frame(self.vm, function, None)?;
        self.frames
            .push(RawFrame { detail: frame.address | if frame.is_top() { CALLED_FROM_C } else { 0 }, ..raw })
    }

    fn push_user(&mut self, frame: &ExecuteData, function: &ZendFunction) -> Option<()> {
        if function.is_trampoline() {
            return Some(());
        }
        let opline = match self.callee {
            Some(_) => opline::saved(self.vm, self.globals, frame, function),
            None => opline::live(self.vm, self.globals, self.native, frame, function),
        };
        let raw = self.keys.raw_frame(self.vm, function, opline)?;
        // A function without a frame can only have been interrupted, or have called back from C.
        if self.callee.is_none_or(|callee| callee.is_top())
            && let Some(opline) = opline
            && let Some(address) = opline::frameless_callee(self.vm, opline)
        {
            let callee = self.keys.raw_frame(self.vm, &self.vm.function(address)?, None)?;
            self.frames.push(RawFrame { kind: FRAMELESS, detail: address, ..callee })?;
        }
        let kind = if function.name == 0 && frame.caller == 0 { MAIN } else { FUNCTION };
        self.frames.push(RawFrame {
            kind,
            detail: frame.address | if frame.is_top() { ENDS_GROUP } else { 0 },
            ..raw
        })
    }

    /// One placeholder stands for all the generators that wait in `yield from`. It belongs to the outermost of them.
    fn push_delegators(&mut self, outermost: u64) -> Option<()> {
        let length = self.frames.len();
        let outcome = self.push_delegators_from_the_root(outermost);
        if outcome.is_some() {
            self.frames.reverse_after(length);
        } else {
            // The innermost are the ones that are missing, so the rest do not join up with the frames before.
            self.frames.truncate(length);
        }
        outcome
    }

    fn push_delegators_from_the_root(&mut self, mut generator: u64) -> Option<()> {
        let vm = self.vm;
        loop {
            let address = vm.thread.u64_at(generator, GENERATOR_EXECUTE_DATA)?;
            let parent = vm.thread.u64_at(generator, GENERATOR_PARENT)?;
            // The running generator has a parent as soon as it reaches a `yield from`, and no frame once it has returned.
            if parent == 0 || address == 0 || self.callee.is_some_and(|callee| callee.address == address) {
                return Some(());
            }
            let frame = vm.execute_data(address)?;
            let function = vm.function(frame.function)?;
            let mut opline = opline::saved(vm, self.globals, &frame, &function);
            if !vm.version.is_at_least(8, 4) {
                // Such a generator has already moved on to the opline at which it will resume.
                opline = opline
                    .map(|next| next.wrapping_sub(OPLINE_BYTES))
                    .filter(|&own| function.has_opline(own));
            }
            let raw = self.keys.raw_frame(vm, &function, opline)?;
            self.frames.push(RawFrame { detail: address | DELEGATES, ..raw })?;
            generator = parent;
        }
    }
}

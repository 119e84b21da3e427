//! The step from a frame of Go's to its caller, which may be on another stack.

use tickscope_reader::{Fields, NativeFrame, Step, Target};
use tickscope_unwind::Caller;

use super::machine::{Machine, STACK_HIGH};
use super::rule::{Activity, Kind, Rule};

// Registers, by their DWARF numbers.
const RAX: u16 = 0;
const RDX: u16 = 1;
const RSP: u16 = 7;
const R12: u16 = 12;

/// More than any function loses by aligning its stack pointer.
const MAX_ALIGNMENT: u64 = 4096;
const MAX_NESTED_CALLBACKS: usize = 256;

/// The first of a step's notes is the [`Activity`] of the frame and of its callees.
pub(super) fn step(target: &mut Target<'_>, frame: NativeFrame) -> Option<Step> {
    let rule = Rule::at(target, frame.pc)?;
    if rule.kind == Kind::Foreign {
        return None;
    }
    let activity = Activity(frame.notes[0] as u8 | rule.activity.0);
    let mut stepper = Stepper { target, frame, rule, activity };
    let caller = stepper.caller().unwrap_or(Caller::UNKNOWN);
    Some(Step { notes: [stepper.activity.0.into(), 0, 0], ..Step::shown(caller, frame.pc) })
}

struct Stepper<'a, 't> {
    target: &'a mut Target<'t>,
    frame: NativeFrame,
    rule: Rule,
    activity: Activity,
}

impl Stepper<'_, '_> {
    #[inline]
    fn caller(&mut self) -> Option<Caller> {
        let NativeFrame { sp, fp, .. } = self.frame;
        match self.rule.kind {
            Kind::Ordinary | Kind::Placeholder => self.leave(sp),
            Kind::Root => Some(Caller::NONE),
            Kind::Foreign | Kind::Unknown => None,
            // The walk looks one byte before a return address, and this one is an instruction that has yet to run.
            Kind::Injected => {
                let caller = self.leave(sp)?;
                Some(Caller { return_address: caller.return_address.checked_add(1)?, ..caller })
            }
            Kind::Clock => self.leave(self.sp_by(fp)?),
            // Assembly from outside the runtime may use the frame pointer's register for anything.
            Kind::Realigned => self.leave(self.sp_by(fp).filter(|own| own.wrapping_sub(sp) < MAX_ALIGNMENT)?),
            Kind::SystemStack => match self.machine_if_switched() {
                Some(machine) => self.leave(machine.saved_registers()?.0),
                None => self.leave(sp),
            },
            Kind::MoreStack => self.leave_morestack(),
            Kind::MCall if Machine::of(self.target)?.is_on_goroutine_stack(sp) => self.leave(sp),
            // The goroutine may already be running on another thread.
            Kind::MCall => self.scheduler_root(),
            Kind::Gogo if self.machine_if_switched().is_some() => self.scheduler_root(),
            Kind::Gogo if Machine::of(self.target)?.is_on_goroutine_stack(sp) => self.scheduler_root(),
            Kind::Gogo => self.leave(sp),
            Kind::EnteringC => self.leave(self.register(RDX)?),
            Kind::InC => self.leave_c(),
            Kind::Callback => self.leave_callback(),
            Kind::Cloned if self.register(RAX)? == 0 => Some(Caller::NONE),
            Kind::Cloned => self.leave(sp),
            Kind::Forking => Some(Caller { return_address: self.register(R12)?, sp, fp }),
        }
    }

    /// The caller, given the stack pointer that the function's frame size counts from.
    #[inline]
    fn leave(&self, sp: u64) -> Option<Caller> {
        let slot = sp.checked_add(self.rule.frame_bytes.into())?;
        let thread = self.target.thread;
        let (fp, return_address) = if self.rule.has_saved_fp {
            let both = u128::from_le_bytes(thread.bytes_at(slot.checked_sub(8)?, 0)?);
            (both as u64, (both >> 64) as u64)
        } else {
            (self.frame.fp, thread.read_u64(slot)?)
        };
        Some(Caller { return_address, sp: slot.checked_add(8)?, fp })
    }

    /// That stack pointer, by the function's frame pointer.
    fn sp_by(&self, fp: u64) -> Option<u64> {
        fp.checked_add(8)?.checked_sub(self.rule.frame_bytes.into())
    }

    /// Only the leaf has registers.
    fn register(&self, number: u16) -> Option<u64> {
        let thread = self.target.thread;
        let is_leaf = self.frame.is_interrupted && thread.register(RSP)? == self.frame.sp;
        if is_leaf { thread.register(number) } else { None }
    }

    /// The thread's record, if this frame is at the very place where a switch to the system stack arrives.
    fn machine_if_switched(&self) -> Option<Machine<'_>> {
        Machine::of(self.target).filter(|machine| machine.system_sp() == Some(self.frame.sp))
    }

    fn scheduler_root(&mut self) -> Option<Caller> {
        self.activity.0 |= Activity::SCHEDULING.0;
        Some(Caller::NONE)
    }

    /// `morestack` grows its caller's stack, or else preempts it. Once in the scheduler, the goroutine is gone or another.
    fn leave_morestack(&mut self) -> Option<Caller> {
        let Some(machine) = self.machine_if_switched() else { return self.leave(self.frame.sp) };
        match machine.saved_registers() {
            Some((sp, pc)) if !self.activity.has(Activity::SCHEDULING) => {
                Some(Caller { return_address: pc, sp, fp: 0 })
            }
            _ => self.scheduler_root(),
        }
    }

    /// `asmcgocall` keeps the goroutine and the depth in its stack, which a callback may move. With no goroutine, it keeps
    /// the stack pointer itself.
    fn leave_c(&self) -> Option<Caller> {
        let (thread, sp) = (self.target.thread, self.frame.sp);
        let depth_offset = if self.target.version.is_at_least(1, 22) { 0 } else { 40 };
        let depth = thread.u64_at(sp, depth_offset)?;
        match thread.u64_at(sp, depth_offset.wrapping_add(8))? {
            0 => self.leave(depth),
            g => self.leave(thread.u64_at(g, STACK_HIGH)?.checked_sub(depth)?),
        }
    }

    /// `cgocallback` has a frame of one size on both stacks. The goroutine's leads back to the Go that called C, which would
    /// leave out the C.
    fn leave_callback(&mut self) -> Option<Caller> {
        let caller = self.leave(self.frame.sp)?;
        let is_on_goroutine_stack =
            matches!(Rule::at(self.target, caller.return_address)?.kind, Kind::Placeholder | Kind::Root);
        if !is_on_goroutine_stack {
            return Some(caller);
        }
        match self.callback_on_system_stack() {
            Some(sp) => self.leave(sp),
            // A panic has abandoned the frames of C. This return address can be a function's first byte.
            None => Some(Caller { return_address: caller.return_address.checked_add(1)?, ..caller }),
        }
    }

    /// The frames of `cgocallback` on the system stack form a list. The one that belongs to this frame has the same second
    /// argument, which points into the frame of the C that called.
    fn callback_on_system_stack(&self) -> Option<u64> {
        let thread = self.target.thread;
        let mut sp = Machine::of(self.target)?.system_sp()?;
        if self.frame.is_interrupted {
            return Some(sp);
        }
        let argument = thread.u64_at(self.frame.sp, 8)?;
        for _ in 0..MAX_NESTED_CALLBACKS {
            if thread.u64_at(sp, u64::from(self.rule.frame_bytes).wrapping_add(16))? == argument {
                return Some(sp);
            }
            sp = thread.pointer_at(sp, 0).filter(|&outer| outer > sp)?;
        }
        None
    }
}

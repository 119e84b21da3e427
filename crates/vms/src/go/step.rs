//! The step from a frame of Go's to its caller, which may be on another stack.

use tickscope_reader::{Fields, NativeFrame, Step, StepNotes, Target};
use tickscope_unwind::Caller;

use super::machine::{Machine, STACK_HIGH};
use super::rule::{Activity, Kind, Rule};

/// A register's DWARF number, and its index in a signal's context.
type Register = (u16, u64);
const RAX: Register = (0, 13);
const RDX: Register = (1, 12);
const RBP: Register = (6, 10);
const RSP: Register = (7, 15);
const R12: Register = (12, 4);
const RIP: Register = (16, 16);

/// More than any function loses by aligning its stack pointer.
const MAX_ALIGNMENT: u64 = 4096;

/// What a step leaves for the next, and for the reader's `walk`.
pub(super) struct Notes {
    /// That of the frame and of its callees.
    pub activity: Activity,
    /// The registers of the frame's caller, if a signal interrupted that. Otherwise it is zero.
    signal_context: u64,
    /// The step may have passed over frames of C.
    pub has_skipped_c: bool,
}

impl Notes {
    pub fn from_words([activity, signal_context, has_skipped_c]: StepNotes) -> Self {
        Self { activity: Activity(activity as u8), signal_context, has_skipped_c: has_skipped_c != 0 }
    }
}

pub(super) fn step(target: &mut Target<'_>, frame: NativeFrame) -> Option<Step> {
    let rule = Rule::at(target, frame.pc)?;
    // On a thread that Go does not know, the walk's own guess is as good as any.
    if rule.kind == Kind::Foreign || (rule.kind == Kind::BareC && Machine::of(target).is_none()) {
        return None;
    }
    let Notes { activity, signal_context, .. } = Notes::from_words(frame.notes);
    let frame = NativeFrame { is_interrupted: frame.is_interrupted || signal_context != 0, ..frame };
    // The functions that inject a call do it themselves, and spend most of their time in callees that do not.
    let own = if frame.is_interrupted { rule.activity.0 } else { rule.activity.0 & !Activity::INJECTING.0 };
    let mut stepper = Stepper { target, frame, rule, activity: Activity(activity.0 | own), signal_context };
    let caller = stepper.caller().unwrap_or(Caller::UNKNOWN);
    let is_signal_return = rule.kind == Kind::SignalReturn;
    let notes = [
        stepper.activity.0.into(),
        if is_signal_return { frame.sp } else { 0 },
        (rule.kind == Kind::BareC && caller != Caller::UNKNOWN).into(),
    ];
    // Go's handler blocks our signal, which then arrives at the start of the call that it has injected. On a crowded core
    // that is true of many samples, and their time is the interrupted function's.
    if rule.kind == Kind::Injected && frame.is_interrupted && rule.frame_bytes == 0 {
        return Some(Step { notes, ..Step::hidden(caller) });
    }
    let shown = frame.pc.wrapping_add((is_signal_return && !frame.is_interrupted).into());
    Some(Step { notes, ..Step::shown(caller, shown) })
}

/// The walk looks one byte before a return address. This makes it look at the very address, where no call has ended.
fn not_after_call(caller: Caller) -> Option<Caller> {
    Some(Caller { return_address: caller.return_address.checked_add(1)?, ..caller })
}

struct Stepper<'a, 't> {
    target: &'a mut Target<'t>,
    frame: NativeFrame,
    rule: Rule,
    activity: Activity,
    signal_context: u64,
}

impl Stepper<'_, '_> {
    #[inline]
    fn caller(&mut self) -> Option<Caller> {
        let NativeFrame { sp, fp, .. } = self.frame;
        match self.rule.kind {
            Kind::SignalHandler if self.activity.has(Activity::INJECTING) => None,
            Kind::Ordinary | Kind::Placeholder | Kind::SignalHandler => self.leave(sp),
            Kind::Root => Some(Caller::NONE),
            Kind::Foreign | Kind::Unknown => None,
            Kind::Injected => not_after_call(self.leave(sp)?),
            Kind::SignalReturn => {
                let saved = |register| self.saved_register(sp, register);
                not_after_call(Caller { return_address: saved(RIP)?, sp: saved(RSP)?, fp: saved(RBP)? })
            }
            Kind::BareC => self.skip_c(),
            Kind::Clock => self.leave(self.sp_by(fp)?),
            // Assembly from outside the runtime may use the frame pointer's register for anything.
            Kind::Realigned => self.leave(self.sp_by(fp).filter(|own| own.wrapping_sub(sp) < MAX_ALIGNMENT)?),
            Kind::SystemStack => match self.machine_if_switched() {
                Some(machine) => self.leave(machine.saved_registers()?.0),
                None => self.leave(sp),
            },
            Kind::MoreStack => self.leave_morestack(),
            // A sleeper's thread pointer may not be known, and no thread sleeps before it has switched stacks.
            Kind::MCall
                if Machine::of(self.target).is_some_and(|machine| machine.is_on_goroutine_stack(sp)) =>
            {
                self.leave(sp)
            }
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

    fn saved_register(&self, signal_context: u64, (_, index): Register) -> Option<u64> {
        const REGISTERS: u64 = 40;
        self.target.thread.u64_at(signal_context, index.wrapping_mul(8).wrapping_add(REGISTERS))
    }

    /// Only a frame that was interrupted has registers.
    fn register(&self, register: Register) -> Option<u64> {
        if self.signal_context != 0 {
            return self.saved_register(self.signal_context, register);
        }
        let thread = self.target.thread;
        let is_leaf = self.frame.is_interrupted && thread.register(RSP.0)? == self.frame.sp;
        if is_leaf { thread.register(register.0) } else { None }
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

    /// The size of the frame that `asmcgocall` makes, and the offset in it of its two words.
    fn frame_for_c(&self) -> (u64, u64) {
        if self.target.version.is_at_least(1, 22) { (16, 0) } else { (64, 40) }
    }

    /// `asmcgocall` keeps the depth in the goroutine's stack, which a callback may move, and then the goroutine. With no
    /// goroutine, it keeps the stack pointer itself.
    fn leave_c(&self) -> Option<Caller> {
        let thread = self.target.thread;
        let words = self.frame.sp.checked_add(self.frame_for_c().1)?;
        let depth = thread.read_u64(words)?;
        match thread.u64_at(words, 8)? {
            0 => self.leave(depth),
            g => self.leave(thread.u64_at(g, STACK_HIGH)?.checked_sub(depth)?),
        }
    }

    /// Goes straight to the `asmcgocall` through which the goroutine called C. Its frame is where the switch arrived.
    fn skip_c(&mut self) -> Option<Caller> {
        let (thread, machine) = (self.target.thread, Machine::of(self.target)?);
        let arrival = machine.arrivals().find(|&sp| sp > self.frame.sp)?;
        let (frame_bytes, words) = self.frame_for_c();
        let sp = arrival.checked_sub(frame_bytes)? & !15;
        let return_address = thread.read_u64(sp.checked_sub(8)?)?;
        let is_call = thread.u64_at(sp, words.wrapping_add(8))? == machine.goroutine()?
            && Rule::at(self.target, return_address.checked_sub(1)?)?.kind == Kind::InC;
        is_call.then_some(Caller { return_address, sp, fp: 0 })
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
            // A panic has abandoned the frames of C.
            None => not_after_call(caller),
        }
    }

    /// The twin of this frame has the same second argument, which points into the frame of the C that called.
    fn callback_on_system_stack(&self) -> Option<u64> {
        let (thread, machine) = (self.target.thread, Machine::of(self.target)?);
        if self.frame.is_interrupted {
            return machine.system_sp();
        }
        let argument = thread.u64_at(self.frame.sp, 8)?;
        let offset = u64::from(self.rule.frame_bytes).wrapping_add(16);
        machine.arrivals().find(|&sp| thread.u64_at(sp, offset) == Some(argument))
    }
}

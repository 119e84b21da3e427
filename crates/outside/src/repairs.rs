//! Keeping a traced thread's system calls as they would have been without us.
//!
//! Two things disturb them. A signal that the program ignores is thrown away only if nobody traces it, and otherwise wakes the
//! thread. And where perf is refused, we have only `PTRACE_INTERRUPT`, which a call takes for a signal. Either way the thread
//! stops before it sees the call's result, and there:
//!
//! - A call that failed with `EINTR` is made again. If it had a timeout, we end it when that would have run out.
//! - A transfer that was cut short is finished by further calls, and then given its whole count.
//!
//! A thread that has had a transfer cut also stops at each of its next calls, so that we can interrupt it between them.

use tickscope_os::outside::{SystemCall, Task, Tracee};
use tickscope_probe::sys;

use crate::cut_calls::{is_transfer, next_piece, restarted, timeout_of};

/// For this many calls after its last large transfer, a thread stops at each.
const WATCHED_CALLS: u32 = 200;
/// A write of up to this much to a pipe is never cut.
const SMALL_TRANSFER: i64 = 4096;

#[derive(Default)]
pub struct Repairs {
    is_interrupt_pending: bool,
    /// It is between the two stops of a call.
    is_in_call: bool,
    /// That call began while an interrupt may have been pending.
    may_be_cut: bool,
    watched_calls: u32,
    has_given_up: bool,
    /// When the call that was made again is to end, and with what result.
    deadline: Option<(u64, i64)>,
    /// The call that is being finished, with its count so far, and the length of the piece that is being moved.
    transfer: Option<(SystemCall, u64)>,
}

impl Repairs {
    pub fn stops_at_calls(&self) -> bool {
        self.is_in_call || self.watched_calls > 0 || self.deadline.is_some() || self.transfer.is_some()
    }

    /// Whether it would come to no harm if it were detached at this stop.
    pub fn is_settled(&self) -> bool {
        !self.is_in_call && !self.is_busy()
    }

    /// We are going to let go by `until_ns`, so it stops at no more calls than it has to.
    pub fn wind_down(&mut self, until_ns: u64) {
        self.watched_calls = 0;
        self.deadline.take_if(|&mut (deadline_ns, _)| deadline_ns > until_ns);
    }

    /// Whether a call of its is still in our hands.
    pub fn is_busy(&self) -> bool {
        self.is_interrupt_pending || self.transfer.is_some() || self.deadline.is_some()
    }

    /// Ends a transfer with its true count so far, and begins no other.
    pub fn give_up(&mut self, tracee: Tracee) {
        (self.has_given_up, self.deadline) = (true, None);
        if self.transfer.is_some() {
            self.interrupt(tracee);
        }
    }

    pub fn deadline_ns(&self) -> Option<u64> {
        Some(self.deadline.filter(|_| !self.is_interrupt_pending)?.0)
    }

    /// Has it stop soon. One that is known to be in a call does so anyway, when that ends.
    pub fn ask_to_stop(&mut self, tracee: Tracee) {
        if !self.is_in_call && self.transfer.is_none() {
            self.interrupt(tracee);
        }
    }

    pub fn interrupt(&mut self, tracee: Tracee) {
        if !std::mem::replace(&mut self.is_interrupt_pending, true) {
            tracee.interrupt();
        }
    }

    /// It has stopped on its way out of the kernel. `is_our_doing` says whether it would have run on without us, and
    /// `asleep_since_ns` is when its call began to wait, if it did.
    pub fn at_stop(
        &mut self,
        task: Task,
        is_our_doing: impl FnOnce() -> bool,
        asleep_since_ns: impl FnOnce() -> Option<u64>,
    ) {
        let tracee = Tracee(task.tid);
        self.is_interrupt_pending = false;
        if let Some((call, _)) = self.transfer {
            if self.has_given_up || !is_our_doing() {
                self.transfer = None;
                tracee.return_from(call);
            }
            return;
        }
        let Some(call) = tracee.system_call() else { return };
        if let Some(restarted) = restarted(call) {
            if !is_our_doing() {
                self.deadline = None;
                return;
            }
            tracee.return_from(restarted);
            if self.deadline.is_none()
                && let Some(since_ns) = asleep_since_ns()
                && let Some((timeout_ns, result)) = timeout_of(task, call)
            {
                self.deadline = Some((since_ns.saturating_add(timeout_ns), result));
            }
        } else if let Some(piece) = next_piece(task, call)
            && is_our_doing()
        {
            self.move_piece(tracee, call, piece);
        }
    }

    fn move_piece(&mut self, tracee: Tracee, call: SystemCall, (piece, length): (SystemCall, u64)) {
        if !self.has_given_up && tracee.make(piece).is_some() {
            self.transfer = Some((call, length));
            self.watched_calls = WATCHED_CALLS;
        }
    }

    /// It has stopped at the start or the end of a call.
    pub fn at_system_call(&mut self, task: Task) {
        let tracee = Tracee(task.tid);
        let was_interrupted = std::mem::take(&mut self.is_interrupt_pending);
        self.is_in_call = !self.is_in_call;
        if self.is_in_call {
            self.may_be_cut = was_interrupted;
            return;
        }
        self.watched_calls = self.watched_calls.saturating_sub(1);
        let Some(call) = tracee.system_call() else { return };
        if let Some((whole, length)) = self.transfer.take() {
            let whole = SystemCall { result: whole.result + call.result.max(0), ..whole };
            tracee.return_from(whole);
            if call.result as u64 == length
                && let Some(piece) = next_piece(task, whole)
            {
                return self.move_piece(tracee, whole, piece);
            }
        } else if let Some((deadline_ns, result)) = self.deadline.take()
            && restarted(call).is_some()
        {
            if sys::now_ns() < deadline_ns {
                self.deadline = Some((deadline_ns, result));
            } else {
                tracee.return_from(SystemCall { result, ..call });
            }
        } else if self.watched_calls > 0 && is_transfer(call.number) && call.result > SMALL_TRANSFER {
            self.watched_calls = WATCHED_CALLS;
        }
        // This stop has used up the interrupt. Another brings the thread to `at_stop`, still in the kernel.
        if was_interrupted || self.may_be_cut {
            self.interrupt(tracee);
        }
    }

    /// It has stopped inside a call, at an event.
    pub fn at_event(&mut self) {
        self.may_be_cut |= std::mem::take(&mut self.is_interrupt_pending);
    }
}

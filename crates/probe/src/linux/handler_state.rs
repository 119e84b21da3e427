//! What the signal handler remembers about a thread from one signal to the next.

use super::meter::Meter;
use super::switching::SwitchBudget;
use crate::announce::ThreadAnnouncer;

/// Only the thread's own handler uses it. All zeros is valid.
#[derive(Default)]
pub(crate) struct HandlerState {
    pub meter: Meter,
    pub budget: SwitchBudget,
    /// The collector has been told that the thread wants no perf event.
    pub has_declined_perf: bool,
    /// How many perf signals have come since the last kernel tick.
    pub perf_signals: u32,
    /// The value of the record's `armings` for which the meter was made.
    pub arming: u32,
    /// How many signals have come from the CPU timer or the interrupter.
    pub other_signals: u32,
    /// The interrupter gets no answer before this time.
    pub rest_until: u64,
    pub announcer: ThreadAnnouncer,
    /// A digest of the registers at the last perf signal, and when its handler began.
    pub perf_context: u64,
    pub perf_time: u64,
    pub last_cost_ns: u64,
}

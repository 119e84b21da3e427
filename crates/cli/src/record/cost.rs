//! Working out what a recording has cost, for the counters that the `Cost` line shows.

use std::fs::File;

use tickscope_os::{UnitCosts, process_cpu_ns};
use tickscope_recorder::Recorder;
use tickscope_wire::Counter;

pub struct CostMeter {
    uses_perf: bool,
    /// Measured once there has been a signal, so that a very brief run does not wait for it.
    units: Option<UnitCosts>,
    /// Our own CPU time when this piece of the recording began.
    earlier_ns: u64,
}

fn own_cpu_ns() -> u64 {
    process_cpu_ns(std::process::id()).unwrap_or(0)
}

impl CostMeter {
    pub fn new(uses_perf: bool) -> Self {
        Self { uses_perf, units: None, earlier_ns: 0 }
    }

    pub fn begin_piece(&mut self) {
        self.earlier_ns = own_cpu_ns();
    }

    pub fn update(&mut self, recorder: &mut Recorder<File>) {
        let [perf_signals, other_signals, switches] =
            [Counter::PerfSignals, Counter::OtherSignals, Counter::PerfSwitches]
                .map(|name| recorder.counter(name));
        if other_signals == 0 {
            return;
        }
        let units = *self.units.get_or_insert_with(|| UnitCosts::measure(self.uses_perf));
        let delivery_ns = perf_signals
            .saturating_mul(units.perf_signal)
            .saturating_add(other_signals.saturating_mul(units.signal));
        recorder.set_counter(Counter::DeliveryNs, delivery_ns);
        recorder.set_counter(Counter::SwitchesNs, switches.saturating_mul(units.perf_switch));
        recorder.set_counter(Counter::CollectorNs, own_cpu_ns().saturating_sub(self.earlier_ns));
    }
}

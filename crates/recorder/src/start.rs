//! The first record of a recording.

use tickscope_format::records::Start;
use tickscope_wire::Settings;

/// The calendar's clock, in nanoseconds since 1970.
pub fn unix_time_ns() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as u64)
}

/// Fills in the fields that are the same for every engine.
pub fn start_record(time_ns: u64, kernel_tick_ns: u64, rate_hz: u32, depth: u32) -> Start {
    Start {
        time_ns,
        unix_time_ns: unix_time_ns(),
        rate_hz: rate_hz.into(),
        period_ns: Settings::period_for(rate_hz),
        kernel_tick_ns,
        depth: depth.into(),
        architecture: std::env::consts::ARCH.into(),
        system: std::env::consts::OS.into(),
        tickscope_version: env!("CARGO_PKG_VERSION").into(),
        maker: tickscope_os::origin_id(),
        ..Start::default()
    }
}

/// The start of a recording that has a run's allocations, and none of its samples of time.
pub(crate) fn heap_only(start: Start) -> Start {
    Start {
        engine: "none".into(),
        wall_clock: false,
        thread_states: false,
        locks: false,
        perf_refusal: String::new(),
        ..start
    }
}

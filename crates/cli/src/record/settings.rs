//! From the command line to the probe's settings, with the best way of sampling that the system allows.

use tickscope_os::PerfOpener;
use tickscope_text::reason;
use tickscope_wire::Settings;

use super::arguments::{Arguments, EngineChoice, Signal};
use crate::failure::Failure;

/// The `si_fd` that marks our perf signals. A program is unlikely to have its own signals from so high a one.
const PERF_DESCRIPTOR: i32 = 917;

pub struct Sampling {
    pub settings: Settings,
    pub perf: Option<PerfOpener>,
    /// Why perf could not be used. Empty if it is used, or was not wanted.
    pub perf_refusal: String,
}

/// The engine that the options ask for. `Auto` is left for [`choose_sampling`] to try.
fn wanted_engine(arguments: &Arguments) -> EngineChoice {
    match arguments.engine {
        // It needs nothing to be opened, and with no time to sample it is never started.
        _ if arguments.no_cpu => EngineChoice::CpuTimer,
        // Its signals would wake sleepers, and wall time needs none of them.
        EngineChoice::Interrupter if arguments.is_wall_clock() => EngineChoice::Auto,
        chosen => chosen,
    }
}

pub fn choose_sampling(arguments: &Arguments) -> Result<Sampling, Failure> {
    let engine = wanted_engine(arguments);
    let mut perf = None;
    let mut perf_refusal = String::new();
    if matches!(engine, EngineChoice::Auto | EngineChoice::Perf) {
        match PerfOpener::check_allowed().and_then(|()| PerfOpener::new(PERF_DESCRIPTOR)) {
            Ok(opener) => perf = Some(opener),
            Err(error) if engine == EngineChoice::Auto => perf_refusal = reason(&error),
            Err(error) => {
                return Err(Failure::new(format!(
                    "perf_event_open is refused ({}); leave out --engine to fall back to CPU timers, or set kernel.perf_event_paranoid to 2",
                    reason(&error)
                )));
            }
        }
    }
    let heap = arguments.heap.unwrap_or_default();
    let settings = Settings {
        period_ns: Settings::period_for(arguments.rate),
        depth: arguments.depth,
        lanes: Settings::lanes_for(std::thread::available_parallelism().map_or(1, usize::from)),
        signal: match arguments.signal {
            Signal::Auto => 0,
            Signal::Urg => libc::SIGURG,
            Signal::Winch => libc::SIGWINCH,
        },
        perf: perf.is_some(),
        perf_fd: perf.as_ref().map_or(i32::MAX, PerfOpener::number),
        interrupter: engine == EngineChoice::Interrupter,
        isolates_only: arguments.isolates_only,
        samples_time: !arguments.no_cpu,
        heap_interval: heap.bytes,
        heap_interval_grows: heap.grows,
        heap_blocks: arguments.heap_blocks.unwrap_or(Settings::heap_blocks_for(heap.bytes)),
    };
    Ok(Sampling { settings, perf, perf_refusal })
}

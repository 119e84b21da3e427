//! The engine of `tickscope import`, which replays what `perf record` wrote, with the code logs that go with it.

mod code_logs;
mod engine;
mod perf_data;

pub use code_logs::CodeLogs;
pub use engine::ImportEngine;
pub use perf_data::{ImportError, PerfData};

//! The engine of `tickscope import`, which replays what `perf record` wrote, with the code logs that go with it.

mod code_logs;
mod engine;
mod events;
mod fields;
mod header;
mod mappings;
mod perf_data;
mod sample;
mod walk;

pub use code_logs::CodeLogs;
pub use engine::ImportEngine;
pub use header::ImportError;
pub use perf_data::PerfData;

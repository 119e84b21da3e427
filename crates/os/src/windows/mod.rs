//! The collector's side of Windows.

mod activity;
mod clocks;
mod perf_pool;
mod profiler_thread;
mod setup;
mod thread_list;
mod waits;

pub use activity::Activity;
pub use clocks::{own_cpu_ns, process_cpu_ns};
pub use perf_pool::PerfPool;
pub use profiler_thread::{ProfilerThread, exit_for_the_program, wait};
pub use setup::{at_exit, claim_signal, others_were_killed, prepare_once};
pub use thread_list::ThreadList;

pub use crate::absent::*;

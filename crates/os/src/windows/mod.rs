//! The collector's side of Windows.

mod activity;
mod clocks;
mod helper_thread;
mod perf_pool;
mod setup;
mod thread_list;
mod waits;

pub use activity::Activity;
pub use clocks::{own_cpu_ns, process_cpu_ns};
pub use helper_thread::{ProfilerThread, exit_for_the_program, wait};
pub use perf_pool::PerfPool;
pub use setup::{at_exit, claim_signal, others_were_killed, prepare_once};
pub use thread_list::ThreadList;

pub use crate::absent::*;

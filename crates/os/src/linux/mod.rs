//! The collector's side of Linux.

mod activity;
mod clocks;
mod code_log;
mod descriptor;
mod fork;
mod listener;
pub mod outside;
mod perf;
mod perf_opener;
mod perf_pool;
mod profiler_thread;
mod seccomp_trial;
mod setup;
mod thread_list;
mod unit_costs;

pub use activity::{Activity, SchedulerTotals};
pub use clocks::{own_cpu_ns, process_cpu_ns, sleep_precisely};
pub use code_log::{PerfMarker, create_code_log, perf_map_folder};
pub use fork::{CloseOnFork, in_forked_children};
pub use listener::{Arrival, Listener, RemoteArena};
pub use perf_opener::PerfOpener;
pub use perf_pool::PerfPool;
pub use profiler_thread::{ProfilerThread, exit_for_the_program, wait, with_local, without_signals};
pub use seccomp_trial::SeccompTrial;
pub use setup::{
    at_exit, check_timers_allowed, claim_signal, drops_locals_only_at_exit, is_privileged,
    others_were_killed, prepare_once, process_name, spare_unsampled_main_thread, vdso_start,
};
pub use thread_list::ThreadList;
pub use unit_costs::UnitCosts;

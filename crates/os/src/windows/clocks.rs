//! Reading the CPU time of this process and of its threads.

use tickscope_probe::clocks;

/// The CPU time of all this process's threads, dead or alive.
pub fn process_cpu_ns(_pid: u32) -> Option<u64> {
    clocks::of_this_process()
}

/// The CPU time of the calling thread.
pub fn own_cpu_ns() -> Option<u64> {
    clocks::of_this_thread()
}

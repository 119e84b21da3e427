//! Reading CPU time. The system's figures in seconds move only at the kernel tick, and its counts of cycles are exact.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::sys;
use windows_sys::Win32::Foundation::{FILETIME, HANDLE};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetProcessTimes, GetThreadTimes,
};
use windows_sys::Win32::System::WindowsProgramming::{QueryProcessCycleTime, QueryThreadCycleTime};

/// Long enough for the counter's grain of 100 ns not to matter.
const CALIBRATION_NS: u64 = 1_000_000;

/// The length of a cycle, with 32 bits after the point. Zero where the system counts no cycles, as under Wine.
static NS_PER_CYCLE: AtomicU64 = AtomicU64::new(0);

/// Measures `NS_PER_CYCLE`. The cycles are those of the processor's time-stamp counter.
fn measure_cycle() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    let cycles = || unsafe { std::arch::x86_64::_rdtsc() };
    // The tightest of a few readings is one that was not interrupted.
    let read_both = || {
        let readings = [(); 8].map(|()| (cycles(), sys::now_ns(), cycles()));
        readings.into_iter().min_by_key(|&(before, _, after)| after.wrapping_sub(before)).unwrap_or_default()
    };
    let (first_cycles, first_ns, _) = read_both();
    while sys::now_ns().wrapping_sub(first_ns) < CALIBRATION_NS {
        std::hint::spin_loop();
    }
    let (last_cycles, last_ns, _) = read_both();
    (u128::from(last_ns.wrapping_sub(first_ns)) << 32)
        .checked_div(last_cycles.wrapping_sub(first_cycles).into())
        .unwrap_or(0) as u64
}

pub(super) fn calibrate() {
    let mut cycles = 0;
    // SAFETY: `cycles` is writable.
    if unsafe { QueryThreadCycleTime(GetCurrentThread(), &mut cycles) } != 0 && cycles != 0 {
        NS_PER_CYCLE.store(measure_cycle(), Relaxed);
    }
}

fn to_ns(cycles: u64, ns_per_cycle: u64) -> u64 {
    (u128::from(cycles).wrapping_mul(ns_per_cycle.into()) >> 32) as u64
}

type ReadTimes =
    unsafe extern "system" fn(HANDLE, *mut FILETIME, *mut FILETIME, *mut FILETIME, *mut FILETIME) -> i32;
type ReadCycles = unsafe extern "system" fn(HANDLE, *mut u64) -> i32;

/// The times of creation and exit, and those in the kernel and in user mode, in units of 100 ns.
fn times(read: ReadTimes, handle: HANDLE) -> Option<[u64; 4]> {
    let mut all = [FILETIME::default(); 4];
    let [created, exited, kernel, user] = &mut all;
    // SAFETY: all four are writable.
    if sys::keeping_errno(|| unsafe { read(handle, created, exited, kernel, user) }) == 0 {
        return None;
    }
    Some(all.map(|time| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)))
}

fn cpu_ns(read_cycles: ReadCycles, read_times: ReadTimes, handle: HANDLE) -> Option<u64> {
    let mut cycles = 0;
    match NS_PER_CYCLE.load(Relaxed) {
        0 => times(read_times, handle)
            .map(|[_, _, kernel, user]| kernel.saturating_add(user).saturating_mul(100)),
        // SAFETY: `cycles` is writable.
        scale => (unsafe { read_cycles(handle, &mut cycles) } != 0).then(|| to_ns(cycles, scale)),
    }
}

/// The CPU time of the calling thread.
pub fn own_cpu_ns() -> Option<u64> {
    // SAFETY: it has no arguments and no effect.
    thread_cpu_ns(unsafe { GetCurrentThread() })
}

pub(super) fn thread_cpu_ns(thread: HANDLE) -> Option<u64> {
    cpu_ns(QueryThreadCycleTime, GetThreadTimes, thread)
}

/// The CPU time of all this process's threads, dead or alive.
pub fn process_cpu_ns(_pid: u32) -> Option<u64> {
    // SAFETY: it has no arguments and no effect.
    cpu_ns(QueryProcessCycleTime, GetProcessTimes, unsafe { GetCurrentProcess() })
}

/// When a thread ended. Later ends give greater numbers.
pub(super) fn end_time(thread: HANDLE) -> u64 {
    times(GetThreadTimes, thread).map_or(0, |[_, exited, ..]| exited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_convert_to_the_time_that_they_took() {
        // SAFETY: every x86-64 processor has the instruction.
        let (scale, now) = (measure_cycle(), || (unsafe { std::arch::x86_64::_rdtsc() }, sys::now_ns()));
        // A reading that is interrupted is off, and they cannot all be.
        let ratios = [(); 5].map(|()| {
            let before = now();
            std::thread::sleep(std::time::Duration::from_millis(50));
            let after = now();
            to_ns(after.0 - before.0, scale) as f64 / (after.1 - before.1) as f64
        });
        assert!(ratios.iter().any(|ratio| (ratio - 1.0).abs() < 0.002), "{ratios:?}");
    }
}

//! What Tickscope's tests and benchmarks share. Internal, and free to panic.

mod folded;
#[cfg(unix)]
mod http;
#[cfg(unix)]
mod node;
#[cfg(unix)]
mod pause;
#[cfg(unix)]
mod pprof;
#[cfg(unix)]
mod pyroscope;
pub mod recording;
#[cfg(unix)]
mod sandbox;
#[cfg(unix)]
mod scratch;
#[cfg(unix)]
mod skips;
#[cfg(unix)]
mod tools;
#[cfg(unix)]
mod turn;

use std::time::{Duration, Instant};

pub use folded::Folded;
#[cfg(unix)]
pub use http::{Answer, Client};
#[cfg(unix)]
pub use pause::Pause;
#[cfg(unix)]
pub use pprof::Pprof;
#[cfg(unix)]
pub use pyroscope::{Pushed, Pyroscope, Stream};
#[cfg(unix)]
pub use sandbox::Sandbox;
#[cfg(unix)]
pub use scratch::{Ran, Run, SAMPLED_HEAP_TOLERANCE, Scratch, old_loader, program};
#[cfg(unix)]
pub use skips::{print_skipped, skip};
#[cfg(target_os = "linux")]
pub use tools::needs_perf;
#[cfg(unix)]
pub use tools::{copies, library, needs_cc_flags, tool, unprivileged_tool};
#[cfg(unix)]
pub use turn::in_parallel;

#[track_caller]
pub fn assert_near(what: &str, measured: u64, truth: u64, tolerance: f64) {
    let ratio = measured as f64 / truth as f64;
    assert!(
        (ratio - 1.0).abs() <= tolerance,
        "{measured} is {:.1}% of the true {truth}: {what}",
        100.0 * ratio
    );
}

/// Perf's clock runs on while a hypervisor has the processor. The weights make up for that, but the count does not: it
/// lies between the periods in a thread's CPU time and those in the time that has passed.
#[track_caller]
pub fn assert_rate(what: &str, samples: u64, rate: u32, cpu_ns: u64, elapsed: Duration) {
    let [least, most] =
        [0.85 * cpu_ns as f64 / 1e9, 1.15 * elapsed.as_secs_f64()].map(|time| time * f64::from(rate));
    assert!((least..=most).contains(&(samples as f64)), "{what}: {samples} is not from {least} to {most}");
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[cfg(unix)]
pub fn thread_cpu_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// It moves only at the system's tick.
#[cfg(windows)]
pub fn thread_cpu_ns() -> u64 {
    unsafe extern "system" {
        safe fn GetThreadTimes(
            thread: isize,
            created: &mut u64,
            exited: &mut u64,
            kernel: &mut u64,
            user: &mut u64,
        ) -> i32;
    }
    const THIS_THREAD: isize = -2;
    let (mut kernel, mut user) = (0, 0);
    GetThreadTimes(THIS_THREAD, &mut 0, &mut 0, &mut kernel, &mut user);
    100 * (kernel + user)
}

/// Uses about this much CPU time, and returns exactly how much in nanoseconds.
#[inline(never)]
pub fn burn(milliseconds: u64) -> u64 {
    let began = thread_cpu_ns();
    while thread_cpu_ns() - began < milliseconds * 1_000_000 {
        for round in 0..if cfg!(windows) { 4_000_000 } else { 200_000 } {
            std::hint::black_box(round);
        }
    }
    thread_cpu_ns() - began
}

/// Sends a signal to a process that the test started.
#[cfg(unix)]
pub fn signal(pid: u32, signal: i32) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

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

use std::io::Write;
use std::path::PathBuf;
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
pub use scratch::{Ran, Run, Scratch, old_loader, program};

/// Skips loudly, or fails under CI. Returns `None`, for the test to return on.
pub fn skip<T>(why: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "under CI nothing may be skipped: {why}");
    // The test harness does not capture this, as it would `eprintln!`.
    let _ =
        writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or_default());
    None
}

/// The folder in `TEST_TOOLS` goes first, and then the system's own copy: version managers put shell scripts in `PATH`.
pub fn tool(name: &str) -> Option<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let chosen = std::env::var_os("TEST_TOOLS").map(PathBuf::from);
    let folders = chosen
        .into_iter()
        .chain(["/usr/bin".into(), "/usr/sbin".into()])
        .chain(std::env::split_paths(&search));
    let found = folders.map(|folder: PathBuf| folder.join(name)).find(|path| path.is_file());
    found.or_else(|| skip(&format!("{name} is not installed")))
}

#[cfg(target_os = "linux")]
pub fn needs_perf() -> Option<()> {
    // A user-only task clock on this thread, in the first published form of `perf_event_attr`.
    let attributes: [u64; 8] = [1 | 64 << 32, 1, 1 << 32, 0, 0, 3 << 5, 0, 0];
    // SAFETY: the attributes are as long as they say, and the descriptor is ours.
    let closed =
        unsafe { libc::close(libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, 0) as i32) };
    if closed == 0 { Some(()) } else { skip("perf_event_open is refused here") }
}

#[track_caller]
pub fn assert_near(what: &str, measured: u64, truth: u64, tolerance: f64) {
    let ratio = measured as f64 / truth as f64;
    assert!(
        (ratio - 1.0).abs() <= tolerance,
        "{what}: {measured} is {:.1}% of the true {truth}",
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
        (0..if cfg!(windows) { 4_000_000 } else { 200_000 })
            .for_each(|round| _ = std::hint::black_box(round));
    }
    thread_cpu_ns() - began
}

/// Sends a signal to a process that the test started.
#[cfg(unix)]
pub fn signal(pid: u32, signal: i32) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

//! Measuring what the kernel takes for our signals and timers. A handler cannot see that time, and it differs tenfold
//! between machines.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tickscope_probe::sys;

use super::descriptor::check;
use super::perf;

/// Each cost is the median of this many trials, which together take about two milliseconds.
const TRIALS: usize = 15;
const TRIAL_PERIOD_NS: u64 = 100_000;
/// If a virtual machine loses its processor for longer than this, the trial is given up.
const TIMEOUT_NS: u64 = 100_000_000;
const PERF_EVENT_IOC_ENABLE: libc::c_ulong = 0x2400;
const PERF_EVENT_IOC_DISABLE: libc::c_ulong = 0x2401;

static SIGNALS_HANDLED: AtomicU64 = AtomicU64::new(0);

extern "C" fn count_signal(_: libc::c_int) {
    SIGNALS_HANDLED.fetch_add(1, Relaxed);
}

/// What the kernel takes for one operation of each kind, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct UnitCosts {
    /// Delivering a signal, and returning from its handler.
    pub signal: u64,
    /// A signal, with the timer's interrupt and perf's work before it.
    pub perf_signal: u64,
    /// Stopping and starting a perf event's timer, as a context switch does.
    pub perf_switch: u64,
}

impl UnitCosts {
    /// Measures the costs on the calling thread. The process must have no use of its own for `SIGURG`.
    pub fn measure(with_perf: bool) -> Self {
        let (signal, pid, tid) = (libc::SIGURG, sys::pid(), sys::tid());
        // SAFETY: the handler only counts, and the action before it is put back.
        let before = unsafe { libc::signal(signal, count_signal as *const () as usize) };
        let mask = sys::change_mask(libc::SIG_UNBLOCK, sys::signal_bit(signal));
        let mut costs =
            Self { signal: median_time(|| _ = sys::send_signal(pid, tid, signal, 0)), ..Self::default() };
        if with_perf {
            costs.perf_signal = perf_signal_ns(tid, signal).unwrap_or(0);
            costs.perf_switch = perf_switch_ns().unwrap_or(0);
        }
        sys::change_mask(libc::SIG_SETMASK, mask);
        // SAFETY: it is the action from before.
        unsafe { libc::signal(signal, before) };
        costs
    }
}

fn median(mut times: Vec<u64>) -> u64 {
    times.sort_unstable();
    times.get(times.len() / 2).copied().unwrap_or(0)
}

fn median_time(mut work: impl FnMut()) -> u64 {
    let time_once = |_| {
        let began = sys::now_ns();
        work();
        sys::now_ns() - began
    };
    median((0..TRIALS).map(time_once).collect())
}

/// Spins, and takes the gaps in which a signal was handled.
fn perf_signal_ns(tid: u32, signal: i32) -> io::Result<u64> {
    let event = perf::open_event(0, TRIAL_PERIOD_NS)?;
    perf::set_receiver(&event, tid, signal)?;
    // SAFETY: the descriptor is ours.
    check(unsafe { libc::fcntl(event.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC) })?;
    let mut gaps = Vec::with_capacity(TRIALS);
    let deadline = sys::now_ns() + TIMEOUT_NS;
    // The signal can come on either side of a reading of the clock, so a gap spans two iterations.
    let (mut before_last, mut last) = (sys::now_ns(), sys::now_ns());
    let mut handled = SIGNALS_HANDLED.load(Relaxed);
    while gaps.len() < TRIALS && last < deadline {
        let handled_before = std::mem::replace(&mut handled, SIGNALS_HANDLED.load(Relaxed));
        let now = sys::now_ns();
        if handled != handled_before {
            gaps.push(now - before_last);
        }
        (before_last, last) = (last, now);
    }
    Ok(median(gaps))
}

fn perf_switch_ns() -> io::Result<u64> {
    // Only a timer that is the processor's next has to be programmed into it.
    let event = perf::open_event(0, TRIAL_PERIOD_NS)?;
    Ok(median_time(|| {
        for request in [PERF_EVENT_IOC_DISABLE, PERF_EVENT_IOC_ENABLE] {
            // SAFETY: the descriptor is ours, and neither request takes a pointer.
            unsafe { libc::ioctl(event.as_raw_fd(), request as libc::Ioctl, 0) };
        }
    }))
}

//! The thread that drives the engine for as long as there is a session.

use std::time::Duration;

use tickscope_os as os;
use tickscope_probe::heap::NoSampling;
use tickscope_probe::{modules, sys};
use tickscope_recorder::{PeriodicTimer, lock};

use super::exit;
use super::state::shared;

const WAIT_WITHOUT_ENGINE: Duration = Duration::from_secs(1);
/// Without some wait, others could not get the lock.
const SHORTEST_WAIT: Duration = Duration::from_micros(10);

/// Runs until the state names another thread, or none.
pub(super) fn run() {
    os::sleep_precisely();
    let _no_sampling = NoSampling::begin();
    let tid = sys::tid();
    let mut counted_cpu_ns = 0;
    let mut housekeeping_timer = PeriodicTimer::every_ms(20);
    let mut exit_timer = PeriodicTimer::every_ms(250);
    let mut is_exiting = false;
    let mut guard = lock(&shared().state);
    while guard.collector_thread.as_ref().is_some_and(|thread| thread.tid == tid) {
        let state = &mut *guard;
        // This stops an engine that has been idle, and tries again one that could not be started.
        let _ = state.reconfigure();
        let wait = match state.driver.as_mut().map(|driver| driver.step(&mut state.subscribers)) {
            Some(Ok(Some(wait))) => wait.max(SHORTEST_WAIT),
            _ => WAIT_WITHOUT_ENGINE,
        };
        guard = os::wait(&shared().changed, &shared().state, guard, wait);
        if let Some((deliveries, writing)) = exit::take_profiles(&mut guard) {
            drop(guard);
            for delivery in deliveries {
                delivery.deliver();
            }
            drop(writing);
            guard = lock(&shared().state);
        }
        if housekeeping_timer.is_due() {
            let cpu_ns = os::own_cpu_ns().unwrap_or(counted_cpu_ns);
            guard.own_cpu_ns += cpu_ns - counted_cpu_ns;
            counted_cpu_ns = cpu_ns;
            // Looking for unloaded modules can take the loader's lock, which must come before ours.
            drop(guard);
            modules::report_unloaded();
            guard = lock(&shared().state);
        }
        // The process would have ended with the last of its own threads, if this one were not there.
        if !is_exiting
            && exit_timer.is_due()
            && guard.threads.as_ref().is_some_and(|threads| lock(threads).only_ours_are_left())
        {
            is_exiting = os::exit_for_the_program().is_ok();
        }
    }
}

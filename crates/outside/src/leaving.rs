//! Letting go of the tracees. The kernel frees them when the tracing thread ends, and before that every stop that is on its
//! way is seen to.

use std::time::Duration;

use tickscope_os::outside::Tracee;
use tickscope_probe::sys;

use crate::sampler::Sampler;

/// No tracee has stopped for this long when we let go.
const QUIET: Duration = Duration::from_millis(3);
/// How long threads that keep stopping are seen to, and how long calls that we have repaired are waited for.
const MAX_BUSY_NS: u64 = 200_000_000;
const MAX_LINGERING_NS: u64 = 5_000_000_000;

impl Sampler {
    /// No sample is taken after this.
    pub fn stop_sampling(&mut self) {
        self.drain_perf();
        self.end_rests(sys::now_ns());
        self.stands_back = true;
        for traced in self.threads.values_mut().filter_map(|thread| thread.traced.as_mut()) {
            (traced.timer, traced.asked) = (None, None);
        }
    }

    /// `meanwhile` returns whether it has more to do.
    pub fn let_go(&mut self, mut meanwhile: impl FnMut(&mut Self) -> bool) {
        let began_ns = sys::now_ns();
        let gives_up_ns = began_ns + MAX_LINGERING_NS;
        loop {
            let (now_ns, has_more) = (sys::now_ns(), meanwhile(self));
            self.meet_deadlines(now_ns);
            let (mut has_tracee, mut is_busy) = (false, false);
            for thread in self.threads.values_mut() {
                let Some(traced) = &mut thread.traced else { continue };
                traced.repairs.wind_down(gives_up_ns);
                if now_ns >= gives_up_ns {
                    traced.repairs.give_up(Tracee(thread.task.tid));
                }
                (has_tracee, is_busy) = (true, is_busy || traced.repairs.is_busy());
            }
            let has_stopped = (has_tracee || has_more)
                && (self.take_stops() || {
                    std::thread::sleep(QUIET);
                    self.take_stops()
                });
            // A stop may have begun a repair.
            let is_busy = is_busy
                || self
                    .threads
                    .values()
                    .any(|thread| thread.traced.as_ref().is_some_and(|traced| traced.repairs.is_busy()));
            let is_over = !is_busy && (!has_stopped || now_ns > began_ns + MAX_BUSY_NS);
            if (is_over && !has_more) || now_ns > gives_up_ns + MAX_BUSY_NS {
                return;
            }
        }
    }
}

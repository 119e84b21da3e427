//! Letting go of the tracees. The kernel frees them when the tracing thread ends, and before that every stop that is on its
//! way is seen to.

use std::time::Duration;

use tickscope_os::outside::Tracee;
use tickscope_probe::sys;

use crate::sampler::Sampler;

/// No tracee has stopped for this long when we let go. An ignored signal in the very moment of that would still end a call. So
/// a thread that gets many of them is to be detached at its next.
const QUIET_NS: u64 = 50_000_000;
const POLL: Duration = Duration::from_micros(500);
/// How long threads that keep stopping are seen to, and how long calls that we have repaired are waited for.
const MAX_BUSY_NS: u64 = 500_000_000;
const MAX_LINGERING_NS: u64 = 5_000_000_000;

impl Sampler {
    /// No sample is taken after this.
    pub fn stop_sampling(&mut self) {
        self.drain_perf();
        self.write_rests(sys::now_ns());
        self.stands_back = true;
        for traced in self.threads.values_mut().filter_map(|thread| thread.traced.as_mut()) {
            (traced.timer, traced.asked) = (None, None);
        }
    }

    /// `meanwhile` returns whether it has more to do.
    pub fn let_go(&mut self, mut meanwhile: impl FnMut(&mut Self) -> bool) {
        let began_ns = sys::now_ns();
        let (gives_up_ns, mut last_stop_ns) = (began_ns + MAX_LINGERING_NS, began_ns);
        loop {
            let (now_ns, has_more) = (sys::now_ns(), meanwhile(self));
            self.meet_deadlines(now_ns);
            for thread in self.threads.values_mut() {
                let Some(traced) = &mut thread.traced else { continue };
                traced.repairs.wind_down(gives_up_ns);
                if now_ns >= gives_up_ns {
                    traced.repairs.give_up(Tracee(thread.task.tid));
                }
            }
            if self.take_stops() {
                last_stop_ns = now_ns;
            }
            let mut tracees = self.threads.values().filter_map(|thread| thread.traced.as_ref()).peekable();
            let is_quiet =
                tracees.peek().is_none() || now_ns > (last_stop_ns + QUIET_NS).min(began_ns + MAX_BUSY_NS);
            let is_over = is_quiet && !tracees.any(|traced| traced.repairs.is_busy());
            if (is_over && !has_more) || now_ns > gives_up_ns + MAX_BUSY_NS {
                return;
            }
            if last_stop_ns != now_ns {
                std::thread::sleep(POLL);
            }
        }
    }
}

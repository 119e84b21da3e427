//! Finding the threads of a dump that wait for each other in a cycle.
//!
//! Threads are read one after another, so busy locks can seem to form one. A deadlock's cycle is there at every look.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tickscope_os::outside::Report;
use tickscope_wire::WaitState;

use crate::sampler::Sampler;

const LOOKS: usize = 5;
const BETWEEN_LOOKS: Duration = Duration::from_millis(3);
/// A thread that waits for the GIL wakes every few milliseconds, so it is given this many chances to be found asleep.
const TRIES: usize = 8;

impl Sampler {
    pub fn report_deadlocks(&mut self) {
        let mut holders =
            FxHashMap::from_iter(self.dumped_holders.iter().map(|(&tid, &(holder, _))| (tid, holder)));
        for look in 0..=LOOKS {
            let known = holders.clone();
            let chain = |tid| std::iter::successors(known.get(&tid), |tid| known.get(tid)).take(known.len());
            holders.retain(|&tid, _| chain(tid).any(|&other| other == tid));
            if holders.is_empty() || look == LOOKS {
                break;
            }
            std::thread::sleep(BETWEEN_LOOKS);
            holders.retain(|&tid, &mut holder| (0..TRIES).any(|_| self.holder_now(tid) == Some(holder)));
        }
        for tid in holders.into_keys() {
            self.report(Report::Deadlocked(tid));
        }
    }

    fn holder_now(&mut self, tid: u32) -> Option<u32> {
        let (task, (_, function)) = (self.threads.get(&tid)?.task, *self.dumped_holders.get(&tid)?);
        let sleep = task.sleep().filter(|sleep| sleep.call == Some(libc::SYS_futex))?;
        let (wait, holder) = self.find_lock(tid, sleep, function)?;
        holder.filter(|_| wait.state == WaitState::Lock)
    }
}

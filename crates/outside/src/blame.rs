//! Charging the time of a lock's waiters to its holder, at each round.
//!
//! A holder that sleeps has its stack in its rest. One that runs is sampled at other moments than the rounds', perhaps after
//! it has let go. So its blame comes with a stretch of time in which it is known to have held the lock, and the collector
//! gives it only to samples from such stretches.

use rustc_hash::FxHashMap;
use tickscope_wire::event::WallTime;
use tickscope_wire::{LockKind, Wait, WaitState};

use crate::rounds::GATHERING_NS;
use crate::sampler::Sampler;
use crate::thread::{Held, LastSleep, Rest};

/// A futex that shows no holder may be a lock that was changing hands, and is looked at again for this many rounds.
const ROUNDS_OF_DOUBT: u32 = 3;
const MAX_REMEMBERED: usize = 4096;

impl Rest {
    pub fn may_yet_show_lock(&self) -> bool {
        self.wait.state == WaitState::Futex
            && self.wait.kind != LockKind::Unknown
            && self.rounds < ROUNDS_OF_DOUBT
    }
}

struct Contention {
    holder: Option<u32>,
    /// What its waiters have waited since the last round.
    waited_ns: u64,
    /// When the last of the waiters fell asleep. Letting go of the lock since would have woken one.
    since_ns: u64,
}

impl Sampler {
    /// `candidates` are the threads that may be waiting for a lock, or be awake.
    pub fn blame_holders(&mut self, candidates: &[u32], now_ns: u64) {
        let mut locks = FxHashMap::default();
        for &tid in candidates {
            self.add_waiter(tid, now_ns, &mut locks);
        }
        for ((pid, lock), contention) in locks {
            self.blame(pid, Wait { state: WaitState::Holding, ..lock }, &contention, now_ns);
        }
        for &tid in candidates {
            self.write_held(tid, now_ns);
        }
    }

    fn add_waiter(
        &mut self,
        tid: u32,
        now_ns: u64,
        locks: &mut FxHashMap<(u32, Wait), Contention>,
    ) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let (pid, rest) = (thread.task.pid, thread.wall.rest.as_mut()?);
        let Rest { sleep, lock_function, mut wait, since_ns, .. } = *rest;
        if (wait.state != WaitState::Lock && !rest.may_yet_show_lock()) || wait.address == 0 {
            return None;
        }
        rest.rounds += 1;
        if !locks.contains_key(&(pid, wait)) {
            let (now, holder) = self.find_lock(tid, sleep?, lock_function)?;
            if wait.state == WaitState::Futex {
                wait = Some(now).filter(|now| now.state == WaitState::Lock)?;
                self.threads.get_mut(&tid)?.wall.rest.as_mut()?.wait = wait;
            }
            locks.entry((pid, wait)).or_insert(Contention { holder, waited_ns: 0, since_ns });
        }
        let contention = locks.get_mut(&(pid, wait))?;
        let blamed_until_ns = &mut self.threads.get_mut(&tid)?.wall.rest.as_mut()?.blamed_until_ns;
        contention.waited_ns += now_ns.saturating_sub(std::mem::replace(blamed_until_ns, now_ns));
        contention.since_ns = contention.since_ns.max(since_ns);
        Some(())
    }

    fn blame(&mut self, pid: u32, lock: Wait, contention: &Contention, now_ns: u64) -> Option<()> {
        let (blame_ns, last_holders) =
            (contention.waited_ns, &mut self.processes.get_mut(&pid)?.last_holders);
        let Some(tid) = contention.holder else {
            // The lock has been let go, and its waiter is about to wake. That time too is the last holder's doing.
            let holder = self.threads.get(last_holders.get(&lock)?)?;
            let (tid, thread) = (holder.task.tid, holder.key);
            // With no stretch of its own, it goes with the next that has a sample.
            let event = WallTime {
                thread,
                time_ns: now_ns,
                amount_ns: blame_ns,
                wait: lock,
                running_since_ns: Some(now_ns),
            };
            return self.write_wall_time(tid, event);
        };
        if last_holders.len() >= MAX_REMEMBERED {
            last_holders.clear();
        }
        // With no owner, a lock that can be shared may be its readers'.
        if ![LockKind::ReadWrite, LockKind::JavaLock].contains(&lock.kind) {
            last_holders.insert(lock, tid);
        }
        let holder = self.threads.get_mut(&tid)?;
        if let Some(Rest { blame, .. }) = &mut holder.wall.rest {
            match blame.iter_mut().find(|(other, _)| *other == lock) {
                Some((_, total_ns)) => *total_ns += blame_ns,
                None => blame.push((lock, blame_ns)),
            }
            return Some(());
        }
        // Before it woke, it may itself have been a waiter.
        let woke_ns =
            if let Some(LastSleep::Ended { woke_ns, .. }) = holder.last_sleep { woke_ns } else { 0 };
        let since_ns = contention.since_ns.max(woke_ns).clamp(self.last_round_ns, now_ns);
        match holder.wall.held.iter_mut().find(|held| held.lock == lock && held.times.end == since_ns) {
            Some(held) => (held.times.end, held.blame_ns) = (now_ns, held.blame_ns + blame_ns),
            None => holder.wall.held.push(Held { lock, times: since_ns..now_ns, blame_ns }),
        }
        Some(())
    }

    /// Writes the stretches that ended before this time, and those that have gone on for long.
    pub fn write_held(&mut self, tid: u32, now_ns: u64) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let is_due =
            |held: &mut Held| held.times.end < now_ns || held.times.end - held.times.start >= GATHERING_NS;
        let (key, due) = (thread.key, Vec::from_iter(thread.wall.held.extract_if(.., is_due)));
        for Held { lock, times, blame_ns } in due {
            let running_since_ns = Some(times.start);
            let event = WallTime {
                thread: key,
                time_ns: times.end,
                amount_ns: blame_ns,
                wait: lock,
                running_since_ns,
            };
            self.write_wall_time(tid, event);
        }
        Some(())
    }
}

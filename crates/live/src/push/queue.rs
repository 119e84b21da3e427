//! Profiles wait in this queue to be sent. It is bounded, and the oldest give way.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::program::Pprof;

/// Pyroscope refuses a profile that is an hour old.
const MAX_AGE_NS: u64 = 55 * 60 * 1_000_000_000;
const MAX_PROFILES: usize = 600;
const MAX_BYTES: usize = 16 << 20;

/// Every profile that was made is in exactly one of the first three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub sent: u64,
    pub dropped: u64,
    pub waiting: u64,
    pub retries: u64,
}

#[derive(Default)]
pub(super) struct Queue {
    profiles: VecDeque<Arc<Pprof>>,
    /// The first profile is being sent, and must stay.
    is_first_taken: bool,
    pub counts: Counts,
}

impl Queue {
    /// Returns whether older profiles had to be dropped.
    pub fn add(&mut self, profile: Pprof) -> bool {
        self.profiles.push_back(Arc::new(profile));
        let oldest = usize::from(self.is_first_taken);
        let dropped_before = self.counts.dropped;
        let bytes = |queue: &Self| queue.profiles.iter().map(|profile| profile.bytes.len()).sum::<usize>();
        while (self.profiles.len() > MAX_PROFILES || bytes(self) > MAX_BYTES)
            && self.profiles.remove(oldest).is_some()
        {
            self.counts.dropped += 1;
        }
        self.counts.waiting = self.profiles.len() as u64;
        self.counts.dropped > dropped_before
    }

    /// Drops the profiles that are too old by now, and returns the next. That stays until it is put back or settled.
    pub fn take(&mut self, unix_ns: u64) -> Option<Arc<Pprof>> {
        while self.profiles.front().is_some_and(|first| unix_ns.saturating_sub(first.from_ns) > MAX_AGE_NS) {
            self.settle(false);
        }
        self.is_first_taken = !self.profiles.is_empty();
        self.profiles.front().cloned()
    }

    /// Keeps the profile that was taken, for another try.
    pub fn put_back(&mut self, behind_the_others: bool) {
        if behind_the_others && !self.profiles.is_empty() {
            self.profiles.rotate_left(1);
        }
        self.is_first_taken = false;
        self.counts.retries += 1;
    }

    /// Removes the first profile, and counts it as sent or as dropped.
    pub fn settle(&mut self, was_sent: bool) {
        self.is_first_taken = false;
        if self.profiles.pop_front().is_some() {
            if was_sent {
                self.counts.sent += 1;
            } else {
                self.counts.dropped += 1;
            }
            self.counts.waiting -= 1;
        }
    }

    pub fn drop_all(&mut self) {
        self.profiles.clear();
        self.counts.dropped += std::mem::take(&mut self.counts.waiting);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_that_is_not_being_sent_gives_way_and_is_counted() {
        for (size, room) in [(1, MAX_PROFILES as u64), (1 << 20, 16)] {
            let mut queue = Queue::default();
            for from_ns in 0..room + 5 {
                assert_eq!(
                    queue.add(Pprof { bytes: vec![0; size], is_empty: false, from_ns, until_ns: 0 }),
                    from_ns >= room
                );
                assert_eq!(queue.take(0).unwrap().from_ns, 0);
            }
            queue.settle(true);
            assert_eq!(queue.take(0).unwrap().from_ns, 6);
            assert_eq!(queue.counts, Counts { sent: 1, dropped: 5, waiting: room - 1, retries: 0 });
            queue.put_back(true);
            assert_eq!(queue.take(MAX_AGE_NS + 9).unwrap().from_ns, 9);
            assert_eq!(queue.counts, Counts { sent: 1, dropped: 7, waiting: room - 3, retries: 1 });
        }
    }
}

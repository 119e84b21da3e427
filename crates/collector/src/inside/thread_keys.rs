//! One key for each thread. The probe and the sampler of sleepers number threads apart, and either can meet a thread first.
//! The first to do so gives the key that the recording has.

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_wire::event::ThreadKey;

/// Keeps the sampler's serial numbers apart from the probe's.
const SAMPLERS_SERIAL: u32 = 1 << 31;

#[derive(Default)]
pub struct ThreadKeys {
    /// By thread id in our namespace: the keys of the threads that the probe has announced, and of those that only the
    /// sampler has met.
    announced: FxHashMap<u32, ThreadKey>,
    unannounced: FxHashMap<u32, ThreadKey>,
    by_samplers_key: FxHashMap<ThreadKey, ThreadKey>,
    /// It has only the threads that the sampler met first.
    by_probes_key: FxHashMap<ThreadKey, ThreadKey>,
}

impl ThreadKeys {
    /// `tid` is the thread's id in our namespace, or zero if it ended before that was found.
    pub fn announce(&mut self, tid: u32, probes_key: ThreadKey) {
        if tid == 0 {
            return;
        }
        if let Some(first) = self.unannounced.remove(&tid) {
            self.by_probes_key.insert(probes_key, first);
        }
        self.announced.insert(tid, self.for_probes_key(probes_key));
    }

    pub fn for_probes_key(&self, key: ThreadKey) -> ThreadKey {
        *self.by_probes_key.get(&key).unwrap_or(&key)
    }

    pub fn for_samplers_key(&mut self, key: ThreadKey) -> ThreadKey {
        *self.by_samplers_key.entry(key).or_insert_with(|| {
            if let Some(&announced) = self.announced.get(&key.tid) {
                return announced;
            }
            let own = ThreadKey { serial: key.serial | SAMPLERS_SERIAL, ..key };
            // Tasks have the id zero, which is no thread's.
            if key.tid != 0 {
                self.unannounced.insert(key.tid, own);
            }
            own
        })
    }

    /// Forgets threads that have ended, and turns their keys into the recording's.
    pub fn forget(&mut self, ended: &mut [ThreadKey]) {
        for key in ended.iter_mut() {
            *key = self.by_probes_key.remove(key).unwrap_or(*key);
        }
        let ended = FxHashSet::from_iter(ended.iter());
        self.announced.retain(|_, key| !ended.contains(key));
        self.unannounced.retain(|_, key| !ended.contains(key));
        self.by_samplers_key.retain(|_, key| !ended.contains(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The process has a namespace of its own, so its thread 7 is 2 to itself.
    const SAMPLERS: ThreadKey = ThreadKey { tid: 7, serial: 1 };
    const PROBES: ThreadKey = ThreadKey { tid: 2, serial: 5 };

    #[test]
    fn a_thread_that_announces_itself_first_has_the_probes_key() {
        let mut keys = ThreadKeys::default();
        keys.announce(7, PROBES);
        assert_eq!([keys.for_samplers_key(SAMPLERS), keys.for_probes_key(PROBES)], [PROBES; 2]);
    }

    #[test]
    fn a_thread_that_the_sampler_meets_first_keeps_that_key_to_its_end() {
        let mut keys = ThreadKeys::default();
        let first = keys.for_samplers_key(SAMPLERS);
        keys.announce(7, PROBES);
        // A thread announces itself again when its name changes.
        keys.announce(7, PROBES);
        assert_eq!([keys.for_samplers_key(SAMPLERS), keys.for_probes_key(PROBES)], [first; 2]);

        let mut ended = [PROBES];
        keys.forget(&mut ended);
        assert_eq!(ended, [first]);
        let next = ThreadKey { serial: 6, ..PROBES };
        keys.announce(7, next);
        assert_eq!(keys.for_samplers_key(ThreadKey { serial: 2, ..SAMPLERS }), next);
    }
}

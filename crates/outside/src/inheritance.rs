//! Finding the threads that may have inherited only some of their parent's perf events.
//!
//! A parent's events are opened one processor at a time, and `clone` copies them at its start. So a child that was being made
//! meanwhile can lack some, although perf reports its birth and no listing of threads had it yet.

use rustc_hash::FxHashMap;

/// A `clone` that was under way is over after this long, even if its thread had to wait for a processor.
const CLONE_NS: u64 = 50_000_000;

#[derive(Default)]
pub struct Inheritance {
    /// For each thread that we attached to: when that was done, and until when it may be in a `clone` from before.
    parents: FxHashMap<u32, (u64, u64)>,
    /// The threads that are to get events of their own.
    pub doubtful: Vec<u32>,
}

impl Inheritance {
    pub fn note_attached(&mut self, tid: u32, now_ns: u64, is_asleep: bool) {
        self.parents.insert(tid, (now_ns, if is_asleep { now_ns } else { now_ns + CLONE_NS }));
    }

    pub fn note_birth(&mut self, tid: u32, parent: u32, time_ns: u64) {
        let Some(&(attached_ns, until_ns)) = self.parents.get(&parent) else { return };
        if time_ns <= until_ns {
            self.doubtful.push(tid);
        }
        // Its next `clone` begins with all the events in place.
        if time_ns > attached_ns {
            self.parents.remove(&parent);
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.parents.remove(&tid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_child_whose_making_can_have_met_the_attachment_is_in_doubt() {
        let mut inheritance = Inheritance::default();
        for (parent, is_asleep) in [(1, false), (2, true), (3, false)] {
            inheritance.note_attached(parent, 100, is_asleep);
        }
        let births =
            [(10, 1, 99), (11, 1, 101), (12, 1, 102), (20, 2, 99), (21, 2, 101), (30, 3, 101 + CLONE_NS)];
        for (tid, parent, time_ns) in births.into_iter().chain([(40, 12, 103)]) {
            inheritance.note_birth(tid, parent, time_ns);
        }
        assert_eq!(inheritance.doubtful, [10, 11, 20]);
    }
}

//! Weighing samples by their event's running count.
//!
//! At a rate, the kernel cuts a long period short when events slow down, and still reports all of it. The count is exact.

use std::collections::HashMap;

use super::records::{PerfRecord, RecordKind};

/// For each thread and event, the count at the last sample, or `None` if samples may have been lost since.
#[derive(Default)]
pub(super) struct Counts(HashMap<u32, HashMap<u64, Option<u64>>>);

impl Counts {
    /// Turns a sample's count into its weight. Gives `None` for a sample that cannot be weighed.
    pub fn weigh<'a>(&mut self, mut record: PerfRecord<'a>) -> Option<PerfRecord<'a>> {
        match &mut record.kind {
            RecordKind::Sample { event, weight, .. } => *weight = self.gain(record.tid, *event, *weight)?,
            RecordKind::Exit => drop(self.0.remove(&record.tid)),
            RecordKind::Lost(_) => self.forget(),
            _ => {}
        }
        Some(record)
    }

    fn gain(&mut self, tid: u32, event: u64, count: u64) -> Option<u64> {
        let last = self.0.entry(tid).or_default().insert(event, Some(count)).unwrap_or(Some(0));
        count.checked_sub(last?)
    }

    /// The events of lost samples are not to go to the next one's stack.
    fn forget(&mut self) {
        for last in self.0.values_mut().flat_map(HashMap::values_mut) {
            *last = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_weighs_what_its_own_event_has_gained_unless_samples_were_lost() {
        let mut counts = Counts::default();
        let samples = [(1, 7, 10), (2, 7, 4), (1, 8, 3), (1, 7, 25)];
        assert_eq!(
            samples.map(|(tid, event, count)| counts.gain(tid, event, count)),
            [10, 4, 3, 15].map(Some)
        );
        counts.forget();
        assert_eq!([900, 910].map(|count| counts.gain(1, 7, count)), [None, Some(10)]);
    }
}

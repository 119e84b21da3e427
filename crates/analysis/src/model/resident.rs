//! This file accounts for each process's resident set over time. The readings say whose each page is, and the samples how much
//! of `malloc`'s share is in live blocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tickscope_format::records::Resident;
use tickscope_format::{ReadError, TimedRecord};
use tickscope_wire::event::BlockKind;

use super::profile::Profile;

/// The name in JSON and the title of each part.
pub const RESIDENT_PARTS: [(&str, &str); 7] = [
    ("managed", "Managed heap"),
    ("malloc_live", "malloc, live"),
    ("malloc_held", "malloc, freed but held"),
    ("anonymous", "Other anonymous"),
    ("stacks", "Stacks"),
    ("files", "Files and code"),
    ("remainder", "Remainder"),
];

#[derive(Clone, Copy)]
pub struct Reading {
    /// Since the recording began.
    pub elapsed_ns: u64,
    /// They add up to what the kernel reported.
    pub parts: [u64; RESIDENT_PARTS.len()],
}

impl Reading {
    pub fn total(&self) -> u64 {
        self.parts.into_iter().fold(0, u64::saturating_add)
    }
}

pub struct ResidentHistory {
    pub process: u32,
    /// What it shares with the parent that forked it counts as held.
    pub has_inherited: bool,
    /// There is at least one. They are in order of time.
    pub readings: Vec<Reading>,
}

impl ResidentHistory {
    pub fn peak(&self) -> Reading {
        self.readings
            .iter()
            .copied()
            .fold(self.readings[0], |most, next| if next.total() > most.total() { next } else { most })
    }

    pub fn part_titles(&self) -> [&'static str; RESIDENT_PARTS.len()] {
        RESIDENT_PARTS.map(|(name, title)| {
            if self.has_inherited && name == "malloc_held" { "malloc, freed or inherited" } else { title }
        })
    }
}

/// One process's readings, each with the bytes that `malloc` gave and took back since the one before.
type Steps<'a> = Vec<(&'a Resident, i128)>;

fn add_at(steps: &mut Steps<'_>, time_ns: u64, bytes: i128) {
    let index = steps.partition_point(|(resident, _)| resident.time_ns < time_ns);
    if let Some((_, change)) = steps.get_mut(index) {
        *change += bytes;
    }
}

impl Profile<'_> {
    /// The largest process comes first. Of the filter, only its processes and times apply.
    pub fn resident_histories(&self) -> Result<Vec<ResidentHistory>, ReadError> {
        let contents = self.contents;
        let mut by_process = BTreeMap::<u32, Steps<'_>>::new();
        for resident in
            contents.residents.iter().filter(|resident| self.selection.processes[resident.process as usize])
        {
            by_process.entry(resident.process).or_default().push((resident, 0));
        }
        if by_process.is_empty() {
            return Ok(Vec::new());
        }
        for steps in by_process.values_mut() {
            steps.sort_by_key(|(resident, _)| resident.time_ns);
        }
        let mut blocks = FxHashMap::default();
        self.recording.for_each_timed(&mut |_| {}, |record| {
            let (process, time_ns, bytes) = match record {
                TimedRecord::Allocation(block) if block.kind == BlockKind::Malloc => {
                    let process = contents.threads[block.thread as usize].process;
                    blocks.insert(block.block, (process, block.bytes));
                    (process, block.time_ns, i128::from(block.bytes))
                }
                TimedRecord::Free(free) => match blocks.remove(&free.block) {
                    Some((process, bytes)) => (process, free.time_ns, -i128::from(bytes)),
                    None => return,
                },
                _ => return,
            };
            if let Some(steps) = by_process.get_mut(&process) {
                add_at(steps, time_ns, bytes);
            }
        })?;
        let mut histories = Vec::from_iter(
            by_process.into_iter().filter_map(|(process, steps)| self.history_of(process, &steps)),
        );
        histories.sort_by_cached_key(|history| Reverse(history.peak().total()));
        Ok(histories)
    }

    fn history_of(&self, process: u32, steps: &Steps<'_>) -> Option<ResidentHistory> {
        let (mut readings, mut asked_bytes) = (Vec::new(), 0);
        for &(&Resident { time_ns, total, managed, malloc, anonymous, stacks, files, .. }, change) in steps {
            asked_bytes += change;
            // A block's pages are resident only once they have been written.
            let live = asked_bytes.clamp(0, malloc.into()) as u64;
            let remainder =
                [managed, malloc, anonymous, stacks, files].into_iter().fold(total, u64::saturating_sub);
            if self.selection.times.contains(&time_ns) {
                let elapsed_ns = time_ns.saturating_sub(self.contents.start.time_ns);
                readings.push(Reading {
                    elapsed_ns,
                    parts: [managed, live, malloc - live, anonymous, stacks, files, remainder],
                });
            }
        }
        let has_inherited = steps.first()?.0.has_inherited;
        (!readings.is_empty()).then_some(ResidentHistory { process, has_inherited, readings })
    }
}

//! What the viewer knows of time: samples and changes to the heap, summed over steps.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;
use tickscope_analysis::model::{Event, Profile};

use super::columns::{Columns, Table};
use super::tables::Tables;

/// Up to so many samples, and blocks, each keeps its own time. Beyond, they are summed over steps to bound the page.
const MANY: [u64; 2] = [2_000_000, 500_000];
const STEPS: u64 = 1 << 11;

fn signed(amount: u64) -> i64 {
    amount.min(1 << 60) as i64
}

/// The sums of one step, by row in order of first appearance.
struct Step<const N: usize> {
    sums: Vec<(u32, [i64; N])>,
    indexes: FxHashMap<u32, usize>,
    last_ns: u64,
}

impl<const N: usize> Step<N> {
    fn new() -> Self {
        Self { sums: Vec::new(), indexes: FxHashMap::default(), last_ns: 0 }
    }

    fn add(&mut self, time_ns: u64, row: u32, amounts: [i64; N]) {
        let index = *self.indexes.entry(row).or_insert_with(|| {
            self.sums.push((row, [0; N]));
            self.sums.len() - 1
        });
        self.sums[index]
            .1
            .iter_mut()
            .zip(amounts)
            .for_each(|(sum, amount)| *sum = sum.saturating_add(amount));
        self.last_ns = time_ns;
    }

    /// All count as of its last event.
    fn end(&mut self, mut accept: impl FnMut(i64, i64, [i64; N])) {
        for (row, sums) in self.sums.drain(..) {
            self.indexes.remove(&row);
            accept(signed(self.last_ns), row.into(), sums);
        }
    }
}

struct Heap {
    table: Table<9>,
    /// Blocks, bytes and objects allocated, and the change in how many of each are live.
    step: Step<6>,
    blocks: FxHashMap<u64, (u32, [i64; 2])>,
    /// What is live, by process and row.
    held: FxHashMap<u32, FxHashMap<u32, [i64; 3]>>,
}

impl Heap {
    fn change(&mut self, time_ns: u64, process: u32, row: u32, amounts: [i64; 6]) {
        self.step.add(time_ns, row, amounts);
        let held = self.held.entry(process).or_default().entry(row).or_default();
        held.iter_mut().zip(&amounts[3..]).for_each(|(held, &more)| *held = held.saturating_add(more));
    }

    fn end_step(&mut self) {
        self.step.end(|time, row, [blocks, bytes, objects, live_blocks, live_bytes, live_objects]| {
            self.table.push([time, row, blocks, bytes, objects, live_blocks, live_bytes, live_objects, 0]);
        });
    }

    fn end_process(&mut self, time_ns: u64, process: u32) {
        self.end_step();
        let mut held = Vec::from_iter(
            self.held.remove(&process).into_iter().flatten().filter(|(_, held)| *held != [0; 3]),
        );
        held.sort_unstable();
        // A moment of its own, or it would hide a peak at the very end.
        let time = signed(time_ns.max(self.step.last_ns)) + 1;
        for (row, held) in held {
            let [blocks, bytes, objects] = held.map(i64::saturating_neg);
            self.table.push([time, row.into(), 0, 0, 0, blocks, bytes, objects, 1]);
        }
    }
}

pub(super) fn put(profile: &Profile<'_>, tables: &Tables<'_>, columns: &mut Columns) -> io::Result<()> {
    let (contents, totals) = (profile.contents, profile.totals());
    let [sample_step_ns, heap_step_ns] = [(totals.samples, MANY[0]), (totals.blocks, MANY[1])]
        .map(|(count, many)| if count > many { contents.duration_ns() / STEPS + 1 } else { 1 });
    let elapsed = |time_ns: u64| time_ns.saturating_sub(contents.start.time_ns);
    let mut ends =
        Vec::from_iter(contents.process_ends.iter().map(|end| (elapsed(end.time_ns), end.process)));
    ends.sort_unstable_by_key(|&end| Reverse(end));
    // A step also ends at these, so that the figures for them are exact.
    let moments =
        [Some(profile.heap.peak_ns), profile.heap.live_at_ns].map(|moment| moment.map_or(u64::MAX, elapsed));
    let heap_step_of = |time_ns: u64| (time_ns / heap_step_ns, moments.map(|moment| time_ns > moment));

    let (mut samples, mut sample_step) = (Table::default(), Step::new());
    let mut heap = Heap {
        table: Table::default(),
        step: Step::new(),
        blocks: FxHashMap::default(),
        held: FxHashMap::default(),
    };
    let mut processes = FxHashMap::default();
    profile.for_each_event(|event| {
        let now = elapsed(event.time_ns());
        if matches!(event, Event::Allocation(..) | Event::Free(_)) {
            while let Some((end_ns, process)) = ends.pop_if(|&mut (end_ns, _)| end_ns < now) {
                heap.end_process(end_ns, process);
            }
            if heap_step_of(now) != heap_step_of(heap.step.last_ns) {
                heap.end_step();
            }
        }
        match event {
            Event::Sample(row, sample) => {
                let (Some(&row), amounts) =
                    (tables.row_numbers.get(row), [sample.count, sample.cpu_ns, sample.wall_ns].map(signed))
                else {
                    return Ok(());
                };
                if now / sample_step_ns != sample_step.last_ns / sample_step_ns {
                    sample_step
                        .end(|time, row, [count, cpu, wall]| samples.push([time, row, count, cpu, wall, 0]));
                }
                match amounts {
                    [count, cpu, wall] if count > 1 && wall > 0 => {
                        samples.push([signed(now), row.into(), count, cpu, wall, 1])
                    }
                    _ => sample_step.add(now, row, amounts),
                }
            }
            Event::Allocation(row, allocation) => {
                let Some(&number) = tables.row_numbers.get(row) else { return Ok(()) };
                let (process, [bytes, objects]) = (
                    contents.threads[row.thread as usize].process,
                    [allocation.bytes, allocation.objects].map(signed),
                );
                let is_new = i64::from(!allocation.is_carried);
                processes.insert(number, process);
                heap.blocks.insert(allocation.block, (number, [bytes, objects]));
                heap.change(
                    now,
                    process,
                    number,
                    [is_new, is_new * bytes, is_new * objects, 1, bytes, objects],
                );
            }
            Event::Free(free) => {
                if let Some((row, [bytes, objects])) = heap.blocks.remove(&free.block) {
                    heap.change(now, processes[&row], row, [0, 0, 0, -1, -bytes, -objects]);
                }
            }
            Event::Switch(_) => {}
        }
        Ok(())
    })?;
    sample_step.end(|time, row, [count, cpu, wall]| samples.push([time, row, count, cpu, wall, 0]));
    heap.end_step();
    ends.into_iter().rev().for_each(|(end_ns, process)| heap.end_process(end_ns, process));
    columns.add("samples", ["time", "row", "count", "cpu", "wall", "isAsleep"], samples);
    columns.add(
        "heap",
        [
            "time",
            "row",
            "blocks",
            "bytes",
            "objects",
            "liveBlocks",
            "liveBytes",
            "liveObjects",
            "isProcessEnd",
        ],
        heap.table,
    );
    Ok(())
}

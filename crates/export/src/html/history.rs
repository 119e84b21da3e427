//! Makes the viewer's tables of samples and of changes to the heap, summed over steps of time.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;
use tickscope_analysis::model::{Event, Profile};
use tickscope_analysis::totals::Amount;

use super::columns::{Columns, Table};
use super::tables::Tables;

/// Up to so many samples, or blocks, each keeps its own time. More are summed over steps, to bound the page.
const MAX_EXACT_SAMPLES: u64 = 2_000_000;
const MAX_EXACT_BLOCKS: u64 = 500_000;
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
        for (sum, amount) in self.sums[index].1.iter_mut().zip(amounts) {
            *sum = sum.saturating_add(amount);
        }
        self.last_ns = time_ns;
    }

    /// Hands over each row's sums, all with the time of the step's last event.
    fn end(&mut self, mut accept: impl FnMut(i64, i64, [i64; N])) {
        for (row, sums) in self.sums.drain(..) {
            self.indexes.remove(&row);
            accept(signed(self.last_ns), row.into(), sums);
        }
    }
}

struct Samples {
    table: Table<6>,
    /// The count, the CPU time and the wall time.
    step: Step<3>,
}

impl Samples {
    fn end_step(&mut self) {
        self.step.end(|time, row, [count, cpu, wall]| self.table.push([time, row, count, cpu, wall, 0]));
    }
}

/// A sampled block that is live.
struct Block {
    process: u32,
    row: u32,
    bytes: i64,
    objects: i64,
}

struct Heap {
    table: Table<12>,
    /// Blocks, bytes and objects: the change in how many are live, how many are allocated, and how many of those are temporary.
    step: Step<9>,
    blocks: FxHashMap<u64, Block>,
    /// The blocks, bytes and objects that are live, by process and row.
    held: FxHashMap<u32, FxHashMap<u32, [i64; 3]>>,
}

impl Heap {
    fn change(&mut self, time_ns: u64, process: u32, row: u32, amounts: [[i64; 3]; 3]) {
        self.step.add(time_ns, row, std::array::from_fn(|index| amounts[index / 3][index % 3]));
        let held = self.held.entry(process).or_default().entry(row).or_default();
        for (held, &more) in held.iter_mut().zip(&amounts[0]) {
            *held = held.saturating_add(more);
        }
    }

    fn end_step(&mut self) {
        self.step.end(|time, row, sums| {
            let mut cells = [0; 12];
            (cells[0], cells[1]) = (time, row);
            cells[3..].copy_from_slice(&sums);
            self.table.push(cells)
        });
    }

    fn end_process(&mut self, time_ns: u64, process: u32) {
        self.end_step();
        let mut held = Vec::from_iter(
            self.held.remove(&process).into_iter().flatten().filter(|(_, held)| *held != [0; 3]),
        );
        held.sort_unstable();
        // The end gets a moment of its own, or it would hide a peak at the very end.
        let time = signed(time_ns.max(self.step.last_ns)) + 1;
        for (row, held) in held {
            let [blocks, bytes, objects] = held.map(i64::saturating_neg);
            self.table.push([time, row.into(), 1, blocks, bytes, objects, 0, 0, 0, 0, 0, 0]);
        }
    }
}

pub(super) fn add_columns(
    profile: &Profile<'_>,
    tables: &Tables<'_>,
    columns: &mut Columns,
) -> io::Result<()> {
    let contents = profile.contents;
    let totals = profile.totals();
    let long_step_ns = contents.duration_ns() / STEPS + 1;
    let sample_step_ns = if totals.samples > MAX_EXACT_SAMPLES { long_step_ns } else { 1 };
    let heap_step_ns = if totals.blocks > MAX_EXACT_BLOCKS { long_step_ns } else { 1 };
    let elapsed = |time_ns: u64| time_ns.saturating_sub(contents.start.time_ns);
    let mut ends =
        Vec::from_iter(contents.process_ends.iter().map(|end| (elapsed(end.time_ns), end.process)));
    ends.sort_unstable_by_key(|&end| Reverse(end));
    // A step also ends at these, so that the figures for them are exact.
    let moments =
        [Some(profile.heap.peak_ns), profile.heap.live_at_ns].map(|moment| moment.map_or(u64::MAX, elapsed));
    let heap_step_of = |time_ns: u64| (time_ns / heap_step_ns, moments.map(|moment| time_ns > moment));

    let mut samples = Samples { table: Table::default(), step: Step::new() };
    let mut heap = Heap {
        table: Table::default(),
        step: Step::new(),
        blocks: FxHashMap::default(),
        held: FxHashMap::default(),
    };
    let (mut mapped, mut mappings, mut garbage) = (FxHashMap::default(), Table::default(), Table::default());
    // For each row, the variance of all its bytes, and those bytes.
    let mut noise = vec![(0_u128, 0_u128); if totals.blocks > 0 { tables.row_numbers.len() } else { 0 }];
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
                let Some(&row) = tables.row_numbers.get(row) else { return Ok(()) };
                if now / sample_step_ns != samples.step.last_ns / sample_step_ns {
                    samples.end_step();
                }
                // A row of blame has that in place of wall time.
                let [count, cpu, wall] =
                    [sample.count.max(1), sample.cpu_ns, sample.wall_ns.max(sample.blame_ns)].map(signed);
                // A sleeping thread's sample covers a stretch of time, so it is not summed with others.
                if count > 1 && wall > 0 {
                    samples.table.push([signed(now), row.into(), count, cpu, wall, 1]);
                } else {
                    samples.step.add(now, row, [count, cpu, wall]);
                }
            }
            Event::Allocation(row, allocation) => {
                let process = contents.threads[row.thread as usize].process;
                let Some(&row) = tables.row_numbers.get(row) else { return Ok(()) };
                let [bytes, objects] = [allocation.bytes, allocation.objects].map(signed);
                if allocation.is_mapping() {
                    mapped.insert(allocation.block, (row, bytes));
                    mappings.push([signed(now), row.into(), 1, bytes]);
                    return Ok(());
                }
                let (variance, weight) = &mut noise[row as usize];
                *variance += u128::from(Amount::of(allocation).variance) * u128::from(Amount::VARIANCE_UNIT);
                *weight += u128::from(allocation.bytes);
                let only_if = |holds: bool| if holds { [1, bytes, objects] } else { [0; 3] };
                let is_temporary = profile.heap.is_temporary(allocation.block);
                heap.blocks.insert(allocation.block, Block { process, row, bytes, objects });
                heap.change(now, process, row, [true, !allocation.is_carried, is_temporary].map(only_if));
                if let Some(&Amount { blocks, bytes, objects, .. }) =
                    profile.heap.garbage.get(&allocation.block)
                {
                    garbage.push([row.into(), signed(blocks), signed(bytes), signed(objects)]);
                }
            }
            Event::Free(free) => {
                if let Some(Block { process, row, bytes, objects }) = heap.blocks.remove(&free.block) {
                    heap.change(now, process, row, [[-1, -bytes, -objects], [0; 3], [0; 3]]);
                } else if let Some((row, bytes)) = mapped.remove(&free.block) {
                    mappings.push([signed(now), row.into(), -1, -bytes]);
                }
            }
            Event::Switch(_) | Event::Mark(_) => {}
        }
        Ok(())
    })?;
    samples.end_step();
    heap.end_step();
    for (end_ns, process) in ends.into_iter().rev() {
        heap.end_process(end_ns, process);
    }
    columns.add("samples", ["time", "row", "count", "cpu", "wall", "isAsleep"], samples.table);
    columns.add(
        "heap",
        [
            "time",
            "row",
            "isProcessEnd",
            "liveBlocks",
            "liveBytes",
            "liveObjects",
            "blocks",
            "bytes",
            "objects",
            "temporaryBlocks",
            "temporaryBytes",
            "temporaryObjects",
        ],
        heap.table,
    );
    let per_byte = noise.into_iter().map(|(variance, bytes)| [(variance / bytes.max(1)).min(1 << 60) as i64]);
    columns.add("noise", ["variancePerByte"], per_byte.collect());
    columns.add("mappings", ["time", "row", "blocks", "bytes"], mappings);
    columns.add("garbage", ["row", "blocks", "bytes", "objects"], garbage);
    Ok(())
}

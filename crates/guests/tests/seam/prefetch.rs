//! `Prefetching` gives exactly what plain reads give, in fewer calls.

use std::cell::Cell;
use std::collections::BTreeSet;

use tickscope_guests::{BLOCK_BYTES, BlockCache, Gather, Prefetching, digest};
use tickscope_unwind::ProcessMemory;

use crate::random::Random;

const PAGE_BYTES: u64 = 4096;

/// Every byte depends on its address and on the generation.
#[derive(Default)]
struct Process {
    generation: u64,
    unmapped_pages: BTreeSet<u64>,
    calls: Cell<Calls>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Calls {
    reads: usize,
    gathers: usize,
    gathered_blocks: usize,
}

impl Process {
    fn copy(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut count = 0;
        for (byte, address) in buffer.iter_mut().zip(address..=u64::MAX) {
            if (count == 0 || address % PAGE_BYTES == 0)
                && self.unmapped_pages.contains(&(address / PAGE_BYTES))
            {
                break;
            }
            *byte = digest(&[self.generation, address]) as u8;
            count += 1;
        }
        count
    }

    /// Changes all memory, and then takes a sample that makes these reads and checks each. Returns what the sample cost.
    fn sample(&mut self, cache: &mut BlockCache, reads: &[(u64, usize)]) -> Calls {
        self.generation += 1;
        let memory = Prefetching::new(&*self, cache);
        for &(address, length) in reads {
            let (mut found, mut expected) = (vec![0; length], vec![0; length]);
            let count = self.copy(address, &mut expected);
            assert_eq!(memory.read(address, &mut found), count, "{length} bytes at {address:#x}");
            assert_eq!(found[..count], expected[..count], "{length} bytes at {address:#x}");
        }
        self.calls.take()
    }
}

impl ProcessMemory for &Process {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.calls.update(|calls| Calls { reads: calls.reads + 1, ..calls });
        self.copy(address, buffer)
    }
}

impl Gather for &Process {
    fn gather(&self, addresses: &[u64], blocks: &mut [[u8; BLOCK_BYTES]]) -> usize {
        assert_eq!(addresses.len(), blocks.len());
        let count = addresses
            .iter()
            .zip(blocks)
            .position(|(&address, block)| self.copy(address, block) < BLOCK_BYTES);
        self.calls.update(|calls| Calls {
            gathers: calls.gathers + 1,
            gathered_blocks: calls.gathered_blocks + addresses.len(),
            ..calls
        });
        count.unwrap_or(addresses.len())
    }
}

/// A word in each of so many pages.
fn scattered(count: usize) -> Vec<(u64, usize)> {
    (1..=count as u64).map(|page| (page * PAGE_BYTES + page * 264 % PAGE_BYTES, 8)).collect()
}

#[test]
fn reads_are_those_of_the_present_sample_however_memory_changes() {
    for case in 0..40 {
        let mut random = Random::new(case);
        let (mut process, mut cache) = (Process::default(), Box::<BlockCache>::default());
        // The most pages hold many more blocks than the cache does. The addresses may also wrap around.
        let pages = random.pick([2, 16, 200, 1000]).unwrap();
        let base = random.pick([0, 0x7fff_0000_0000, PAGE_BYTES.wrapping_neg()]).unwrap();
        let address =
            |random: &mut Random| base.wrapping_add(random.below(pages * PAGE_BYTES as usize) as u64);
        let mut reads = Vec::new();
        for _ in 0..12 {
            // A sample repeats some of the last one's reads.
            reads.retain(|_| random.below(4) != 0);
            for _ in 0..random.below(pages.min(400) + 10) {
                let most = random.pick([8, 8, 8, 64, 600, 1100]).unwrap();
                let alignment = random.pick([1, 1, BLOCK_BYTES as u64, PAGE_BYTES]).unwrap();
                let start =
                    (address(&mut random) / alignment * alignment).wrapping_sub(random.below(9) as u64);
                reads.insert(random.below(reads.len() + 1), (start, random.below(most + 1)));
            }
            process.unmapped_pages =
                (0..random.below(4)).map(|_| address(&mut random) / PAGE_BYTES).collect();
            process.sample(&mut cache, &reads);
        }
    }
}

#[test]
fn a_repeated_sample_makes_one_gather_and_no_other_read() {
    for blocks in [1, 50, 128, 129, 300, 440, 1700] {
        let (mut process, mut cache) = (Process::default(), Box::<BlockCache>::default());
        let reads = scattered(blocks).repeat(2);
        assert_eq!(process.sample(&mut cache, &reads), Calls { reads: blocks, ..Calls::default() });
        for _ in 0..20 {
            assert_eq!(
                process.sample(&mut cache, &reads),
                Calls { reads: 0, gathers: 1, gathered_blocks: blocks }
            );
        }
    }
}

#[test]
fn a_block_is_fetched_for_two_samples_after_its_first_use_and_for_sixteen_after_a_later_one() {
    let (mut process, mut cache) = (Process::default(), Box::<BlockCache>::default());
    process.sample(&mut cache, &scattered(3));
    process.sample(&mut cache, &scattered(2));
    let fetched: Vec<_> =
        (0..18).map(|_| process.sample(&mut cache, &scattered(1)).gathered_blocks).collect();
    assert_eq!(fetched, [&[3][..], &[2; 15], &[1; 2]].concat());
}

#[test]
fn a_sample_that_reads_nothing_fetches_nothing() {
    let (mut process, mut cache) = (Process::default(), Box::<BlockCache>::default());
    process.sample(&mut cache, &scattered(3));
    assert_eq!(process.sample(&mut cache, &[]), Calls::default());
}

#[test]
fn an_unmapped_block_costs_misses_in_one_sample_only() {
    let (mut process, mut cache) = (Process::default(), Box::<BlockCache>::default());
    let reads = scattered(5);
    process.sample(&mut cache, &reads);
    process.unmapped_pages.insert(1);
    assert_eq!(process.sample(&mut cache, &reads[1..]), Calls { reads: 4, gathers: 1, gathered_blocks: 5 });
    assert_eq!(process.sample(&mut cache, &reads[1..]), Calls { reads: 0, gathers: 1, gathered_blocks: 4 });
}

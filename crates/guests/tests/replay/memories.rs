//! Other memory for a saved thread than exactly the bytes that were saved.

use tickscope_guests::{Architecture, BLOCK_BYTES, Gather, Thread};
use tickscope_unwind::ProcessMemory;

use crate::support::snapshot::{Runs, SavedThread};

const PAGE_BYTES: u64 = 4096;
const ADDRESSES: std::ops::Range<u64> = PAGE_BYTES..1 << 47;

/// Memory in whole pages, as a process has it. Where nothing was saved, it repeats one word.
pub struct Padded<'a> {
    pub runs: &'a Runs,
    pub filler: u64,
    /// Even pages with no saved byte can be read, so no fault ends a loop that has no bound of its own.
    pub has_all_pages: bool,
}

impl Padded<'_> {
    fn has_page(&self, address: u64) -> bool {
        let page = address - address % PAGE_BYTES;
        let last_run = self.runs.0.range(..=page + (PAGE_BYTES - 1)).next_back();
        let is_saved = last_run.is_some_and(|(start, run)| start + run.len() as u64 > page);
        is_saved || self.has_all_pages && ADDRESSES.contains(&address)
    }
}

impl ProcessMemory for Padded<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut end = address;
        while end - address < buffer.len() as u64 && self.has_page(end) {
            end += PAGE_BYTES - end % PAGE_BYTES;
        }
        let length = buffer.len().min((end - address) as usize);
        let end = address + length as u64;
        for (byte, address) in buffer.iter_mut().zip(address..end) {
            *byte = self.filler.to_le_bytes()[address as usize % 8];
        }
        let runs = self.runs.0.range(..end).rev();
        for (&start, _) in runs.take_while(|&(start, run)| start + run.len() as u64 > address) {
            let from = start.max(address);
            self.runs.read(from, &mut buffer[(from - address) as usize..length]);
        }
        length
    }
}

impl Gather for Padded<'_> {
    fn gather(&self, addresses: &[u64], blocks: &mut [[u8; BLOCK_BYTES]]) -> usize {
        for (count, (&address, block)) in addresses.iter().zip(blocks).enumerate() {
            if self.read(address, block) < BLOCK_BYTES {
                return count;
            }
        }
        addresses.len()
    }
}

pub struct WithMemory<'a, M> {
    pub thread: &'a SavedThread,
    pub memory: M,
}

impl<M: ProcessMemory> ProcessMemory for WithMemory<'_, M> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read(address, buffer)
    }
}

impl<M: ProcessMemory> Thread for WithMemory<'_, M> {
    fn architecture(&self) -> Architecture {
        self.thread.architecture()
    }

    fn register(&self, number: u16) -> Option<u64> {
        self.thread.register(number)
    }

    fn thread_pointer(&self) -> u64 {
        self.thread.thread_pointer()
    }

    fn specific(&self, key: u32) -> Option<u64> {
        self.thread.specific(key)
    }
}

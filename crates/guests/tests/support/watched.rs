//! A thread that notes all that the readers ask of it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use tickscope_guests::{Architecture, Thread};
use tickscope_unwind::ProcessMemory;

/// A sample that reads more often than this would hang the program, so it panics here.
const MAX_READS: usize = 100_000;

#[derive(Clone, Default)]
pub struct Asked {
    /// The addresses that each read got. A read that failed has none.
    pub reads: Vec<Range<u64>>,
    pub registers: BTreeMap<u16, u64>,
    pub specifics: BTreeMap<u32, u64>,
}

pub struct Watched<'a> {
    pub thread: &'a dyn Thread,
    pub asked: RefCell<Asked>,
}

impl ProcessMemory for Watched<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = self.thread.read(address, buffer);
        let reads = &mut self.asked.borrow_mut().reads;
        reads.push(address..address + length as u64);
        assert!(reads.len() <= MAX_READS, "one sample made more than {MAX_READS} reads");
        length
    }
}

impl Thread for Watched<'_> {
    fn architecture(&self) -> Architecture {
        self.thread.architecture()
    }

    fn register(&self, number: u16) -> Option<u64> {
        let value = self.thread.register(number)?;
        self.asked.borrow_mut().registers.insert(number, value);
        Some(value)
    }

    fn thread_pointer(&self) -> u64 {
        self.thread.thread_pointer()
    }

    fn specific(&self, key: u32) -> Option<u64> {
        let value = self.thread.specific(key)?;
        self.asked.borrow_mut().specifics.insert(key, value);
        Some(value)
    }
}

//! The calling thread, as readers see it.

use tickscope_guests::{Architecture, Fields, GlibcKeys, Prefetching, Thread};
use tickscope_probe as probe;
use tickscope_unwind::{ProcessMemory, Registers};

use super::memory::CheckedMemory;

static KEYS: GlibcKeys = GlibcKeys::new();

pub struct OwnThread<'a> {
    pub memory: Prefetching<'a, CheckedMemory>,
    pub registers: &'a Registers,
}

impl ProcessMemory for OwnThread<'_> {
    #[inline]
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read(address, buffer)
    }
}

impl Thread for OwnThread<'_> {
    fn architecture(&self) -> Architecture {
        Architecture::HOST
    }

    fn register(&self, number: u16) -> Option<u64> {
        self.registers.get(number)
    }

    fn read_anew(&self, address: u64) -> Option<u32> {
        CheckedMemory::default().u32_at(address, 0)
    }

    fn reads_tasks(&self) -> bool {
        crate::invitation::get().is_some_and(|invitation| invitation.reads_tasks)
    }

    fn thread_pointer(&self) -> u64 {
        probe::thread_pointer() as u64
    }

    fn specific(&self, key: u32) -> Option<u64> {
        KEYS.value(self, key)
    }
}

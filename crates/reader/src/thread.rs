//! What a reader asks of the thread that it walks.

use tickscope_unwind::ProcessMemory;

use crate::memory::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    /// That of the processes which run beside this one.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };
}

/// A thread that holds still, with the memory of its process. Other threads may run on.
pub trait Thread: ProcessMemory {
    fn architecture(&self) -> Architecture;

    /// A register of the innermost native frame, by its DWARF number.
    fn register(&self, number: u16) -> Option<u64>;

    /// The base of its thread-local storage: FS on x86-64, and TPIDR_EL0 on aarch64.
    fn thread_pointer(&self) -> u64;

    /// What `pthread_getspecific` gives on this thread, or `None` for a null pointer.
    fn specific(&self, key: u32) -> Option<u64>;

    /// Only its registers and its stack are from the sample's moment. Whatever else the thread changes is from later.
    fn has_run_on(&self) -> bool {
        false
    }

    /// Whether a coroutine's stack is to go through the tasks that await it.
    fn reads_tasks(&self) -> bool {
        false
    }

    /// The address of the task that this stands for, if it is no real thread.
    fn suspended_task(&self) -> Option<u64> {
        None
    }

    /// Four bytes as they are now. Other reads of one sample may all come from one copy, and so cannot show a change.
    fn read_anew(&self, address: u64) -> Option<u32> {
        self.u32_at(address, 0)
    }

    /// The thread's block of thread-local variables for the module with this number, from glibc's dynamic thread
    /// vector. Numbers count from 1. It is `None` past the last, and zero for a block that the thread has never used.
    fn tls_block(&self, module: u64) -> Option<u64> {
        const ENTRY_BYTES: u64 = 16;
        const UNALLOCATED: u64 = u64::MAX;
        let offset = if self.architecture() == Architecture::X86_64 { 8 } else { 0 };
        let vector = self.pointer_at(self.thread_pointer(), offset)?;
        let length = self.read_u64(vector.checked_sub(ENTRY_BYTES)?)?;
        if module == 0 || module > length {
            return None;
        }
        let block = self.u64_at(vector, module.checked_mul(ENTRY_BYTES)?)?;
        Some(if block == UNALLOCATED { 0 } else { block })
    }
}

//! A thread of another process as the unwinder and the readers see it, for the length of one sample.

use std::cell::RefCell;

use tickscope_guests::{Architecture, BLOCK_BYTES, Fields, Gather, GlibcKeys, Thread};
use tickscope_os::outside::{Sleep, Task, TaskMemory};
use tickscope_unwind::{Aarch64, Host, MAX_FOREIGN_FRAME, Memory, ProcessMemory, Processor, Registers};

use crate::context::Context;

/// What is read of a still stack at first. It doubles whenever the walk comes to its end.
const FIRST_STACK_BYTES: usize = 8 << 10;
/// The loader's entry point runs constructors with the stack pointer aligned down from the top.
const TOP_SLACK: u64 = 16;
/// The bits of a return address that can hold aarch64's signature.
const SIGNATURE: u64 = if cfg!(target_arch = "aarch64") { Aarch64::SIGNATURE_MASK } else { 0 };

/// A thread at one moment.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub task: Task,
    pub registers: Registers,
    /// Zero if it is not known.
    pub thread_pointer: u64,
    /// `None` if the thread is still there, stopped or asleep.
    pub copy: Option<Copied<'a>>,
    /// What a runtime that links the library has said of the thread.
    pub context: Option<&'a Context>,
    pub reads_tasks: bool,
    /// With this address, the moment is that of a task and not of the thread.
    pub suspended_task: Option<u64>,
}

/// What perf copied of a stack, from the stack pointer on.
#[derive(Clone, Copy)]
pub struct Copied<'a> {
    pub bytes: &'a [u8],
    /// The stack may go on beyond it.
    pub is_cut: bool,
}

impl Moment<'_> {
    pub fn of(task: Task, registers: Registers, thread_pointer: u64) -> Self {
        Self {
            task,
            registers,
            thread_pointer,
            copy: None,
            context: None,
            reads_tasks: false,
            suspended_task: None,
        }
    }

    /// The kernel shows no other register of a sleeper.
    pub fn asleep(task: Task, Sleep { sp, pc, .. }: Sleep, thread_pointer: u64) -> Self {
        let mut registers = Registers::default();
        registers.set(Host::PC, pc);
        registers.set(Host::SP, sp);
        Self::of(task, registers, thread_pointer)
    }

    pub fn sp(&self) -> u64 {
        self.registers.get(Host::SP).unwrap_or(0)
    }
}

pub struct LiveMemory(pub TaskMemory);

impl ProcessMemory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.read(address, buffer)
    }
}

impl Gather for LiveMemory {
    fn gather(&self, addresses: &[u64], blocks: &mut [[u8; BLOCK_BYTES]]) -> usize {
        self.0.gather(addresses, BLOCK_BYTES, blocks.as_flattened_mut()) / BLOCK_BYTES
    }
}

pub struct SampledThread<'a> {
    pub moment: Moment<'a>,
    /// All memory but the stack.
    pub rest: &'a dyn ProcessMemory,
    /// Room for what has been read of a still stack. It begins empty.
    pub stack: RefCell<&'a mut Vec<u8>>,
    /// The top of the main thread's stack.
    pub first_sp: u64,
    /// `None` where the C library is musl.
    pub keys: Option<&'a GlibcKeys>,
}

fn copy_from(bytes: &[u8], offset: u64, buffer: &mut [u8]) -> Option<usize> {
    buffer.copy_from_slice(bytes.get(offset as usize..)?.get(..buffer.len())?);
    Some(buffer.len())
}

impl SampledThread<'_> {
    /// `None` if the address is not on the stack, as far as can be told.
    fn read_stack(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let offset = address.wrapping_sub(self.moment.registers.get(Host::SP)?);
        if let Some(Copied { bytes, is_cut }) = self.moment.copy {
            // The rest of the stack has changed since the copy was made.
            // A thread's descriptor lies above its stack, and what follows may well be a runtime's heap.
            let most = self.moment.thread_pointer.wrapping_sub(self.moment.sp()).min(MAX_FOREIGN_FRAME);
            let is_stale = offset < if is_cut { most } else { bytes.len() as u64 };
            return copy_from(bytes, offset, buffer).or(is_stale.then_some(0));
        }
        let mut stack = self.stack.borrow_mut();
        let (length, more) = (stack.len(), stack.len().max(FIRST_STACK_BYTES));
        let has_more = length.is_multiple_of(FIRST_STACK_BYTES);
        if has_more && (length..length + more).contains(&(offset as usize).saturating_add(buffer.len() - 1)) {
            stack.resize(length + more, 0);
            let read =
                TaskMemory(self.moment.task.tid).read(self.moment.sp() + length as u64, &mut stack[length..]);
            stack.truncate(length + read);
        }
        copy_from(&stack, offset, buffer)
    }
}

impl ProcessMemory for SampledThread<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        if buffer.is_empty() {
            return 0;
        }
        self.read_stack(address, buffer).unwrap_or_else(|| self.rest.read(address, buffer))
    }
}

impl Memory for &SampledThread<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.read_directly(address)
    }

    fn read_directly(&self, address: u64) -> Option<u64> {
        if self.moment.copy.is_none() {
            return self.read_u64(address);
        }
        // In an epilogue, the rule still names the slot from which the frame pointer has been popped.
        if (self.moment.sp().wrapping_sub(Host::RED_ZONE)..self.moment.sp()).contains(&address) {
            return self.moment.registers.get(Host::FP);
        }
        let mut bytes = [0; 8];
        (self.read_stack(address, &mut bytes)? == 8).then_some(u64::from_le_bytes(bytes))
    }

    fn read_code(&mut self, pc: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.rest.read(pc, &mut bytes) > 0).then_some(u64::from_le_bytes(bytes))
    }

    fn could_be_frame(&self, sp: u64, address: u64) -> bool {
        address.wrapping_sub(sp) < MAX_FOREIGN_FRAME
    }

    fn is_stack_top(&self, sp: u64) -> bool {
        sp.abs_diff(self.first_sp) <= TOP_SLACK
    }

    fn strip_signature(&self, return_address: u64) -> u64 {
        return_address & !SIGNATURE
    }
}

impl Thread for SampledThread<'_> {
    fn architecture(&self) -> Architecture {
        Architecture::HOST
    }

    fn register(&self, number: u16) -> Option<u64> {
        self.moment.registers.get(number)
    }

    fn thread_pointer(&self) -> u64 {
        self.moment.thread_pointer
    }

    fn has_run_on(&self) -> bool {
        self.moment.copy.is_some()
    }

    fn reads_tasks(&self) -> bool {
        self.moment.reads_tasks
    }

    fn suspended_task(&self) -> Option<u64> {
        self.moment.suspended_task
    }

    fn read_anew(&self, address: u64) -> Option<u32> {
        LiveMemory(TaskMemory(self.moment.task.tid)).u32_at(address, 0)
    }

    fn specific(&self, key: u32) -> Option<u64> {
        /// Where musl 1.2's descriptor of a thread has its array of values, on x86-64.
        const MUSL_VALUES: u64 = 128;
        const MUSL_KEYS: u32 = 128;
        match self.keys {
            Some(keys) => keys.value(self, key),
            None if key >= MUSL_KEYS || Architecture::HOST != Architecture::X86_64 => None,
            None => self.pointer_at(self.pointer_at(self.thread_pointer(), MUSL_VALUES)?, u64::from(key) * 8),
        }
    }
}

/// A sleeper's thread pointer, which the kernel does not show. glibc's list of robust futexes is in the thread's descriptor,
/// which on x86-64 begins at the thread pointer, with two pointers to itself.
pub fn find_thread_pointer(task: Task) -> Option<u64> {
    const ALIGNMENT: u64 = 64;
    let (memory, head) = (TaskMemory(task.tid), task.robust_list()?);
    if Architecture::HOST == Architecture::Aarch64 {
        // There the descriptor ends at the thread pointer, where a pointer to the vector of modules and a zero follow.
        let has_vector = |end: u64| {
            memory.read_u64(memory.pointer_at(end, 0)? - 16).filter(|length| (1..4096).contains(length))
        };
        let mut ends = (0x500..0x900).step_by(16).map(|distance| (head & !15) + distance);
        return ends.find(|&end| memory.u64_at(end, 8) == Some(0) && has_vector(end).is_some());
    }
    let mut starts = (0..32).map(|steps| (head & !(ALIGNMENT - 1)).wrapping_sub(steps * ALIGNMENT));
    starts.find(|&start| memory.read_u64(start) == Some(start) && memory.u64_at(start, 16) == Some(start))
}

//! This lets a walk run over any [`ProcessMemory`], such as another process or a snapshot.
//!
//! A [`ProcessStack`] is the walk's [`Memory`], and a reference to the process's memory is the source of its tables.

use core::ops::Range;

use crate::memory::{MAX_FOREIGN_FRAME, Memory};
use crate::process_memory::ProcessMemory;
use crate::tables::TableSource;

/// The loader's entry point has no table, and runs constructors with the stack pointer aligned down from the top.
const TOP_SLACK: u64 = 16;

/// One thread's stack in a process's memory.
///
/// The walk reads one word at a time. Where a read costs a system call, give it a memory that has copied the stack.
pub struct ProcessStack<'a, M: ?Sized> {
    pub memory: &'a M,
    /// The whole stack, even if only a part of it can be read: a walk that stops at its end has reached the root.
    pub bounds: Range<u64>,
    /// The bits of a return address that hold aarch64's signature (`NT_ARM_PAC_MASK`), or zero.
    pub signature_mask: u64,
}

impl<M: ProcessMemory + ?Sized> Memory for ProcessStack<'_, M> {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.memory.read_u64(address)
    }

    fn read_directly(&self, address: u64) -> Option<u64> {
        self.memory.read_u64(address)
    }

    fn read_code(&mut self, pc: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        if self.memory.read(pc, &mut bytes) == 0 { None } else { Some(u64::from_le_bytes(bytes)) }
    }

    fn could_be_frame(&self, sp: u64, address: u64) -> bool {
        self.bounds.contains(&address)
            || (!self.bounds.contains(&sp) && address.wrapping_sub(sp) < MAX_FOREIGN_FRAME)
    }

    fn is_stack_top(&self, sp: u64) -> bool {
        sp.abs_diff(self.bounds.end) <= TOP_SLACK
    }

    fn strip_signature(&self, return_address: u64) -> u64 {
        return_address & !self.signature_mask
    }
}

impl<M: ProcessMemory + ?Sized> TableSource for &M {
    fn copy(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        if M::read(self, address, buffer) == buffer.len() { Some(()) } else { None }
    }
}

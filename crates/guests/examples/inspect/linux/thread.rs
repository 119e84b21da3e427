//! A thread of the tracee, for the length of one stop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use libc::user_regs_struct;
use tickscope_guests::{Architecture, Fields, Thread};
use tickscope_unwind::ProcessMemory;

use super::modules::Modules;

const PAGE_BYTES: usize = 4096;

pub struct StoppedThread<'a> {
    /// By DWARF number.
    pub registers: [u64; 17],
    fs_base: u64,
    modules: &'a Modules,
    memory: &'a File,
    /// Each page is read once, so it stays the same however other threads run on. One that cannot be read is empty.
    pages: RefCell<BTreeMap<u64, Vec<u8>>>,
}

impl<'a> StoppedThread<'a> {
    pub fn new(registers: &user_regs_struct, modules: &'a Modules, memory: &'a File) -> Self {
        let &user_regs_struct { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, rip, fs_base, .. } = registers;
        let &user_regs_struct { r8, r9, r10, r11, r12, r13, r14, r15, .. } = registers;
        let registers = [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip];
        Self { registers, fs_base, modules, memory, pages: RefCell::default() }
    }
}

impl ProcessMemory for StoppedThread<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut pages = self.pages.borrow_mut();
        let mut copied = 0;
        while copied < buffer.len() {
            let next = address + copied as u64;
            let offset = next as usize % PAGE_BYTES;
            let page = pages.entry(next - offset as u64).or_insert_with_key(|&start| {
                let mut page = vec![0; PAGE_BYTES];
                if self.memory.read_exact_at(&mut page, start).is_ok() { page } else { Vec::new() }
            });
            if page.is_empty() {
                break;
            }
            let length = (PAGE_BYTES - offset).min(buffer.len() - copied);
            buffer[copied..][..length].copy_from_slice(&page[offset..][..length]);
            copied += length;
        }
        copied
    }
}

impl Thread for StoppedThread<'_> {
    fn architecture(&self) -> Architecture {
        Architecture::X86_64
    }

    fn register(&self, number: u16) -> Option<u64> {
        self.registers.get(usize::from(number)).copied()
    }

    fn thread_pointer(&self) -> u64 {
        self.fs_base
    }

    /// glibc's `struct pthread` is at the thread pointer. It points to blocks of entries, each a sequence number and a value.
    fn specific(&self, key: u32) -> Option<u64> {
        const BLOCKS_OFFSET: u64 = 0x510;
        const BLOCK_ENTRIES: u64 = 32;
        const ENTRY_BYTES: u64 = 16;
        let key = u64::from(key);
        if key >= BLOCK_ENTRIES * BLOCK_ENTRIES {
            return None;
        }
        // Since 2.34, glibc exports the field's size, count and offset for debuggers.
        let offset =
            self.modules.address_of("_thread_db_pthread_specific").and_then(|field| self.u32_at(field, 8));
        let block =
            self.pointer_at(self.fs_base, offset.map_or(BLOCKS_OFFSET, u64::from) + key / BLOCK_ENTRIES * 8)?;
        let entry = block + key % BLOCK_ENTRIES * ENTRY_BYTES;
        // A value with another sequence number was set for a key that has since been deleted.
        if let Some(keys) = self.modules.address_of("__pthread_keys")
            && self.u64_at(keys, key * ENTRY_BYTES)? != self.u64_at(entry, 0)?
        {
            return None;
        }
        self.u64_at(entry, 8).filter(|&value| value != 0)
    }
}

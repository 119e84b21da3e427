//! What every part of the reader needs: the process's memory, the version's offsets, and the meaning of the notes.

use core::ops::Range;

use tickscope_reader::{Target, Thread, layout};

use super::offsets::Offsets;

layout! {
    pub struct RubyLayout {
        /// The offset of `ruby_current_ec` in the thread-local block, or zero if the symbol is hidden.
        tls_search_start,
        /// An exported variable in the same small section as the symbol table, which is hidden.
        data_landmark,
        /// `ruby_current_vm_ptr`, which only 3.2 needs.
        current_vm,
    }
}

/// The number of the module whose thread-local block has the execution context.
pub const NOTE_TLS_MODULE: usize = 0;
/// The offset of the execution context in that block.
pub const NOTE_TLS_OFFSET: usize = 1;
/// The address of `ruby_global_symbols`.
pub const NOTE_SYMBOL_TABLE: usize = 2;
/// How many more times the symbol table is asked for, before a search that failed is made again.
pub const NOTE_SYMBOL_PAUSE: usize = 3;
/// Some address in YJIT's code.
pub const NOTE_JIT_CODE: usize = 4;
/// How many searches for the symbol table have failed.
pub const NOTE_SYMBOL_FAILURES: usize = 5;

pub struct Vm<'a> {
    pub thread: &'a dyn Thread,
    pub offsets: &'static Offsets,
    pub layout: RubyLayout,
    /// The interpreter's native code.
    pub code: Range<u64>,
    /// Whether the symbol table has been found.
    pub has_symbols: bool,
}

impl<'a> Vm<'a> {
    #[inline]
    pub fn new(target: &Target<'a>) -> Option<Self> {
        Some(Self {
            thread: target.thread,
            offsets: Offsets::of(target.version)?,
            layout: target.layout(),
            code: target.code.clone(),
            has_symbols: target.notes[NOTE_SYMBOL_TABLE] != 0,
        })
    }

    /// `N` words in one read.
    #[inline]
    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        let bytes = words.as_flattened_mut();
        if self.thread.read(address, bytes) < bytes.len() {
            return None;
        }
        Some(words.map(u64::from_le_bytes))
    }

    /// An element of an array of words.
    #[inline]
    pub fn word(&self, array: u64, index: u64) -> Option<u64> {
        self.thread.read_u64(array.checked_add(index.checked_mul(8)?)?)
    }
}

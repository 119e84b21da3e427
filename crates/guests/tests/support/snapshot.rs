//! A snapshot: all that detection and one sample asked of an x86-64 process, and what they made of it.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;

use tickscope_guests::{Architecture, Binary, Symbol, Thread};
use tickscope_unwind::{FollowerStep, ProcessMemory, SHAPE_BYTES};
use tickscope_wire::event::WalkEnd;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub binaries: Vec<SavedBinary>,
    /// A snapshot of detection alone has none.
    pub thread: Option<SavedThread>,
    pub expected: Vec<String>,
}

/// Runs of bytes by their addresses. No two touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Runs(pub BTreeMap<u64, Vec<u8>>);

impl Runs {
    /// Adds bytes that begin no lower than any before them, and that agree with those where they overlap.
    pub fn append(&mut self, address: u64, bytes: &[u8]) {
        if let Some((&start, last)) = self.0.iter_mut().next_back()
            && let Some(overlap) = (start + last.len() as u64).checked_sub(address)
        {
            last.extend(bytes.iter().skip(overlap as usize));
        } else if !bytes.is_empty() {
            self.0.insert(address, bytes.to_vec());
        }
    }
}

impl ProcessMemory for Runs {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some((start, run)) = self.0.range(..=address).next_back() else { return 0 };
        let bytes =
            usize::try_from(address - start).ok().and_then(|offset| run.get(offset..)).unwrap_or_default();
        let length = bytes.len().min(buffer.len());
        buffer[..length].copy_from_slice(&bytes[..length]);
        length
    }
}

/// A symbol or a text that was asked for and not found is left out, so that another reader's questions change nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SavedBinary {
    pub code: Range<u64>,
    pub looks_for_stripped: bool,
    pub symbols: BTreeMap<String, Symbol>,
    pub texts: BTreeMap<Vec<u8>, u64>,
    pub memory: Runs,
}

impl ProcessMemory for SavedBinary {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read(address, buffer)
    }

    fn find_last(&self, _: Range<u64>, has_shape: fn(&[u8; SHAPE_BYTES]) -> bool) -> Option<u64> {
        let mut runs = self.memory.0.iter();
        runs.rfind(|(_, run)| run.first_chunk().is_some_and(has_shape)).map(|(&start, _)| start)
    }
}

impl Binary for SavedBinary {
    fn architecture(&self) -> Architecture {
        Architecture::X86_64
    }

    fn code(&self) -> Range<u64> {
        self.code.clone()
    }

    fn variables(&self) -> Range<u64> {
        0..u64::MAX
    }

    fn symbol(&self, name: &CStr) -> Option<Symbol> {
        self.symbols.get(name.to_str().ok()?).copied()
    }

    fn find_text(&self, text: &[u8]) -> Option<u64> {
        self.texts.get(text).copied()
    }

    fn find_code(&self, bytes: &[u8], within: Range<u64>) -> Option<u64> {
        let mut places =
            self.memory.0.iter().flat_map(|(&start, run)| (start..).zip(run.windows(bytes.len())));
        places
            .find(|(address, window)| *window == bytes && within.contains(address))
            .map(|(address, _)| address)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SavedThread {
    pub thread_pointer: u64,
    pub registers: BTreeMap<u16, u64>,
    pub specifics: BTreeMap<u32, u64>,
    /// The words of the readers' tables that a cold workspace begins with, by their index among all.
    pub tables: BTreeMap<usize, u64>,
    /// Leaf first.
    pub frames: Vec<SavedFrame>,
    pub end: WalkEnd,
    pub memory: Runs,
}

/// A native frame as the follower saw it.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedFrame {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub is_interrupted: bool,
    pub is_in_module: bool,
    pub symbol: String,
    /// What a reader's `step` gave for it.
    pub step: Option<FollowerStep>,
}

impl SavedFrame {
    /// The address that a sample has for it, which `symbol` names.
    pub fn shown_address(&self) -> u64 {
        self.step.and_then(|step| step.shown).map_or(self.pc, |frame| frame.address())
    }
}

impl ProcessMemory for SavedThread {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read(address, buffer)
    }
}

impl Thread for SavedThread {
    fn architecture(&self) -> Architecture {
        Architecture::X86_64
    }

    fn register(&self, number: u16) -> Option<u64> {
        self.registers.get(&number).copied()
    }

    fn thread_pointer(&self) -> u64 {
        self.thread_pointer
    }

    fn specific(&self, key: u32) -> Option<u64> {
        self.specifics.get(&key).copied()
    }
}

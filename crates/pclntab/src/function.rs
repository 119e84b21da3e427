//! The record of one function, and what it leads to.

use core::ops::Range;

use tickscope_unwind::ProcessMemory;

use crate::memory::{element, read_array};
use crate::runs::Runs;
use crate::tables::Tables;

const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
/// Where the list of inlined calls is among a record's further lists, and their tree among its data.
const INLINED_CALL_LIST: u32 = 2;
const INLINED_CALL_TREE: u32 = 3;

/// What a function has a value of at each instruction.
#[derive(Clone, Copy)]
pub enum Property {
    /// How far the stack pointer is below where it was at the function's entry.
    FrameBytes,
    /// The number to give to [`Function::file`].
    File,
    Line,
    /// The number to give to [`Function::inlined_call`], or -1 in the function's own code.
    InlinedCall,
}

pub struct InlinedCall {
    /// The address of the callee's name, which ends with a zero byte.
    pub name: u64,
    /// An instruction that has the file, the line and the inlined call of the caller.
    pub site: u64,
}

pub struct Function<'a, M: ?Sized> {
    tables: &'a Tables,
    memory: &'a M,
    /// Its code, and any padding after it.
    pub addresses: Range<u64>,
    /// The 32-bit fields with which the record begins.
    fields: [u32; 9],
    flags: u8,
    data_count: u8,
    /// The offsets of its further lists, and then those of its data.
    offsets: u64,
}

impl<'a, M: ProcessMemory + ?Sized> Function<'a, M> {
    pub fn at(tables: &'a Tables, memory: &'a M, pc: u64) -> Option<Self> {
        let (addresses, record) = tables.search(memory, pc)?;
        let bytes: [u8; 36] = read_array(memory, record)?;
        let mut words = bytes.as_chunks().0.iter();
        let fields = core::array::from_fn(|_| words.next().map_or(0, |&word| u32::from_le_bytes(word)));
        let offsets = record.checked_add(if tables.is_before_1_20 { 40 } else { 44 })?;
        let [_, flags, _, data_count] = read_array(memory, offsets.wrapping_sub(4))?;
        let is_its_record = addresses.start.wrapping_sub(tables.code.start) == u64::from(fields[0]);
        is_its_record.then_some(Self { tables, memory, addresses, fields, flags, data_count, offsets })
    }

    /// The address of its name, which ends with a zero byte.
    pub fn name(&self) -> u64 {
        self.tables.names.wrapping_add(self.fields[1].into())
    }

    /// Go's own linker also lists the functions of C, with a name and nothing else.
    pub fn is_go(&self) -> bool {
        self.fields[4] != 0
    }

    /// Whether Go's own tracebacks end at it.
    pub fn is_top_frame(&self) -> bool {
        self.flags & FLAG_TOP_FRAME != 0
    }

    /// Whether it changes the stack pointer in a way that [`Property::FrameBytes`] does not follow.
    pub fn writes_stack_pointer(&self) -> bool {
        self.flags & FLAG_WRITES_SP != 0
    }

    pub fn runs(&self, property: Property) -> Runs<'a, M> {
        let offset = match property {
            Property::FrameBytes => self.fields[4],
            Property::File => self.fields[5],
            Property::Line => self.fields[6],
            Property::InlinedCall if self.fields[7] > INLINED_CALL_LIST => {
                element(self.memory, self.offsets, INLINED_CALL_LIST.into()).unwrap_or(0)
            }
            Property::InlinedCall => 0,
        };
        // The offset zero stands for no list.
        let addresses = if offset == 0 { 0..0 } else { self.addresses.clone() };
        Runs::new(self.memory, self.tables.runs.wrapping_add(offset.into()), addresses, self.tables.quantum)
    }

    pub fn value_at(&self, property: Property, pc: u64) -> Option<i32> {
        self.runs(property).find(|(addresses, _)| addresses.contains(&pc)).map(|(_, value)| value)
    }

    /// The address of a file's name, which ends with a zero byte.
    pub fn file(&self, number: i32) -> Option<u64> {
        let index = self.fields[8].checked_add(number.try_into().ok()?)?;
        let offset =
            element(self.memory, self.tables.units, index.into()).filter(|&offset| offset != u32::MAX)?;
        self.tables.files.checked_add(offset.into())
    }

    pub fn inlined_call(&self, number: i32) -> Option<InlinedCall> {
        if u32::from(self.data_count) <= INLINED_CALL_TREE {
            return None;
        }
        let index = self.fields[7].checked_add(INLINED_CALL_TREE)?;
        let offset = element(self.memory, self.offsets, index.into()).filter(|&offset| offset != u32::MAX)?;
        let tree = self.tables.function_data?.checked_add(offset.into())?;
        // In 32-bit words, the size of a node and the place of its name, which its site follows.
        let (size, name) = if self.tables.is_before_1_20 { (5, 3) } else { (4, 1) };
        let name = u64::try_from(number).ok()?.wrapping_mul(size).wrapping_add(name);
        Some(InlinedCall {
            name: self.tables.names.checked_add(element(self.memory, tree, name)?.into())?,
            site: self
                .addresses
                .start
                .checked_add(element(self.memory, tree, name.wrapping_add(1))?.into())?,
        })
    }
}

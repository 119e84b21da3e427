//! Reading ops, which are the nodes of a tree for each sub, and statements (COPs), which are ops with a file and a line.

use tickscope_reader::{Fields, Text, could_be_pointer};

use super::offsets::Slabs;
use super::values::{Heap, field, word};

/// The type of an op that the optimiser has taken out of the order of execution. It stays in the tree.
const NULLED: u16 = 0;

#[derive(Clone, Copy)]
pub struct Op {
    pub address: u64,
    /// The op that runs after it.
    pub next: u64,
    /// Its next sibling, or its parent if it is the last.
    pub sibling_or_parent: u64,
    /// For a nulled op this is the type that it had, and for a root the count of its users.
    pub target: u64,
    bits: u16,
    flags: u8,
}

impl Op {
    pub fn opcode(&self) -> u16 {
        self.bits & 0x1ff
    }

    pub fn is_nulled(&self) -> bool {
        self.opcode() == NULLED
    }

    pub fn sibling(&self) -> Option<u64> {
        if self.bits & 1 << 14 != 0 { Some(self.sibling_or_parent) } else { None }
    }

    fn is_in_slab(&self) -> bool {
        self.bits & 1 << 10 != 0
    }

    pub fn has_children(&self) -> bool {
        self.flags & 4 != 0
    }
}

impl Heap<'_> {
    pub fn op(&self, address: u64) -> Option<Op> {
        if !could_be_pointer(address) {
            return None;
        }
        let bytes: [u8; 0x24] = self.memory.bytes_at(address, 0)?;
        Some(Op {
            address,
            next: word(&bytes, 0)?,
            sibling_or_parent: word(&bytes, 8)?,
            target: word(&bytes, 0x18)?,
            bits: u16::from_le_bytes(field(&bytes, 0x20)?),
            flags: *bytes.get(0x22)?,
        })
    }

    pub fn first_child(&self, op: &Op) -> Option<u64> {
        if op.has_children() { self.memory.pointer_at(op.address, 0x28) } else { None }
    }

    /// Whether it is a COP, nulled or not.
    pub fn is_statement(&self, op: &Op) -> bool {
        let opcodes = &self.offsets.opcodes;
        let opcode = if op.is_nulled() { op.target } else { op.opcode().into() };
        opcode == opcodes.nextstate.into() || opcode == opcodes.dbstate.into()
    }

    /// The first of the slabs in which an op was allocated. Each sub, eval and file has slabs of its own, so this tells
    /// whose the op is. The ops that C code makes up on its stack have none.
    pub fn slab(&self, address: u64) -> Option<u64> {
        // The ops that the optimiser adds come from `malloc`, but a neighbour in the tree will do.
        const MAX_NEIGHBOURS: usize = 8;
        let mut op = self.op(address)?;
        let mut neighbours_left = MAX_NEIGHBOURS;
        while !op.is_in_slab() {
            neighbours_left = neighbours_left.checked_sub(1)?;
            op = self.op(op.sibling_or_parent)?;
        }
        let slot = op.address.checked_sub(8)?;
        match self.offsets.slabs {
            Slabs::Pointer => self.memory.pointer_at(slot, 0),
            Slabs::Distance(header) => {
                let distance = u64::from(self.memory.u16_at(slot, 2)?).checked_mul(8)?;
                self.memory.pointer_at(slot.checked_sub(distance)?.checked_sub(header)?, 8)
            }
        }
    }

    /// The first statement under a root. It lies just below, after at most a few ops that set up the call.
    pub fn first_statement(&self, root: u64) -> Option<u64> {
        const MAX_OPS: usize = 12;
        let mut op = self.op(root)?;
        for _ in 0..MAX_OPS {
            if self.is_statement(&op) {
                return Some(op.address);
            }
            op = match (self.first_child(&op).and_then(|child| self.op(child)), op.sibling()) {
                (Some(child), None) => child,
                (Some(child), Some(_)) if child.has_children() || self.is_statement(&child) => child,
                // This passes over the list that sets up lexical subs, which can be long.
                (_, sibling) => self.op(sibling?)?,
            };
        }
        None
    }

    pub fn statement_line(&self, statement: u64) -> Option<u32> {
        self.memory.u32_at(statement, 0x24)
    }

    pub fn statement_sequence(&self, statement: u64) -> Option<u32> {
        self.memory.u32_at(statement, 0x3c)
    }

    /// The address of the name of a statement's file, which is a C string.
    pub fn statement_file(&self, statement: u64) -> Option<u64> {
        let file = self.memory.pointer_at(statement, 0x30)?;
        if self.layout.has_threads() {
            return Some(file);
        }
        // Without threads it has a glob, whose name is `_<` and the file's.
        let (name, _) = self.glob(file)?;
        self.name_bytes(name)?.0.checked_add(2)
    }

    /// Reads a file's name. Perl numbers each run of a string eval, as in `(eval 12)`. The number is left out, or an eval
    /// in a loop would be a new function at every sample.
    pub fn read_file(&self, address: u64, file: &mut Text<1024>) -> Option<()> {
        file.push_c_string(self.memory, address)?;
        if let Some([number @ .., b')']) = file.as_bytes().strip_prefix(b"(eval ")
            && number.iter().all(u8::is_ascii_digit)
        {
            file.truncate(0);
            file.push(b"(eval)");
        }
        Some(())
    }
}

//! The kinds of block, and the events of managed heaps and of mappings.

use crate::packing::{PackedBytes, pack, unpack};
use crate::ring::{Ring, Writer};

pub(crate) const BLOCK_CLASS: u32 = 21;
pub(crate) const MANAGED_HEAP: u32 = 22;
pub(crate) const REGION: u32 = 23;

/// A longer name of a class or a runtime, or a longer refusal, is cut.
const MAX_TEXT_BYTES: usize = 512;

/// What a block is. Recordings store its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BlockKind {
    /// From `malloc`, or from Rust's allocator.
    #[default]
    Malloc,
    /// An object in a runtime's own heap or pool.
    Managed,
    /// Like `Managed`, but it stays until a garbage collection has found it dead.
    Collected,
    /// Pages that the program mapped for itself. In a ring, the block's id is their address.
    Mapping,
}

impl BlockKind {
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Malloc, Self::Managed, Self::Collected, Self::Mapping].get(usize::from(number)).copied()
    }
}

/// Who has mapped some pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Program,
    /// The library that has `malloc`.
    Allocator,
    /// The module that holds a runtime with a heap of its own.
    Runtime,
}

/// Pages that were unmapped, or mapped by someone whose stack is of no interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// It is taken before an unmapping and after a mapping, so the two are in order when an address is used again.
    pub time_ns: u64,
    pub start: u64,
    pub size: u64,
    pub owner: Option<Owner>,
}

impl Region {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let mut draft = writer.begin(ring, REGION, 4)?;
        draft.put_all(&[
            self.time_ns,
            self.start,
            self.size,
            self.owner.map_or(u64::MAX, |owner| owner as u64),
        ]);
        draft.publish();
        Some(())
    }

    pub(crate) fn decode(words: &[u64]) -> Option<Self> {
        let &[time_ns, start, size, owner] = words else { return None };
        let owner = match owner {
            u64::MAX => None,
            number => Some(*[Owner::Program, Owner::Allocator, Owner::Runtime].get(number as usize)?),
        };
        Some(Self { time_ns, start, size, owner })
    }
}

fn cut(text: &[u8]) -> &[u8] {
    text.get(..MAX_TEXT_BYTES).unwrap_or(text)
}

/// The class of a block whose sample had [`BlockClass::FOLLOWS`] for one. Most objects get theirs only after they are allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockClass<Bytes> {
    pub id: u64,
    pub name: Bytes,
}

impl BlockClass<()> {
    pub const FOLLOWS: u32 = u32::MAX;
}

impl BlockClass<&[u8]> {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let name = cut(self.name);
        let mut draft = writer.begin(ring, BLOCK_CLASS, name.len().div_ceil(8).checked_add(2)?)?;
        draft.put_all(&[self.id, name.len() as u64]);
        draft.put_bytes(name);
        draft.publish();
        Some(())
    }
}

impl<'a> BlockClass<PackedBytes<'a>> {
    pub(crate) fn decode(words: &'a [u64]) -> Option<Self> {
        let &[id, length, ref rest @ ..] = words else { return None };
        Some(Self { id, name: PackedBytes::split_from(rest, length as u32, MAX_TEXT_BYTES)?.0 })
    }
}

/// Whether a runtime's heap is sampled. It replaces what was said of that runtime before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManagedHeap<Bytes> {
    /// The name that its interpreter has, such as `CPython` or `V8`.
    pub runtime: Bytes,
    /// Empty if it is sampled. Otherwise the reason, as a clause.
    pub refusal: Bytes,
}

impl ManagedHeap<&[u8]> {
    pub fn write(&self, writer: &mut Writer, ring: Ring<'_>) -> Option<()> {
        let (runtime, refusal) = (cut(self.runtime), cut(self.refusal));
        let length = runtime.len().div_ceil(8).checked_add(refusal.len().div_ceil(8))?.checked_add(1)?;
        let mut draft = writer.begin(ring, MANAGED_HEAP, length)?;
        draft.put(pack(runtime.len() as u32, refusal.len() as u32));
        draft.put_bytes(runtime);
        draft.put_bytes(refusal);
        draft.publish();
        Some(())
    }
}

impl<'a> ManagedHeap<PackedBytes<'a>> {
    pub(crate) fn decode(words: &'a [u64]) -> Option<Self> {
        let (&lengths, rest) = words.split_first()?;
        let (runtime_length, refusal_length) = unpack(lengths);
        let (runtime, rest) = PackedBytes::split_from(rest, runtime_length, MAX_TEXT_BYTES)?;
        Some(Self { runtime, refusal: PackedBytes::split_from(rest, refusal_length, MAX_TEXT_BYTES)?.0 })
    }
}

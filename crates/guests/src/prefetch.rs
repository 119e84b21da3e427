//! Making a sample's many small reads cheap.
//!
//! A checked read takes a system call, and a walk makes several for each frame. But a sample reads much the same memory
//! as the samples before it. So its first read fetches, in one call, every block that those used. Only the addresses are
//! remembered from one sample to the next: the bytes are always those of the present sample.

use core::cell::RefCell;

use tickscope_unwind::ProcessMemory;

pub const BLOCK_BYTES: usize = 256;
const CAPACITY: usize = 2048;
/// A full cache keeps only this many blocks, or it would have to make room at almost every miss.
const MOST_KEPT: usize = CAPACITY - CAPACITY / 8;
const INDEX_SLOTS: usize = 2 * CAPACITY;
/// A miss reads an aligned run of this many blocks, which costs hardly more than one, and never crosses a page.
const RUN_BLOCKS: usize = 4;
const RUN_BYTES: usize = RUN_BLOCKS * BLOCK_BYTES;
/// A block is fetched for this many samples after its last use. Fetching one costs about a fortieth of a miss.
const LIFETIME: u8 = 16;
/// The same for a block that has only just been missed. Most of those, such as names, are never read again.
const FIRST_LIFETIME: u8 = 2;

type Block = [u8; BLOCK_BYTES];

/// Memory from which scattered blocks can be copied at once.
pub trait Gather: ProcessMemory {
    /// Fills `blocks` from `addresses`, up to the first that cannot be read, and returns how many were filled.
    fn gather(&self, addresses: &[u64], blocks: &mut [Block]) -> usize;
}

/// All zeros is an empty cache.
pub struct BlockCache {
    blocks: [Block; CAPACITY],
    addresses: [u64; CAPACITY],
    /// For how many more samples each block will be fetched.
    lifetimes: [u8; CAPACITY],
    count: usize,
    /// How many of them came with the sample's first read.
    fetched: usize,
    /// A hash table of the blocks' numbers, counted from 1.
    index: [u16; INDEX_SLOTS],
    /// The slot of the index that each block was entered at, so that emptying it costs no more than filling it did.
    slots: [u16; CAPACITY],
}

impl Default for BlockCache {
    fn default() -> Self {
        Self {
            blocks: [[0; BLOCK_BYTES]; CAPACITY],
            addresses: [0; CAPACITY],
            lifetimes: [0; CAPACITY],
            count: 0,
            fetched: 0,
            index: [0; INDEX_SLOTS],
            slots: [0; CAPACITY],
        }
    }
}

impl BlockCache {
    /// Fetches the blocks that recent samples have used, and drops the rest.
    #[inline(never)]
    fn refresh(&mut self, source: &impl Gather) -> Option<()> {
        let mut kept = 0_usize;
        for number in 0..self.take_all()? {
            if let Some(lifetime) = self.lifetimes.get(number)?.checked_sub(1) {
                *self.addresses.get_mut(kept)? = *self.addresses.get(number)?;
                *self.lifetimes.get_mut(kept)? = lifetime;
                kept = kept.wrapping_add(1);
            }
        }
        let fetched = if kept == 0 {
            0
        } else {
            source.gather(self.addresses.get(..kept)?, self.blocks.get_mut(..kept)?)
        };
        self.fetched = fetched;
        for _ in 0..fetched.min(kept) {
            self.enter_next()?;
        }
        Some(())
    }

    /// Empties the index, and returns how many blocks there were. They stay where they are.
    fn take_all(&mut self) -> Option<usize> {
        for &slot in self.slots.get(..self.count)? {
            *self.index.get_mut(usize::from(slot))? = 0;
        }
        Some(core::mem::take(&mut self.count))
    }

    /// The slot of the index that has this address, or else the empty one that it would take.
    #[inline]
    fn slot_of(&self, address: u64) -> Option<usize> {
        let mut slot = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % INDEX_SLOTS;
        while let Some(number) = self.index.get(slot)?.checked_sub(1)
            && *self.addresses.get(usize::from(number))? != address
        {
            slot = slot.wrapping_add(1) % INDEX_SLOTS;
        }
        Some(slot)
    }

    #[inline]
    fn find(&self, address: u64) -> Option<usize> {
        Some(self.index.get(self.slot_of(address)?)?.checked_sub(1)?.into())
    }

    /// Counts the block after the last, whose bytes and address are in place. An earlier copy of it takes precedence.
    fn enter_next(&mut self) -> Option<()> {
        let slot = self.slot_of(*self.addresses.get(self.count)?)?;
        *self.slots.get_mut(self.count)? = slot as u16;
        self.count = self.count.wrapping_add(1);
        let entry = self.index.get_mut(slot)?;
        if *entry == 0 {
            *entry = self.count as u16;
        }
        Some(())
    }

    /// Drops the blocks that the next sample would not fetch. Most came with a neighbour's run, and were never used.
    fn make_room(&mut self) -> Option<()> {
        for number in 0..self.take_all()? {
            let lifetime = *self.lifetimes.get(number)?;
            if lifetime == 0 || self.count == MOST_KEPT {
                continue;
            }
            if number != self.count {
                *self.blocks.get_mut(self.count)? = *self.blocks.get(number)?;
                *self.addresses.get_mut(self.count)? = *self.addresses.get(number)?;
                *self.lifetimes.get_mut(self.count)? = lifetime;
            }
            self.enter_next()?;
        }
        Some(())
    }

    /// Reads the run of blocks around `address`.
    #[inline(never)]
    fn read_run(&mut self, address: u64, source: &impl Gather) -> Option<()> {
        if self.count > CAPACITY - RUN_BLOCKS {
            self.make_room()?;
        }
        let start = address & const { !(RUN_BYTES as u64 - 1) };
        let room = self.blocks.get_mut(self.count..)?.first_chunk_mut::<RUN_BLOCKS>()?.as_flattened_mut();
        if source.read(start, room) < RUN_BYTES {
            return None;
        }
        for offset in (0..RUN_BYTES as u64).step_by(BLOCK_BYTES) {
            *self.addresses.get_mut(self.count)? = start | offset;
            *self.lifetimes.get_mut(self.count)? = 0;
            self.enter_next()?;
        }
        Some(())
    }

    /// The bytes from `address` to the end of its block.
    #[inline]
    fn bytes_from(&mut self, address: u64, source: &impl Gather) -> Option<&[u8]> {
        let start = address & const { !(BLOCK_BYTES as u64 - 1) };
        let number = match self.find(start) {
            Some(number) => number,
            None => {
                self.read_run(address, source)?;
                self.find(start)?
            }
        };
        *self.lifetimes.get_mut(number)? = if number < self.fetched { LIFETIME } else { FIRST_LIFETIME };
        self.blocks.get(number)?.get(address as usize % BLOCK_BYTES..)
    }
}

/// The memory of a process for the length of one sample, read through a [`BlockCache`].
pub struct Prefetching<'a, S> {
    source: S,
    /// With whether it has been refreshed. A sample that reads nothing fetches nothing.
    cache: RefCell<(&'a mut BlockCache, bool)>,
}

impl<'a, S: Gather> Prefetching<'a, S> {
    pub fn new(source: S, cache: &'a mut BlockCache) -> Self {
        Self { source, cache: RefCell::new((cache, false)) }
    }
}

impl<S: Gather> ProcessMemory for Prefetching<'_, S> {
    #[inline]
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        if buffer.len() > RUN_BYTES {
            return self.source.read(address, buffer);
        }
        let Ok(mut state) = self.cache.try_borrow_mut() else { return 0 };
        let (cache, is_fresh) = &mut *state;
        if !core::mem::replace(is_fresh, true) {
            cache.refresh(&self.source);
        }
        // Nearly all reads are of one field, and those need no call of `memcpy`.
        if address as usize % BLOCK_BYTES <= BLOCK_BYTES - 8 && (1..=8).contains(&buffer.len()) {
            let Some(word) = cache.bytes_from(address, &self.source).and_then(<[u8]>::first_chunk::<8>)
            else {
                return 0;
            };
            match buffer.first_chunk_mut::<8>() {
                Some(whole) => *whole = *word,
                None => {
                    for (to, from) in buffer.iter_mut().zip(word) {
                        *to = *from;
                    }
                }
            }
            return buffer.len();
        }
        let mut copied = 0_usize;
        while let Some(unfilled @ [_, ..]) = buffer.get_mut(copied..)
            && let Some(next) = address.checked_add(copied as u64)
            && let Some(bytes) = cache.bytes_from(next, &self.source)
        {
            let length = bytes.len().min(unfilled.len());
            if let (Some(to), Some(from)) = (unfilled.get_mut(..length), bytes.get(..length)) {
                to.copy_from_slice(from);
            }
            copied = copied.wrapping_add(length);
        }
        copied
    }
}

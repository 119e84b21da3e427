//! Keeping track of who has mapped which pages of a process. The program's own mappings become blocks of the recording.
//!
//! When part of one is unmapped, its block is freed, and each part that remains becomes a block with the same stack.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tickscope_recorder::catalog::Reference;
use tickscope_recorder::{Allocation, Update};
use tickscope_wire::event::{Block, Free, Owner, Region};

/// The call that made one of the program's mappings.
struct Origin {
    allocation: Allocation,
    frames: Box<[u64]>,
    references: Vec<Reference>,
}

#[derive(Clone)]
struct Piece {
    end: u64,
    owner: Owner,
    mapped_ns: u64,
    /// With the id of the block that stands for this piece.
    origin: Option<(Arc<Origin>, u64)>,
}

#[derive(Default)]
pub struct Regions {
    /// By their starts. None overlaps another.
    pieces: BTreeMap<u64, Piece>,
    /// Lanes are read one after another, so a change waits until all that came before it is sure to have been read.
    waiting: Vec<(Region, Option<Arc<Origin>>)>,
    blocks: u64,
}

impl Regions {
    /// What a forked child begins with. The blocks stay the parent's.
    pub fn inherited(&self) -> Self {
        let pieces = self.pieces.iter().map(|(&start, piece)| (start, Piece { origin: None, ..*piece }));
        Self { pieces: pieces.collect(), ..Self::default() }
    }

    pub fn owners(&self) -> Vec<(Range<u64>, Owner)> {
        self.pieces.iter().map(|(&start, piece)| (start..piece.end, piece.owner)).collect()
    }

    pub fn add_change(&mut self, region: Region) {
        self.waiting.push((region, None));
    }

    pub fn add_mapping(&mut self, allocation: Allocation, frames: &[u64], references: &[Reference]) {
        let Block { id: start, size, .. } = allocation.block;
        let region = Region { time_ns: allocation.time_ns, start, size, owner: Some(Owner::Program) };
        let origin = Origin { allocation, frames: frames.into(), references: references.into() };
        self.waiting.push((region, Some(Arc::new(origin))));
    }

    /// Applies the changes that are due, in order of time.
    pub fn settle(&mut self, is_due: impl Fn(u64) -> bool, accept: &mut impl FnMut(Update<'_>)) {
        let mut due = Vec::from_iter(self.waiting.extract_if(.., |(region, _)| is_due(region.time_ns)));
        due.sort_by_key(|(region, _)| region.time_ns);
        for (Region { time_ns, start, size, owner }, origin) in due {
            let end = start.saturating_add(size);
            // An unmapping is written after the call, by when another thread can have mapped the same pages. A mapping
            // replaces whatever was there.
            self.remove(start..end, if owner.is_some() { u64::MAX } else { time_ns }, time_ns, accept);
            if let Some(owner) = owner {
                let piece =
                    Piece { end, owner, mapped_ns: time_ns, origin: origin.map(|origin| (origin, 0)) };
                self.insert(start, piece, None, accept);
            }
        }
    }

    /// Unmaps what the kernel did not list at a time, as after a system call that the hooks never saw.
    pub fn keep_only(&mut self, listed: &[Range<u64>], time_ns: u64, accept: &mut impl FnMut(Update<'_>)) {
        let mut start = 0;
        for next in listed {
            if start < next.start {
                self.remove(start..next.start, time_ns, time_ns, accept);
            }
            start = next.end;
        }
    }

    /// Unmaps the parts in a range of the pieces that were mapped until `mapped_until_ns`.
    fn remove(
        &mut self,
        range: Range<u64>,
        mapped_until_ns: u64,
        time_ns: u64,
        accept: &mut impl FnMut(Update<'_>),
    ) {
        let overlapping =
            self.pieces.range(..range.end).rev().take_while(|(_, piece)| piece.end > range.start);
        let old_enough = overlapping.filter(|(_, piece)| piece.mapped_ns <= mapped_until_ns);
        for start in Vec::from_iter(old_enough.map(|(&start, _)| start)) {
            let Some(piece) = self.pieces.remove(&start) else { continue };
            if let Some((_, id)) = piece.origin {
                accept(Update::Free(Free { id, time_ns, is_pool_chunk: false }));
            }
            for rest in [start..range.start, range.end..piece.end] {
                self.insert(rest.start, Piece { end: rest.end, ..piece.clone() }, Some(time_ns), accept);
            }
        }
    }

    /// `cut_ns` is the time at which the piece was left over from a larger one.
    fn insert(
        &mut self,
        start: u64,
        mut piece: Piece,
        cut_ns: Option<u64>,
        accept: &mut impl FnMut(Update<'_>),
    ) {
        if start >= piece.end {
            return;
        }
        if let Some((origin, id)) = &mut piece.origin {
            self.blocks += 1;
            *id = Block::FIRST_UNLISTED + self.blocks;
            let block = Block { id: *id, size: piece.end - start, ..origin.allocation.block };
            let time_ns = cut_ns.unwrap_or(origin.allocation.time_ns);
            let allocation = Allocation { block, time_ns, is_carried: cut_ns.is_some(), ..origin.allocation };
            accept(Update::Allocation(allocation, &origin.frames, &origin.references));
        }
        self.pieces.insert(start, piece);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(regions: &mut Regions, time_ns: u64, start: u64, size: u64) {
        let block = Block { id: start, size, ..Block::default() };
        regions.add_mapping(Allocation { time_ns, block, ..Allocation::default() }, &[], &[]);
    }

    fn unmap(regions: &mut Regions, time_ns: u64, start: u64, size: u64) {
        regions.add_change(Region { time_ns, start, size, owner: None });
    }

    /// Applies what is due to the sizes of the live blocks.
    fn sizes(regions: &mut Regions, live: &mut BTreeMap<u64, u64>) -> Vec<u64> {
        regions.settle(|_| true, &mut |update| match update {
            Update::Allocation(Allocation { block, .. }, ..) => {
                assert!(live.insert(block.id, block.size).is_none())
            }
            Update::Free(free) => assert!(live.remove(&free.id).is_some()),
            _ => panic!(),
        });
        live.values().copied().collect()
    }

    #[test]
    fn pieces_follow_the_calls_whatever_order_they_are_read_in() {
        let (regions, live) = (&mut Regions::default(), &mut BTreeMap::new());
        unmap(regions, 2, 120, 30);
        map(regions, 1, 100, 100);
        assert_eq!(sizes(regions, live), [20, 50]);
        regions.add_change(Region { time_ns: 3, start: 110, size: 50, owner: Some(Owner::Runtime) });
        assert_eq!(sizes(regions, live), [40, 10]);
        map(regions, 5, 100, 10);
        assert_eq!(sizes(regions, live), [40, 10]);
        unmap(regions, 4, 100, 10);
        assert_eq!(sizes(regions, live), [40, 10]);
        regions.keep_only(&[100..130, 300..400], 9, &mut |_| {});
        assert_eq!(regions.owners(), [(100..110, Owner::Program), (110..130, Owner::Runtime)]);
    }
}

//! Finding the sampled block of `malloc` or of Rust's allocator that a pool's object lies in.
//!
//! A pool reports its objects, and gets its chunks from an allocator that is sampled too. Each byte has to count once, so a
//! block that is found to hold an object is withdrawn. Two things find it. A thread's last sampled block is compared with
//! every object that the thread reports, which catches a chunk at its first use. And every sampled object is looked up here,
//! which catches a chunk that was set aside long before.
//!
//! This is a cache. A block has one cell, by its address and the order of its size, and a newer block can take that.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::seq_cell::SeqCell;

const CELL_BITS: u32 = 11;
/// Blocks below two to this power have cells of their own, so that the many small ones do not push out a large one.
const LARGE_ORDER: u32 = 12;

/// Each holds a block's address, size and id, or zeros.
static CELLS: [[SeqCell<3>; 1 << CELL_BITS]; 2] = [const { [const { SeqCell::new() }; 1 << CELL_BITS] }; 2];
/// A bit for each order of size that has been seen.
static ORDERS: AtomicU64 = AtomicU64::new(0);

/// A block's *order* is the binary logarithm of its size, and its *slice* is its address shifted down by that. A block
/// is at least a slice long, so no other of its order begins in the same one.
fn cell(order: u32, slice: u64) -> Option<&'static SeqCell<3>> {
    let hash = (slice << 6 | u64::from(order)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CELL_BITS);
    CELLS.get(usize::from(order >= LARGE_ORDER))?.get(hash as usize)
}

pub(super) fn remember(address: u64, size: u64, id: u64) -> Option<()> {
    let order = size.checked_ilog2()?;
    if ORDERS.load(Relaxed).wrapping_shr(order) & 1 == 0 {
        ORDERS.fetch_or(1_u64.wrapping_shl(order), Relaxed);
    }
    cell(order, address.wrapping_shr(order))?.store([address, size, id]).then_some(())
}

/// Forgets the block that holds `address`, and returns its id. `is_live` is given a block's id and address.
pub(super) fn take_holder(address: u64, is_live: impl Fn(u64, u64) -> bool) -> Option<u64> {
    let orders = ORDERS.load(Relaxed);
    for order in (0..u64::BITS).filter(|&order| orders.wrapping_shr(order) & 1 == 1) {
        // A block is shorter than two slices, so it begins at most two before the one that has the address.
        for back in 0..3 {
            let cell = cell(order, address.wrapping_shr(order).wrapping_sub(back))?;
            if let Some([start, size, id]) = cell.load()
                && address.wrapping_sub(start) < size
                && is_live(id, start)
            {
                cell.store([0; 3]);
                return Some(id);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_found_once_by_any_address_in_it_and_by_no_other() {
        for (id, (start, size)) in (1..).zip([(0x7001, 1), (0x1_0ff8, 8191), (0x7f00_0000_0010, 3 << 30)]) {
            for inside in [start, start + size / 2, start + size - 1] {
                remember(start, size, id);
                assert_eq!(
                    [start - 1, start + size].map(|outside| take_holder(outside, |_, _| true)),
                    [None; 2]
                );
                assert_eq!(take_holder(inside, |_, _| false), None);
                assert_eq!([(); 2].map(|()| take_holder(inside, |_, at| at == start)), [Some(id), None]);
            }
        }
    }
}

//! A sampled allocation, and what it stands for.

use tickscope_wire::event::{Block, Tags, ThreadKey, WalkEnd};

/// A sampled allocation, apart from its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub thread: ThreadKey,
    pub time_ns: u64,
    pub tags: Tags,
    pub end: WalkEnd,
    pub block: Block,
    /// It is what remains of an earlier block, as after part of a mapping was unmapped, and so is not newly allocated.
    pub is_carried: bool,
}

impl Allocation {
    /// The bytes and the objects that the block stands for: its own, divided by its chance of being sampled. Each is
    /// rounded up or down at random, so that sums of whole numbers stay unbiased.
    pub(crate) fn weights(&self) -> (u64, u64) {
        let Block { id, size, interval, .. } = self.block;
        if interval <= 1 || size == 0 {
            return (size, 1);
        }
        let objects = -1.0 / (-(size as f64) / interval as f64).exp_m1();
        let mixed = (id ^ self.time_ns.rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let dither =
            ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as f64 / (1_u64 << 32) as f64;
        ((objects * size as f64 + dither) as u64, (objects + dither) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_weights_average_to_the_exact_ones() {
        let weights = |id, size, interval| {
            Allocation {
                time_ns: 1000 * id,
                block: Block { id, size, interval, ..Block::default() },
                ..Allocation::default()
            }
            .weights()
        };
        let objects: u64 = (0..100_000).map(|id| weights(id, 2000, 1000).1).sum();
        assert!(objects.abs_diff(115_652) < 400, "{objects}");
        assert!([524_320, 524_321].contains(&weights(1, 64, 524_288).0));
        assert_eq!(
            [weights(1, 77, 1), weights(2, 0, 1), weights(3, 1 << 40, 1000)],
            [(77, 1), (0, 1), (1 << 40, 1)]
        );
    }
}

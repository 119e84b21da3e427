//! Inserting guest frames among the native ones.

use tickscope_wire::event::Frame;

/// A guest frame with its name, and where it goes in the sample. All zeros is valid.
#[derive(Clone, Copy, Default)]
pub struct Placed {
    /// How many of the native walk's words lie on its leaf side.
    pub(crate) slot: u32,
    /// Keeps frames with the same slot in their order.
    pub(crate) order: u32,
    pub(crate) frame: Frame,
}

/// Inserts `placed`, which is sorted, among the first `depth` frames. What no longer fits at the root end is dropped.
pub fn merge(frames: &mut [u64], depth: usize, placed: &[Placed]) {
    let mut unmoved = depth;
    for (before, &Placed { slot, frame, .. }) in placed.iter().enumerate().rev() {
        let slot = (slot as usize).min(unmoved);
        for index in (slot..unmoved).rev() {
            if let Some(&native) = frames.get(index)
                && let Some(place) = frames.get_mut(index.wrapping_add(before).wrapping_add(1))
            {
                *place = native;
            }
        }
        if let Some(place) = frames.get_mut(slot.wrapping_add(before)) {
            *place = frame.0;
        }
        unmoved = slot;
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    /// Tries every order of up to eight native and guest frames, with every depth limit that holds the native ones.
    #[test]
    fn merging_gives_the_leaf_end_of_the_true_stack() {
        for length in 0..=8 {
            for guest_bits in 0..1 << length {
                let truth: Vec<u64> = (1..=length).collect();
                let (mut native, mut placed) = (Vec::new(), Vec::new());
                for &word in &truth {
                    if guest_bits >> (word - 1) & 1 == 1 {
                        placed.push(Placed { slot: native.len() as u32, order: 0, frame: Frame(word) });
                    } else {
                        native.push(word);
                    }
                }
                for limit in native.len()..=truth.len() {
                    let mut frames = native.clone();
                    frames.resize(limit, 0);
                    merge(&mut frames, native.len(), &placed);
                    assert_eq!(frames, truth[..limit]);
                }
            }
        }
    }
}

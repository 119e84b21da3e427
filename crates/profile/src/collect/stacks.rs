//! Interning one process's stacks as a tree, so that a sample names its stack with one number.

use rustc_hash::FxHashMap;

use crate::recording::records::Stack;

/// About 50 MiB. Past this the table starts afresh, and stacks that come again are written again.
const MAX_REMEMBERED: usize = 1 << 21;

#[derive(Default)]
pub(super) struct Stacks {
    /// By parent and frame.
    nodes: FxHashMap<(u32, u64), u32>,
}

/// A thread's last stack, root first, as frames and their nodes. The next one mostly begins the same way.
pub(super) type LastStack = Vec<(u64, u32)>;

impl Stacks {
    /// Returns the leaf's node. The nodes that are new, numbered on from `*made`, are left in `new`.
    #[inline]
    pub fn intern(&mut self, frames: &[u64], last: &mut LastStack, made: &mut u32, new: &mut Stack) -> u32 {
        let shared = frames.iter().zip(last.iter()).take_while(|&(frame, (old, _))| frame == old).count();
        last.truncate(shared);
        new.frame_steps.clear();
        if self.nodes.len() > MAX_REMEMBERED {
            self.nodes.clear();
        }
        for &frame in &frames[shared..] {
            let (parent_frame, parent) = last.last().copied().unwrap_or_default();
            let node = *self.nodes.entry((parent, frame)).or_insert_with(|| {
                if new.frame_steps.is_empty() {
                    new.parent = parent;
                }
                new.frame_steps.push(frame.wrapping_sub(parent_frame) as i64);
                *made += 1;
                *made
            });
            last.push((frame, node));
        }
        last.last().map_or(0, |&(_, node)| node)
    }
}

//! Interning one process's stacks as a tree, so that a sample names its stack with one number.

use rustc_hash::FxHashMap;
use tickscope_format::records::Stack;

/// About 50 MiB. Past this the table starts afresh, and stacks that come again are written again.
const MAX_REMEMBERED: usize = 1 << 21;

#[derive(Default)]
pub(super) struct Stacks {
    /// By a hash of the whole path. With the parent as the key, each lookup would wait for the last one's cache miss.
    nodes: FxHashMap<u64, Node>,
    /// Scratch space for the lookups of one stack.
    found: Vec<Node>,
}

/// A frame and its caller's node. Number 0 stands for a node that was not found.
#[derive(Clone, Copy, Default)]
struct Node {
    frame: u64,
    parent: u32,
    number: u32,
}

/// One frame of a stack that has been interned.
#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    frame: u64,
    /// The hash of the frames from the root to here.
    path: u64,
    node: u32,
}

/// A thread's last stack, root first. The next one mostly begins the same way.
pub(super) type LastStack = Vec<Level>;

#[inline]
fn extend_hash(path: u64, frame: u64) -> u64 {
    (path.rotate_left(26) ^ frame).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Stacks {
    /// Returns the leaf's node. The nodes that are new, numbered on from `*node_count`, are left in `new`.
    #[inline]
    pub fn intern(
        &mut self,
        frames: &[u64],
        last: &mut LastStack,
        node_count: &mut u32,
        new: &mut Stack,
    ) -> u32 {
        let shared = frames.iter().zip(last.iter()).take_while(|&(&frame, old)| frame == old.frame).count();
        last.truncate(shared);
        new.frame_steps.clear();
        if self.nodes.len() > MAX_REMEMBERED {
            self.nodes.clear();
        }
        let mut caller = last.last().copied().unwrap_or_default();
        let mut path = caller.path;
        last.extend(frames[shared..].iter().map(|&frame| {
            path = extend_hash(path, frame);
            Level { frame, path, node: 0 }
        }));
        self.found.clear();
        let look_up = |level: &Level| self.nodes.get(&level.path).copied().unwrap_or_default();
        self.found.extend(last[shared..].iter().map(look_up));
        for (level, found) in last[shared..].iter_mut().zip(&self.found) {
            level.node = found.number;
            // Two paths with one hash only push each other out.
            if found.number == 0 || (found.frame, found.parent) != (level.frame, caller.node) {
                if new.frame_steps.is_empty() {
                    new.parent = caller.node;
                }
                new.frame_steps.push(level.frame.wrapping_sub(caller.frame) as i64);
                *node_count += 1;
                level.node = *node_count;
                self.nodes.insert(
                    level.path,
                    Node { frame: level.frame, parent: caller.node, number: *node_count },
                );
            }
            caller = *level;
        }
        caller.node
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_with_one_hash_stay_apart_and_others_are_written_once() {
        let twin = [3, extend_hash(0, 1).rotate_left(26) ^ 2 ^ extend_hash(0, 3).rotate_left(26)];
        assert_eq!(twin.into_iter().fold(0, extend_hash), [1, 2].into_iter().fold(0, extend_hash));
        let (mut stacks, mut last, mut node_count, mut new) = <(Stacks, _, _, Stack)>::default();
        let mut intern = |frames: &[u64]| {
            let node = stacks.intern(frames, &mut last, &mut node_count, &mut new);
            (node, new.frame_steps.first().map(|_| (new.parent, new.frame_steps.len())))
        };
        assert_eq!(intern(&[1, 2, 7]), (3, Some((0, 3))));
        assert_eq!(intern(&[1, 5]), (4, Some((1, 1))));
        assert_eq!(intern(&[1, 2, 7]), (3, None));
        assert_eq!(intern(&[twin[0], twin[1], 7]), (7, Some((0, 3))));
        assert_eq!(intern(&[1, 2, 7]), (9, Some((1, 2))));
        assert_eq!((intern(&[]), intern(&[1, 5])), ((0, None), (4, None)));
    }
}

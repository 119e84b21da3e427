//! This file walks a tree of any depth without recursion.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    Enter,
    Leave,
}

/// Visits nodes 1 to `count - 1` of a tree whose root is node 0. Children come in the order of their numbers.
pub fn depth_first(count: usize, parent_of: impl Fn(u32) -> u32) -> impl Iterator<Item = (Visit, u32)> {
    let (mut first_child, mut next_sibling) = (vec![0; count], vec![0; count]);
    for node in (1..count as u32).rev() {
        next_sibling[node as usize] = std::mem::replace(&mut first_child[parent_of(node) as usize], node);
    }
    let mut parent = 0;
    let mut next = first_child.first().copied().unwrap_or(0);
    std::iter::from_fn(move || {
        if next != 0 {
            (parent, next) = (next, first_child[next as usize]);
            Some((Visit::Enter, parent))
        } else if parent != 0 {
            let left = parent;
            (parent, next) = (parent_of(left), next_sibling[left as usize]);
            Some((Visit::Leave, left))
        } else {
            None
        }
    })
}

/// How many frames with each key, such as a function, are on the current path of a walk.
///
/// Under recursion only the outermost frame counts toward a total, since it has all the samples of the inner ones.
pub struct Nesting(Vec<u32>);

impl Nesting {
    pub fn new(key_count: usize) -> Self {
        Self(vec![0; key_count])
    }

    /// Follows one step of the walk. Returns whether it entered the outermost frame with this key.
    #[inline]
    pub fn step(&mut self, visit: Visit, key: usize) -> bool {
        let depth = &mut self.0[key];
        let is_outermost = *depth == 0;
        match visit {
            Visit::Enter => *depth += 1,
            Visit::Leave => *depth -= 1,
        }
        is_outermost
    }
}

//! Walking a tree of any depth without recursion.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    Enter,
    Leave,
}

/// Visits nodes 1 to `count - 1` of a tree whose root is node 0. Children come in the order of their numbers.
pub fn depth_first(count: usize, parent_of: impl Fn(u32) -> u32, mut visit: impl FnMut(Visit, u32)) {
    let (mut first_child, mut next_sibling) = (vec![0; count], vec![0; count]);
    for node in (1..count as u32).rev() {
        next_sibling[node as usize] = std::mem::replace(&mut first_child[parent_of(node) as usize], node);
    }
    let (mut parent, mut next) = (0, first_child.first().copied().unwrap_or(0));
    while next != 0 || parent != 0 {
        if next == 0 {
            visit(Visit::Leave, parent);
            (parent, next) = (parent_of(parent), next_sibling[parent as usize]);
        } else {
            visit(Visit::Enter, next);
            (parent, next) = (next, first_child[next as usize]);
        }
    }
}

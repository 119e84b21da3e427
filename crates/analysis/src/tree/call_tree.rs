//! A call tree has one metric's sums, and is read in three ways: flat, from the roots, and from the leaves.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::labels::{Grouping, Label, Labeller};
use crate::metric::Metric;
use crate::model::{self, Profile};
use crate::traverse::{Nesting, Visit, depth_first};

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    parent: u32,
    label: u32,
    own: u64,
    total: u64,
}

pub struct CallTree {
    /// Whether the roots stand for groups of whole samples, such as threads, and not for code.
    has_sample_roots: bool,
    labels: Vec<Label>,
    /// Node 0 is above all the roots, and a parent comes before its children.
    nodes: Vec<Node>,
}

/// A line of a table or an outline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeRow<'a> {
    pub label: &'a Label,
    /// The top level is 0.
    pub depth: usize,
    /// What was spent in it and not in its callees.
    pub own: u64,
    pub total: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    HeaviestFirst,
    ByName,
}

/// A node that a walk toward the roots has reached, with the amount that came that way.
#[derive(Clone, Copy)]
struct Reached {
    node: u32,
    amount: u64,
}

/// The nodes with one label that such a walk has reached, which make one row.
struct Callers {
    label: u32,
    depth: usize,
    total: u64,
    reached: Vec<Reached>,
}

struct Builder {
    nodes: Vec<Node>,
    /// Most nodes have one child, so only the later ones need the table, whose every use misses the cache.
    first_children: Vec<u32>,
    later_children: FxHashMap<(u32, u32), u32>,
}

impl Builder {
    fn with_room_for(count: usize) -> Self {
        let (mut nodes, mut first_children) = (Vec::with_capacity(count), Vec::with_capacity(count));
        nodes.push(Node::default());
        first_children.push(0);
        Self { nodes, first_children, later_children: FxHashMap::default() }
    }

    fn child(&mut self, parent: u32, label: u32) -> u32 {
        let next = self.nodes.len() as u32;
        let child = match &mut self.first_children[parent as usize] {
            first @ 0 => {
                *first = next;
                next
            }
            &mut first if self.nodes[first as usize].label == label => first,
            _ => *self.later_children.entry((parent, label)).or_insert(next),
        };
        if child == next {
            self.nodes.push(Node { parent, label, own: 0, total: 0 });
            self.first_children.push(0);
        }
        child
    }
}

impl CallTree {
    pub fn new<'a>(profile: &'a Profile<'a>, grouping: Grouping<'a>, metric: Metric) -> Self {
        let mut labeller = Labeller::new(profile, grouping);
        let mut labels = Vec::new();
        // For each location, and then for each of the profile's nodes: where its labels start and end in `labels`.
        let by_location = Vec::from_iter(profile.locations.iter().map(|location| {
            let start = labels.len() as u32;
            labels.extend(labeller.of_location(location));
            (start, labels.len() as u32)
        }));
        // In a pass of their own these reads overlap, which they could not as the tree is followed.
        let range_of = |node: &model::Node| by_location[profile.sites[node.site as usize].location as usize];
        let by_node = Vec::from_iter([(0, 0)].into_iter().chain(profile.nodes[1..].iter().map(range_of)));
        let mut rows: Vec<_> = profile.sums_with(metric).collect();
        rows.sort_by_cached_key(|(row, _)| (labeller.group_of(row), profile.marker(row)));
        let mut builder = Builder::with_room_for(profile.nodes.len());
        // A stack hangs from a *top*: the node of its group or its marker, or else node 0.
        // For each of the profile's nodes, this has the top that it was last put under, and where it went.
        let mut placed = vec![(u32::MAX, 0); profile.nodes.len()];
        let (mut top, mut top_key) = (0, None);
        let mut path = Vec::new();
        for (row, totals) in rows {
            let key = Some((labeller.group_of(row), profile.marker(row)));
            if key != top_key {
                top_key = key;
                top = labeller.above(row).fold(0, |parent, label| builder.child(parent, label));
                placed[0] = (top, top);
            }
            let mut known = row.node;
            while placed[known as usize].0 != top {
                path.push(known);
                known = profile.nodes[known as usize].parent;
            }
            let mut at = placed[known as usize].1;
            while let Some(node) = path.pop() {
                let (start, end) = by_node[node as usize];
                for &label in &labels[start as usize..end as usize] {
                    let stays_in_module =
                        grouping == Grouping::Module && at != 0 && builder.nodes[at as usize].label == label;
                    if !stays_in_module {
                        at = builder.child(at, label);
                    }
                }
                placed[node as usize] = (top, at);
            }
            let own = &mut builder.nodes[at as usize].own;
            *own = own.saturating_add(metric.of(totals));
        }
        let mut nodes = builder.nodes;
        for number in (1..nodes.len()).rev() {
            let Node { parent, own, total, .. } = nodes[number];
            nodes[number].total = total.saturating_add(own);
            nodes[parent as usize].total = nodes[parent as usize].total.saturating_add(nodes[number].total);
        }
        Self { has_sample_roots: grouping.is_of_samples(), labels: labeller.labels, nodes }
    }

    pub fn total(&self) -> u64 {
        self.nodes[0].total
    }

    pub fn node_count(&self) -> u64 {
        self.nodes.len() as u64 - 1
    }

    fn label(&self, number: u32) -> &Label {
        &self.labels[number as usize]
    }

    fn walk(&self) -> impl Iterator<Item = (Visit, u32)> {
        depth_first(self.nodes.len(), |node| self.nodes[node as usize].parent)
    }

    /// One row for each label, heaviest at the leaf first. A sample counts once in a total, also under recursion.
    pub fn flat(&self) -> Vec<TreeRow<'_>> {
        let mut rows: Vec<TreeRow<'_>> =
            self.labels.iter().map(|label| TreeRow { label, depth: 0, own: 0, total: 0 }).collect();
        if self.has_sample_roots {
            for root in self.nodes.iter().skip(1).filter(|node| node.parent == 0) {
                let row = &mut rows[root.label as usize];
                (row.own, row.total) = (root.total, root.total);
            }
        } else {
            let mut nesting = Nesting::new(self.labels.len());
            for (visit, node) in self.walk() {
                let Node { label, own, total, .. } = self.nodes[node as usize];
                let row = &mut rows[label as usize];
                if visit == Visit::Enter {
                    row.own = row.own.saturating_add(own);
                }
                if nesting.step(visit, label as usize) {
                    row.total = row.total.saturating_add(total);
                }
            }
        }
        rows.retain(|row| row.total > 0);
        rows.sort_unstable_by_key(|row| (Reverse((row.own, row.total)), row.label));
        rows
    }

    /// The roots, each followed by its callees, leaving out what has a total below `least`.
    pub fn top_down(&self, least: u64, order: Order) -> Vec<TreeRow<'_>> {
        let mut kept: Vec<u32> =
            (1..self.nodes.len() as u32).filter(|&node| self.nodes[node as usize].total >= least).collect();
        kept.sort_unstable_by_key(|&node| {
            let Node { parent, label, total, .. } = self.nodes[node as usize];
            (parent, Reverse(if order == Order::ByName { 0 } else { total }), self.label(label))
        });
        let children = |parent: u32| {
            let after = |parent: u32| kept.partition_point(|&node| self.nodes[node as usize].parent < parent);
            kept[after(parent)..after(parent + 1)].iter()
        };
        let mut rows = Vec::new();
        let mut open = vec![children(0)];
        while let Some(siblings) = open.last_mut() {
            let Some(&node) = siblings.next() else {
                open.pop();
                continue;
            };
            let Node { label, own, total, .. } = self.nodes[node as usize];
            rows.push(TreeRow { label: self.label(label), depth: open.len() - 1, own, total });
            open.push(children(node));
        }
        rows
    }

    /// The leaves, each followed by its callers. A row's total is what its leaf spent on that path.
    pub fn bottom_up(&self, least: u64) -> Vec<TreeRow<'_>> {
        let leaves = (0..).zip(&self.nodes).filter(|(_, node)| node.own > 0);
        let starts = leaves.map(|(node, &Node { own, .. })| Reached { node, amount: own });
        self.callers_from(starts.collect(), least)
    }

    /// Like [`Self::bottom_up`], from the functions that pass `test`, and with what their callees spent.
    pub fn callers_of(&self, test: impl Fn(&str) -> bool, least: u64) -> Vec<TreeRow<'_>> {
        let passes: Vec<bool> = self.labels.iter().map(|label| test(&label.name)).collect();
        let mut nesting = Nesting::new(self.labels.len());
        let mut starts = Vec::new();
        for (visit, node) in self.walk() {
            let Node { label, total, .. } = self.nodes[node as usize];
            if nesting.step(visit, label as usize) && passes[label as usize] {
                starts.push(Reached { node, amount: total });
            }
        }
        self.callers_from(starts, least)
    }

    /// Only the paths that are kept are ever made: all of them would take depth times leaves.
    fn callers_from(&self, starts: Vec<Reached>, least: u64) -> Vec<TreeRow<'_>> {
        let mut rows = Vec::new();
        let mut waiting = self.group_by_label(starts, 0, least);
        while let Some(Callers { label, depth, total, mut reached }) = waiting.pop() {
            let own_amounts = reached.iter().map(|at| self.nodes[at.node as usize].own);
            let own = if depth == 0 { own_amounts.fold(0, u64::saturating_add) } else { 0 };
            rows.push(TreeRow { label: self.label(label), depth, own, total });
            for at in &mut reached {
                at.node = self.nodes[at.node as usize].parent;
            }
            reached.retain(|at| at.node != 0);
            waiting.extend(self.group_by_label(reached, depth + 1, least));
        }
        rows
    }

    /// Returns the groups that have a total of at least `least`, lightest first.
    fn group_by_label(&self, mut reached: Vec<Reached>, depth: usize, least: u64) -> Vec<Callers> {
        let label_of = |at: &Reached| self.nodes[at.node as usize].label;
        reached.sort_unstable_by_key(label_of);
        let mut groups = Vec::new();
        for group in reached.chunk_by(|first, second| label_of(first) == label_of(second)) {
            let total = group.iter().map(|at| at.amount).fold(0, u64::saturating_add);
            if total >= least {
                groups.push(Callers { label: label_of(&group[0]), depth, total, reached: group.to_vec() });
            }
        }
        groups.sort_unstable_by_key(|group| (group.total, Reverse(self.label(group.label))));
        groups
    }
}

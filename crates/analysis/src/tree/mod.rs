//! Stacks merged into a tree, and the three ways of reading it: flat, from the roots, and from the leaves.

mod labels;
mod paths;
mod traverse;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use self::labels::Labeller;
pub use self::labels::{Grouping, Label};
pub use self::paths::{Paths, Stacks};
pub use self::traverse::{Visit, depth_first};
use crate::model::{self, Metric, Profile};

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    parent: u32,
    label: u32,
    own: u64,
    total: u64,
}

pub struct CallTree {
    has_sample_roots: bool,
    labels: Vec<Label>,
    /// Node 0 is above all the roots, and a parent comes before its children.
    nodes: Vec<Node>,
}

/// A line of a table or an outline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeRow<'a> {
    pub label: &'a Label,
    /// From 0.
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
        let by_location = Vec::from_iter(profile.locations.iter().map(|location| {
            let start = labels.len() as u32;
            labels.extend(labeller.of_location(location));
            (start, labels.len() as u32)
        }));
        // In a pass of their own these reads overlap, which they could not as the tree is followed.
        let range_of = |node: &model::Node| by_location[profile.sites[node.site as usize].location as usize];
        let by_node = Vec::from_iter([(0, 0)].into_iter().chain(profile.nodes[1..].iter().map(range_of)));
        let mut rows: Vec<_> = profile.rows.iter().filter(|(_, totals)| metric.of(totals) > 0).collect();
        rows.sort_by_cached_key(|(row, _)| (labeller.group_of(row), profile.marker(row)));
        let mut builder = Builder::with_room_for(profile.nodes.len());
        // For each of the profile's nodes: the top that it was last put under, and where it went.
        let mut placed = vec![(u32::MAX, 0); profile.nodes.len()];
        let (mut top, mut top_is_for, mut path) = (0, None, Vec::new());
        for (row, totals) in rows {
            if top_is_for.replace((labeller.group_of(row), profile.marker(row))) != top_is_for {
                let above = [labeller.root_of(row), profile.marker(row).map(|marker| labeller.plain(marker))];
                top = above.into_iter().flatten().fold(0, |parent, label| builder.child(parent, label));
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
                    at = if stays_in_module { at } else { builder.child(at, label) };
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

    /// One entry for each label, heaviest at the leaf first. A sample counts once in a total, also under recursion.
    pub fn flat(&self) -> Vec<TreeRow<'_>> {
        let mut entries: Vec<TreeRow<'_>> =
            self.labels.iter().map(|label| TreeRow { label, depth: 0, own: 0, total: 0 }).collect();
        if self.has_sample_roots {
            for root in self.nodes.iter().skip(1).filter(|node| node.parent == 0) {
                (entries[root.label as usize].own, entries[root.label as usize].total) =
                    (root.total, root.total);
            }
        } else {
            let mut open = vec![0_u32; self.labels.len()];
            depth_first(
                self.nodes.len(),
                |node| self.nodes[node as usize].parent,
                |visit, node| {
                    let Node { label, own, total, .. } = self.nodes[node as usize];
                    let (entry, open) = (&mut entries[label as usize], &mut open[label as usize]);
                    if visit == Visit::Enter {
                        entry.own = entry.own.saturating_add(own);
                        entry.total = entry.total.saturating_add(if *open == 0 { total } else { 0 });
                    }
                    *open = if visit == Visit::Enter { *open + 1 } else { *open - 1 };
                },
            );
        }
        entries.retain(|entry| entry.total > 0);
        entries.sort_unstable_by_key(|entry| (Reverse((entry.own, entry.total)), entry.label));
        entries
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
        let (mut entries, mut open) = (Vec::new(), vec![children(0)]);
        while let Some(siblings) = open.last_mut() {
            let Some(&node) = siblings.next() else {
                open.pop();
                continue;
            };
            let Node { label, own, total, .. } = self.nodes[node as usize];
            entries.push(TreeRow { label: self.label(label), depth: open.len() - 1, own, total });
            open.push(children(node));
        }
        entries
    }

    /// The leaves, each followed by its callers. An entry's total is what its leaf spent on that path.
    pub fn bottom_up(&self, least: u64) -> Vec<TreeRow<'_>> {
        let leaves =
            (0..).zip(&self.nodes).filter(|(_, node)| node.own > 0).map(|(number, node)| (number, node.own));
        self.callers_from(leaves.collect(), least, usize::MAX)
    }

    /// Like [`Self::bottom_up`], from the functions that pass `test`, and with what their callees spent.
    pub fn callers_of(&self, test: impl Fn(&str) -> bool, least: u64, levels: usize) -> Vec<TreeRow<'_>> {
        let passes: Vec<bool> = self.labels.iter().map(|label| test(&label.name)).collect();
        let (mut open, mut starts) = (vec![0_u32; self.labels.len()], Vec::new());
        depth_first(
            self.nodes.len(),
            |node| self.nodes[node as usize].parent,
            |visit, node| {
                let Node { label, total, .. } = self.nodes[node as usize];
                let open = &mut open[label as usize];
                starts.extend((*open == 0 && passes[label as usize]).then_some((node, total)));
                *open = if visit == Visit::Enter { *open + 1 } else { *open - 1 };
            },
        );
        self.callers_from(starts, least, levels)
    }

    /// Only the paths that are kept are ever made: all of them would take depth times leaves.
    fn callers_from(&self, starts: Vec<(u32, u64)>, least: u64, levels: usize) -> Vec<TreeRow<'_>> {
        let label_of = |&(node, _): &(u32, u64)| self.nodes[node as usize].label;
        let sum = |weights: &mut dyn Iterator<Item = u64>| weights.fold(0, u64::saturating_add);
        let lightest_first = |mut paths: Vec<(u32, u64)>, depth: usize| {
            paths.sort_unstable_by_key(label_of);
            let groups = paths.chunk_by(|first, second| label_of(first) == label_of(second));
            let groups = groups
                .map(|group| (sum(&mut group.iter().map(|&(_, weight)| weight)), depth, group.to_vec()));
            let mut groups: Vec<_> = groups.filter(|&(total, ..)| total >= least).collect();
            groups
                .sort_unstable_by_key(|(total, _, group)| (*total, Reverse(self.label(label_of(&group[0])))));
            groups
        };
        let (mut entries, mut waiting) = (Vec::new(), lightest_first(starts, 0));
        while let Some((total, depth, group)) = waiting.pop() {
            let own = if depth == 0 {
                sum(&mut group.iter().map(|&(node, _)| self.nodes[node as usize].own))
            } else {
                0
            };
            entries.push(TreeRow { label: self.label(label_of(&group[0])), depth, own, total });
            let callers = group.into_iter().map(|(node, weight)| (self.nodes[node as usize].parent, weight));
            waiting.extend(lightest_first(
                callers.filter(|&(node, _)| node != 0 && depth + 1 < levels).collect(),
                depth + 1,
            ));
        }
        entries
    }
}

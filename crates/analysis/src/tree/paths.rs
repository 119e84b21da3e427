//! This file keeps stacks as paths in a tree, for callers that want each sample's stack and not only sums.

use rustc_hash::FxHashMap;

use super::labels::{Grouping, Label, Labeller};
use crate::model::{Profile, Row};
use crate::traverse::{Visit, depth_first};

/// A tree in which a node's children differ by a key. Node 0 is the empty path, and a parent comes before its children.
pub struct Paths {
    /// Each node's parent and key.
    pub nodes: Vec<(u32, u32)>,
    children: FxHashMap<(u32, u32), u32>,
    /// Where each of the profile's nodes went, by the top that it was put under and its number.
    placed: FxHashMap<(u32, u32), u32>,
}

impl Default for Paths {
    fn default() -> Self {
        Self { nodes: vec![(0, 0)], children: FxHashMap::default(), placed: FxHashMap::default() }
    }
}

impl Paths {
    pub fn child(&mut self, parent: u32, key: u32) -> u32 {
        *self.children.entry((parent, key)).or_insert_with(|| {
            self.nodes.push((parent, key));
            self.nodes.len() as u32 - 1
        })
    }

    /// Puts one of the profile's stacks under `top`. Each of its nodes gives some keys, outermost first.
    pub fn place<K: IntoIterator<Item = u32>>(
        &mut self,
        profile: &Profile<'_>,
        top: u32,
        leaf: u32,
        mut keys: impl FnMut(u32) -> K,
    ) -> u32 {
        let new: Vec<u32> =
            profile.stack(leaf).take_while(|&node| !self.placed.contains_key(&(top, node))).collect();
        let known = new.last().map_or(leaf, |&node| profile.nodes[node as usize].parent);
        let mut at = self.placed.get(&(top, known)).copied().unwrap_or(top);
        for node in new.into_iter().rev() {
            at = keys(node).into_iter().fold(at, |parent, key| self.child(parent, key));
            self.placed.insert((top, node), at);
        }
        at
    }

    pub fn parent(&self, node: u32) -> u32 {
        self.nodes[node as usize].0
    }

    pub fn key(&self, node: u32) -> u32 {
        self.nodes[node as usize].1
    }

    /// Each node's place in a walk of the tree.
    pub fn ranks(&self) -> Vec<u32> {
        let mut ranks = vec![0; self.nodes.len()];
        let walk = depth_first(self.nodes.len(), |node| self.parent(node));
        for (rank, (_, node)) in (1..).zip(walk.filter(|&(visit, _)| visit == Visit::Enter)) {
            ranks[node as usize] = rank;
        }
        ranks
    }

    /// The nodes to leave, and then those to enter, to get from one path to another.
    pub fn steps(&self, mut from: u32, mut to: u32) -> Vec<(Visit, u32)> {
        let (mut steps, mut entered) = (Vec::new(), Vec::new());
        while from != to {
            if from > to {
                steps.push((Visit::Leave, from));
                from = self.parent(from);
            } else {
                entered.push((Visit::Enter, to));
                to = self.parent(to);
            }
        }
        steps.extend(entered.into_iter().rev());
        steps
    }
}

/// A profile's stacks, whose keys are numbers of labels.
pub struct Stacks<'a> {
    pub paths: Paths,
    pub labels: Vec<Label>,
    /// For each label, the file and the first line that was sampled there, where those are known.
    pub sources: Vec<(&'a str, u32)>,
    leaves: FxHashMap<Row, u32>,
}

impl<'a> Stacks<'a> {
    /// Makes the stacks of some of the profile's rows.
    pub fn new<'r>(
        profile: &'a Profile<'a>,
        grouping: Grouping<'a>,
        rows: impl Iterator<Item = &'r Row>,
    ) -> Self {
        let mut labeller = Labeller::new(profile, grouping);
        let mut paths = Paths::default();
        let mut sources = FxHashMap::<u32, (&str, u32)>::default();
        let mut leaves = FxHashMap::with_capacity_and_hasher(rows.size_hint().0, Default::default());
        for row in rows {
            let top = labeller.above(row).fold(0, |parent, label| paths.child(parent, label));
            let keys = |node: u32| {
                let location = profile.location_of(node);
                let labels = labeller.of_location(location);
                for (&label, call) in labels.iter().zip(&location.calls).filter(|(_, call)| call.line > 0) {
                    let source = sources.entry(label).or_insert((call.file, call.line));
                    *source = (call.file, call.line).min(*source);
                }
                labels
            };
            leaves.insert(*row, paths.place(profile, top, row.node, keys));
        }
        let sources = (0..labeller.labels.len() as u32)
            .map(|label| sources.get(&label).copied().unwrap_or_default())
            .collect();
        Self { paths, labels: labeller.labels, sources, leaves }
    }

    /// Shortens each stack of more than `most` frames to its outermost ones, a mark, and its innermost few.
    pub fn limit_depth(&mut self, most: usize) {
        const INNERMOST: usize = 16;
        let paths = &mut self.paths;
        let last_outer = most - INNERMOST - 1;
        // For each node, its depth and the deepest of its callers that stays.
        let mut places = vec![(0, 0); paths.nodes.len()];
        for node in 1..places.len() {
            let (depth, outer) = places[paths.parent(node as u32) as usize];
            places[node] = (depth + 1, if depth < last_outer { node as u32 } else { outer });
        }
        let mark = self.labels.len() as u32;
        self.labels.push(Label::plain("[frames left out]"));
        self.sources.push(("", 0));
        for leaf in self.leaves.values_mut().filter(|leaf| places[**leaf as usize].0 > most) {
            let callers = std::iter::successors(Some(*leaf), |&node| Some(paths.parent(node)));
            let inner = Vec::from_iter(callers.take(INNERMOST).map(|node| paths.key(node)));
            let top = paths.child(places[*leaf as usize].1, mark);
            *leaf = inner.into_iter().rev().fold(top, |parent, key| paths.child(parent, key));
        }
    }

    /// The last node of a row's path, or `None` for a row that was not given.
    #[inline]
    pub fn leaf(&self, row: &Row) -> Option<u32> {
        self.leaves.get(row).copied()
    }

    /// A label's file, or failing that its module, and its line or 0.
    pub fn source(&self, label: u32) -> (&str, u32) {
        let Label { file, module, .. } = &self.labels[label as usize];
        let (sampled, line) = self.sources[label as usize];
        ([sampled, file, module].into_iter().find(|place| !place.is_empty()).unwrap_or_default(), line)
    }
}

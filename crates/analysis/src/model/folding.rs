//! This file makes stacks with fewer frames: without a runtime's machinery, or without any native code.
//!
//! The recorded nodes stay as they are, and the shorter stacks are added after them. The two cannot share nodes,
//! because the same start of a stack is folded where it leads to guest code and kept where it does not. The time of a
//! frame that is left out goes to the nearest caller that is not, at the line that this caller had reached.

use rustc_hash::FxHashMap;

use super::code::Node;
use super::name_test::NameTest;
use super::profile::Profile;
use super::roles::Role;
use super::row::Row;
use crate::totals::Totals;

/// The nodes that have been added, by parent and site.
pub(super) type Added = FxHashMap<(u32, u32), u32>;

/// What the frames from the root down to a node come to.
#[derive(Clone, Copy, Default)]
struct Way {
    /// The same frames without the machinery.
    folded: u32,
    has_guest: bool,
    has_host: bool,
}

impl Profile<'_> {
    /// The node at which a stack ends once the runtime's machinery is folded.
    pub fn folded_leaf(&self, leaf: u32) -> u32 {
        self.folded_leaves.get(leaf as usize).copied().unwrap_or(leaf)
    }

    /// Whether a region's code is left out where only guest frames are wanted.
    pub fn is_runtime_code(&self, region: u32) -> bool {
        match self.roles.get(region as usize) {
            Some(Role::Guest) => false,
            Some(Role::Machinery) => true,
            _ => self.functions[self.regions[region as usize].function as usize].is_runtime_code(),
        }
    }

    /// Whether a name that a user gave means only functions that have been folded.
    pub fn has_folded_away(&self, typed: &NameTest) -> bool {
        let meant = typed.closest(&self.functions, |function| &function.name);
        self.folded.is_some() && !meant.is_empty() && meant.iter().all(|function| function.is_folded)
    }

    fn role_of(&self, node: usize) -> Role {
        self.roles[self.site_of(node as u32).region as usize]
    }

    pub(super) fn add_node(&mut self, parent: u32, site: u32, added: &mut Added) -> u32 {
        *added.entry((parent, site)).or_insert_with(|| {
            self.nodes.push(Node { parent, site });
            self.nodes.len() as u32 - 1
        })
    }

    /// Adds the folded stacks, and fills in `folded_leaves`. A stack with no guest frame is its own folded form.
    pub(super) fn add_folded_stacks(&mut self) {
        if self.roles.is_empty() {
            return;
        }
        let count = self.nodes.len();
        let mut leads_to_guest = vec![false; count];
        for number in (1..count).rev() {
            if leads_to_guest[number] || self.role_of(number) == Role::Guest {
                leads_to_guest[self.nodes[number].parent as usize] = true;
            }
        }
        let mut ways = vec![Way::default(); count];
        let mut added = Added::default();
        self.folded_leaves = Vec::from_iter(0..count as u32);
        for number in 1..count {
            let (Node { parent, site }, role) = (self.nodes[number], self.role_of(number));
            let mut way = ways[parent as usize];
            if role == Role::Guest && !way.has_guest {
                way.has_guest = true;
                // A host's stacks keep their start, so that they stay in one tree with those that have no guest frame.
                if !way.has_host {
                    way.folded = 0;
                }
            }
            if !way.has_guest && !leads_to_guest[number] {
                continue;
            }
            way.has_host |= role == Role::Other;
            if role != Role::Machinery {
                way.folded = self.add_node(way.folded, site, &mut added);
            }
            if role == Role::Machinery || (role == Role::Launcher && !way.has_guest && !way.has_host) {
                for call in &self.locations[self.sites[site as usize].location as usize].calls {
                    self.functions[call.function as usize].is_folded = true;
                }
            }
            if way.has_guest {
                self.folded_leaves[number] = way.folded;
            }
            ways[number] = way;
        }
    }

    /// The sum of the rows whose leaf is folded, or `None` if no row has a stack to fold.
    pub(super) fn sum_of_folded_leaves(&self) -> Option<Totals> {
        let mut sum = None;
        for &(Row { node, .. }, totals) in &self.rows {
            if self.folded_leaf(node) != node {
                let sum = sum.get_or_insert_default();
                if self.role_of(node as usize) == Role::Machinery {
                    *sum += totals;
                }
            }
        }
        sum
    }

    /// Adds the stacks of guest frames alone. Returns for each earlier node the one at which its stack then ends.
    pub(super) fn add_guest_stacks(&mut self) -> Vec<u32> {
        let mut shown = vec![0; self.nodes.len()];
        let mut added = Added::default();
        for number in 1..shown.len() {
            let Node { parent, site } = self.nodes[number];
            let parent = shown[parent as usize];
            let is_hidden = self.is_runtime_code(self.sites[site as usize].region);
            shown[number] = if is_hidden { parent } else { self.add_node(parent, site, &mut added) };
        }
        shown
    }
}

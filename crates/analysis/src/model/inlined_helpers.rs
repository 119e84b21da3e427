//! This file puts guest frames in their true place among the functions that are inlined into one machine function.
//!
//! A walk can only put them after the whole machine frame. The functions that were also there at an `Anchor` have called
//! the guest. The rest are helpers that the guest has called, so they move to after its frames.

use rustc_hash::FxHashMap;
use tickscope_format::records::INTERPRETED;

use super::code::{Location, Site, Ticks};
use super::folding::Added;
use super::profile::Profile;

/// The two sites that stand for one: with the functions that called the guest, and with those that it called.
#[derive(Clone, Copy)]
struct Halves {
    callers: u32,
    helpers: u32,
}

impl Profile<'_> {
    /// Adds the stacks in their true order. Returns for each earlier node the one at which its stack then ends.
    pub(super) fn add_stacks_with_helpers_moved(&mut self) -> Vec<u32> {
        let count = self.nodes.len();
        let mut shown = Vec::from_iter(0..count as u32);
        // For a guest frame whose helpers have moved: its own new node, and their site.
        let mut guests = FxHashMap::<u32, (u32, u32)>::default();
        let (mut added, mut halves) = (Added::default(), FxHashMap::default());
        for number in 1..count as u32 {
            let node = self.nodes[number as usize];
            let mut caller = None;
            if self.is_interpreted(number) {
                caller = guests.get(&node.parent).copied();
                if caller.is_none() && node.parent != 0 && !self.is_interpreted(node.parent) {
                    let machine = self.nodes[node.parent as usize];
                    if let Some(Halves { callers, helpers }) =
                        *halves.entry(machine.site).or_insert_with(|| self.split_site(machine.site))
                    {
                        caller = Some((
                            self.add_node(shown[machine.parent as usize], callers, &mut added),
                            helpers,
                        ));
                    }
                }
            }
            if let Some((parent, helpers)) = caller {
                let guest = self.add_node(parent, node.site, &mut added);
                guests.insert(number, (guest, helpers));
                shown[number as usize] = self.add_node(guest, helpers, &mut added);
            } else if shown[node.parent as usize] != node.parent {
                shown[number as usize] = self.add_node(shown[node.parent as usize], node.site, &mut added);
            }
        }
        shown
    }

    fn is_interpreted(&self, node: u32) -> bool {
        self.regions[self.site_of(node).region as usize].tier == INTERPRETED
    }

    /// `None` if the site's machine function has no anchor, or the site has no helper.
    fn split_site(&mut self, number: u32) -> Option<Halves> {
        let (contents, site) = (self.contents, self.sites[number as usize]);
        let (region, location) =
            (&self.regions[site.region as usize], self.locations[site.location as usize].clone());
        let (module, bias) = (location.module?, site.address.wrapping_sub(location.address));
        let inlined = location.calls[1..].iter().map(|call| &*self.functions[call.function as usize].name);
        let anchors = contents.anchors.range((region.process, region.addresses.start)..);
        let anchors = anchors.take_while(|&&anchor| anchor < (region.process, region.addresses.end));
        let shared = anchors.filter_map(|&(_, address)| {
            let lines = contents.lines.get(&(module, address.wrapping_sub(bias)))?;
            let at_anchor =
                lines.iter().skip(1).map(|at| contents.text(at.name)).filter(|name| !name.is_empty());
            Some(inlined.clone().zip(at_anchor).take_while(|(here, there)| here == there).count())
        });
        let (callers, helpers) = location.calls.split_at(1 + shared.max()?);
        if helpers.is_empty() {
            return None;
        }
        let [callers, helpers] = [callers, helpers].map(|calls| {
            self.locations.push(Location { calls: calls.to_vec(), ..location });
            self.sites.push(Site {
                location: self.locations.len() as u32 - 1,
                ticks: Ticks::default(),
                ..site
            });
            self.sites.len() as u32 - 1
        });
        Some(Halves { callers, helpers })
    }
}

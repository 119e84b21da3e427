//! Every version of every function at once, for a reader that counts the ticks itself.

use std::cmp::Reverse;

use tickscope_format::records::INTERPRETED;

use super::{Counts, Syntax, Tally, Version};
use crate::model::Profile;

impl<'a> Profile<'a> {
    /// The compiled versions, those with the most samples first, each with its sites and their offsets.
    pub fn listings(&'a self) -> impl Iterator<Item = (Version<'a>, Vec<(u32, u64)>)> {
        let (groups, group_of) = self.group_regions(None);
        let mut groups = Vec::from_iter(groups.into_iter().map(|group| (group, Vec::new())));
        let [weights, _] = self.weigh_code(|totals| totals.stacks());
        let offset_of = |site: u32| {
            let site = &self.sites[site as usize];
            let region = &self.regions[site.region as usize];
            (region.tier != INTERPRETED)
                .then(|| (group_of[&site.region], site.address.wrapping_sub(region.addresses.start)))
        };
        for (site, weight) in (0..).zip(&weights).filter(|(_, weight)| weight.inclusive > 0) {
            let Some((index, offset)) = offset_of(site) else { continue };
            let (group, sites) = &mut groups[index];
            let [own, called] = [weight.exclusive, weight.inclusive - weight.exclusive]
                .map(|ticks| Tally { ticks, amount: ticks });
            group.sampled.entry(offset).or_insert((Counts::default(), site)).0 += Counts { own, called };
            group.counts += Counts { own, called };
            sites.push((site, offset));
        }
        for node in
            self.nodes.iter().filter(|node| node.parent != 0 && weights[node.site as usize].inclusive > 0)
        {
            if let Some((index, offset)) = offset_of(self.nodes[node.parent as usize].site) {
                let callee = self.regions[self.sites[node.site as usize].region as usize].function;
                *groups[index].0.callees.entry((offset, callee)).or_default() += 1;
            }
        }
        groups.retain(|(_, sites)| !sites.is_empty());
        groups.sort_by_key(|(group, _)| Reverse((group.counts.own.ticks, group.counts.called.ticks)));
        groups.into_iter().map(|(group, sites)| (self.version(group, Syntax::Intel), sites))
    }
}

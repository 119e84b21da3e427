//! This file counts samples against sites and regions.

use super::code::Ticks;
use super::profile::Profile;
use crate::totals::Totals;
use crate::traverse::{Nesting, depth_first};

fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

impl Profile<'_> {
    pub(super) fn count_ticks(&mut self) {
        let [of_sites, of_regions] = self.weigh_code(|totals| totals.samples);
        for (site, ticks) in self.sites.iter_mut().zip(of_sites) {
            site.ticks = ticks;
        }
        for (region, ticks) in self.regions.iter_mut().zip(of_regions) {
            region.ticks = ticks;
        }
    }

    /// For each node, the weight of the stacks that go through it.
    pub(super) fn weigh_nodes(&self, weight: impl Fn(&Totals) -> u64) -> Vec<u64> {
        let mut through = vec![0; self.nodes.len()];
        for (row, totals) in &self.rows {
            add(&mut through[row.node as usize], weight(totals));
        }
        for (number, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let amount = through[number];
            add(&mut through[node.parent as usize], amount);
        }
        through
    }

    /// Sums a weight for each site, and for each region.
    pub fn weigh_code(&self, weight: impl Fn(&Totals) -> u64) -> [Vec<Ticks>; 2] {
        let Self { nodes, sites, regions, rows, .. } = self;
        let site_and_region = |node: u32| {
            let site = nodes[node as usize].site as usize;
            (site, sites[site].region as usize)
        };
        let mut of_sites = vec![Ticks::default(); sites.len()];
        let mut of_regions = vec![Ticks::default(); regions.len()];
        for (row, totals) in rows.iter().filter(|(row, _)| row.node != 0) {
            let (site, region) = site_and_region(row.node);
            let amount = weight(totals);
            add(&mut of_sites[site].exclusive, amount);
            add(&mut of_regions[region].exclusive, amount);
        }
        let through = self.weigh_nodes(weight);
        let (mut in_sites, mut in_regions) = (Nesting::new(sites.len()), Nesting::new(regions.len()));
        for (visit, node) in depth_first(nodes.len(), |node| nodes[node as usize].parent) {
            let (site, region) = site_and_region(node);
            if in_sites.step(visit, site) {
                add(&mut of_sites[site].inclusive, through[node as usize]);
            }
            if in_regions.step(visit, region) {
                add(&mut of_regions[region].inclusive, through[node as usize]);
            }
        }
        [of_sites, of_regions]
    }
}

//! Counting samples against addresses and regions.

use super::{Profile, Ticks, Totals};
use crate::tree::{Visit, depth_first};

impl Profile<'_> {
    /// Sums a weight for each site, and for each region.
    pub fn weigh_code(&self, weight: impl Fn(&Totals) -> u64) -> [Vec<Ticks>; 2] {
        let Self { nodes, sites, regions, rows, .. } = self;
        let mut sums = [sites.len(), regions.len()].map(|count| vec![Ticks::default(); count]);
        let holders = |node: u32| {
            let site = nodes[node as usize].site as usize;
            [(0, site), (1, sites[site].region as usize)]
        };
        let add = |sum: &mut u64, amount: u64| *sum = sum.saturating_add(amount);
        let mut below = vec![0; nodes.len()];
        for (row, totals) in rows.iter().filter(|(row, _)| row.node != 0) {
            add(&mut below[row.node as usize], weight(totals));
            for (kind, holder) in holders(row.node) {
                add(&mut sums[kind][holder].exclusive, weight(totals));
            }
        }
        for (number, node) in nodes.iter().enumerate().skip(1).rev() {
            let amount = below[number];
            add(&mut below[node.parent as usize], amount);
        }
        // Under recursion only the outermost frame counts, and it has all the samples of the inner ones.
        let mut open = [sites.len(), regions.len()].map(|count| vec![0_u32; count]);
        depth_first(
            nodes.len(),
            |node| nodes[node as usize].parent,
            |visit, node| {
                for (kind, holder) in holders(node) {
                    let open = &mut open[kind][holder];
                    add(&mut sums[kind][holder].inclusive, if *open == 0 { below[node as usize] } else { 0 });
                    *open = if visit == Visit::Enter { *open + 1 } else { *open - 1 };
                }
            },
        );
        sums
    }
}

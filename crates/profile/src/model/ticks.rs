//! Counting samples against addresses and regions.

use super::Profile;
use crate::tree::{Visit, depth_first};

pub(super) fn count(profile: &mut Profile<'_>) {
    let Profile { nodes, sites, regions, rows, .. } = profile;
    let mut below = vec![0; nodes.len()];
    for (row, totals) in rows.iter().filter(|(row, _)| row.node != 0) {
        below[row.node as usize] += totals.samples;
        let site = &mut sites[nodes[row.node as usize].site as usize];
        site.ticks.exclusive += totals.samples;
        regions[site.region as usize].ticks.exclusive += totals.samples;
    }
    for (number, node) in nodes.iter().enumerate().skip(1).rev() {
        below[node.parent as usize] += below[number];
    }
    // Under recursion only the outermost frame counts, and it has all the samples of the inner ones.
    let (mut open_sites, mut open_regions) = (vec![0_u32; sites.len()], vec![0_u32; regions.len()]);
    depth_first(
        nodes.len(),
        |node| nodes[node as usize].parent,
        |visit, node| {
            let number = nodes[node as usize].site as usize;
            let (site, region) = (number, sites[number].region as usize);
            let pairs = [
                (&mut open_sites[site], &mut sites[site].ticks),
                (&mut open_regions[region], &mut regions[region].ticks),
            ];
            for (open, ticks) in pairs {
                ticks.inclusive += if *open == 0 { below[node as usize] } else { 0 };
                *open = if visit == Visit::Enter { *open + 1 } else { *open - 1 };
            }
        },
    );
}

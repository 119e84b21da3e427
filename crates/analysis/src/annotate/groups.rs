//! This file gathers regions into groups, one for each version of a function, and counts the samples at their offsets.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::records::{CodeInfo, INTERPRETED};

use super::version::{Counts, Tally};
use crate::metric::Metric;
use crate::model::{CodeKind, Location, Profile, Region};

/// What makes two regions one version.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity<'a> {
    Native { function: u32, start: u64 },
    Interpreted { function: u32 },
    Moved { process: u32, info: &'a CodeInfo },
    Alone(u32),
}

/// The samples at one offset, and one of the sites that are there.
#[derive(Clone, Copy)]
pub(super) struct SampledOffset {
    pub counts: Counts,
    pub site: u32,
}

pub(super) struct Group {
    /// The first of its regions, and what has to be taken from that one's addresses.
    pub region: u32,
    pub bias: u64,
    /// Whether several processes ran it, as the workers of a server run one interpreted function.
    pub is_shared: bool,
    pub times: Range<u64>,
    pub kind: CodeKind,
    pub counts: Counts,
    /// By offset. An interpreted function has no offsets, so there the site's number serves.
    pub sampled: BTreeMap<u64, SampledOffset>,
    /// Stacks by offset and by the function that was called there.
    pub callees: BTreeMap<(u64, u32), u64>,
}

impl Group {
    fn add(&mut self, offset: u64, site: u32, counts: Counts) {
        self.sampled.entry(offset).or_insert(SampledOffset { counts: Counts::default(), site }).counts +=
            counts;
    }
}

fn holds(location: &Location<'_>, function: u32) -> bool {
    location.calls.iter().any(|call| call.function == function)
}

/// The groups in which a function was sampled, with its samples of one metric.
pub(super) fn of_function(profile: &Profile<'_>, function: u32, metric: Metric) -> Vec<Group> {
    let (mut groups, group_of) = group_regions(profile, Some(function));
    // Under recursion a sample counts once for each offset, and once for each group.
    let (mut seen_offsets, mut seen_groups) = (FxHashSet::default(), FxHashSet::default());
    for (row, totals) in profile.sums_with(metric) {
        let tally = Tally { ticks: metric.samples(totals), amount: metric.of(totals) };
        seen_offsets.clear();
        seen_groups.clear();
        for node in profile.stack(row.node) {
            let (number, site) = (profile.nodes[node as usize].site, profile.site_of(node));
            let region = &profile.regions[site.region as usize];
            let Some(&index) = group_of.get(&site.region) else { continue };
            if !holds(profile.location_of(node), function) {
                continue;
            }
            let counts = if node == row.node {
                Counts { own: tally, ..Counts::default() }
            } else {
                Counts { called: tally, ..Counts::default() }
            };
            let offset = if region.tier == INTERPRETED {
                number.into()
            } else {
                site.address.wrapping_sub(region.addresses.start)
            };
            let group = &mut groups[index];
            if seen_offsets.insert((index, offset)) {
                group.add(offset, number, counts);
            }
            if seen_groups.insert(index) {
                group.counts += counts;
            }
        }
    }
    for (index, key, stacks) in calls(profile, &group_of) {
        *groups[index].callees.entry(key).or_default() += stacks;
    }
    groups.retain(|group| !group.sampled.is_empty());
    groups
}

/// The sampled calls from compiled code in the groups: each with its group, its offset and callee, and its stacks.
/// They come from the stacks as they were recorded, because in a folded one the next frame need not be the callee.
fn calls(
    profile: &Profile<'_>,
    group_of: &FxHashMap<u32, usize>,
) -> impl Iterator<Item = (usize, (u64, u32), u64)> {
    let Profile { nodes, sites, regions, recorded_stacks, .. } = profile;
    let sampled = nodes.iter().zip(recorded_stacks).filter(|&(node, &stacks)| node.parent != 0 && stacks > 0);
    sampled.filter_map(move |(node, &stacks)| {
        let caller = &sites[nodes[node.parent as usize].site as usize];
        let (&index, region) = (group_of.get(&caller.region)?, &regions[caller.region as usize]);
        let callee = regions[sites[node.site as usize].region as usize].function;
        let offset = caller.address.wrapping_sub(region.addresses.start);
        (region.tier != INTERPRETED).then_some((index, (offset, callee), stacks))
    })
}

/// The groups of all compiled code, those with the most samples first, each with its sites and their offsets.
pub(super) fn of_all(profile: &Profile<'_>) -> Vec<(Group, Vec<(u32, u64)>)> {
    let Profile { sites, regions, .. } = profile;
    let (groups, group_of) = group_regions(profile, None);
    let mut groups = Vec::from_iter(groups.into_iter().map(|group| (group, Vec::new())));
    let [weights, _] = profile.weigh_code(|totals| totals.stacks());
    let group_and_offset = |site: u32| {
        let site = &sites[site as usize];
        let region = &regions[site.region as usize];
        (region.tier != INTERPRETED)
            .then(|| (group_of[&site.region], site.address.wrapping_sub(region.addresses.start)))
    };
    for (site, weight) in (0..).zip(&weights).filter(|(_, weight)| weight.inclusive > 0) {
        let Some((index, offset)) = group_and_offset(site) else { continue };
        let (group, offsets) = &mut groups[index];
        let [own, called] = [weight.exclusive, weight.inclusive - weight.exclusive]
            .map(|ticks| Tally { ticks, amount: ticks });
        group.add(offset, site, Counts { own, called });
        group.counts += Counts { own, called };
        offsets.push((site, offset));
    }
    for (index, key, stacks) in calls(profile, &group_of) {
        *groups[index].0.callees.entry(key).or_default() += stacks;
    }
    groups.retain(|(_, offsets)| !offsets.is_empty());
    groups.sort_by_key(|(group, _)| Reverse((group.counts.own.ticks, group.counts.called.ticks)));
    groups
}

/// Groups the regions that hold a function, or all. Returns the groups with no samples yet, and each region's index.
fn group_regions(profile: &Profile<'_>, function: Option<u32>) -> (Vec<Group>, FxHashMap<u32, usize>) {
    let all_code = &profile.contents.code;
    let has_moved = all_code.iter().filter(|(_, end)| end.as_ref().is_some_and(|end| !end.collected));
    let moved: FxHashSet<(u32, &CodeInfo)> = has_moved.map(|(code, _)| (code.process, &code.info)).collect();
    let mut groups = Vec::<Group>::new();
    let (mut by_region, mut by_identity) = (FxHashMap::default(), FxHashMap::default());
    for site in &profile.sites {
        let location = &profile.locations[site.location as usize];
        if by_region.contains_key(&site.region) || function.is_some_and(|function| !holds(location, function))
        {
            continue;
        }
        let Region { process, kind, tier, ref addresses, ref times, function, code, .. } =
            profile.regions[site.region as usize];
        let bias = if location.module.is_some() { site.address.wrapping_sub(location.address) } else { 0 };
        let identity = if location.module.is_some() {
            Identity::Native { function, start: addresses.start.wrapping_sub(bias) }
        } else if tier == INTERPRETED {
            Identity::Interpreted { function }
        } else if let Some(info) = code.map(|code| &all_code[code as usize].0.info)
            && moved.contains(&(process, info))
        {
            Identity::Moved { process, info }
        } else {
            Identity::Alone(site.region)
        };
        let index = *by_identity.entry(identity).or_insert_with(|| {
            groups.push(Group {
                region: site.region,
                bias,
                is_shared: false,
                times: times.clone(),
                kind,
                counts: Counts::default(),
                sampled: BTreeMap::new(),
                callees: BTreeMap::new(),
            });
            groups.len() - 1
        });
        let group = &mut groups[index];
        group.is_shared |= profile.regions[group.region as usize].process != process;
        // The region that lasted longest tells whether the code was collected.
        if times.end >= group.times.end {
            group.kind = kind;
        }
        group.times = group.times.start.min(times.start)..group.times.end.max(times.end);
        by_region.insert(site.region, index);
    }
    (groups, by_region)
}

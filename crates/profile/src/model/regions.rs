//! Gathering sampled addresses into regions, naming them, and counting their ticks.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::resolve::{Holder, Place, Resolver};
use super::{Call, CodeKind, Function, Location, Profile, Region, Site, Ticks};
use crate::recording::Contents;
use crate::recording::records::Symbol;
use crate::text::file_name;
use crate::tree::{Visit, depth_first};

/// Nameless addresses that are at most this far apart are taken for one piece of code.
const NEIGHBOUR_BYTES: u64 = 256;

#[derive(Default)]
pub(super) struct Named {
    pub functions: Vec<Function>,
    pub regions: Vec<Region>,
    pub sites: Vec<Site>,
    pub locations: Vec<Location>,
}

/// A site, with all that decides its region.
struct Placed<'a> {
    site: usize,
    place: Place,
    times: Range<u64>,
    /// The module and its bias.
    mapping: Option<(u32, u64)>,
    /// The nearest symbol that starts at or below it, and the addresses of that if they hold it.
    symbol_below: Option<&'a Symbol>,
    extent: Option<Range<u64>>,
}

impl<'a> Placed<'a> {
    fn new(site: usize, place: Place, contents: &'a Contents, resolver: &Resolver<'_>) -> Self {
        let span = match place.holder {
            Holder::Mapping(span) => &resolver.mappings[place.process as usize].spans()[span],
            Holder::Hole { from, until, .. } => {
                return Self {
                    site,
                    place,
                    times: from..until,
                    mapping: None,
                    symbol_below: None,
                    extent: None,
                };
            }
        };
        let (module, bias) = (span.value.module, span.value.bias);
        let symbol_below =
            contents.symbols.range((module, 0)..=(module, place.address.wrapping_sub(bias))).next_back();
        let symbol_below = symbol_below.map(|(_, symbol)| symbol);
        let extent = symbol_below.map(|symbol| {
            let start = symbol.start.wrapping_add(bias);
            crate::code_table::intersect(&(start..start.saturating_add(symbol.length)), &span.addresses)
        });
        let extent = extent.filter(|extent| extent.contains(&place.address));
        Self { site, place, times: span.times.clone(), mapping: Some((module, bias)), symbol_below, extent }
    }

    fn shares_region_with(&self, next: &Self) -> bool {
        (self.place.process, self.place.holder, &self.extent)
            == (next.place.process, next.place.holder, &next.extent)
            && self.symbol_below.map(|symbol| symbol.start) == next.symbol_below.map(|symbol| symbol.start)
            && (self.extent.is_some() || next.place.address - self.place.address <= NEIGHBOUR_BYTES)
    }
}

struct Namer<'a> {
    contents: &'a Contents,
    named: Named,
    functions: FxHashMap<(Option<u32>, String), u32>,
    /// By outermost function and address.
    locations: FxHashMap<(u32, u64), u32>,
}

pub(super) fn name(contents: &Contents, resolver: &Resolver<'_>) -> Named {
    let places = resolver.places.iter().enumerate();
    let mut placed: Vec<Placed<'_>> =
        places.map(|(site, &place)| Placed::new(site, place, contents, resolver)).collect();
    placed.sort_unstable_by_key(|placed| placed.place);
    let mut groups: Vec<(Range<u64>, &[Placed<'_>])> = Vec::new();
    for group in placed.chunk_by(Placed::shares_region_with) {
        let sampled = group[0].place.address..group[group.len() - 1].place.address + 1;
        groups.push((group[0].extent.clone().unwrap_or(sampled), group));
    }
    groups.sort_by_key(|(addresses, group)| (group[0].place.process, addresses.start, group[0].times.start));

    let named = Named { sites: vec![Site::default(); placed.len()], ..Named::default() };
    let mut namer =
        Namer { contents, named, functions: FxHashMap::default(), locations: FxHashMap::default() };
    groups.into_iter().for_each(|(addresses, group)| namer.add_region(addresses, group));
    namer.named
}

impl Namer<'_> {
    fn add_region(&mut self, addresses: Range<u64>, group: &[Placed<'_>]) {
        let first = &group[0];
        let (module, bias) =
            (first.mapping.map(|(module, _)| module), first.mapping.map_or(0, |(_, bias)| bias));
        let kind = if module.is_some() { CodeKind::Native } else { CodeKind::Unknown };
        let symbol = first.symbol_below.filter(|_| first.extent.is_some());
        let name = symbol.map(|symbol| self.contents.text(symbol.name).to_owned()).unwrap_or_else(|| {
            let file =
                module.map(|module| format!("{}+", file_name(&self.contents.modules[module as usize].path)));
            let [start, end] = [addresses.start, addresses.end].map(|address| address.wrapping_sub(bias));
            format!("[{} {}{start:#x}-{end:#x}]", kind.name(), file.unwrap_or_default())
        });
        let linkage_name = symbol.map_or(0, |symbol| symbol.linkage_name);
        let function =
            self.function(Function { name, linkage_name, module, kind, is_named: symbol.is_some() });

        let (region, process) = (self.named.regions.len() as u32, first.place.process);
        let (times, ticks) = (first.times.clone(), Ticks::default());
        self.named.regions.push(Region { process, kind, addresses, times, function, ticks });
        for &Placed { site, place: Place { address, .. }, .. } in group {
            let location = self.location(function, module, address.wrapping_sub(bias));
            self.named.sites[site] = Site { region, address, location, ticks };
        }
    }

    fn function(&mut self, function: Function) -> u32 {
        *self.functions.entry((function.module, function.name.clone())).or_insert_with(|| {
            self.named.functions.push(function);
            self.named.functions.len() as u32 - 1
        })
    }

    fn location(&mut self, outermost: u32, module: Option<u32>, address: u64) -> u32 {
        if let Some(&location) = self.locations.get(&(outermost, address)) {
            return location;
        }
        let contents = self.contents;
        let lines =
            module.and_then(|module| contents.lines.get(&(module, address))).map_or(&[][..], Vec::as_slice);
        let at = lines.first().copied().unwrap_or_default();
        let mut calls = vec![Call { function: outermost, file: at.file, line: at.line }];
        for at in lines.iter().skip(1).filter(|at| at.name != 0) {
            let (name, kind) =
                (contents.text(at.name).to_owned(), self.named.functions[outermost as usize].kind);
            let function = self.function(Function { name, linkage_name: 0, module, kind, is_named: true });
            calls.push(Call { function, file: at.file, line: at.line });
        }
        let location = self.named.locations.len() as u32;
        self.named.locations.push(Location { module, address, calls });
        self.locations.insert((outermost, address), location);
        location
    }
}

pub(super) fn count_ticks(profile: &mut Profile<'_>) {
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

//! This file gathers the sampled addresses into regions, and finds their functions and source lines.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tickscope_format::limits::Allowance;
use tickscope_format::records::{Code, INTERPRETED, Symbol};
use tickscope_format::{Contents, ReadError};
use tickscope_text::file_name;

use super::code::{Call, CodeKind, Function, Location, Region, Site, Ticks};
use super::namesakes::Namesakes;
use super::resolve::{Holder, Place, Resolver};
use crate::code_table::{FOREVER, intersect};

/// Nameless addresses that are at most this far apart are taken for one piece of code.
const NEIGHBOUR_BYTES: u64 = 256;
/// Passing over this many inlined calls takes about as long as making a frame.
const CALLS_PER_FRAME: usize = 32;
/// Tables and trees hold a function's names up to so many times.
const NAME_COPIES: u64 = 8;

#[derive(Default)]
pub(super) struct Named<'a> {
    pub functions: Vec<Function<'a>>,
    pub regions: Vec<Region<'a>>,
    pub sites: Vec<Site>,
    pub locations: Vec<Location<'a>>,
}

/// What a site's name comes from.
#[derive(Clone, Copy)]
enum Origin<'a> {
    /// `symbol` is the nearest one that starts at or below the address.
    Module {
        module: u32,
        bias: u64,
        symbol: Option<&'a Symbol>,
    },
    Code(u32),
    Interpreted(u32),
    Nameless(CodeKind),
}

/// A site, with all that decides its region.
struct PlacedSite<'a> {
    site: usize,
    place: Place,
    origin: Origin<'a>,
    times: Range<u64>,
    /// The addresses of its function, if that is known.
    extent: Option<Range<u64>>,
}

impl<'a> PlacedSite<'a> {
    fn new(site: usize, place: Place, contents: &'a Contents, resolver: &Resolver<'_>) -> Self {
        let tables = &resolver.tables[place.process as usize];
        let (origin, times, extent) = match place.holder {
            Holder::Mapping(span) => {
                let span = &tables.mappings.spans()[span];
                let (module, bias) = (span.value.module, span.value.bias);
                let up_to_address = (module, 0)..=(module, place.address.wrapping_sub(bias));
                let symbol = contents.symbols.range(up_to_address).next_back().map(|(_, symbol)| symbol);
                let extent = symbol.map(|symbol| {
                    let start = symbol.start.wrapping_add(bias);
                    intersect(&(start..start.saturating_add(symbol.length)), &span.addresses)
                });
                let extent = extent.filter(|extent| extent.contains(&place.address));
                (Origin::Module { module, bias, symbol }, span.times.clone(), extent)
            }
            Holder::Code(span) => {
                let span = &tables.code.spans()[span];
                (Origin::Code(span.value), span.times.clone(), Some(span.addresses.clone()))
            }
            Holder::ReadCode(number) => {
                let (code, _) = &contents.code[number as usize];
                let addresses = code.start..code.start.saturating_add(code.length);
                (Origin::Code(number), code.time_ns..FOREVER, Some(addresses))
            }
            Holder::Interpreted { function } => (Origin::Interpreted(function), 0..FOREVER, Some(0..0)),
            Holder::Hole { from, until, in_code_heap, .. } => {
                let kind = if in_code_heap { CodeKind::Collected } else { CodeKind::Unknown };
                (Origin::Nameless(kind), from..until, None)
            }
        };
        Self { site, place, origin, times, extent }
    }

    fn shares_region_with(&self, next: &Self) -> bool {
        let symbol_start = |placed: &Self| match placed.origin {
            Origin::Module { symbol, .. } => symbol.map(|symbol| symbol.start),
            _ => None,
        };
        (self.place.process, self.place.holder, &self.extent)
            == (next.place.process, next.place.holder, &next.extent)
            && symbol_start(self) == symbol_start(next)
            && (self.extent.is_some() || next.place.address - self.place.address <= NEIGHBOUR_BYTES)
    }
}

struct Namer<'a, 'b> {
    contents: &'a Contents,
    namesakes: Namesakes<'a>,
    split_tiers: bool,
    allowance: &'b mut Allowance,
    named: Named<'a>,
    /// The functions' numbers, by module, file and name.
    functions: FxHashMap<(Option<u32>, &'a str, String), u32>,
    /// The numbers of locations in modules, which processes share, by module, function and address.
    locations: FxHashMap<(u32, u32, u64), u32>,
}

pub(super) fn name<'a>(
    contents: &'a Contents,
    resolver: &Resolver<'_>,
    split_tiers: bool,
    allowance: &mut Allowance,
) -> Result<Named<'a>, ReadError> {
    let places = resolver.places.iter().enumerate();
    let mut placed: Vec<PlacedSite<'_>> =
        places.map(|(site, &place)| PlacedSite::new(site, place, contents, resolver)).collect();
    placed.sort_unstable_by_key(|placed| placed.place);
    let mut groups: Vec<(Range<u64>, &[PlacedSite<'_>])> = Vec::new();
    for group in placed.chunk_by(PlacedSite::shares_region_with) {
        let sampled = group[0].place.address..group[group.len() - 1].place.address.saturating_add(1);
        groups.push((group[0].extent.clone().unwrap_or(sampled), group));
    }
    groups.sort_by_key(|(addresses, group)| (group[0].place.process, addresses.start, group[0].times.start));

    let named = Named { sites: vec![Site::default(); placed.len()], ..Named::default() };
    let mut namer = Namer {
        contents,
        namesakes: Namesakes::of(contents),
        split_tiers,
        allowance,
        named,
        functions: FxHashMap::default(),
        locations: FxHashMap::default(),
    };
    for (addresses, group) in groups {
        namer.add_region(addresses, group)?;
    }
    Ok(namer.named)
}

/// A function at some address.
#[derive(Clone, Copy, Default)]
struct SourceCall<'a> {
    name: &'a str,
    file: &'a str,
    /// The line that it has reached, and its first, which is zero if it is not known.
    line: u32,
    first_line: u32,
}

fn first_line_of(contents: &Contents, process: u32, id: u64) -> u32 {
    contents.definitions.get(&(process, id)).map_or(0, |function| function.line)
}

/// The function at an offset in generated code, and then each one inlined there.
fn calls_in_code<'a>(contents: &'a Contents, code: &'a Code, offset: u64) -> Vec<SourceCall<'a>> {
    let Some(lines) = contents.code_lines.get(&(code.process, code.id, offset as u32)) else {
        let calls = code.info.calls_at(offset).into_iter();
        return calls.map(|(name, file, line)| SourceCall { name, file, line, first_line: 0 }).collect();
    };
    let mut calls = Vec::new();
    for &(id, line) in &lines.calls {
        let (name, file) = contents.function_of(code.process, id);
        let first_line = first_line_of(contents, code.process, id);
        calls.push(SourceCall { name, file, line: if line == 0 { first_line } else { line }, first_line });
    }
    calls
}

impl<'a> Namer<'a, '_> {
    fn add_region(&mut self, addresses: Range<u64>, group: &[PlacedSite<'a>]) -> Result<(), ReadError> {
        let first = &group[0];
        let (function, tier) = self.describe(first, &addresses);
        let kind = function.kind;
        let function = self.intern_function(function, tier)?;
        let region = self.named.regions.len() as u32;
        self.named.regions.push(Region {
            process: first.place.process,
            kind,
            tier,
            addresses,
            times: first.times.clone(),
            code: if let Origin::Code(number) = first.origin { Some(number) } else { None },
            function,
            ticks: Ticks::default(),
        });
        for &PlacedSite { site, place: Place { address, .. }, origin, .. } in group {
            let location = self.intern_location(region, origin, address)?;
            self.named.sites[site] = Site { region, address, location, ..Site::default() };
        }
        Ok(())
    }

    /// The function and the tier of a region. Code without a name is called by its addresses.
    fn describe(&self, first: &PlacedSite<'a>, addresses: &Range<u64>) -> (Function<'a>, &'a str) {
        let contents = self.contents;
        let by_range = |kind: CodeKind, file: &str, bias: u64| {
            let [start, end] = [addresses.start, addresses.end].map(|address| address.wrapping_sub(bias));
            Function::new(format!("[{} {file}{start:#x}-{end:#x}]", kind.name()), kind)
        };
        match first.origin {
            Origin::Module { module, symbol: Some(symbol), .. } if first.extent.is_some() => {
                let function = Function::new(contents.text(symbol.name).into(), CodeKind::Native);
                let linkage_name = contents.text(symbol.linkage_name);
                (Function { module: Some(module), linkage_name, ..function }, "")
            }
            Origin::Module { module, bias, .. } => {
                let file = format!("{}+", file_name(&contents.modules[module as usize].path));
                (Function { module: Some(module), ..by_range(CodeKind::Native, &file, bias) }, "")
            }
            Origin::Code(number) => {
                let (code, end) = &contents.code[number as usize];
                let is_collected = end.as_ref().is_some_and(|end| end.collected);
                let kind = if is_collected { CodeKind::Collected } else { CodeKind::Guest };
                let function = Function::new(
                    self.namesakes.distinct_name(&code.info.name, &code.info.file, code.info.line),
                    kind,
                );
                (Function { file: &code.info.file, ..function }, &code.info.tier)
            }
            Origin::Interpreted(id) => {
                let (name, file) = contents.function_of(first.place.process, id.into());
                let name = self.namesakes.distinct_name(
                    name,
                    file,
                    first_line_of(contents, first.place.process, id.into()),
                );
                (Function { file, ..Function::new(name, CodeKind::Guest) }, INTERPRETED)
            }
            Origin::Nameless(kind) => (by_range(kind, "", 0), ""),
        }
    }

    fn intern_function(&mut self, mut new: Function<'a>, tier: &'a str) -> Result<u32, ReadError> {
        let path = new.module.map_or("", |module| &self.contents.modules[module as usize].path);
        let bytes = new.name.len() + new.file.len() + path.len() + tier.len();
        self.allowance.spend(1 + bytes as u64 / Allowance::FRAME_BYTES)?;
        if self.split_tiers && !tier.is_empty() {
            new.name = format!("{} [{tier}]", new.name);
        }
        let kind = new.kind;
        let next = self.named.functions.len() as u32;
        let number = *self.functions.entry((new.module, new.file, new.name.clone())).or_insert_with(|| {
            self.named.functions.push(new);
            next
        });
        if number == next {
            self.allowance.spend(NAME_COPIES * bytes as u64 / Allowance::FRAME_BYTES)?;
        }
        let function = &mut self.named.functions[number as usize];
        // A function counts as collected only if all its code has been.
        if kind == CodeKind::Guest {
            function.kind = kind;
        }
        if let Err(place) = function.tiers.binary_search(&tier)
            && !tier.is_empty()
        {
            function.tiers.insert(place, tier);
        }
        Ok(number)
    }

    fn intern_location(&mut self, region: u32, origin: Origin<'a>, address: u64) -> Result<u32, ReadError> {
        let contents = self.contents;
        let Region { function, kind, tier, process, .. } = self.named.regions[region as usize];
        let next = self.named.locations.len() as u32;
        // The function itself comes first, and then each that is inlined.
        let (module, address, lines) = match origin {
            Origin::Module { module, bias, .. } => {
                let address = address.wrapping_sub(bias);
                let location = *self.locations.entry((module, function, address)).or_insert(next);
                if location != next {
                    return Ok(location);
                }
                let lines = contents.lines.get(&(module, address)).into_iter().flatten();
                let lines = lines.map(|at| SourceCall {
                    name: contents.text(at.name),
                    file: contents.text(at.file),
                    line: at.line,
                    first_line: 0,
                });
                (Some(module), address, lines.collect())
            }
            Origin::Code(number) => {
                let (code, _) = &contents.code[number as usize];
                self.allowance.spend((code.info.inlined.len() / CALLS_PER_FRAME) as u64)?;
                (None, address, calls_in_code(contents, code, address.wrapping_sub(code.start)))
            }
            Origin::Interpreted(id) => {
                let line =
                    if address == 0 { first_line_of(contents, process, id.into()) } else { address as u32 };
                let file = self.named.functions[function as usize].file;
                (None, 0, vec![SourceCall { file, line, ..SourceCall::default() }])
            }
            Origin::Nameless(_) => (None, address, Vec::new()),
        };
        self.allowance.spend(lines.len() as u64)?;
        let SourceCall { file, line, .. } = lines.first().copied().unwrap_or_default();
        let mut calls = vec![Call { function, file, line }];
        for &SourceCall { name, file, line, first_line } in
            lines.iter().skip(1).filter(|call| !call.name.is_empty())
        {
            let name = self.namesakes.distinct_name(name, file, first_line);
            let inlined = Function {
                module,
                file: if module.is_some() { "" } else { file },
                ..Function::new(name, kind)
            };
            calls.push(Call { function: self.intern_function(inlined, tier)?, file, line });
        }
        self.named.locations.push(Location { module, address, calls });
        Ok(next)
    }
}

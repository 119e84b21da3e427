//! A function's code, instruction by instruction, with what was sampled at each.

mod aarch64;
mod listings;
mod lookup;
mod loops;
mod x86_64;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{AddAssign, Range, RangeInclusive};

use rustc_hash::{FxHashMap, FxHashSet};
use tickscope_format::records::{CodeInfo, INTERPRETED};
use tickscope_symbols::machine_code::Architecture;

pub use self::lookup::{Candidate, Lookup};
use crate::model::{CodeKind, Metric, Profile, Region};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Intel,
    Att,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub ticks: u64,
    /// In the metric's unit.
    pub amount: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// With the instruction at the leaf.
    pub own: Tally,
    /// In what the instruction called.
    pub called: Tally,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            ticks: self.ticks.saturating_add(other.ticks),
            amount: self.amount.saturating_add(other.amount),
        };
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.own += other.own;
        self.called += other.called;
    }
}

impl Counts {
    pub fn amount(&self) -> u64 {
        self.own.amount.saturating_add(self.called.amount)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Next,
    /// To this address, or else to the next.
    Branch(u64),
    Jump(u64),
    Stop,
}

#[derive(Clone, Debug, Default)]
pub struct Instruction<'a> {
    pub address: u64,
    pub bytes: Vec<u8>,
    pub text: String,
    /// The function that it calls or jumps to.
    pub target: Option<String>,
    pub flow: Flow,
    pub is_call: bool,
    /// The version's own function, and then each one inlined there. Empty where that is not known.
    pub source: Vec<SourceLine<'a>>,
    pub counts: Counts,
}

/// Why a version has no disassembly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Interpreted,
    NoBytes,
    OtherArchitecture,
}

/// One compilation of a function, or of another that it is inlined into.
pub struct Version<'a> {
    pub function: u32,
    pub kind: CodeKind,
    pub tier: &'a str,
    /// `None` for native code, which processes share.
    pub pid: Option<u32>,
    /// Native code's are those of its file.
    pub addresses: Range<u64>,
    pub times: Range<u64>,
    /// Of the function that was asked for. Under recursion, a sample counts once.
    pub counts: Counts,
    pub missing: Option<Missing>,
    /// Without disassembly, only the sampled addresses.
    pub instructions: Vec<Instruction<'a>>,
    /// Indexes of instructions. Outer loops come first.
    pub loops: Vec<RangeInclusive<usize>>,
    /// Heaviest first.
    pub lines: Vec<(SourceLine<'a>, Counts)>,
}

/// What makes two regions one version.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity<'a> {
    Native { function: u32, start: u64 },
    Interpreted { function: u32, process: u32 },
    Moved { process: u32, info: &'a CodeInfo },
    Alone(u32),
}

struct Group {
    /// The first of its regions, and what has to be taken from that one's addresses.
    region: u32,
    bias: u64,
    times: Range<u64>,
    kind: CodeKind,
    counts: Counts,
    /// By offset, with a site there.
    sampled: BTreeMap<u64, (Counts, u32)>,
    /// Ticks by offset and by the function that was called there.
    callees: BTreeMap<(u64, u32), u64>,
}

impl<'a> Profile<'a> {
    /// The versions of a function, heaviest first.
    pub fn annotate(&'a self, function: u32, metric: Metric, syntax: Syntax) -> Vec<Version<'a>> {
        let (mut groups, group_of) = self.group_regions(Some(function));
        let (mut seen_sites, mut seen_groups) = (FxHashSet::default(), FxHashSet::default());
        for (row, totals) in self.rows.iter().filter(|(_, totals)| metric.of(totals) > 0) {
            let tally = Tally { ticks: metric.samples(totals), amount: metric.of(totals) };
            seen_sites.clear();
            seen_groups.clear();
            let mut last = None;
            for node in self.stack(row.node) {
                let (number, site) = (self.nodes[node as usize].site, self.site_of(node));
                let is_in_it = || self.location_of(node).calls.iter().any(|call| call.function == function);
                let callee = last.replace(self.regions[site.region as usize].function);
                let Some(&index) = group_of.get(&site.region).filter(|_| is_in_it()) else { continue };
                let counts = if node == row.node {
                    Counts { own: tally, ..Counts::default() }
                } else {
                    Counts { called: tally, ..Counts::default() }
                };
                let (group, region) = (&mut groups[index], &self.regions[site.region as usize]);
                let offset = if region.tier == INTERPRETED {
                    number.into()
                } else {
                    site.address.wrapping_sub(region.addresses.start)
                };
                if seen_sites.insert((index, offset)) {
                    callee.into_iter().for_each(|callee| {
                        *group.callees.entry((offset, callee)).or_default() += tally.ticks
                    });
                    group.sampled.entry(offset).or_insert((Counts::default(), number)).0 += counts;
                }
                if seen_groups.insert(index) {
                    group.counts += counts;
                }
            }
        }
        let sampled = groups.into_iter().filter(|group| !group.sampled.is_empty());
        let mut versions: Vec<_> = sampled.map(|group| self.version(group, syntax)).collect();
        versions.sort_by_key(|version| Reverse((version.counts.own.amount, version.counts.called.amount)));
        versions
    }

    /// Those that hold a function, or all.
    fn group_regions(&self, function: Option<u32>) -> (Vec<Group>, FxHashMap<u32, usize>) {
        let has_moved =
            self.contents.code.iter().filter(|(_, end)| end.as_ref().is_some_and(|end| !end.collected));
        let moved: FxHashSet<(u32, &CodeInfo)> =
            has_moved.map(|(code, _)| (code.process, &code.info)).collect();
        let (mut groups, mut group_of, mut indexes) =
            (Vec::<Group>::new(), FxHashMap::default(), FxHashMap::default());
        for site in &self.sites {
            let location = &self.locations[site.location as usize];
            if group_of.contains_key(&site.region)
                || function
                    .is_some_and(|function| location.calls.iter().all(|call| call.function != function))
            {
                continue;
            }
            let Region { process, kind, tier, ref addresses, ref times, function, code, .. } =
                self.regions[site.region as usize];
            let bias =
                if location.module.is_some() { site.address.wrapping_sub(location.address) } else { 0 };
            let identity = match code.map(|code| &self.contents.code[code as usize].0.info) {
                _ if location.module.is_some() => {
                    Identity::Native { function, start: addresses.start.wrapping_sub(bias) }
                }
                _ if tier == INTERPRETED => Identity::Interpreted { function, process },
                Some(info) if moved.contains(&(process, info)) => Identity::Moved { process, info },
                _ => Identity::Alone(site.region),
            };
            let index = *indexes.entry(identity).or_insert_with(|| {
                groups.push(Group {
                    region: site.region,
                    bias,
                    times: times.clone(),
                    kind,
                    counts: Counts::default(),
                    sampled: BTreeMap::new(),
                    callees: BTreeMap::new(),
                });
                groups.len() - 1
            });
            let group = &mut groups[index];
            group.kind = if times.end >= group.times.end { kind } else { group.kind };
            group.times = group.times.start.min(times.start)..group.times.end.max(times.end);
            group_of.insert(site.region, index);
        }
        (groups, group_of)
    }

    fn source_of_site(&'a self, site: u32) -> Vec<SourceLine<'a>> {
        let calls = self.locations[self.sites[site as usize].location as usize].calls.iter();
        calls
            .map(|call| SourceLine {
                function: &self.functions[call.function as usize].name,
                file: call.file,
                line: call.line,
            })
            .collect()
    }

    fn version(&'a self, group: Group, syntax: Syntax) -> Version<'a> {
        let Group { region, bias, times, kind, counts, sampled, callees } = group;
        let (contents, region) = (self.contents, &self.regions[region as usize]);
        let function = &self.functions[region.function as usize];
        let addresses = region.addresses.start.wrapping_sub(bias)..region.addresses.end.wrapping_sub(bias);
        let code = region.code.map(|code| &contents.code[code as usize].0);
        let body = function.module.and_then(|module| contents.bodies.get(&(module, addresses.start)));
        let of_body = body.map(|body| {
            &body.bytes[..body.bytes.len().min((addresses.end.wrapping_sub(addresses.start)) as usize)]
        });
        let bytes = code.map(|code| &code.info.bytes[..]).or(of_body).unwrap_or_default().to_vec();
        let architecture = Architecture::named(&contents.start.architecture);
        let missing = match () {
            _ if region.tier == INTERPRETED => Some(Missing::Interpreted),
            _ if bytes.is_empty() => Some(Missing::NoBytes),
            _ => architecture.is_none().then_some(Missing::OtherArchitecture),
        };
        let name_of = |address: u64| match (code, body) {
            (Some(code), _) => code
                .targets
                .iter()
                .find(|(at, _)| *at == address)
                .map(|(_, name)| name.clone())
                .or_else(|| self.native_name(region.process, address)),
            (_, body) => body?
                .targets
                .iter()
                .find(|&&(at, _)| at == address)
                .map(|&(_, name)| contents.text(name).to_owned()),
        };
        let mut instructions = match missing {
            Some(Missing::Interpreted) => Vec::new(),
            Some(_) => sampled
                .keys()
                .map(|offset| Instruction {
                    address: addresses.start.wrapping_add(*offset),
                    ..Instruction::default()
                })
                .collect(),
            None if architecture == Some(Architecture::Aarch64) => {
                aarch64::disassemble(&bytes, addresses.start, &name_of)
            }
            None => {
                // A sample of time is at the start of an instruction, which gets the decoder past data in the code.
                let leaves = sampled.iter().filter(|&(_, &(counts, site))| {
                    counts.own.ticks > 0 && self.sites[site as usize].ticks.exclusive > 0
                });
                let starts: Vec<usize> = leaves.map(|(&offset, _)| offset as usize).collect();
                let starts = if contents.start.origin == "import" { &[] } else { &starts[..] };
                x86_64::disassemble(&bytes, addresses.start, starts, syntax, &name_of)
            }
        };
        for instruction in &mut instructions {
            let offset = instruction.address.wrapping_sub(addresses.start);
            let here = sampled.range(offset..offset.saturating_add(instruction.bytes.len().max(1) as u64));
            here.clone().for_each(|(_, &(counts, _))| instruction.counts += counts);
            // Generated code's calls are patched after we have its bytes, so there the samples know better.
            let called = callees
                .range((offset, 0)..(offset.saturating_add(instruction.bytes.len() as u64), 0))
                .max_by_key(|(_, ticks)| **ticks);
            if let Some((&(_, callee), _)) = called.filter(|_| {
                instruction.is_call
                    && (instruction.target.is_none() || code.is_some_and(|code| code.info.told_ns != 0))
            }) {
                instruction.target = Some(self.functions[callee as usize].name.clone());
            }
            let calls = match (code, function.module) {
                (Some(code), _) => code.info.calls_at(offset),
                (None, module) => {
                    let lines = module
                        .and_then(|module| contents.lines.get(&(module, instruction.address)))
                        .into_iter()
                        .flatten();
                    lines
                        .map(|at| {
                            (
                                if at.name == 0 { &*function.name } else { contents.text(at.name) },
                                contents.text(at.file),
                                at.line,
                            )
                        })
                        .collect()
                }
            };
            instruction.source =
                calls.into_iter().map(|(function, file, line)| SourceLine { function, file, line }).collect();
            if let Some((_, &(_, site))) = here.into_iter().next().filter(|_| instruction.source.is_empty()) {
                instruction.source = self.source_of_site(site);
            }
            if instruction.source.len() == 1 && instruction.source[0].line == 0 {
                instruction.source.clear();
            }
        }
        let mut by_line = BTreeMap::<SourceLine<'a>, Counts>::new();
        for &(counts, site) in sampled.values() {
            self.source_of_site(site)
                .pop()
                .into_iter()
                .for_each(|line| *by_line.entry(line).or_default() += counts);
        }
        let mut lines = Vec::from_iter(by_line.into_iter().filter(|(at, _)| at.line > 0));
        lines.sort_by_key(|(_, counts)| Reverse(counts.amount()));
        let pid = function.module.is_none().then(|| contents.processes[region.process as usize].pid);
        let (loops, told_ns) = (loops::find(&instructions), code.map_or(0, |code| code.info.told_ns));
        let times = times.start.max(told_ns).min(times.end)..times.end;
        Version {
            function: region.function,
            kind,
            tier: region.tier,
            pid,
            addresses,
            times,
            counts,
            missing,
            instructions,
            loops,
            lines,
        }
    }

    /// Generated code's native callees have names if they were sampled too.
    fn native_name(&self, process: u32, address: u64) -> Option<String> {
        let first = self
            .regions
            .partition_point(|region| (region.process, region.addresses.start) < (process, address));
        let region = self.regions.get(first).filter(|region| {
            (region.process, region.addresses.start) == (process, address) && region.kind == CodeKind::Native
        })?;
        Some(self.functions[region.function as usize].name.clone())
    }
}

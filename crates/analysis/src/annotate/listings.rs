//! This file turns a group of regions into a [`Version`]: it disassembles the code, and gives each instruction its
//! samples and its source lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use tickscope_format::records::{Body, Code, INTERPRETED};
use tickscope_symbols::machine_code::Architecture;
use tickscope_text::percent;

use super::groups::{self, Group};
use super::version::{Counts, Instruction, Missing, SourceLine, Syntax, Version};
use super::{aarch64, loops, x86_64};
use crate::metric::Metric;
use crate::model::{Call, CodeKind, Function, Profile, Region};

const MAX_CALLEES: usize = 3;

impl<'a> Profile<'a> {
    /// The versions of a function, heaviest first.
    pub fn annotate(&'a self, function: u32, metric: Metric, syntax: Syntax) -> Vec<Version<'a>> {
        let groups = groups::of_function(self, function, metric).into_iter();
        let mut versions: Vec<_> = groups.map(|group| Annotator::new(self, group).version(syntax)).collect();
        versions.sort_by_key(|version| Reverse((version.counts.own.amount, version.counts.called.amount)));
        versions
    }

    /// The compiled versions of every function, for a reader that counts the ticks itself. Those with the most samples
    /// come first, each with its sites and their offsets.
    pub fn listings(&'a self) -> impl Iterator<Item = (Version<'a>, Vec<(u32, u64)>)> {
        let groups = groups::of_all(self).into_iter();
        groups.map(|(group, sites)| (Annotator::new(self, group).version(Syntax::Intel), sites))
    }
}

/// A group, with what the recording knows of its code.
struct Annotator<'a> {
    profile: &'a Profile<'a>,
    group: Group,
    region: &'a Region<'a>,
    function: &'a Function<'a>,
    addresses: Range<u64>,
    /// Generated code has its bytes in a `Code` record, and native code in a `Body`.
    code: Option<&'a Code>,
    body: Option<&'a Body>,
}

impl<'a> Annotator<'a> {
    fn new(profile: &'a Profile<'a>, group: Group) -> Self {
        let contents = profile.contents;
        let region = &profile.regions[group.region as usize];
        let function = &profile.functions[region.function as usize];
        let addresses =
            region.addresses.start.wrapping_sub(group.bias)..region.addresses.end.wrapping_sub(group.bias);
        let code = region.code.map(|code| &contents.code[code as usize].0);
        let body = function.module.and_then(|module| contents.bodies.get(&(module, addresses.start)));
        Self { profile, group, region, function, addresses, code, body }
    }

    fn version(self, syntax: Syntax) -> Version<'a> {
        let (mut instructions, missing) = match self.disassemble(syntax) {
            Ok(instructions) => (instructions, None),
            Err(Missing::Interpreted) => (Vec::new(), Some(Missing::Interpreted)),
            Err(missing) => (self.sampled_addresses(), Some(missing)),
        };
        for instruction in &mut instructions {
            self.add_samples_and_source(instruction);
            self.name_callee(instruction);
        }
        let Group { kind, counts, ref times, .. } = self.group;
        let announced_ns = self.code.map_or(0, |code| code.info.announced_ns);
        let process = &self.profile.contents.processes[self.region.process as usize];
        Version {
            function: self.region.function,
            kind,
            tier: self.region.tier,
            pid: (self.function.module.is_none() && !self.group.is_shared).then_some(process.pid),
            times: times.start.max(announced_ns).min(times.end)..times.end,
            counts,
            missing,
            loops: loops::find(&instructions),
            instructions,
            lines: self.lines(),
            addresses: self.addresses,
        }
    }

    fn disassemble(&self, syntax: Syntax) -> Result<Vec<Instruction<'a>>, Missing> {
        if self.region.tier == INTERPRETED {
            return Err(Missing::Interpreted);
        }
        let Range { start, end } = self.addresses;
        let bytes: &[u8] = match (self.code, self.body) {
            (Some(code), _) => &code.info.bytes,
            (None, Some(body)) => &body.bytes[..body.bytes.len().min(end.wrapping_sub(start) as usize)],
            (None, None) => &[],
        };
        if bytes.is_empty() {
            return Err(Missing::NoBytes);
        }
        let name_of = |address: u64| self.name_of(address);
        match Architecture::named(&self.profile.contents.start.architecture) {
            None => Err(Missing::OtherArchitecture),
            Some(Architecture::Aarch64) => Ok(aarch64::disassemble(bytes, start, &name_of)),
            Some(_) => Ok(x86_64::disassemble(bytes, start, &self.known_starts(), syntax, &name_of)),
        }
    }

    /// A sample of time that we took is at the start of an instruction, which gets the decoder past data in the code.
    fn known_starts(&self) -> Vec<usize> {
        if self.profile.contents.start.origin == "import" {
            return Vec::new();
        }
        let sampled = self.group.sampled.iter();
        let leaves = sampled.filter(|(_, sampled)| self.profile.sites[sampled.site as usize].was_running);
        leaves.map(|(&offset, _)| offset as usize).collect()
    }

    /// What is listed in place of instructions where there is no disassembly.
    fn sampled_addresses(&self) -> Vec<Instruction<'a>> {
        let addresses = self.group.sampled.keys().map(|&offset| self.addresses.start.wrapping_add(offset));
        addresses.map(|address| Instruction { address, ..Instruction::default() }).collect()
    }

    /// The name of what the code calls or jumps to at this address.
    fn name_of(&self, address: u64) -> Option<String> {
        let Profile { contents, regions, functions, .. } = self.profile;
        let Some(code) = self.code else {
            let &(_, name) = self.body?.targets.iter().find(|(at, _)| *at == address)?;
            return Some(contents.text(name).to_owned());
        };
        if let Some((_, name)) = code.targets.iter().find(|(at, _)| *at == address) {
            return Some(name.clone());
        }
        // Generated code's native callees have names if they were sampled too.
        let wanted = (self.region.process, address);
        let start_of = |region: &Region<'_>| (region.process, region.addresses.start);
        let region = regions.get(regions.partition_point(|region| start_of(region) < wanted))?;
        (start_of(region) == wanted && region.kind == CodeKind::Native)
            .then(|| functions[region.function as usize].name.clone())
    }

    fn add_samples_and_source(&self, instruction: &mut Instruction<'a>) {
        let offset = instruction.address.wrapping_sub(self.addresses.start);
        let end = offset.saturating_add(instruction.bytes.len().max(1) as u64);
        instruction.source = self.source_at(offset);
        for (_, sampled) in self.group.sampled.range(offset..end) {
            instruction.counts += sampled.counts;
            if instruction.source.is_empty() {
                instruction.source = self.source_of_site(sampled.site);
            }
        }
        if matches!(instruction.source[..], [SourceLine { line: 0, .. }]) {
            instruction.source.clear();
        }
    }

    /// Names the target of a call after the functions that were sampled under it. Several come with their shares.
    fn name_callee(&self, instruction: &mut Instruction<'a>) {
        // Generated code's calls are patched after we have its bytes, so there the samples know better.
        let may_be_patched = self.code.is_some_and(|code| code.info.announced_ns != 0 || code.id != 0);
        if instruction.is_call && (instruction.target.is_none() || may_be_patched) {
            let offset = instruction.address.wrapping_sub(self.addresses.start);
            let end = offset.saturating_add(instruction.bytes.len() as u64);
            let mut callees = Vec::from_iter(self.group.callees.range((offset, 0)..(end, 0)));
            callees.sort_by_key(|&(_, &stacks)| Reverse(stacks));
            let whole = callees.iter().map(|&(_, &stacks)| stacks).sum();
            let mut names = Vec::new();
            for &(&(_, callee), &stacks) in callees.iter().take(MAX_CALLEES) {
                let name = &self.profile.functions[callee as usize].name;
                names.push(if stacks == whole {
                    name.clone()
                } else {
                    format!("{name} {}", percent(stacks, whole))
                });
            }
            if callees.len() > MAX_CALLEES {
                names.push("…".into());
            }
            if !names.is_empty() {
                instruction.target = Some(names.join(", "));
            }
        }
    }

    /// The source lines that the recording has for an offset, whether or not it was sampled.
    fn source_at(&self, offset: u64) -> Vec<SourceLine<'a>> {
        // Code that was read at its samples has lines only where it was sampled.
        if let Some(code) = self.code.filter(|code| code.id == 0) {
            let calls = code.info.calls_at(offset).into_iter();
            return calls.map(|(function, file, line)| SourceLine { function, file, line }).collect();
        }
        let contents = self.profile.contents;
        let address = self.addresses.start.wrapping_add(offset);
        let lines = self.function.module.and_then(|module| contents.lines.get(&(module, address)));
        let source = lines.into_iter().flatten().map(|at| SourceLine {
            function: if at.name == 0 { &self.function.name } else { contents.text(at.name) },
            file: contents.text(at.file),
            line: at.line,
        });
        source.collect()
    }

    fn source_of_site(&self, site: u32) -> Vec<SourceLine<'a>> {
        let Profile { locations, sites, functions, .. } = self.profile;
        let source = |&Call { function, file, line }: &Call<'a>| SourceLine {
            function: &functions[function as usize].name,
            file,
            line,
        };
        locations[sites[site as usize].location as usize].calls.iter().map(source).collect()
    }

    /// The samples by their innermost source line, heaviest first.
    fn lines(&self) -> Vec<(SourceLine<'a>, Counts)> {
        let mut by_line = BTreeMap::<SourceLine<'a>, Counts>::new();
        for sampled in self.group.sampled.values() {
            if let Some(at) = self.source_of_site(sampled.site).pop()
                && at.line > 0
            {
                *by_line.entry(at).or_default() += sampled.counts;
            }
        }
        let mut lines = Vec::from_iter(by_line);
        lines.sort_by_key(|(_, counts)| Reverse(counts.amount()));
        lines
    }
}

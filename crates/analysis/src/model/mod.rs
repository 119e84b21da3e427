//! A recording with its addresses resolved to code, and its samples summed by stack.

mod command;
mod events;
mod expansion;
mod filter;
mod leaks;
mod ledger;
mod metric;
mod plumbing;
mod regions;
mod resolve;
mod ticks;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tickscope_format::limits::Allowance;
use tickscope_format::{AllocationAt, Contents, ReadError, Recording, SampleAt, TimedRecord};
use tickscope_wire::event::{Source, WalkEnd};

pub use self::events::Event;
use self::filter::Selection;
pub use self::filter::{Filter, NATIVE_CLASS, NameTest};
pub use self::leaks::Leak;
pub use self::ledger::HeapHistory;
use self::ledger::Ledger;
use self::metric::Times;
pub use self::metric::{Amount, Metric, Totals};
pub(crate) use self::resolve::Resolver;
use crate::quality::Quality;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CodeKind {
    /// Generated or interpreted.
    Guest,
    /// Generated, and since retired.
    Collected,
    /// In an executable or library.
    Native,
    Unknown,
}

impl CodeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Guest => "guest",
            Self::Collected => "collected",
            Self::Native => "native",
            Self::Unknown => "unknown",
        }
    }
}

/// All the code that has one name, in one module or one guest source file.
#[derive(Clone, Debug)]
pub struct Function<'a> {
    pub name: String,
    pub linkage_name: &'a str,
    pub module: Option<u32>,
    /// Only guest functions have this, and tiers.
    pub file: &'a str,
    pub tiers: Vec<&'a str>,
    pub kind: CodeKind,
}

impl Function<'_> {
    /// Whether it is native, or one of a runtime's stubs.
    pub fn is_runtimes_own(&self) -> bool {
        self.kind == CodeKind::Native || self.tiers == [tickscope_format::records::BUILTIN]
    }

    fn new(name: String, kind: CodeKind) -> Self {
        Self { name, linkage_name: "", module: None, file: "", tiers: Vec::new(), kind }
    }
}

/// Sampled code that held a range of a process's addresses for a time.
#[derive(Clone, Debug)]
pub struct Region<'a> {
    pub process: u32,
    pub kind: CodeKind,
    pub tier: &'a str,
    /// Empty for an interpreted function.
    pub addresses: Range<u64>,
    pub times: Range<u64>,
    pub function: u32,
    /// The number of its `Code` record, if it has one.
    pub code: Option<u32>,
    pub ticks: Ticks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticks {
    /// Samples with this at the leaf.
    pub exclusive: u64,
    /// Samples with this anywhere in the stack, each counted once.
    pub inclusive: u64,
}

/// A sampled address in a region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    pub region: u32,
    pub address: u64,
    pub location: u32,
    pub ticks: Ticks,
}

/// An address in the terms of its module, so that processes share it.
#[derive(Clone, Debug)]
pub struct Location<'a> {
    pub module: Option<u32>,
    pub address: u64,
    /// The function that holds it and then those inlined there. Never empty.
    pub calls: Vec<Call<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Call<'a> {
    pub function: u32,
    /// It is empty, and the line 0, where they are not known.
    pub file: &'a str,
    pub line: u32,
}

/// A frame in the tree of stacks. Node 0 is the empty stack, and a parent comes before its children.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub parent: u32,
    pub site: u32,
}

/// What a set of samples have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Row {
    pub thread: u32,
    pub node: u32,
    pub end: WalkEnd,
    pub tags: u32,
    pub in_kernel: bool,
    /// For allocations, the number of bits in their size.
    pub size_bits: Option<u8>,
}

impl Row {
    #[inline]
    fn of_sample(&SampleAt { thread, end, tags, source, .. }: &SampleAt, node: u32) -> Self {
        Self { thread, node, end, tags, in_kernel: source == Source::KernelTick, size_bits: None }
    }

    fn of_allocation(&AllocationAt { thread, end, tags, size, .. }: &AllocationAt, node: u32) -> Self {
        let size_bits = Some((u64::BITS - size.leading_zeros()) as u8);
        Self { thread, node, end, tags, in_kernel: false, size_bits }
    }
}

pub struct Profile<'a> {
    pub contents: &'a Contents,
    /// The command line as exports show it. At first that is only the program and its script.
    pub command: Vec<String>,
    pub functions: Vec<Function<'a>>,
    /// In order of process, start and time. Those of one process never overlap at any moment.
    pub regions: Vec<Region<'a>>,
    pub sites: Vec<Site>,
    pub locations: Vec<Location<'a>>,
    pub nodes: Vec<Node>,
    /// The samples that passed the filter, in order.
    pub rows: Vec<(Row, Totals)>,
    /// For each node, whether its stack begins where every goroutine does.
    in_goroutine: Vec<bool>,
    /// Of the whole recording, whatever the filter.
    pub quality: Quality,
    pub heap: HeapHistory,
    pub stages: Vec<Stage>,
    recording: &'a Recording,
    selection: Selection,
    hides_native: bool,
    trimmer: plumbing::Trimmer,
}

/// A step in making a profile.
pub struct Stage {
    pub name: &'static str,
    pub time: Duration,
    pub counts: Vec<(u64, &'static str)>,
}

impl Stage {
    /// Also restarts the clock.
    pub fn since(began: &mut Instant, name: &'static str, counts: &[(u64, &'static str)]) -> Self {
        Self { name, time: std::mem::replace(began, Instant::now()).elapsed(), counts: counts.to_vec() }
    }
}

impl std::fmt::Display for Stage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts: Vec<String> =
            self.counts.iter().map(|&(count, noun)| tickscope_text::counted(count, noun)).collect();
        write!(
            out,
            "{:<18} {:>8}  {}",
            self.name,
            tickscope_text::duration(self.time.as_nanos() as u64),
            counts.join(", ")
        )
    }
}

impl<'a> Profile<'a> {
    /// `progress` is told the share that is done.
    pub fn build(
        recording: &'a Recording,
        filter: &Filter,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Self, ReadError> {
        Self::build_visiting(recording, filter, progress, |_, _| {})
    }

    /// Also hands over every entry, with its node if it has a stack, whatever the filter.
    pub fn build_visiting(
        recording: &'a Recording,
        filter: &Filter,
        progress: &mut dyn FnMut(f64),
        mut visit: impl FnMut(&TimedRecord, u32),
    ) -> Result<Self, ReadError> {
        let (contents, mut began) = (&recording.contents, Instant::now());
        let mut allowance = Allowance::for_file(recording.record_bytes());
        expansion::allow_for_listings(contents, &mut allowance)?;
        let mut resolver = Resolver::new(contents);
        let mut stages =
            vec![Stage::since(&mut began, "build code tables", &[(resolver.span_count(), "span")])];

        // Samples that the filter drops are resolved too, so that no name depends on the filter.
        let selection = filter.select(contents);
        // Of all samples, and of the wanted ones.
        let mut times = FxHashMap::<Row, [Times; 2]>::default();
        let mut ledger = Ledger::new(
            contents,
            filter.live_at_ns.map(|elapsed| contents.start.time_ns.saturating_add(elapsed)),
        );

        recording.for_each(progress, |entry| match entry {
            _ if !allowance.covers(resolver.node_count()) => {}
            TimedRecord::Sample(sample) => {
                let node = resolver.resolve(sample.stack, sample.time_ns);
                visit(entry, node);
                let row = Row::of_sample(sample, node);
                let [all, wanted] = times.entry(row).or_default();
                all.add(sample);
                sample
                    .within(&selection.times)
                    .filter(|_| selection.has(&row))
                    .iter()
                    .for_each(|part| wanted.add(part));
            }
            TimedRecord::Allocation(allocation) => {
                let node = resolver.resolve(allocation.stack, allocation.time_ns);
                visit(entry, node);
                let row = Row::of_allocation(allocation, node);
                ledger.allocate(
                    allocation,
                    row,
                    selection.has(&row) && selection.times.contains(&allocation.time_ns),
                );
            }
            TimedRecord::Free(free) => {
                visit(entry, 0);
                ledger.free(free);
            }
            TimedRecord::Switch(_) => visit(entry, 0),
        })?;
        allowance.spend(resolver.node_count() as u64)?;
        let mut blocks = FxHashMap::<Row, [Totals; 2]>::default();
        let (heap, whole_peak) = ledger.finish(|row, is_wanted, totals| {
            blocks.entry(row).or_default()[..=usize::from(is_wanted)]
                .iter_mut()
                .for_each(|sum| *sum += totals);
        });
        // In order, so that the passes below go through the nodes from first to last.
        let mut times = Vec::from_iter(times);
        times.sort_unstable_by_key(|&(row, _)| row);
        let sums = || {
            times
                .iter()
                .map(|&(row, both)| (row, both.map(Totals::from)))
                .chain(blocks.iter().map(|(&row, &both)| (row, both)))
        };
        let counts = [(contents.sample_count, "sample"), (resolver.nodes.len() as u64 - 1, "distinct frame")];
        stages.push(Stage::since(&mut began, "resolve samples", &counts));

        let regions::Named { functions, regions, sites, locations } =
            regions::name(contents, &resolver, filter.split_tiers, &mut allowance)?;
        let (rows, quality, nodes) = (Vec::new(), Quality::default(), resolver.nodes);
        let mut profile = Self {
            contents,
            command: command::program_and_script(&contents.start.command),
            functions,
            regions,
            sites,
            locations,
            nodes,
            rows,
            quality,
            heap,
            stages,
            recording,
            selection,
            hides_native: filter.hide_native,
            trimmer: Default::default(),
            in_goroutine: Vec::new(),
        };
        profile.in_goroutine = profile.find_goroutines();
        profile.allow_for_trees(times.iter().map(|(row, _)| row).chain(blocks.keys()), &mut allowance)?;
        profile.quality = Quality::of(&profile, sums().map(|(row, [all, _])| (row, all)));
        profile.quality.totals.at_peak = whole_peak;

        profile.rows.reserve(times.len() + blocks.len());
        for (mut row, [_, wanted]) in sums().filter(|(_, [_, wanted])| wanted.stacks() > 0) {
            if row.size_bits.is_some() {
                row.node = profile.without_plumbing(row.node);
            }
            profile.rows.push((row, wanted));
        }
        drop((times, blocks));
        let wanted_nodes = filter.wanted_nodes(&profile);
        let shown = if filter.hide_native {
            profile.skip_native_frames()
        } else {
            (0..profile.nodes.len() as u32).collect()
        };
        profile.selection.nodes =
            shown.into_iter().zip(wanted_nodes).map(|(node, is_wanted)| is_wanted.then_some(node)).collect();
        profile.rows.retain_mut(|(row, _)| {
            profile.selection.nodes[row.node as usize].map(|node| row.node = node).is_some()
        });
        profile.selection.isolates = filter.wanted_isolates(&profile);
        profile.rows.sort_unstable_by_key(|&(row, _)| row);
        let counts = [(profile.regions.len() as u64, "region"), (profile.functions.len() as u64, "function")];
        profile.stages.push(Stage::since(&mut began, "name regions", &counts));

        let [of_sites, of_regions] = profile.weigh_code(|totals| totals.samples);
        profile.sites.iter_mut().zip(of_sites).for_each(|(site, ticks)| site.ticks = ticks);
        profile.regions.iter_mut().zip(of_regions).for_each(|(region, ticks)| region.ticks = ticks);
        let frames = profile.sum_over_stacks(|_| 1, |totals| totals.samples);
        let counts = [
            (profile.totals().samples, "sample"),
            (frames, "frame"),
            (profile.sites.len() as u64, "address"),
        ];
        profile.stages.push(Stage::since(&mut began, "count ticks", &counts));
        Ok(profile)
    }

    /// Returns for each node itself, or the nearest one above it that is shown.
    fn skip_native_frames(&mut self) -> Vec<u32> {
        let mut shown = vec![0; self.nodes.len()];
        for number in 1..self.nodes.len() {
            let parent = shown[self.nodes[number].parent as usize];
            self.nodes[number].parent = parent;
            shown[number] =
                if self.function_of(number as u32).is_runtimes_own() { parent } else { number as u32 };
        }
        shown
    }

    pub fn totals(&self) -> Totals {
        self.rows.iter().map(|&(_, totals)| totals).sum()
    }

    /// Those that have rows.
    pub fn threads(&self) -> BTreeSet<u32> {
        self.rows.iter().map(|(row, _)| row.thread).collect()
    }

    pub fn processes(&self) -> BTreeSet<u32> {
        self.threads().into_iter().map(|thread| self.contents.threads[thread as usize].process).collect()
    }

    /// The rows that have some of a metric.
    pub fn rows_with(&self, metric: Metric) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |(_, totals)| metric.of(totals) > 0).map(|(row, _)| row)
    }

    /// The frames of all rows: so many for each node, and each row so many times.
    fn sum_over_stacks(&self, of_node: impl Fn(u32) -> u32, times: impl Fn(&Totals) -> u64) -> u64 {
        let mut depths = vec![0_u32; self.nodes.len()];
        for (number, node) in self.nodes.iter().enumerate().skip(1) {
            depths[number] = depths[node.parent as usize].saturating_add(of_node(number as u32));
        }
        let frames = self
            .rows
            .iter()
            .map(|(row, totals)| times(totals).saturating_mul(depths[row.node as usize].into()));
        frames.fold(0, u64::saturating_add)
    }

    /// A stack's nodes, leaf first.
    pub fn stack(&self, leaf: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(leaf), |&node| Some(self.nodes[node as usize].parent))
            .take_while(|&node| node != 0)
    }

    pub fn site_of(&self, node: u32) -> &Site {
        &self.sites[self.nodes[node as usize].site as usize]
    }

    pub fn location_of(&self, node: u32) -> &Location<'a> {
        &self.locations[self.site_of(node).location as usize]
    }

    /// The function that holds the node's address.
    pub fn function_of(&self, node: u32) -> &Function<'a> {
        &self.functions[self.regions[self.site_of(node).region as usize].function as usize]
    }

    pub fn module_name(&self, function: &Function<'_>) -> &'a str {
        match (function.module, function.kind) {
            (Some(module), _) => tickscope_text::file_name(&self.contents.modules[module as usize].path),
            (None, CodeKind::Unknown) => "[unknown]",
            (None, _) => "[guest]",
        }
    }

    fn find_goroutines(&self) -> Vec<bool> {
        let mut found = vec![false; self.nodes.len()];
        for (number, node) in (0..).zip(&self.nodes).skip(1) {
            found[number as usize] = match node.parent {
                0 => matches!(&*self.function_of(number).name, "runtime.goexit" | "runtime.goexit.abi0"),
                parent => found[parent as usize],
            };
        }
        found
    }

    /// Go has no unwind table to say that a goroutine's stack is whole, so the walk's own verdict is put right here.
    pub(crate) fn end_of(&self, row: &Row) -> WalkEnd {
        let is_whole = row.end.is_failure() && self.in_goroutine.get(row.node as usize) == Some(&true);
        if is_whole { WalkEnd::Root } else { row.end }
    }

    /// The frame to show above a stack that is not whole.
    pub fn marker(&self, row: &Row) -> Option<&'static str> {
        match self.end_of(row) {
            WalkEnd::Withheld => Some("[not walked]"),
            _ if row.node == 0 => Some(if self.hides_native { "[native code]" } else { "[no stack]" }),
            WalkEnd::Root => None,
            WalkEnd::Depth => Some("[truncated]"),
            WalkEnd::NoUnwindInfo | WalkEnd::Unreadable | WalkEnd::BadRule => Some("[incomplete]"),
        }
    }
}
